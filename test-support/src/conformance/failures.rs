//! Fences, peers that vanish, and ranks of another job.

use super::job::{QUIET, Subject};
use super::lanes::{expect_bulk, expect_priority, start_bulk};
use crate::payload::pattern;

pub fn a_fence_returns_every_source_and_sink(subject: &Subject) {
    for is_open in [false, true] {
        for mut job in subject.jobs(2) {
            if is_open {
                job.link(0, 1);
            }
            let [sources, _] = start_bulk(&mut job, 0, 1, &pattern(0, 12 << 20), 1 << 20);
            let sinks = job[0].recv_bulk(1, 1 << 20, 100_000);
            job[1].send_bulk(0, &pattern(1, 1000), 1000);
            job.flush();
            // The fence must not need the peer's help.
            let _stopped = job.members[1].take();
            job.spin_for(QUIET / 10);
            job[0].transport.fence(1);
            job.sleep_until("everything is back", |job| {
                let heard = job[0].heard(1);
                (heard.sources, heard.sinks) == (sources, sinks)
            });
        }
    }
}

pub fn a_fenced_peer_is_not_heard_and_others_are(subject: &Subject) {
    for mut job in subject.jobs(4) {
        job.link(0, 1);
        // Rank 1 has a link, and rank 2 has none yet.
        for peer in [1, 2] {
            job[0].transport.fence(peer);
            job.flush();
            job[peer].say(0, b"too late");
        }
        job[3].say(0, b"welcome");
        expect_priority(&mut job, 3, 0, b"welcome");
        job.spin_for(QUIET);
        assert!([1, 2].iter().all(|&peer| job[0].heard(peer).priority.is_empty()));
    }
}

pub fn a_vanished_peer_fails_once_after_its_last_bytes(subject: &Subject) {
    for mut job in subject.jobs(3) {
        job.link(0, 1);
        job.spin_for(QUIET / 10);
        let sinks = job[0].recv_bulk(1, 10_000, 3000);
        let last_words = pattern(0, 200);
        job[1].say(0, &last_words);
        job.flush();
        job.members[1] = None;
        if subject.notices_vanishing {
            job.sleep_until("the link fails", |job| job[0].heard(1).failure.is_some());
        }
        expect_priority(&mut job, 1, 0, &last_words);

        job[0].say(1, b"anyone there?");
        job.spin_for(QUIET);
        assert_eq!(job[0].heard(1).sinks, 0, "sinks must stay until the fence");
        job[0].transport.fence(1);
        job.spin_until("the sinks are back", |job| job[0].heard(1).sinks == sinks);
        job.link(0, 2);
    }
}

pub fn a_peer_that_vanished_before_first_use_fails(subject: &Subject) {
    for mut job in subject.jobs(3) {
        job.members[1] = None;
        job[0].say(1, b"hello?");
        if subject.notices_vanishing {
            job.sleep_until("the link fails", |job| job[0].heard(1).failure.is_some());
        }
        job.link(0, 2);
        assert!(job[0].heard(2).failure.is_none());
    }
}

pub fn a_wrong_key_harms_nobody(subject: &Subject) {
    // Nobody outside a simulated job can reach it.
    let Some(mut outsider) = subject.open(1, 2, 2) else { return };
    let mut job = subject.jobs(2).remove(0);
    outsider.transport.add_peer(0, &job[0].transport.address()).unwrap();
    outsider.say(0, b"from another job");
    outsider.send_bulk(0, &pattern(9, 5000), 5000);
    job[0].recv_bulk(1, 5000, 5000);
    job.members.push(Some(outsider));
    job.spin_for(QUIET);

    job[1].say(0, b"genuine");
    job[1].send_bulk(0, &pattern(1, 5000), 5000);
    expect_priority(&mut job, 1, 0, b"genuine");
    expect_bulk(&mut job, 1, 0, &pattern(1, 5000));
    job[0].say(1, b"secret");
    expect_priority(&mut job, 0, 1, b"secret");
    assert!(job[0].failures().is_empty());
    assert!(job[2].heard(0).priority.is_empty());
}

pub fn a_malformed_address_is_refused(subject: &Subject) {
    // Simulated ranks have no addresses.
    let Some(mut member) = subject.open(0, 2, 1) else { return };
    for address in [&[][..], &[0xff], &[0xff; 999]] {
        assert!(member.transport.add_peer(1, address).is_err());
    }
}
