//! Reads of another rank's memory while that rank computes.

use std::mem::take;
use std::time::Instant;

use rankwire::{Rank, Window};

use super::Result;
use super::comm::{Api, Comm, finish};
use super::measure::{Arithmetic, Plan, Samples};
use super::payload::Payload;
use super::report::Record;

/// The entries in each rank's window.
pub const ENTRIES: usize = 1024;
const COMPUTE_SECONDS: f64 = 200e-6;

#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    /// Rank 0 reads from rank 1, which only computes.
    First,
    /// Every rank reads from random ranks, itself too.
    All,
}

struct Reader<'a> {
    api: Api,
    window: &'a Window<u64>,
    entry: Vec<u64>,
}

impl Reader<'_> {
    /// Reads and checks one entry, and gives the read's time in seconds.
    async fn read(&mut self, owner: Rank, entry: usize) -> Result<f64> {
        let offset = entry * self.entry.len();
        let start = Instant::now();
        match self.api {
            Api::Async => {
                self.entry = self.window.get(owner, offset, take(&mut self.entry)).await?
            }
            Api::Blocking => self.window.get_slice(owner, offset, &mut self.entry)?,
        }
        let seconds = start.elapsed().as_secs_f64();
        if (offset..)
            .zip(&self.entry)
            .any(|(index, &word)| word != Payload::new(owner, 0).word(index))
        {
            return Err(format!("entry {entry} of rank {owner} was read wrong").into());
        }
        Ok(seconds)
    }
}

/// The samples are all ranks' reads from other ranks.
pub async fn probe(comm: &Comm, plan: &Plan, readers: Readers) -> Result<Record> {
    let reads = readers == Readers::All || comm.rank == 0;
    let entries = Payload::new(comm.rank, 0).words(ENTRIES * plan.words());
    let window = finish!(comm, comm.world.window(entries))?;
    let mut reader = Reader { api: comm.api, window: &window, entry: vec![0; plan.words()] };
    for owner in (0..comm.ranks).filter(|&owner| reads && owner != comm.rank) {
        reader.read(owner, 0).await?;
    }
    let arithmetic =
        Arithmetic::lasting(comm, if reads { COMPUTE_SECONDS } else { 1.1 * plan.seconds }).await?;
    comm.barrier().await?;

    let (start, mut key, mut samples) = (Instant::now(), comm.rank as u64, Vec::new());
    if !reads {
        arithmetic.run();
    }
    while reads && (start.elapsed().as_secs_f64() < plan.seconds || samples.is_empty()) {
        arithmetic.run();
        // The C twin draws the same keys.
        key = key.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let owner = if readers == Readers::All { (key >> 48) as usize % comm.ranks } else { 1 };
        let seconds = reader.read(owner, (key >> 32) as usize % ENTRIES).await?;
        if owner != comm.rank {
            samples.push(seconds);
        }
    }
    finish!(comm, window.close())?;
    let (_, samples) = finish!(comm, comm.world.allgatherv_alloc(samples))?;
    Ok(Record::of(&Samples::new(samples.concat())))
}
