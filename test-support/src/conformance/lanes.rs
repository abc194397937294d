//! Order, integrity and independence of the two lanes, and how links open.

use std::os::fd::AsRawFd;

use rankwire::Rank;

use super::job::{Job, QUIET, Subject};
use crate::payload::pattern;

/// Drives the job until `to` has exactly these priority bytes from `from`.
pub fn expect_priority(job: &mut Job, from: Rank, to: Rank, bytes: &[u8]) {
    job.spin_until("priority arrives", |job| job[to].heard(from).priority.len() >= bytes.len());
    assert!(job[to].heard(from).priority == bytes, "priority from {from} to {to} differs");
}

/// Drives the job until `to` has exactly these bulk bytes from `from`.
pub fn expect_bulk(job: &mut Job, from: Rank, to: Rank, bytes: &[u8]) {
    job.spin_until("bulk arrives", |job| job[to].heard(from).bulk.len() >= bytes.len());
    assert!(job[to].heard(from).bulk == bytes, "bulk from {from} to {to} differs");
}

/// Queues bulk with its sinks posted first. Returns the numbers of sources and of sinks.
pub fn start_bulk(job: &mut Job, from: Rank, to: Rank, bytes: &[u8], most: usize) -> [usize; 2] {
    let sinks = job[to].recv_bulk(from, bytes.len(), most);
    let now = job.now();
    job[to].flush(now);
    [job[from].send_bulk(to, bytes, most), sinks]
}

/// Sends priority bytes until the transport refuses some, and returns all that were offered.
pub fn fill_priority(job: &mut Job, from: Rank, to: Rank) -> Vec<u8> {
    let mut offered = Vec::new();
    while job[from].heard(to).backlog.is_empty() {
        assert!(offered.len() < 256 << 20, "the priority lane takes bytes without bound");
        let bytes = pattern(offered.len(), 100_003);
        job[from].say(to, &bytes);
        let now = job.now();
        job[from].flush(now);
        offered.extend(bytes);
    }
    offered
}

pub fn the_profile_and_descriptor_are_usable(subject: &Subject) {
    for mut job in subject.jobs(2) {
        let profile = job[0].transport.profile();
        assert!(!profile.name.is_empty());
        assert!(profile.max_piece > 0 && profile.max_window > 0);
        let descriptor = |job: &Job| job[0].transport.descriptor().map(|fd| fd.as_raw_fd());
        let first = descriptor(&job);
        assert_eq!(first.is_none(), job.network.is_some());
        job.link(0, 1);
        assert_eq!(descriptor(&job), first);
    }
}

pub fn priority_bytes_arrive_in_order_however_they_are_cut(subject: &Subject) {
    for mut job in subject.jobs(2) {
        let mut sent = Vec::new();
        for len in (1..200).chain([1471, 4096, 8191, 65_536, 65_537, 1 << 20, 1]) {
            let bytes = pattern(len, len);
            job[0].say(1, &bytes);
            sent.extend(bytes);
            if len % 5 == 0 {
                expect_priority(&mut job, 0, 1, &sent);
            }
        }
        expect_priority(&mut job, 0, 1, &sent);
    }
}

pub fn bulk_arrives_in_order_when_the_ends_cut_it_differently(subject: &Subject) {
    for mut job in subject.jobs(2) {
        let (mut sent, mut sources, mut sinks) = (Vec::new(), 0, 0);
        for (len, most) in [(1, 1), (300, 3), (200_000, 3000), (9 << 20, usize::MAX), (77, 50)] {
            let bytes = pattern(len, len);
            let counts = start_bulk(&mut job, 0, 1, &bytes, most);
            (sources, sinks) = (sources + counts[0], sinks + counts[1]);
            sent.extend(bytes);
            expect_bulk(&mut job, 0, 1, &sent);
        }
        job.spin_until("the sources come back", |job| job[0].heard(1).sources == sources);
        assert_eq!(job[1].heard(0).sinks, sinks);
    }
}

pub fn both_lanes_run_both_ways_at_once(subject: &Subject) {
    for mut job in subject.jobs(2) {
        for (from, to) in [(0, 1), (1, 0)] {
            start_bulk(&mut job, from, to, &pattern(from, 3 << 20), 300_000);
            job[from].say(to, &pattern(from + 2, 1 << 20));
        }
        for (from, to) in [(0, 1), (1, 0)] {
            expect_bulk(&mut job, from, to, &pattern(from, 3 << 20));
            expect_priority(&mut job, from, to, &pattern(from + 2, 1 << 20));
        }
    }
}

