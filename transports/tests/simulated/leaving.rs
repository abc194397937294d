//! Ranks that leave, with news of it racing their last bytes.

use rankwire_runtime::{ErrorKind, Source};
use rankwire_transports::sim::Simulation;

use crate::{MS, pattern};

const LARGE: usize = 300 << 10;

#[test]
fn the_last_messages_of_a_rank_that_leaves_at_once_arrive() {
    for seed in 0..100 {
        Simulation::new(seed, 2).erratic().run(async |world, clock| {
            for (tag, len) in [(0, 8), (1, LARGE), (2, 0), (3, 20 << 10)] {
                if world.rank() == 0 {
                    drop(world.send(1, tag, pattern(len, len)));
                } else {
                    clock.sleep(MS * (seed % 4) as u32).await;
                    assert!(world.recv::<u8>(0, tag).await.unwrap().data == pattern(len, len));
                }
            }
        });
    }
}

#[test]
fn a_dropped_receive_gives_its_message_back_even_after_the_sender_has_left() {
    for seed in 0..40 {
        Simulation::new(seed, 2).erratic().run(async |world, clock| {
            if world.rank() == 0 {
                return drop(world.send(1, 0, pattern(1, LARGE)));
            }
            world.probe(0, 0).await.unwrap();
            let loser = world.recv::<u8>(0, 0);
            clock.sleep(MS * (seed % 3) as u32).await;
            drop(loser);
            assert!(world.recv::<u8>(0, 0).await.unwrap().data == pattern(1, LARGE));
            assert_eq!(world.recv::<u8>(0, 0).await.unwrap_err().kind(), ErrorKind::PeerLeft);
        });
    }
}

#[test]
fn only_what_needs_a_rank_that_left_fails() {
    for seed in 0..40 {
        Simulation::new(seed, 3).erratic().run(async |world, clock| match world.rank() {
            0 => {}
            1 => {
                clock.sleep(50 * MS).await;
                world.send(2, 0, vec![5_u8]).await.unwrap();
            }
            _ => {
                let from_anyone = world.recv::<u8>(Source::Any, 0);
                let failures = [
                    world.recv::<u8>(0, 0).await.unwrap_err(),
                    world.send(0, 0, vec![1_u8]).await.unwrap_err(),
                    world.probe(0, 0).await.unwrap_err(),
                ];
                for error in failures {
                    assert_eq!(
                        (error.kind(), error.peer()),
                        (ErrorKind::PeerLeft, Some(0)),
                        "{error}"
                    );
                }
                assert_eq!(from_anyone.await.unwrap().data, [5]);
                let error = world.recv::<u8>(Source::Any, 0).await.unwrap_err();
                assert!(error.to_string().contains("no other rank is left"), "{error}");
                world.shutdown().await.unwrap();
            }
        });
    }
}

#[test]
fn shutdown_reports_a_dropped_send_that_was_never_received() {
    for seed in 0..40 {
        let outcome = Simulation::new(seed, 2).erratic().run(async |world, _| {
            drop(world.send(1 - world.rank(), 0, vec![0_u8; LARGE]));
            world.shutdown().await.unwrap_err().to_string()
        });
        for error in outcome.results.into_iter().flatten() {
            assert!(error.contains("an earlier send failed"), "{error}");
            assert!(error.contains("left without receiving"), "{error}");
        }
    }
}

#[test]
fn a_receive_posted_before_shutdown_is_still_served() {
    for seed in 0..40 {
        Simulation::new(seed, 2).erratic().run(async |world, clock| {
            if world.rank() == 0 {
                clock.sleep(20 * MS).await;
                world.send(1, 0, pattern(2, LARGE)).await.unwrap();
                return world.shutdown().await.unwrap();
            }
            let (served, in_vain) = (world.recv::<u8>(0, 0), world.recv::<u8>(0, 1));
            world.clone().shutdown().await.unwrap();
            assert!(served.await.unwrap().data == pattern(2, LARGE));
            assert_eq!(in_vain.await.unwrap_err().kind(), ErrorKind::PeerLeft);
            assert_eq!(world.send(0, 0, vec![0_u8]).await.unwrap_err().kind(), ErrorKind::Closed);
        });
    }
}
