//! Every algorithm, forced and compared with the serial result.

use std::cell::Cell;
use std::time::Duration;

use rankwire::op::Sum;
use rankwire::{Communicator, Plan, Rank};
use rankwire_transports::sim::{Clock, Conditions, Simulation};

use crate::serial::{Blocks, Case, Op, Trial, all_cases};

/// Runs each algorithm and the default, apart and in place, and with the ranks mixing the two.
async fn check(world: &Communicator, case: Case, root: Rank, len: usize) {
    let trial = Trial::new(world, case, root, len);
    let forced = trial.plan.with_each_algorithm();
    let plans = forced.iter().map(|(name, plan)| (name.as_str(), plan));
    for (name, plan) in plans.chain([("the default", &trial.plan)]) {
        for round in 0..2 {
            let in_place = (round + world.rank() / 3).is_multiple_of(2);
            let about = format_args!("{case:?} by {name}, root {root}, {len} long, {world:?}");
            assert!(agrees(&trial, plan, in_place).await, "{about}, in place: {in_place}");
        }
    }
}

async fn agrees(trial: &Trial, plan: &Plan<u64>, in_place: bool) -> bool {
    if in_place {
        return plan.start_in_place(trial.in_place.0.clone()).await.unwrap() == trial.in_place.1;
    }
    let (input, output) = plan.start(trial.input.clone(), trial.blank_output()).await.unwrap();
    input == trial.input && output == trial.expected
}

/// A host each, one for all, consecutive ranks together, and ranks dealt round unequal hosts.
const PLACEMENTS: [fn(Rank) -> usize; 4] =
    [|rank| rank, |_| 0, |rank| rank / 3, |rank| rank % 5 % 3];

#[test]
fn every_algorithm_equals_the_serial_result_on_1_to_17_ranks() {
    for ranks in 1..=17 {
        for (index, hosts) in PLACEMENTS.into_iter().enumerate() {
            let seed = ranks * PLACEMENTS.len() + index;
            // Nothing, fewer elements than ranks, and a count that no number of ranks divides.
            let len = [0, 2, 37, 19][(ranks + index) % 4];
            Simulation::new(seed as u64, ranks).erratic().hosts(hosts).run(async |world, _| {
                for case in all_cases() {
                    check(&world, case, seed * 7 / 3 % ranks, len).await;
                }
            });
        }
    }
}

#[test]
fn long_messages_survive_being_cut_into_segments() {
    for (ranks, hosts) in [(2, PLACEMENTS[0]), (3, PLACEMENTS[1]), (5, PLACEMENTS[2])] {
        let mut conditions = Conditions::gigabit();
        conditions.packet = 64 << 10;
        Simulation::new(1, ranks).conditions(conditions).hosts(hosts).run(async |world, _| {
            for case in all_cases() {
                let len = if case == Case::Allreduce(Op::Add) { 100_003 } else { 20_011 };
                check(&world, case, 1, len).await;
            }
        });
    }
}

#[test]
fn an_operation_that_does_not_commute_keeps_rank_order_for_any_root() {
    for (ranks, hosts) in [3, 5, 6, 7].into_iter().flat_map(|n| PLACEMENTS.map(|hosts| (n, hosts)))
    {
        Simulation::new(ranks as u64, ranks).erratic().hosts(hosts).run(async |world, _| {
            for root in 0..ranks {
                for case in
                    [Case::Reduce(Op::Compose), Case::Broadcast, Case::Gather(Blocks::Equal)]
                {
                    check(&world, case, root, 3).await;
                }
            }
        });
    }
}

/// The last rank to arrive must hold all the others, whichever it is.
async fn check_barriers(
    world: &Communicator,
    clock: &Clock,
    late_ranks: impl Iterator<Item = Rank>,
) {
    let (plans, mut due) = (Plan::barrier(world).with_each_algorithm(), Duration::ZERO);
    for late in late_ranks {
        for (name, plan) in &plans {
            due += Duration::from_millis(100);
            if world.rank() == late {
                clock.sleep_until(due).await;
            }
            plan.start_in_place(Vec::new()).await.unwrap();
            assert!(clock.now() >= due, "{name} let {world:?} pass before rank {late} came");
        }
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_the_last_has_come() {
    for (ranks, hosts) in (1..=17).flat_map(|ranks| PLACEMENTS.map(|hosts| (ranks, hosts))) {
        let simulation = Simulation::new(ranks as u64, ranks).erratic().hosts(hosts);
        simulation.run(async |world, clock| check_barriers(&world, &clock, 0..ranks).await);
    }
}

/// Runs the algorithms in which the job sends a message for every pair of ranks, or the others.
fn on_many_ranks(ranks: usize, quadratic: bool) {
    use Case::*;
    let (op, blocks) = (Op::Compose, Blocks::Equal);
    let rooted = [Broadcast, Reduce(op), Scan(op), Gather(blocks), Scatter(blocks)];
    let rest =
        [Allreduce(Op::Add), ReduceScatter(Op::Add, blocks), Allgather(blocks), Alltoall(blocks)];
    Simulation::new(3, ranks).hosts(|rank| rank / 12).run(async |world, clock| {
        check_barriers(&world, &clock, [77].into_iter()).await;
        for case in rooted.into_iter().chain(rest) {
            let trial = Trial::new(&world, case, 113, 1);
            for (name, plan) in trial.plan.with_each_algorithm() {
                if ["Direct", "Ring", "Pairwise"].contains(&name.as_str()) == quadratic {
                    assert!(agrees(&trial, &plan, false).await, "{case:?} by {name}, {world:?}");
                }
            }
        }
    });
}

#[test]
fn the_algorithms_with_few_messages_hold_on_1024_ranks() {
    on_many_ranks(1024, false);
}

#[test]
fn the_algorithms_with_a_message_for_every_pair_hold_on_128_ranks() {
    on_many_ranks(128, true);
}

#[test]
#[ignore = "simulates eight million messages, which takes over a minute"]
fn the_algorithms_with_a_message_for_every_pair_hold_on_1024_ranks() {
    on_many_ranks(1024, true);
}

#[test]
fn a_float_sum_has_the_same_bits_on_every_rank_and_in_every_run() {
    let order_mattered = Cell::new(false);
    for (ranks, hosts) in [3, 6, 8, 13].into_iter().zip(PLACEMENTS) {
        let run = |seed| {
            let outcome =
                Simulation::new(seed, ranks).erratic().hosts(hosts).run(async |world, _| {
                    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
                    let mut terms: Vec<_> = (0..40)
                        .map(|_| (random.f64() - 0.5) * 10_f64.powi(random.i32(-8..8)))
                        .collect();
                    terms.push(f64::from_bits(f64::NAN.to_bits() + world.rank() as u64));
                    let mut sums = Vec::new();
                    for (_, plan) in Plan::allreduce(&world, Sum).with_each_algorithm() {
                        let sum = plan.start_in_place(terms.clone()).await.unwrap();
                        sums.push(sum.into_iter().map(f64::to_bits).collect::<Vec<_>>());
                    }
                    order_mattered
                        .set(order_mattered.get() || sums.iter().any(|sum| *sum != sums[0]));
                    sums
                });
            assert!(
                outcome.results.iter().all(|sums| *sums == outcome.results[0]),
                "{ranks} ranks"
            );
            outcome.results
        };
        assert!(run(1) == run(2), "{ranks} ranks");
    }
    assert!(order_mattered.get());
}
