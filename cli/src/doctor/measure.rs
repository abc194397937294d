//! The ranks' side of a trial: every pair exchanges a message, and then neighbours are timed.
//!
//! Each host is timed with one other, all pairs at once, so a trial takes as long on any cluster.

use std::error::Error;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{process, thread};

use rankwire::{Communicator, Rank, Tag};
use serde::{Deserialize, Serialize};

use super::Finding;

const GREETING: Tag = 0;
const PING: Tag = 1;
const DATA: Tag = 2;

/// Thousands of round trips on any cluster.
const LATENCY_TIME: Duration = Duration::from_millis(100);
/// Timed together, so that reading the clock adds under 2% on shared memory.
const TRIPS_PER_SAMPLE: u32 = 8;
/// Nine messages on a gigabit link.
const BANDWIDTH_TIME: Duration = Duration::from_millis(300);
/// 4 MiB, beside which the round trip between two messages is small even at 100 Gbit/s.
const WORDS: usize = 512 << 10;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub from: String,
    pub to: String,
    /// The one that was really used.
    pub transport: String,
    /// Half of the median round trip of 8 bytes.
    pub latency: Duration,
    pub bytes_per_second: f64,
    pub bytes: u64,
    pub retransmits: u64,
}

/// Of the latencies and of the rates. `pairs` is not empty.
pub fn medians(pairs: &[Measurement]) -> (Duration, f64) {
    let (mut latencies, mut rates): (Vec<_>, Vec<_>) =
        pairs.iter().map(|pair| (pair.latency, pair.bytes_per_second)).unzip();
    latencies.sort_unstable();
    rates.sort_by(|a, b| b.total_cmp(a));
    (latencies[(pairs.len() - 1) / 2], rates[(pairs.len() - 1) / 2])
}

pub fn gigabits(bytes_per_second: f64) -> String {
    format!("{:.2} Gbit/s", bytes_per_second * 8e-9)
}

/// Returns whether the transport worked. If `init` fails, the launcher says why.
pub fn run(patience: Duration) -> Result<bool> {
    let world = rankwire::init().wait()?;
    let probe = Probe { world, watchdog: watchdog(patience)? };
    let result = probe.all().inspect_err(|error| Finding::Failed(error.to_string()).print());
    if result.is_err() {
        // Its peers must hear that it failed, and not that it left.
        process::exit(1);
    }
    Ok(true)
}

/// Is sent an error before each step, and ends the rank with it if the step times out. A transport
/// itself would wait for minutes, since a firewall looks like a peer that is stopped.
fn watchdog(patience: Duration) -> Result<Sender<(String, u32)>> {
    let (sender, steps) = mpsc::channel::<(String, u32)>();
    thread::Builder::new().spawn(move || {
        let mut step = steps.recv().map_err(RecvTimeoutError::from);
        while let Ok((complaint, factor)) = step {
            let timed = LATENCY_TIME + BANDWIDTH_TIME;
            step = steps.recv_timeout(patience.saturating_add(timed).saturating_mul(factor));
            if step == Err(RecvTimeoutError::Timeout) {
                Finding::Failed(complaint).print();
                process::exit(1);
            }
        }
    })?;
    Ok(sender)
}

struct Probe {
    world: Communicator,
    watchdog: Sender<(String, u32)>,
}

impl Probe {
    fn all(&self) -> Result<()> {
        let (world, rank, size) = (&self.world, self.world.rank(), self.world.size());
        let peers = || (0..size).filter(|&peer| peer != rank);
        peers().try_for_each(|peer| world.send_slice(peer, GREETING, &[rank]))?;
        for peer in peers() {
            self.expect(
                peer,
                "nothing gets through",
                "look for a firewall, or choose --ports or --interface",
            )?;
            world.recv_slice(peer, GREETING, &mut [0_usize])?;
        }
        // If this wait for other ranks times out, they report the cause.
        let stand_by = || self.watchdog.send(("another host did not finish".into(), 4));
        stand_by()?;
        world.barrier().wait()?;
        if rank ^ 1 < size {
            self.pair(rank & !1, rank | 1)?;
        }
        if size % 2 == 1 {
            stand_by()?;
            world.barrier().wait()?;
            self.pair(size - 1, 0)?;
        }
        stand_by()?;
        Ok(world.clone().shutdown().wait()?)
    }

