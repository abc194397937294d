//! Communicators that a panic drops.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rankwire::testing::Ranks;
use rankwire::{Communicator, Error, ErrorKind, Plan, Source, op};
use rankwire_transports::sim::Simulation;

use crate::{assert_says, assert_undisturbed, simulate};

fn drop_in_caught_panic<T>(owned: T) {
    let task = AssertUnwindSafe(move || {
        let _owned = owned;
        resume_unwind(Box::new(()))
    });
    assert!(catch_unwind::<_, ()>(task).is_err());
}

#[track_caller]
fn assert_blames_rank_1(error: Error) {
    assert_says(&error, ErrorKind::Panicked, "panicked in a task that owned this communicator");
    assert_eq!(error.peer(), Some(1));
}

#[test]
fn a_caught_panic_fails_what_needs_its_rank_in_that_communicator_and_nothing_else() {
    simulate(4, async |world| {
        let task = world.duplicate().await.unwrap();
        if world.rank() == 1 {
            drop(task.send(0, 1, vec![1_u8; 300_000]));
            drop_in_caught_panic(task);
            return assert_undisturbed(&world).await;
        }
        let healthy = (world.rank() == 2).then(|| task.recv::<u8>(3, 0));
        // Some wait already, and the rest come after the news.
        for _ in 0..2 {
            let (barrier, probe) = (task.barrier(), task.probe(1, 0));
            let receives = [task.recv::<u8>(1, 0), task.recv(Source::Any, 2)];
            assert_blames_rank_1(barrier.await.unwrap_err());
            assert_blames_rank_1(probe.await.unwrap_err());
            for receive in receives {
                assert_blames_rank_1(receive.await.unwrap_err());
            }
        }
        match (world.rank(), healthy) {
            (0, _) => assert_eq!(task.recv::<u8>(1, 1).await.unwrap().status.len, 300_000),
            (_, Some(healthy)) => assert_eq!(healthy.await.unwrap().data, [3]),
            _ => drop(task.send(2, 0, vec![3_u8]).await.unwrap()),
        }
        assert_undisturbed(&world).await;
    });
}

#[test]
fn the_peers_hear_of_it_whatever_held_the_communicator() {
    for holder in ["plan", "window", "grid", "request"] {
        Simulation::new(1, 3).run(async |world, _| {
            let part = world.split(Some(0), -(world.rank() as i64)).await.unwrap().unwrap();
            let grid = part.grid(&[0], &[true]).await.unwrap();
            let task = grid.communicator().clone();
            let window = task.window(vec![0_u8]).await.unwrap();
            if world.rank() == 1 {
                let (plan, request) = (Plan::barrier(&task), task.recv::<u8>(0, 0));
                let mut holders: Vec<(_, Box<dyn Send>)> = vec![
                    ("plan", Box::new(plan)),
                    ("window", Box::new(window)),
                    ("grid", Box::new(grid)),
                    ("request", Box::new(request)),
                ];
                holders.retain(|(name, _)| *name == holder);
                drop(task);
                drop_in_caught_panic(holders);
            } else {
                assert_blames_rank_1(task.barrier().await.unwrap_err());
                window.close().await.unwrap();
            }
            assert_undisturbed(&world).await;
        });
    }
}

#[test]
fn a_collective_that_was_begun_before_the_panic_still_completes() {
    Simulation::new(1, 3).run(async |world, clock| {
        let task = world.duplicate().await.unwrap();
        if world.rank() == 1 {
            let begun = task.allreduce(vec![1], op::Sum);
            drop_in_caught_panic((begun, task));
        } else {
            assert_blames_rank_1(task.recv::<u8>(1, 0).await.unwrap_err());
            clock.sleep(Duration::from_secs(1)).await;
            assert_eq!(task.allreduce(vec![1], op::Sum).await.unwrap(), [3]);
            assert_blames_rank_1(task.barrier().await.unwrap_err());
        }
        assert_undisturbed(&world).await;
    });
}

#[test]
fn a_rank_whose_last_communicator_goes_in_a_caught_panic_leaves_the_job() {
    simulate(3, async |world| {
        if world.rank() == 1 {
            return drop_in_caught_panic(world);
        }
        assert_blames_rank_1(world.barrier().await.unwrap_err());
        world.shutdown().await.unwrap();
    });
}

#[rankwire::test(ranks = 3)]
async fn the_others_shrink_and_go_on_without_a_task_that_panicked(world: Communicator) {
    let (task, rank) = (world.duplicate().await.unwrap(), world.rank());
    let ended = tokio::spawn(async move {
        assert!(rank != 1, "out of cheese");
        // The other survivor may have begun to shrink already, which revokes the communicator.
        let error = task.barrier().await.unwrap_err();
        if error.kind() != ErrorKind::Revoked {
            assert_blames_rank_1(error);
        }
        let survivors = task.shrink().await.unwrap();
        assert_eq!(survivors.allreduce(vec![1], op::Sum).await.unwrap(), [2]);
    });
    assert_eq!(ended.await.is_err(), rank == 1);
    assert_undisturbed(&world).await;
}

#[test]
#[should_panic(expected = "out of cheese")]
fn a_panic_that_is_not_caught_is_the_first_cause_though_its_peers_fail_sooner() {
    struct OutlivesPeer(Communicator);

    impl Drop for OutlivesPeer {
        fn drop(&mut self) {
            drop(self.0.recv::<u8>(0, 0).wait());
        }
    }

    Ranks::new(2).run(|world| {
        let _slow = (world.rank() == 1).then(|| OutlivesPeer(world.clone()));
        let task = world.duplicate().wait()?;
        assert!(world.rank() != 1, "out of cheese");
        task.barrier().wait()
    });
}

#[test]
#[should_panic(expected = "out of cheese, and then rank 0")]
fn a_panic_is_the_first_cause_though_the_job_is_ended_before_it_has_unwound() {
    struct Stuck;

    impl Drop for Stuck {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_secs(600));
        }
    }

    Ranks::new(2).run(|world| {
        let _stuck = (world.rank() == 1).then(|| Stuck);
        let task = world.duplicate().wait()?;
        assert!(world.rank() != 1, "out of cheese");
        task.barrier().wait()
    });
}
