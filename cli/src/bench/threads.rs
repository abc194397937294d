//! Several threads of rank 0 send 8 B messages at once, and one thread of rank 1 receives them.
//!
//! Thread `t` of `n` sends the numbers `t`, `t + n`, `t + 2n` and so on, so the receiver can check each thread's order.

use std::thread;
use std::time::Instant;

use tokio::runtime::Handle;

use super::Result;
use super::comm::{Comm, DATA, PING, finish, run_blocking};
use super::measure::Plan;
use super::report::Record;

pub const MOST_THREADS: usize = 256;
/// The messages that a thread has in flight.
const WINDOW: usize = 256;
/// The windows of a round, over all threads. They take milliseconds, beside which starting the threads is cheap.
const WINDOWS: usize = 256;

pub async fn rate(comm: &Comm, plan: &Plan) -> Result<Record> {
    let (threads, windows_each) = (plan.size, WINDOWS / plan.size);
    let count = threads * windows_each * WINDOW;
    let (tokio, mut answer) = (Handle::try_current().ok(), vec![0]);
    let round = async |round: usize| {
        let first = round * count;
        if comm.rank == 1 {
            receive(comm, first, threads, threads * windows_each).await?;
            comm.send(0, PING, &mut answer).await?;
            return Ok(0.0);
        }
        let start = Instant::now();
        let sender = |thread| {
            let sending = send(comm, first + thread, threads, windows_each);
            match &tokio {
                Some(tokio) => tokio.block_on(sending),
                None => run_blocking(sending),
            }
            .map_err(|error| error.to_string())
        };
        thread::scope(|scope| {
            let senders = Vec::from_iter((0..threads).map(|t| scope.spawn(move || sender(t))));
            senders.into_iter().try_for_each(|sender| sender.join().expect("a sender panicked"))
        })?;
        comm.recv(1, PING, &mut answer).await?;
        Ok(start.elapsed().as_secs_f64())
    };
    let samples = plan.measure(comm, round).await?;
    Ok(Record::of(&samples).with("messages_per_s", count as f64 / samples.mean()))
}

async fn send(comm: &Comm, mut number: usize, threads: usize, windows: usize) -> Result<()> {
    let (mut buffers, mut pending) = (vec![vec![0_u64]; WINDOW], Vec::with_capacity(WINDOW));
    for _ in 0..windows {
        for mut buffer in buffers.drain(..) {
            buffer[0] = number as u64;
            number += threads;
            pending.push(comm.world.send(1, DATA, buffer));
        }
        for request in pending.drain(..) {
            buffers.push(finish!(comm, request)?);
        }
    }
    Ok(())
}

async fn receive(comm: &Comm, first: usize, threads: usize, windows: usize) -> Result<()> {
    let mut due = Vec::from_iter(first..first + threads);
    let (mut buffers, mut pending) = (vec![vec![0_u64]; WINDOW], Vec::with_capacity(WINDOW));
    for _ in 0..windows {
        pending.extend(buffers.drain(..).map(|buffer| comm.world.recv_into(0, DATA, buffer)));
        for request in pending.drain(..) {
            let buffer = finish!(comm, request)?.data;
            let number = buffer[0] as usize;
            let due = &mut due[number % threads];
            if number != *due {
                return Err(format!("message {number} came where {due} was due").into());
            }
            *due += threads;
            buffers.push(buffer);
        }
    }
    Ok(())
}