    fn expect(&self, peer: Rank, symptom: &str, cure: &str) -> Result<()> {
        let (own, other) = (self.world.host(self.world.rank()), self.world.host(peer));
        Ok(self.watchdog.send((format!("between {own} and {other}, {symptom}; {cure}"), 1))?)
    }

    fn pair(&self, leader: Rank, follower: Rank) -> Result<()> {
        let (world, rank) = (&self.world, self.world.rank());
        if rank != leader && rank != follower {
            return Ok(());
        }
        let peer = leader + follower - rank;
        self.expect(peer, "small messages stall", "look for a link that loses packets")?;
        let latency =
            if rank == leader { Some(self.ping(peer)?) } else { self.echo(peer).map(|()| None)? };
        let cure = "look for a switch with a smaller MTU than the hosts', or a firewall";
        self.expect(peer, "small messages get through and large ones don't", cure)?;
        let Some(latency) = latency else { return self.drain(peer) };
        let (bytes, bytes_per_second) = self.pour(peer)?;
        Finding::Measured(Measurement {
            from: world.host(rank).into(),
            to: world.host(peer).into(),
            transport: world.transport(peer).into(),
            retransmits: world.counters().peers.get(&peer).map_or(0, |peer| peer.retransmits),
            latency,
            bytes_per_second,
            bytes,
        })
        .print();
        Ok(())
    }

    fn ping(&self, peer: Rank) -> Result<Duration> {
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.is_empty() || start.elapsed() < LATENCY_TIME {
            let (began, number, mut answer) = (Instant::now(), [samples.len() as u64 + 1], [0]);
            for _ in 0..TRIPS_PER_SAMPLE {
                self.world.send_slice(peer, PING, &number)?;
                self.world.recv_slice(peer, PING, &mut answer)?;
                self.check(peer, answer == number)?;
            }
            samples.push(began.elapsed() / (2 * TRIPS_PER_SAMPLE));
        }
        self.world.send_slice::<u64>(peer, PING, &[])?;
        samples.sort_unstable();
        Ok(samples[samples.len() / 2])
    }

    fn echo(&self, peer: Rank) -> Result<()> {
        let mut number = [0_u64];
        while self.world.recv_slice(peer, PING, &mut number)?.len > 0 {
            self.world.send_slice(peer, PING, &number)?;
        }
        Ok(())
    }

    /// Returns the bytes sent, and their rate. The first message opens the lane, and is not timed.
    fn pour(&self, peer: Rank) -> Result<(u64, f64)> {
        let (mut data, mut count) = (payload(0), 0);
        self.world.send_slice(peer, DATA, &data)?;
        self.world.recv_slice::<u64>(peer, DATA, &mut [])?;
        let start = Instant::now();
        while count == 0 || start.elapsed() < BANDWIDTH_TIME {
            count += 1;
            (data[0], data[WORDS - 1]) = (count, count);
            self.world.send_slice(peer, DATA, &data)?;
        }
        self.world.send_slice::<u64>(peer, DATA, &[])?;
        self.world.recv_slice::<u64>(peer, DATA, &mut [])?;
        let each = size_of_val(&data[..]) as u64;
        Ok(((count + 1) * each, (count * each) as f64 / start.elapsed().as_secs_f64()))
    }

    /// Checks the ends of every message, and all of the first and the last.
    fn drain(&self, peer: Rank) -> Result<()> {
        let (mut data, mut count) = (vec![0; WORDS], 0);
        self.world.recv_slice(peer, DATA, &mut data)?;
        self.check(peer, data == payload(0))?;
        data.fill(0);
        self.world.send_slice::<u64>(peer, DATA, &[])?;
        while self.world.recv_slice(peer, DATA, &mut data)?.len > 0 {
            count += 1;
            self.check(peer, [data[0], data[WORDS - 1]] == [count; 2])?;
        }
        self.world.send_slice::<u64>(peer, DATA, &[])?;
        self.check(peer, data == payload(count))
    }

    fn check(&self, peer: Rank, is_intact: bool) -> Result<()> {
        let damage = || format!("a message from {} arrived damaged", self.world.host(peer)).into();
        is_intact.then_some(()).ok_or_else(damage)
    }
}

fn payload(number: u64) -> Vec<u64> {
    let mut data: Vec<_> =
        (0..WORDS as u64).map(|at| at.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    (data[0], data[WORDS - 1]) = (number, number);
    data
}
