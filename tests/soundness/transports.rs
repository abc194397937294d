//! A transport can keep a source or a sink for as long as it likes, but never past its memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use rankwire::testing::Ranks;
use rankwire::{Communicator, ErrorKind};
use rankwire_runtime::node::{Node, Standing};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use crate::rogue::{Trick, configs, start};

/// Above TCP's eager limit.
const LARGE: usize = 1 << 20;
const ESCAPED: &str = "the call has ended, and the transport still holds its memory";

/// The program must end its process, and neither return nor unwind.
fn assert_aborts(cause: &str, program: impl FnOnce()) {
    Ranks::new(1).observe(
        |_| {
            setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
            drop(catch_unwind(AssertUnwindSafe(program)));
            eprintln!("{ESCAPED}");
        },
        |endings| {
            let (signal, stderr) = (endings[0].signal(), endings[0].stderr());
            assert!(stderr.contains(cause) && !stderr.contains(ESCAPED), "{stderr}");
            assert_eq!(signal, Some(Signal::ABORT.as_raw()));
        },
    );
}

/// They are never dropped, so that only the call under test can abort.
fn two_ranks(trick: Trick) -> &'static [Communicator; 2] {
    Box::leak(Box::new(configs(trick).0.map(|config| start(config).1)))
}

fn with_large_message_waiting(trick: Trick) -> &'static Communicator {
    let [rogue, honest] = two_ranks(trick);
    drop(honest.send(0, 0, vec![1_u8; LARGE]));
    rogue.probe(1, 0).wait().unwrap();
    rogue
}

#[test]
fn a_transport_that_panics_with_a_sink_aborts_before_the_buffer_is_freed() {
    let world = || with_large_message_waiting(Trick::PanicsWithSink);
    assert_aborts("gives up", || drop(world().recv_slice(1, 0, &mut vec![0_u8; LARGE])));
    assert_aborts("gives up", || drop(world().recv_into(1, 0, vec![0_u8; LARGE])));
}

#[test]
fn a_transport_that_panics_with_a_source_aborts_before_the_buffer_is_freed() {
    let world = || &two_ranks(Trick::PanicsWithSource)[0];
    assert_aborts("gives up", || drop(world().send_slice(1, 0, &vec![0_u8; LARGE])));
    assert_aborts("gives up", || drop(world().send(1, 0, vec![0_u8; LARGE])));
}

/// A lock that is taken then is never poisoned, so the engine would go on half changed.
#[test]
fn a_transport_that_panics_during_an_unwinding_aborts_too() {
    struct Probes(&'static Communicator);

    impl Drop for Probes {
        fn drop(&mut self) {
            drop(catch_unwind(AssertUnwindSafe(|| self.0.try_probe(1, 0))));
        }
    }

    assert_aborts("gives up", || {
        let _probes = Probes(&two_ranks(Trick::PanicsWhenPolled)[0]);
        panic!("the first panic");
    });
}

#[test]
fn a_refusal_must_return_the_source_that_was_offered() {
    assert_aborts("must hand back", || {
        let [rogue, honest] = two_ranks(Trick::RefusesWithAnotherSource);
        let _receiving = honest.recv::<u8>(0, 0);
        drop(rogue.send_slice(1, 0, &vec![0_u8; LARGE]));
    });
}

#[test]
fn an_access_must_come_back_with_its_own_memory() {
    assert_aborts("must hand back", || {
        let ranks = two_ranks(Trick::ReturnsAnotherAccess);
        let windows = ranks.each_ref().map(|world| world.window(vec![0_u64]));
        let windows = windows.map(|window| window.wait().unwrap());
        drop(windows[0].get_slice(1, 0, &mut [0]));
    });
}

#[test]
fn a_source_cannot_outlive_its_engine() {
    assert_aborts("lives on", || {
        let ([config, _], kept) = configs(Trick::KeepsSource);
        let (node, world) = Node::manual(config, Box::new(drop), Arc::new(Instant::now)).unwrap();
        drop(world.send(1, 0, vec![0_u8; LARGE]));
        assert_eq!(kept.lock().unwrap().sources.len(), 1);
        drop((node, world));
    });
}

#[test]
fn a_kept_sink_holds_its_receive_past_the_peers_death_and_the_loss_of_the_job() {
    Ranks::new(1).run(|_| {
        let (configs, kept) = configs(Trick::KeepsSink);
        let [(node, rogue), (_, honest)] = configs.map(start);
        drop(honest.send(0, 0, vec![1_u8; LARGE]));
        rogue.probe(1, 0).wait().unwrap();
        let mut receiving = rogue.recv_into(1, 0, vec![0_u8; LARGE]);
        node.peer_is(1, Standing::Dead("was killed".into()));
        node.fail("the launcher was lost");
        assert!(receiving.test().is_none());

        let mut held = kept.lock().unwrap();
        held.sinks[0][0] = 9;
        held.returned = std::mem::take(&mut held.sinks);
        drop(held);
        let error = receiving.wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PeerDied);
        assert_eq!(error.into_buffer::<Vec<u8>>().unwrap()[0], 9);
    });
}
