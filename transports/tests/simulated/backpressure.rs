//! Senders that are faster than their receivers.

use std::cell::Cell;
use std::time::Duration;

use rankwire_runtime::node::Tuning;
use rankwire_runtime::{Communicator, ErrorKind, Result, Source, TagFilter};
use rankwire_transports::sim::{Conditions, Simulation};

use crate::{MS, pattern};

const DATA: u32 = 0;
const STOP: u32 = 1;
/// Credits, the allowance of copies and what is read ahead, with a message to spare in each.
const BUDGET: usize = (4 << 20) + (192 << 10);

fn numbered(index: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![index as u8; len];
    bytes[..8].copy_from_slice(&index.to_le_bytes());
    bytes
}

async fn receive_numbered(world: &Communicator, from: usize, tag: u32, index: usize, len: usize) {
    assert!(world.recv::<u8>(from, tag).await.unwrap().data == numbered(index, len), "{index}");
}

/// Passes messages down a line of ranks, whose last pauses after each. Returns the most bytes by
/// which the first was ahead of the second.
fn lead(ranks: usize, len: usize, pause: Duration, awaits_stop: bool) -> usize {
    let count = (24 << 20) / len;
    let (taken, lead) = (Cell::new(0), Cell::new(0));
    Simulation::new(1, ranks).deadline(Duration::from_secs(3600)).run(async |world, clock| {
        let (rank, next) = (world.rank(), world.rank() + 1);
        let mut stop = (awaits_stop && rank == 1).then(|| world.recv::<u8>(0, STOP));
        for index in 0..count {
            if rank > 0 {
                receive_numbered(&world, rank - 1, DATA, index, len).await;
                taken.set(if rank == 1 { index } else { taken.get() });
            }
            if next < ranks {
                world.send_copy(next, DATA, &numbered(index, len)).await.unwrap();
            } else {
                stop.take_if(|stop| stop.test().is_some());
                clock.sleep(pause).await;
            }
            lead.set(lead.get().max(if rank == 0 { (index - taken.get()) * len } else { 0 }));
        }
        if awaits_stop && rank == 0 {
            world.send(1, STOP, vec![0_u8]).await.unwrap();
        }
    });
    lead.get()
}

#[test]
fn a_producer_is_held_to_its_consumers_pace() {
    for len in [1 << 10, 8 << 10, 64 << 10, 1 << 20] {
        assert!(lead(2, len, MS, false) <= BUDGET, "{len} bytes");
    }
    assert!(lead(2, 64 << 10, 5000 * MS, false) <= BUDGET);
}

#[test]
fn a_consumer_that_waits_for_a_slower_one_holds_its_producer_too() {
    assert!(lead(3, 64 << 10, 500 * MS, false) <= BUDGET);
}

#[test]
fn a_consumer_that_also_looks_for_a_stop_message_holds_its_producer() {
    // Its first pause looks like a deadlock, which earns 32 MiB a second.
    assert!(lead(2, 64 << 10, 100 * MS, true) <= BUDGET + (32 << 20) / 10);
}

/// The time that a receiver takes for a stream of dropped sends, one receive after another.
fn catching_up(len: usize, count: usize, delay: Duration, is_late: bool) -> Duration {
    let mut conditions = Conditions::gigabit();
    conditions.delay = delay;
    let outcome = Simulation::new(1, 2).conditions(conditions).run(async |world, clock| {
        if is_late && world.rank() == 1 {
            clock.sleep(1000 * MS).await;
        }
        let began = clock.now();
        for index in 0..count {
            match world.rank() {
                0 if is_late => drop(world.send(1, DATA, numbered(index, len))),
                0 => world.send_copy(1, DATA, &numbered(index, len)).await.unwrap(),
                _ => receive_numbered(&world, 0, DATA, index, len).await,
            }
            if !is_late && index % (count / 20) == 0 {
                world.barrier().await.unwrap();
            }
        }
        clock.now() - began
    });
    outcome.results[1].unwrap()
}

#[test]
fn a_late_receiver_catches_up_in_bulk_at_any_round_trip_time() {
    for (len, count) in [(8, 60_000), (2 << 10, 4000), (20 << 10, 500)] {
        for delay in [Duration::from_micros(20), MS, 10 * MS] {
            let [in_step, late] = [false, true].map(|late| catching_up(len, count, delay, late));
            assert!(late < 2 * in_step, "{len} bytes, {delay:?}: {late:?} against {in_step:?}");
        }
    }
}

#[test]
fn a_backlog_that_is_taken_tag_by_tag_is_fetched_in_bulk_too() {
    const COUNT: usize = 30_000;
    let outcome = Simulation::new(1, 2).run(async |world, clock| {
        if world.rank() == 0 {
            let send = |index| drop(world.send(1, index as u32 % 3, numbered(index, 100)));
            return (0..COUNT).for_each(send);
        }
        clock.sleep(100 * MS).await;
        for tag in [2, 0, 1] {
            for index in (tag..COUNT).step_by(3) {
                receive_numbered(&world, 0, tag as u32, index, 100).await;
            }
        }
    });
    // The payloads take 24 ms on the wire, and a round trip each would take 1,200.
    assert!(outcome.elapsed < 200 * MS, "{:?}", outcome.elapsed);
}