pub fn a_short_count_is_followed_by_writable(subject: &Subject) {
    for mut job in subject.jobs(2) {
        let mut sent = Vec::new();
        // First on a link that is not open yet, then on one that is.
        for _ in 0..2 {
            sent.extend(fill_priority(&mut job, 0, 1));
            let before = job[0].heard(1).writable;
            expect_priority(&mut job, 0, 1, &sent);
            assert!(job[0].heard(1).writable > before);
        }
    }
}

pub fn priority_passes_a_full_bulk_lane(subject: &Subject) {
    for mut job in subject.jobs(2) {
        job.link(0, 1);
        let bytes = pattern(0, 32 << 20);
        start_bulk(&mut job, 0, 1, &bytes, 256 << 10);
        job.flush();
        job[0].say(1, b"urgent");
        expect_priority(&mut job, 0, 1, b"urgent");
        let passed = job[1].heard(0).bulk.len();
        assert!(passed < bytes.len() / 2, "priority waited for {passed} bytes of bulk");
        expect_bulk(&mut job, 0, 1, &bytes);
    }
}

pub fn a_peer_that_does_not_poll_holds_up_nobody_else(subject: &Subject) {
    for mut job in subject.jobs(3) {
        job.link(0, 1);
        let bytes = pattern(0, 6 << 20);
        start_bulk(&mut job, 0, 1, &bytes, 1 << 20);
        start_bulk(&mut job, 1, 0, &bytes, 1 << 20);
        let said = fill_priority(&mut job, 0, 1);
        job.flush();
        let stopped = job.members[1].take();
        for (from, to) in [(0, 2), (2, 0)] {
            start_bulk(&mut job, from, to, &bytes[..1 << 20], 1 << 20);
            job[from].say(to, b"still here");
            expect_bulk(&mut job, from, to, &bytes[..1 << 20]);
            expect_priority(&mut job, from, to, b"still here");
        }
        job.members[1] = stopped;
        expect_priority(&mut job, 0, 1, &said);
        expect_bulk(&mut job, 0, 1, &bytes);
        expect_bulk(&mut job, 1, 0, &bytes);
    }
}

pub fn both_ends_may_start_at_the_same_instant(subject: &Subject) {
    for mut job in (0..10).flat_map(|_| subject.jobs(2)) {
        for (from, to) in [(0, 1), (1, 0)] {
            job[to].recv_bulk(from, 5000, 5000);
        }
        for (from, to) in [(0, 1), (1, 0)] {
            job[from].say(to, &pattern(from, 100));
            job[from].send_bulk(to, &pattern(from, 5000), 5000);
        }
        for (from, to) in [(0, 1), (1, 0)] {
            expect_priority(&mut job, from, to, &pattern(from, 100));
            expect_bulk(&mut job, from, to, &pattern(from, 5000));
            assert!(job[to].failures().is_empty());
        }
    }
}

pub fn a_peer_may_send_before_it_is_added(subject: &Subject) {
    for mut job in subject.unconnected_jobs(2) {
        job.introduce_peers_to(0);
        let late = job.members[1].take();
        job[0].say(1, b"early");
        job.spin_for(QUIET);
        job.members[1] = late;
        job.introduce_peers_to(1);
        expect_priority(&mut job, 0, 1, b"early");
    }
}

pub fn a_flush_is_enough_to_send_on_an_open_link(subject: &Subject) {
    for mut job in subject.jobs(2) {
        job.link(0, 1);
        job[0].say(1, b"one, ");
        job[0].say(1, b"two");
        job.flush();
        let _computing = job.members[0].take();
        expect_priority(&mut job, 0, 1, b"one, two");
    }
}

pub fn many_peers_all_reach_each_other(subject: &Subject) {
    // Four descriptors a pair and end stay under the usual limit of 1,024, with room for others.
    const SIZE: usize = 10;
    let pairs = || (0..SIZE * SIZE).map(|n| (n / SIZE, n % SIZE)).filter(|(from, to)| from != to);
    for mut job in subject.jobs(SIZE) {
        for (from, to) in pairs() {
            start_bulk(&mut job, from, to, &pattern(from * SIZE + to, 40_000), 30_000);
            job[from].say(to, &pattern(to * SIZE + from, 3000));
        }
        for (from, to) in pairs() {
            expect_bulk(&mut job, from, to, &pattern(from * SIZE + to, 40_000));
            expect_priority(&mut job, from, to, &pattern(to * SIZE + from, 3000));
        }
    }
}
