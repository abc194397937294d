//! The contract on stand-in NICs, and what only RDMA can run out of: receive buffers and slots.
//!
//! A process loads one libibverbs, so the tests on Soft-RoCE run apart from those on the stand-in.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use rankwire_test_support::conformance::job::{QUIET, Subject};
use rankwire_test_support::conformance::lanes::{expect_priority, fill_priority};
use rankwire_test_support::verbs::Fabric;
use rankwire_test_support::{conformance, pattern};
use rankwire_transports::verbs::{Options, Verbs};

const DEVICES: [&str; 8] = [
    "* connectx connectx 10.1.0.1",
    "* intel intel 10.1.0.3",
    "* left broadcom 10.1.1.1",
    "* right broadcom 10.1.2.1",
    "* shared connectx 10.1.3.1",
    "* unshared intel 10.1.3.2",
    "* near connectx 10.1.4.1",
    "* far connectx 10.1.4.2",
];

/// Once it is loaded by its path, the loader finds it by its name.
static FABRIC: LazyLock<(Fabric, libloading::Library)> = LazyLock::new(|| {
    let fabric = Fabric::new(env!("CARGO_TARGET_TMPDIR"), &DEVICES);
    // SAFETY: the stand-in's initialiser only opens its own files.
    let library = unsafe { libloading::Library::new(fabric.library()) };
    (fabric, library.unwrap())
});

pub fn subject() -> Subject {
    Subject::new(|setup| Verbs::open(setup, &Options::default())).with_late_remote_reads()
}

macro_rules! stand_in {
    ($devices:literal) => {
        Subject::new(|setup| {
            LazyLock::force(&FABRIC);
            let retry_timeout = Some(QUIET);
            Verbs::open(
                setup,
                &Options { device: Some($devices.into()), retry_timeout, ..Options::default() },
            )
        })
        .with_late_remote_reads()
    };
}

conformance!(connectx, stand_in!("connectx"));
conformance!(intel, stand_in!("intel"));
conformance!(two_broadcoms, stand_in!("left,right"));

fn many_peers_burst_at_one_that_does_not_poll(subject: &Subject, size: usize) {
    let mut job = subject.jobs(size).remove(0);
    (1..size).for_each(|peer| job.link(0, peer));
    let computing = job.members[0].take();
    for peer in 1..size {
        pattern(peer, 64).chunks(1).for_each(|byte| job[peer].say(0, byte));
    }
    job.spin_for(QUIET / 10);
    job.members[0] = computing;
    (1..size).for_each(|peer| expect_priority(&mut job, peer, 0, &pattern(peer, 64)));
}

#[test]
fn no_sender_finds_a_receiver_without_buffers_and_no_queue_is_resized() {
    many_peers_burst_at_one_that_does_not_poll(&stand_in!("shared"), 40);
    many_peers_burst_at_one_that_does_not_poll(&stand_in!("unshared"), 9);
    let refused = FABRIC.0.calls("not-ready");
    assert!(!refused.iter().any(|call| call.device.ends_with("shared")), "{refused:?}");
}

#[test]
#[ignore = "needs RDMA; .ci/soft-roce-tests runs it"]
fn a_rank_that_many_peers_burst_at_hears_them_all() {
    many_peers_burst_at_one_that_does_not_poll(&subject(), 12);
}

#[test]
fn peers_that_are_cut_off_with_every_slot_hold_up_nobody_else() {
    const CUT: usize = 9;
    let subject = Subject::new(|setup| {
        LazyLock::force(&FABRIC);
        let device = Some(if (1..=CUT).contains(&setup.rank) { "far" } else { "near" }.into());
        Verbs::open(
            setup,
            &Options { device, retry_timeout: Some(100 * QUIET), ..Options::default() },
        )
    });
    let mut job = subject.jobs(CUT + 2).remove(0);
    (1..CUT + 2).for_each(|peer| job.link(0, peer));
    FABRIC.0.set("cut-far");
    let said: Vec<_> = (1..=CUT).map(|peer| fill_priority(&mut job, 0, peer)).collect();
    job[0].say(CUT + 1, &pattern(0, 50_000));
    expect_priority(&mut job, 0, CUT + 1, &pattern(0, 50_000));

    FABRIC.0.clear("cut-far");
    (1..).zip(said).for_each(|(peer, said)| expect_priority(&mut job, 0, peer, &said));
}