#[test]
fn messages_that_are_read_ahead_survive_dropped_receives_and_any_order() {
    const COUNT: usize = 1200;
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let lens: Vec<_> = (0..COUNT).map(|_| rng.usize(..4) * rng.usize(..2000)).collect();
        Simulation::new(seed, 2).erratic().run(async |world, clock| {
            if world.rank() == 0 {
                for (index, &len) in lens.iter().enumerate() {
                    drop(world.send_copy(1, index as u32, &pattern(index, len)));
                }
                return world.shutdown().await.unwrap();
            }
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut left: Vec<_> = (0..COUNT).rev().collect();
            while !left.is_empty() {
                let in_order = rng.u8(..8) > 0;
                let index =
                    left.remove(if in_order { left.len() - 1 } else { rng.usize(..left.len()) });
                let tag = if in_order { TagFilter::Any } else { (index as u32).into() };
                let loser = rng.bool().then(|| world.recv::<u8>(0, tag));
                clock.sleep(Duration::from_micros(rng.u64(..20))).await;
                drop(loser);
                let message = world.recv::<u8>(0, tag).await.unwrap();
                assert!(message.data == pattern(index, lens[index]), "seed {seed}: {index}");
            }
            world.shutdown().await.unwrap();
        });
    }
}

#[test]
fn ranks_that_all_send_before_they_receive_get_through() {
    const COUNT: usize = 3000;
    for (seed, size) in [(1, 1), (2, 2), (3, 3), (4, 5)] {
        Simulation::new(seed, size).run(async |world, _| {
            let (next, before) = ((world.rank() + 1) % size, (world.rank() + size - 1) % size);
            for index in 0..COUNT {
                world.send(next, DATA, numbered(index, 2000)).await.unwrap();
            }
            for index in 0..COUNT {
                receive_numbered(&world, before, DATA, index, 2000).await;
            }
            world.shutdown().await.unwrap();
        });
    }
}

#[test]
fn a_producer_goes_on_however_its_consumer_waits_for_what_comes_last() {
    const COUNT: usize = 3000;
    for way in 0..6 {
        Simulation::new(way, 3).run(async |world, clock| {
            if world.rank() == 0 {
                for index in 0..COUNT {
                    world.send(1, DATA, numbered(index, 2000)).await.unwrap();
                }
                let to = if way == 1 { 2 } else { 1 };
                world.send(to, STOP, vec![0_u8]).await.unwrap();
            }
            match (world.rank(), way) {
                (1, 0) => drop(world.recv::<u8>(0, STOP).await.unwrap()),
                (2, 1) => {
                    let stop = world.recv::<u8>(0, STOP).await.unwrap();
                    world.send(1, STOP, stop.data).await.unwrap();
                }
                (1, 1) => drop(world.recv::<u8>(2, STOP).await.unwrap()),
                (1, 2) => drop(world.recv::<u8>(Source::Any, STOP).await.unwrap()),
                (1, 3) => {
                    let mut stop = world.recv::<u8>(0, STOP);
                    while stop.test().is_none() {
                        clock.sleep(300 * MS).await;
                    }
                }
                (1, 4) => {
                    while world.try_recv::<u8>(0, STOP).unwrap().is_none() {
                        clock.sleep(10 * MS).await;
                    }
                }
                (_, 5) => world.barrier().await.unwrap(),
                _ => {}
            }
            for index in (0..COUNT).filter(|_| world.rank() == 1) {
                receive_numbered(&world, 0, DATA, index, 2000).await;
            }
            world.shutdown().await.unwrap();
        });
    }
}

/// Rank 1 floods rank 0, which waits for its last message, while rank 2 leaves a few waiting too.
fn flood(tuning: Tuning, setting: &str, send: impl AsyncFn(&Communicator, Vec<u8>) -> Result<()>) {
    const LEN: usize = 4000;
    Simulation::new(1, 3).tuning(tuning).run(async |world, clock| {
        let names_flooder = |error: rankwire_runtime::Error| {
            assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
            let text = error.to_string();
            assert!(text.contains("rank 1 (host1) has flooded rank 0"), "{text}");
            assert!(text.contains(setting), "{text}");
        };
        if world.rank() == 1 {
            for index in 0..5000 {
                if let Err(error) = send(&world, numbered(index, LEN)).await {
                    names_flooder(error);
                    break;
                }
            }
            names_flooder(world.send(0, STOP, vec![0_u8]).await.unwrap_err());
            world.send(2, STOP, vec![0_u8]).await.unwrap();
        } else if world.rank() == 2 {
            world.recv::<u8>(1, STOP).await.unwrap();
            (0..3).for_each(|index| drop(world.send(0, STOP, numbered(index, 1 << 20))));
        } else {
            names_flooder(world.recv::<u8>(1, STOP).await.unwrap_err());
            clock.sleep(100 * MS).await;
            for index in 0..3 {
                let message = world.recv::<u8>(Source::Any, STOP).await.unwrap();
                assert!(message.data == numbered(index, 1 << 20));
            }
            let mut count = 0;
            while let Ok(message) = world.recv::<u8>(1, DATA).await {
                assert!(message.data == numbered(count, LEN));
                count += 1;
            }
            assert!((1000..1500).contains(&count), "{count}");
        }
        world.barrier().await.unwrap();
    });
}

#[test]
fn past_a_hard_limit_only_the_flooder_fails_and_is_named() {
    let by_count = Tuning { max_unexpected: 1000, ..Tuning::default() };
    let by_size = Tuning { max_buffered: 4_000_000, ..Tuning::default() };
    for (tuning, setting) in [(by_count, "MAX_UNEXPECTED"), (by_size, "MAX_BUFFERED")] {
        flood(tuning.clone(), setting, async |world, data| {
            world.send(0, DATA, data).await.map(drop)
        });
        flood(tuning, setting, async |world, data| {
            drop(world.send(0, DATA, data));
            Ok(())
        });
    }
}
