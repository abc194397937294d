//! Kernels that refuse, and peers that stop or die.

use std::fs::File;
use std::io::ErrorKind::PermissionDenied;

use rankwire::ErrorKind;
use rankwire_test_support::Stopped;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit, Signal};
use rustix::thread::{self, CapabilitySet};

use crate::{over_shm, pass_every_size, pattern};

#[test]
fn when_reading_another_process_is_denied_large_messages_are_copied() {
    // Capabilities belong to threads, so this comes before the ranks start theirs.
    let mut capabilities = thread::capabilities(None).unwrap();
    capabilities.effective.remove(CapabilitySet::SYS_PTRACE);
    thread::set_capabilities(None, capabilities).unwrap();
    over_shm(2).run(|world| {
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        let (peer, mut id) = (1 - world.rank(), [0_u32]);
        world.send_recv_slice(peer, 1, &[std::process::id()], peer, 1, &mut id).unwrap();
        let denial = File::open(format!("/proc/{}/mem", id[0])).unwrap_err();
        assert_eq!(denial.kind(), PermissionDenied);
        pass_every_size(&world);
    });
}

#[test]
fn a_sender_killed_in_a_stream_fails_the_receive_and_corrupts_nothing() {
    // One size goes through the ring, and the other is read.
    for len in [400_000, 8 << 20] {
        over_shm(2).observe(
            |world| {
                let bytes = pattern(0, len);
                if world.rank() == 1 {
                    let mut sends: Vec<_> =
                        (0..8).map(|_| world.send(0, 0, bytes.clone())).collect();
                    sends.remove(0).wait().unwrap();
                    process::kill_process(process::getpid(), Signal::KILL).unwrap();
                }
                let error = loop {
                    match world.recv::<u8>(1, 0).wait() {
                        Ok(message) => assert!(message.data == bytes),
                        Err(error) => break error,
                    }
                };
                assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(1)));
            },
            |endings| {
                assert!(endings[0].success(), "{}", endings[0].stderr());
                assert_eq!(endings[1].signal(), Some(Signal::KILL.as_raw()));
            },
        );
    }
}

#[test]
fn a_stopped_sender_holds_up_nobody_else() {
    const LEN: usize = 400_000;
    over_shm(3).run(|world| {
        let rank = world.rank();
        if rank > 0 {
            let sends: Vec<_> = (0..20).map(|_| world.send(0, 0, pattern(rank, LEN))).collect();
            world.send_slice(0, 1, &[std::process::id()]).unwrap();
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            return;
        }
        let [stopped, _] = [1, 2].map(|peer| world.recv::<u32>(peer, 1).wait().unwrap().data[0]);
        let stopped = Stopped::new(stopped);
        let held_up: Vec<_> = (0..20).map(|_| world.recv::<u8>(1, 0)).collect();
        for _ in 0..20 {
            assert!(world.recv::<u8>(2, 0).wait().unwrap().data == pattern(2, LEN));
        }
        drop(stopped);
        for receive in held_up {
            assert!(receive.wait().unwrap().data == pattern(1, LEN));
        }
    });
}

#[test]
fn a_rank_out_of_descriptors_is_told_how_many_it_needs() {
    over_shm(2).observe(
        |world| {
            if world.rank() == 0 {
                let none = Rlimit { current: Some(3), maximum: Some(3) };
                process::setrlimit(Resource::Nofile, none).unwrap();
                let error = world.send_sync_slice(1, 0, &[1_u8]).unwrap_err().to_string();
                assert!(error.contains("7 descriptors") && error.contains("ulimit -n"), "{error}");
            } else {
                assert_eq!(world.recv::<u8>(0, 0).wait().unwrap_err().peer(), Some(0));
            }
        },
        |endings| {
            endings.iter().for_each(|ending| assert!(ending.success(), "{}", ending.stderr()))
        },
    );
}
