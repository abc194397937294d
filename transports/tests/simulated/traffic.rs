//! Random traffic on erratic networks, with and without failures.

use std::time::Duration;

use rankwire_runtime::{Communicator, ErrorKind, Message, Result, Source, TagFilter, op};
use rankwire_transports::sim::{Clock, Incident, Simulation};

use crate::{MS, pattern};

const MESSAGES: usize = 12;

/// The length of the `index`th message from one rank to another, on every side of every limit.
fn length(seed: u64, from: usize, to: usize, index: usize) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed << 24 ^ (from << 16 | to << 8 | index) as u64);
    let most = [1, 64, 4 << 10, 8 << 10, 70 << 10, 200 << 10][rng.usize(..6)];
    rng.usize(..most)
}

/// Every rank sends to every rank, itself too, and checks that each sender's order holds.
async fn exchange(seed: u64, world: &Communicator, clock: &Clock) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let mut rng = fastrand::Rng::with_seed(seed ^ rank as u64);
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    let total = world.allreduce(vec![rank as u64; 1 + seed as usize % 3 * 9000], op::Sum);
    for index in 0..MESSAGES {
        for to in 0..size {
            let data = pattern(index + rank, length(seed, rank, to, index));
            let send = if rng.u8(..5) == 0 { Communicator::send_sync } else { Communicator::send };
            sends.push(send(world, to, index as u32, data));
            if rng.bool() {
                receives.push(world.recv::<u8>(Source::Any, TagFilter::Any));
            }
        }
        clock.sleep(Duration::from_micros(rng.u64(..300))).await;
    }
    receives.resize_with(MESSAGES * size, || world.recv(Source::Any, TagFilter::Any));
    let mut next = vec![0; size];
    for receive in receives {
        let message = receive.await?;
        let (from, index) = (message.status.source, message.status.tag as usize);
        assert_eq!(index, next[from], "seed {seed}: the order from rank {from}");
        assert!(
            message.data == pattern(index + from, length(seed, from, rank, index)),
            "seed {seed}"
        );
        next[from] += 1;
    }
    for send in sends {
        send.await?;
    }
    assert!(total.await?.iter().all(|&sum| sum as usize == size * (size - 1) / 2));
    Ok(())
}

#[test]
fn every_message_arrives_once_intact_and_in_order() {
    for seed in 0..120 {
        let outcome =
            Simulation::new(seed, 1 + seed as usize % 4).erratic().run(async |world, clock| {
                exchange(seed, &world, &clock).await?;
                if seed % 2 == 0 { world.shutdown().await } else { Ok(()) }
            });
        for result in outcome.results {
            result.unwrap().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        }
    }
}

#[test]
fn a_death_at_any_moment_ends_every_operation_with_its_name() {
    for seed in 0..120 {
        let when = Duration::from_micros(fastrand::Rng::with_seed(seed).u64(..3000));
        let simulation = Simulation::new(seed, 4).erratic().at(when, Incident::Kill(2));
        let outcome = simulation.run(async |world, clock| {
            let _ = exchange(seed, &world, &clock).await;
            world.shutdown().await
        });
        assert!(outcome.elapsed < 1000 * MS, "seed {seed}");
        let ended = Vec::from_iter(outcome.results.iter().map(Option::is_some));
        assert_eq!(ended, [true, true, false, true], "seed {seed}: only rank 2 is killed");
        for error in outcome.results.into_iter().flatten().map(Result::unwrap_err) {
            // Survivors that gave up may have left each other's messages unreceived.
            let named = error.kind() == ErrorKind::PeerDied && error.peer() == Some(2);
            assert!(named, "seed {seed}: {error}");
        }
    }
}

#[test]
fn a_broken_link_between_live_ranks_is_an_error_and_not_a_hang() {
    for seed in 0..60 {
        let when = Duration::from_micros(fastrand::Rng::with_seed(seed).u64(..500));
        let simulation = Simulation::new(seed, 3).erratic().at(when, Incident::Disconnect(0, 1));
        let outcome = simulation.run(async |world, clock| exchange(seed, &world, &clock).await);
        for result in outcome.results.into_iter().take(2) {
            assert!(result.unwrap().is_err(), "seed {seed}");
        }
    }
}

#[test]
fn a_receive_that_times_out_again_and_again_keeps_the_order() {
    for seed in 0..100 {
        Simulation::new(seed, 2).erratic().run(async |world, clock| {
            let message = |index| pattern(index, length(seed, 0, 1, index));
            if world.rank() == 0 {
                return (0..MESSAGES).for_each(|index| drop(world.send(1, 0, message(index))));
            }
            let (mut rng, mut next) = (fastrand::Rng::with_seed(seed), 0);
            while next < MESSAGES {
                let mut receive = match rng.bool() {
                    true => world.recv::<u8>(0, 0),
                    false => world.recv_into(Source::Any, TagFilter::Any, vec![0; 200 << 10]),
                };
                clock.sleep(Duration::from_micros(rng.u64(..200))).await;
                if let Some(received) = rng.bool().then(|| receive.test()).flatten() {
                    let Message { data, status, .. } = received.unwrap();
                    assert!(data[..status.len] == message(next), "seed {seed}: message {next}");
                    next += 1;
                }
            }
        });
    }
}

#[test]
fn receives_dropped_at_any_moment_lose_and_double_nothing() {
    for seed in 0..100 {
        let outcome = Simulation::new(seed, 2).erratic().run(async |world, clock| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut seen = Vec::new();
            if world.rank() == 0 {
                for index in 0..MESSAGES {
                    drop(world.send(1, index as u32, pattern(index, length(seed, 0, 1, index))));
                }
            }
            while world.rank() == 1 && seen.len() < MESSAGES {
                let mut fresh = world.recv::<u8>(0, TagFilter::Any);
                let loser = world.recv_into(0, TagFilter::Any, vec![0_u8; 200 << 10]);
                clock.sleep(Duration::from_micros(rng.u64(..500))).await;
                drop(loser);
                if let Some(message) = rng.bool().then(|| fresh.test()).flatten() {
                    let message = message.unwrap();
                    let index = message.status.tag as usize;
                    assert!(
                        message.data == pattern(index, length(seed, 0, 1, index)),
                        "seed {seed}"
                    );
                    seen.push(index);
                }
            }
            assert_eq!(world.try_probe(1, TagFilter::Any).unwrap(), None);
            world.barrier().await.unwrap();
            assert!(!matches!(world.try_probe(0, TagFilter::Any), Ok(Some(_))), "seed {seed}");
            world.shutdown().await.unwrap();
            seen.sort_unstable();
            seen
        });
        assert_eq!(outcome.results[1], Some((0..MESSAGES).collect()), "seed {seed}");
    }
}

#[test]
fn a_send_recv_whose_message_was_waiting_does_not_end_before_its_send() {
    Simulation::new(1, 2).run(async |world, clock| {
        if world.rank() == 1 {
            world.send(0, 0, vec![7_u8]).await.unwrap();
            clock.sleep(20 * MS).await;
            return assert_eq!(world.recv::<u8>(0, 1).await.unwrap().data.len(), 1 << 20);
        }
        clock.sleep(MS).await;
        let mut both = world.send_recv(1, 1, vec![1_u8; 1 << 20], 1, 0, vec![0_u8]);
        assert!(both.check().is_none());
        assert_eq!(both.await.unwrap().1.data, [7]);
    });
}
