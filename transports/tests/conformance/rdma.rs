//! What only RDMA can run out of: receive buffers, slots, and room for completions.

use rankwire_test_support::conformance::job::{QUIET, Subject};
use rankwire_test_support::conformance::lanes::{expect_priority, fill_priority};
use rankwire_test_support::pattern;
use rankwire_transports::verbs::{Options, Verbs};

pub fn subject() -> Subject {
    Subject::new(|setup| Verbs::open(setup, &Options::default())).with_remote_reads()
}

#[test]
#[ignore = "needs RDMA; .ci/soft-roce-tests runs it"]
fn a_rank_with_more_peers_than_its_queues_began_with_hears_them_all() {
    const SIZE: usize = 36;
    let mut job = subject().jobs(SIZE).remove(0);
    (1..SIZE).for_each(|peer| job.link(0, peer));
    // Together these overflow the shared receive queue.
    for peer in 1..SIZE {
        pattern(peer, 12).chunks(1).for_each(|byte| job[peer].say(0, byte));
    }
    (1..SIZE).for_each(|peer| expect_priority(&mut job, peer, 0, &pattern(peer, 12)));
}

#[test]
#[ignore = "needs RDMA; .ci/soft-roce-tests runs it"]
fn stopped_peers_that_hold_every_slot_hold_up_nobody_else() {
    const STOPPED: usize = 9;
    let mut job = subject().jobs(STOPPED + 2).remove(0);
    (1..STOPPED + 2).for_each(|peer| job.link(0, peer));
    let mut stopped = Vec::new();
    for peer in 1..=STOPPED {
        stopped.push(job.members[peer].take());
        // One byte fills a receive buffer as well as many.
        for _ in 0..256 {
            job[0].say(peer, b"-");
            job.spin_until("there is room", |job| job[0].heard(peer).backlog.is_empty());
        }
    }
    let said: Vec<_> = (1..=STOPPED).map(|peer| fill_priority(&mut job, 0, peer)).collect();
    job.spin_for(QUIET);
    job[0].say(STOPPED + 1, &pattern(0, 50_000));
    expect_priority(&mut job, 0, STOPPED + 1, &pattern(0, 50_000));

    job.members.splice(1..=STOPPED, stopped);
    for (peer, said) in (1..).zip(said) {
        expect_priority(&mut job, 0, peer, &[vec![b'-'; 256], said].concat());
    }
}
