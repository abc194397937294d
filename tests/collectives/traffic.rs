//! What the algorithms that the cost model chooses put on the network.

use rankwire::op::{Max, Sum};
use rankwire::{Communicator, Plan};
use rankwire_transports::sim::{Clock, Conditions, Simulation};

use crate::serial::{Blocks, Case, Op, Trial};

const LEN: usize = 256 << 10;

/// How many times `LEN` bytes go from one host to another, with 12 ranks dealt round 3 hosts.
fn crossings(program: impl AsyncFn(Communicator)) -> u64 {
    let simulation = Simulation::new(1, 12).hosts(|rank| rank % 3);
    simulation.run(async |world, _| program(world).await).counters.bytes_between_hosts / LEN as u64
}

#[test]
fn long_messages_enter_each_host_no_more_often_than_they_must() {
    let data = || vec![1_u8; LEN];
    assert_eq!(crossings(async |world| drop(world.broadcast(4, data()).await.unwrap())), 2);
    assert_eq!(crossings(async |world| drop(world.reduce(4, data(), Sum).await.unwrap())), 2);
    // A ring takes 3 x 22 / 12, and two levels 4.
    assert!(crossings(async |world| drop(world.allreduce(data(), Sum).await.unwrap())) <= 5);
    // A ring takes 3 x 11 and two levels 3 x 8, against 12 x 8 for sending directly.
    let all = || vec![0; 12 * LEN];
    assert!(crossings(async |world| drop(world.allgather(data(), all()).await.unwrap())) <= 33);
}

#[test]
fn short_collectives_take_far_fewer_messages_than_there_are_pairs_of_ranks() {
    const RANKS: usize = 128;
    let outcome = Simulation::new(1, RANKS).run(async |world, clock| {
        let blocks = world.allgather(vec![1_u8], vec![0; RANKS]).await.unwrap().1;
        world.alltoall(blocks, vec![0; RANKS]).await.unwrap();
        world.allreduce(vec![1_u8], Sum).await.unwrap();
        clock.network().counters().packets
    });
    let packets = outcome.results.into_iter().flatten().min().unwrap();
    assert!(packets <= (3 * RANKS * RANKS.ilog2() as usize) as u64, "{packets}");
}

/// The virtual time of a plan on its slowest rank.
async fn time(world: &Communicator, clock: &Clock, trial: &Trial, plan: &Plan<u64>) -> f64 {
    let mut spent = 0.0;
    // The first run lets the window find the link's speed.
    for _ in 0..2 {
        world.barrier().await.unwrap();
        let start = clock.now();
        plan.start(trial.input.clone(), trial.blank_output()).await.unwrap();
        spent = (clock.now() - start).as_secs_f64();
    }
    world.allreduce(vec![spent], Max).await.unwrap()[0]
}

#[test]
fn the_chosen_algorithm_is_near_the_best_at_1_10_and_100_gbit() {
    // Messages cost no CPU here. The model is right to count 8 us for each of a rank's 14.
    const UNSIMULATED: f64 = 112e-6;
    for gigabits in [1, 10, 100] {
        let mut conditions = Conditions::gigabit();
        (conditions.bandwidth, conditions.packet) = (gigabits * 125_000_000, 8 << 10);
        Simulation::new(1, 8).conditions(conditions).run(async |world, clock| {
            for case in [
                Case::Broadcast,
                Case::Allreduce(Op::Add),
                Case::Allgather(Blocks::Equal),
                Case::Alltoall(Blocks::Equal),
            ] {
                for len in [1, 2 << 10, 32 << 10] {
                    let trial = Trial::new(&world, case, 0, len);
                    let mut best = f64::INFINITY;
                    for (_, plan) in trial.plan.with_each_algorithm() {
                        best = best.min(time(&world, &clock, &trial, &plan).await);
                    }
                    let chosen = time(&world, &clock, &trial, &trial.plan).await;
                    assert!(
                        chosen < 1.3 * best + UNSIMULATED,
                        "{case:?} of {len} at {gigabits} Gbit: {chosen} s against {best}"
                    );
                }
            }
        });
    }
}
