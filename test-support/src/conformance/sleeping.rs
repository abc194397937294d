//! Sleeping on the descriptor and the deadline, and being driven from several threads.

use std::thread;
use std::time::{Duration, Instant};

use super::job::{DEADLINE, Job, QUIET, Subject};
use super::lanes::{expect_bulk, expect_priority, fill_priority, start_bulk};
use super::member::Member;
use crate::payload::pattern;

pub fn sleepers_are_woken_for_both_lanes_and_for_room(subject: &Subject) {
    for mut job in subject.jobs(2) {
        let said = fill_priority(&mut job, 0, 1);
        job.sleep_until("priority arrives", |job| job[1].heard(0).priority.len() == said.len());
        assert!(job[1].heard(0).priority == said);

        let bytes = pattern(0, 6 << 20);
        let [sources, sinks] = start_bulk(&mut job, 1, 0, &bytes, 1 << 20);
        job.sleep_until("bulk arrives", |job| {
            job[0].heard(1).sinks == sinks && job[1].heard(0).sources == sources
        });
        assert!(job[0].heard(1).bulk == bytes);
    }
}

pub fn an_idle_transport_stays_silent(subject: &Subject) {
    let rest = |job: &mut Job| {
        let end = job.now() + 2 * QUIET;
        job.sleep_until("time passes", |job| job.now() >= end)
    };
    for mut job in subject.jobs(3) {
        job.link(0, 1);
        let bytes = pattern(0, 100_000);
        start_bulk(&mut job, 0, 1, &bytes, 50_000);
        expect_bulk(&mut job, 0, 1, &bytes);
        // A sink that waits for its bytes is no reason to wake either.
        job[0].recv_bulk(1, 1000, 1000);
        // Late acknowledgements may take a while, but they end.
        assert!((0..20).any(|_| rest(&mut job) == 0), "an idle transport keeps waking");
        let now = job.now();
        assert!(job.members.iter_mut().flatten().all(|member| !member.poll(now)));
    }
}

pub fn work_that_came_before_the_sleep_is_not_missed(subject: &Subject) {
    for mut job in subject.jobs(2) {
        job.link(0, 1);
        for round in 1..=6 {
            let mut receiver = job.members[1].take().unwrap();
            job[0].say(1, b"x");
            job.spin_for(Duration::from_millis(1));
            // Preparing again, with no poll in between, must not use up the news.
            for _ in 0..round % 3 {
                receiver.transport.prepare_sleep(job.now());
            }
            job.members[1] = Some(receiver);
            let sender = job.members[0].take();
            job.sleep_until("the byte arrives", |job| job[1].heard(0).priority.len() == round);
            job.members[0] = sender;
        }
    }
}

/// Plays ping-pong, and goes to sleep at a random moment around the arrival of each answer.
fn rally(member: &mut Member, rank: usize, rounds: usize) {
    let (peer, deadline) = (1 - rank, Instant::now() + DEADLINE);
    let mut random = fastrand::Rng::with_seed(rank as u64);
    let serve = |member: &mut Member| {
        member.say(peer, b"o");
        member.flush(Instant::now());
    };
    for round in 1..=rounds {
        if rank == 0 {
            serve(member);
        }
        for _ in 0..random.u32(..30) {
            member.poll(Instant::now());
        }
        while member.heard(peer).priority.len() < round {
            let now = Instant::now();
            let alarm = member.transport.prepare_sleep(now).unwrap_or(deadline).min(deadline);
            member.is_woken(alarm.saturating_duration_since(now));
            assert!(Instant::now() < deadline, "rank {rank} slept through round {round}");
            member.poll(Instant::now());
        }
        if rank == 1 {
            serve(member);
        }
    }
}

pub fn racing_threads_lose_no_wake_up(subject: &Subject) {
    const ROUNDS: usize = 2000;
    for mut job in subject.jobs(2) {
        if job.network.is_some() {
            // Virtual time has one thread, so the ranks take turns.
            for (from, to) in [(0, 1), (1, 0)].repeat(ROUNDS) {
                let before = job[to].heard(from).priority.len();
                job[from].say(to, b"o");
                job.sleep_until("the answer", |job| job[to].heard(from).priority.len() > before);
            }
        } else {
            thread::scope(|scope| {
                for (rank, member) in job.members.iter_mut().flatten().enumerate() {
                    scope.spawn(move || rally(member, rank, ROUNDS));
                }
            });
        }
        assert_eq!(job[0].heard(1).priority.len(), ROUNDS);
    }
}

fn on_a_new_thread(job: &mut Job, step: impl FnOnce(&mut Job) + Send) {
    thread::scope(|scope| scope.spawn(|| step(job)).join().unwrap());
}

pub fn calls_may_come_from_threads_that_then_exit(subject: &Subject) {
    for mut job in subject.jobs(2) {
        let bytes = pattern(0, 2 << 20);
        for (round, piece) in bytes.chunks(256 << 10).enumerate() {
            on_a_new_thread(&mut job, |job| {
                start_bulk(job, 0, 1, piece, 100_000);
                job[1].say(0, &piece[..10]);
                job.flush();
                let now = job.now();
                for member in job.members.iter_mut().flatten() {
                    member.poll(now);
                    member.transport.prepare_sleep(now);
                }
            });
            on_a_new_thread(&mut job, |job| {
                job.sleep_until("the round ends", |job| {
                    job[0].heard(1).priority.len() == (round + 1) * 10
                        && job[1].heard(0).bulk.len() > round * piece.len()
                });
            });
        }
        expect_bulk(&mut job, 0, 1, &bytes);
        let said: Vec<u8> =
            bytes.chunks(256 << 10).flat_map(|piece| &piece[..10]).copied().collect();
        expect_priority(&mut job, 1, 0, &said);
    }
}
