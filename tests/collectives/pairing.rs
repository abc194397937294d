//! Calls that look alike on every rank, or meet none, and yet don't belong together.

use std::time::Duration;

use rankwire::testing::{Ending, Ranks};
use rankwire::{Communicator, ErrorKind, Result, op};
use rankwire_transports::sim::Simulation;

use crate::assert_says;

const MS: Duration = Duration::from_millis(1);

#[test]
fn a_collective_that_is_called_again_after_a_timeout_fails() {
    for seed in 0..20 {
        Simulation::new(seed, 2 + seed as usize % 3).erratic().run(async |world, clock| {
            let (mut step, size) = (1, world.size() as u64);
            if world.rank() == 0 {
                assert!(world.allreduce(vec![step], op::Sum).test().is_none());
                clock.sleep(MS * (seed % 2 * 50) as u32).await;
            } else {
                clock.sleep(10 * MS).await;
                assert_eq!(world.allreduce(vec![step], op::Sum).await.unwrap(), [size]);
                step = 100;
            }
            let error = world.allreduce(vec![step], op::Sum).await.unwrap_err();
            assert_says(&error, ErrorKind::Mismatch, "again after a timeout");
            assert_eq!(world.allreduce(vec![2], op::Sum).await.unwrap(), [2 * size]);
        });
    }
}

#[test]
fn a_collective_may_be_dropped_unseen_or_be_retried_by_all() {
    Simulation::new(1, 3).run(async |world, _| {
        let first = world.allreduce(vec![1], op::Sum);
        if world.rank() > 0 {
            assert_eq!(first.await.unwrap(), [3]);
        } else {
            drop(first);
        }
        assert_eq!(world.allreduce(vec![2], op::Sum).await.unwrap(), [6]);
        assert!(world.allreduce(vec![3; 1 << 20], op::Sum).test().is_none());
        assert_eq!(world.allreduce(vec![3; 1 << 20], op::Sum).await.unwrap()[7], 9);
        world.shutdown().await.unwrap();
    });
}

#[rankwire::test(ranks = 2)]
fn threads_that_race_to_call_a_collective_get_errors(world: Communicator) -> Result<()> {
    let sum = |value: u64| world.allreduce(vec![value], op::Sum).wait();
    let results = if world.rank() == 0 {
        let results = std::thread::scope(|scope| {
            [1, 100].map(|value| scope.spawn(move || sum(value))).map(|it| it.join().unwrap())
        });
        world.send_slice(1, 0, &[0_u8])?;
        results
    } else {
        world.recv::<u8>(0, 0).wait()?;
        [sum(100), sum(1)]
    };
    for result in results {
        assert_says(&result.unwrap_err(), ErrorKind::Mismatch, "on two threads at once");
    }
    assert_eq!(sum(2)?, [4]);
    Ok(())
}

#[test]
fn a_broadcast_that_only_its_root_calls_fails_there_every_time() {
    for seed in 0..200 {
        Simulation::new(seed, 2 + seed as usize % 3).erratic().run(async |world, clock| {
            let mut rng = fastrand::Rng::with_seed(seed << 8 | world.rank() as u64);
            clock.sleep(Duration::from_micros(1 << rng.u32(..14))).await;
            if world.rank() > 0 {
                return world.shutdown().await.unwrap();
            }
            match world.broadcast(0, vec![1_u8]).await {
                Ok(_) => {
                    let error = world.shutdown().await.unwrap_err();
                    assert_says(&error, ErrorKind::Mismatch, "without calling the broadcast");
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::PeerLeft, "{error}"),
            }
        });
    }
}

#[test]
fn a_small_send_that_is_never_received_fails_nothing_whoever_is_quicker() {
    for seed in 0..200 {
        Simulation::new(seed, 2).erratic().run(async |world, clock| {
            let mut rng = fastrand::Rng::with_seed(seed << 8 | world.rank() as u64);
            clock.sleep(Duration::from_micros(1 << rng.u32(..14))).await;
            if world.rank() == 0 {
                world.send(1, 0, vec![1_u8]).await.unwrap();
            }
            world.shutdown().await.unwrap();
        });
    }
}

#[test]
fn messages_that_are_never_received_draw_one_warning() {
    for transport in rankwire_test_support::transports() {
        let program = |world: Communicator| {
            if world.rank() == 0 {
                world.send_slice(1, 7, &[1_u8])?;
            }
            world.shutdown().wait()
        };
        Ranks::new(2).transport(transport).observe(program, |endings| {
            assert!(endings.iter().all(Ending::success), "{endings:?}");
            let stderr: String = endings.iter().map(Ending::stderr).collect();
            assert_eq!(stderr.matches("was never received").count(), 1, "{stderr}");
        });
    }
}
