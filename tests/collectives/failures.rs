//! Ranks that die or leave while the others wait for them, most of those only indirectly.

use std::time::Duration;

use rankwire::op::Sum;
use rankwire::{ErrorKind, Plan};
use rankwire_transports::sim::{Incident, Simulation};

use crate::serial::{Trial, all_cases};
use crate::{assert_says, assert_undisturbed};

const RANKS: usize = 9;

#[test]
fn a_rank_that_never_joins_is_named_on_every_rank_by_every_algorithm() {
    for (seed, kind) in
        (0..RANKS).zip([ErrorKind::PeerLeft, ErrorKind::PeerDied].into_iter().cycle())
    {
        let simulation = Simulation::new(seed as u64, RANKS).erratic().hosts(|rank| rank / 2);
        simulation.run(async |world, clock| {
            if world.rank() == seed {
                clock.sleep(Duration::from_millis(5)).await;
                if kind == ErrorKind::PeerDied {
                    clock.cause(Incident::Kill(seed));
                    clock.sleep(Duration::from_secs(1)).await;
                }
                return;
            }
            let plans = Plan::allreduce(&world, Sum).with_each_algorithm();
            let start =
                |len| plans.iter().map(move |(_, plan)| plan.start_in_place(vec![1_u32; len]));
            // Some are under way when it goes, and some start after that.
            for _ in 0..2 {
                for request in start(9).chain(start(30_000)).collect::<Vec<_>>() {
                    let error = request.await.unwrap_err();
                    assert_eq!((error.kind(), error.peer()), (kind, Some(seed)), "{error}");
                    assert!(error.into_buffer::<Vec<u32>>().is_some());
                }
                assert_eq!(world.barrier().await.unwrap_err().peer(), Some(seed));
            }
            clock.sleep(Duration::from_secs(2)).await;
        });
    }
}

#[test]
fn a_death_at_any_moment_gives_the_right_result_or_an_error_that_names_it() {
    for (seed, case) in all_cases().into_iter().cycle().take(63).enumerate() {
        let (victim, moment) = (seed % 5, Duration::from_micros(40 * seed as u64));
        let simulation =
            Simulation::new(seed as u64, 5).erratic().at(moment, Incident::Kill(victim));
        simulation.run(async |world, clock| {
            let trial = Trial::new(&world, case, 2, 3000);
            let plans = trial.plan.with_each_algorithm();
            for (name, plan) in plans.iter().cycle() {
                match plan.start(trial.input.clone(), trial.blank_output()).await {
                    Ok((_, output)) => assert!(output == trial.expected, "{case:?} by {name}"),
                    Err(error) => {
                        assert_says(&error, ErrorKind::PeerDied, &format!("rank {victim} "));
                        return clock.sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
    }
}

#[test]
fn a_death_spares_the_communicators_without_that_rank() {
    Simulation::new(1, 6).erratic().run(async |world, clock| {
        let half = world.split(Some(world.rank() as u64 % 2), 0).await.unwrap().unwrap();
        clock.sleep_until(Duration::from_millis(50)).await;
        if world.rank() == 0 {
            clock.cause(Incident::Kill(5));
        }
        clock.sleep_until(Duration::from_millis(100)).await;
        match world.rank() % 2 {
            0 => assert_undisturbed(&half).await,
            _ => assert_eq!(half.barrier().await.unwrap_err().peer(), Some(5)),
        }
    });
}

#[test]
fn a_dropped_collective_runs_on_while_its_rank_leaves() {
    crate::simulate(4, async |world| {
        let sum = world.allreduce(vec![1_u64; 20_000], Sum);
        if world.rank() != 2 {
            assert!(sum.await.unwrap() == [4; 20_000]);
        }
    });
}

#[test]
fn ranks_that_shut_down_inside_different_collectives_do_not_wait_for_each_other() {
    crate::simulate(2, async |world| {
        let communicators = [world.duplicate().await.unwrap(), world.duplicate().await.unwrap()];
        drop(communicators[world.rank()].barrier());
        let error = world.shutdown().await.unwrap_err();
        assert_says(
            &error,
            ErrorKind::PeerLeft,
            "has left the job without calling this collective",
        );
    });
}

#[test]
fn a_slow_rank_is_waited_for() {
    Simulation::new(1, 5).run(async |world, clock| {
        for slow in 0..5 {
            clock.sleep(Duration::from_secs(if world.rank() == slow { 3 } else { 0 })).await;
            assert_eq!(world.broadcast(1, vec![world.rank()]).await.unwrap(), [1]);
            assert_undisturbed(&world).await;
        }
        world.shutdown().await.unwrap();
    });
}
