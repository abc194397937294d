//! Random accesses on erratic networks, against a model, and the cost of an access in round trips.

use std::time::Duration;

use rankwire::{Communicator, ErrorKind, Result};
use rankwire_transports::sim::{Conditions, Incident, Simulation};

use crate::pattern;

const RANKS: usize = 3;
/// Each rank writes only to a stretch of its own in each part, so it knows what is there.
const STRETCH: usize = 600_000;

async fn access_at_random(world: Communicator, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed * 10 + world.rank() as u64);
    let window = world.window(vec![0_u8; RANKS * STRETCH]).await?;
    let (mut model, base) = (vec![vec![0_u8; STRETCH]; RANKS], world.rank() * STRETCH);
    let mut reads = Vec::new();
    for step in 0..30 {
        let longest = [16, 4096, 20_000, STRETCH][random.usize(..4)];
        let (owner, len) = (random.usize(..RANKS), random.usize(..=longest));
        let offset = random.usize(..=STRETCH - len);
        let known = &mut model[owner][offset..offset + len];
        if random.bool() {
            reads.push((window.get(owner, base + offset, vec![0; len]), known.to_vec()));
            continue;
        }
        for (read, expected) in reads.drain(..) {
            assert!(read.await? == expected, "seed {seed}");
        }
        known.copy_from_slice(&pattern(step, len));
        let put = window.put(owner, base + offset, known.to_vec());
        if random.bool() {
            put.await?;
        } else {
            drop(put);
            window.flush(owner).await?;
        }
    }
    for (owner, known) in model.into_iter().enumerate() {
        assert!(window.get(owner, base, vec![0; STRETCH]).await? == known, "seed {seed}");
    }
    if seed.is_multiple_of(2) {
        window.close().await?;
    }
    world.shutdown().await
}

#[test]
fn random_accesses_agree_with_a_model() {
    for seed in 0..20 {
        let simulation = Simulation::new(seed, RANKS).erratic();
        let outcome = simulation.run(async |world, _| access_at_random(world, seed).await);
        for result in outcome.results {
            result.unwrap().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
    }
}

#[test]
fn a_death_at_any_moment_ends_every_access_with_its_name() {
    for seed in 0..40 {
        let simulation = Simulation::new(seed, RANKS).erratic();
        let at = Duration::from_micros(seed * seed * 2);
        let outcome = simulation.at(at, Incident::Kill(1)).run(async |world, clock| {
            let result = access_at_random(world.clone(), seed).await;
            // Stays, so that the death is the only cause of failure.
            clock.sleep(Duration::from_secs(20)).await;
            result
        });
        let survivors = Vec::from_iter(outcome.results.into_iter().flatten());
        assert_eq!(survivors.len(), RANKS - 1, "seed {seed}");
        for result in survivors {
            let error = result.expect_err("shutdown reports the death");
            assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerDied, Some(1)), "{error}");
        }
    }
}

#[test]
fn a_small_access_takes_one_round_trip_even_behind_a_large_one() {
    let mut conditions = Conditions::gigabit();
    conditions.delay = Duration::from_micros(500);
    let outcome = Simulation::new(0, 2).conditions(conditions).run(async |world, clock| {
        let window = world.window(vec![0_u64; 1 << 20]).await.unwrap();
        let mut times = Vec::new();
        if world.rank() == 0 {
            clock.sleep(Duration::from_millis(10)).await;
            let mut last = clock.now();
            let mut lap = || {
                times.push((clock.now() - std::mem::replace(&mut last, clock.now())).as_micros())
            };
            window.get(1, 0, vec![0; 512]).await.unwrap();
            lap();
            window.put(1, 0, vec![1; 8]).await.unwrap();
            window.flush(1).await.unwrap();
            lap();
            let large = window.put(1, 1, vec![2; (1 << 20) - 1]);
            assert_eq!(window.fetch_add(1, 0, 1).await.unwrap(), 1);
            lap();
            large.await.unwrap();
        }
        world.shutdown().await.unwrap();
        times
    });
    let times = outcome.results[0].as_ref().unwrap();
    assert_eq!(times.len(), 3);
    assert!(times.iter().all(|time| (1000..1200).contains(time)), "{times:?} us");
}
