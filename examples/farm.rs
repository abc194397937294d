//! Rank 0 hands out ranges in which to count primes. Rank 1 crashes and rank 2 gets stuck, so their tasks
//! go to the others. Without any workers, rank 0 does the rest itself.
//!
//!     cargo build --release --example farm
//!     rankwire run -n 4 --keep-going target/release/examples/farm

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rankwire::{Communicator, ErrorKind, Rank, Result, Source};

const TASKS: u64 = 40;
const NUMBERS_PER_TASK: u64 = 25_000;
const PRIMES: u64 = 78_498;
const PATIENCE: Duration = Duration::from_secs(2);

fn main() -> Result<()> {
    run(rankwire::init().wait()?)
}

pub(crate) fn run(world: Communicator) -> Result<()> {
    if world.rank() == 0 { lead(&world) } else { work(&world) }?;
    world.shutdown().wait()
}

fn lead(world: &Communicator) -> Result<()> {
    let (mut tasks, mut idle) = (Vec::from_iter(0..TASKS), Vec::from_iter((1..world.size()).rev()));
    let (mut busy, mut primes) = (HashMap::<Rank, (u64, Instant)>::new(), 0);
    loop {
        while !tasks.is_empty()
            && let Some(worker) = idle.pop()
        {
            let task = tasks.swap_remove(0);
            match world.send_slice(worker, 0, &[task]) {
                Ok(()) => _ = busy.insert(worker, (task, Instant::now())),
                Err(_) => tasks.push(task),
            }
        }
        let Some((&slowest, &(_, since))) = busy.iter().min_by_key(|(_, (_, since))| since) else {
            break;
        };
        match world
            .recv::<u64>(Source::Any, 0)
            .wait_timeout(PATIENCE.saturating_sub(since.elapsed()))
        {
            // A worker that was given up may have answered first.
            Some(Ok(answer)) => {
                if busy.remove(&answer.status.source).is_some() {
                    primes += answer.data[0];
                    idle.push(answer.status.source);
                }
            }
            Some(Err(error)) if error.kind() == ErrorKind::PeerDied => {}
            Some(Err(error)) => return Err(error),
            None => world.evict(slowest)?,
        }
        for lost in world.acknowledge_deaths() {
            println!("going on without rank {lost}");
            tasks.extend(busy.remove(&lost).map(|(task, _)| task));
        }
    }
    primes += tasks.into_iter().map(count_primes).sum::<u64>();
    assert_eq!(primes, PRIMES, "wrong result");
    println!("checked: there are {primes} primes below a million");
    idle.into_iter().try_for_each(|worker| world.send_slice::<u64>(worker, 0, &[]))
}

fn work(world: &Communicator) -> Result<()> {
    while let [task] = world.recv::<u64>(0, 0).wait()?.data[..] {
        match world.rank() {
            1 => std::process::exit(1),
            2 => std::thread::sleep(10 * PATIENCE),
            _ => {}
        }
        world.send_slice(0, 0, &[count_primes(task)])?;
    }
    Ok(())
}

fn count_primes(task: u64) -> u64 {
    let is_prime =
        |number: &u64| *number > 1 && (2..=number.isqrt()).all(|by| !number.is_multiple_of(by));
    (task * NUMBERS_PER_TASK..(task + 1) * NUMBERS_PER_TASK).filter(is_prime).count() as u64
}
