//! Accesses to another rank's memory.

use std::mem::take;
use std::time::Instant;

use rankwire::op::Sum;
use rankwire::{Rank, Window};

use super::Result;
use super::buffers::COLUMN;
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

#[derive(Clone, Copy)]
pub enum Access {
    FetchAdd,
    /// With its flush.
    Accumulate,
    StridedGet,
}

/// Rank 0 accesses rank 1's window, while the others wait.
pub async fn update(comm: &Comm, plan: &Plan, access: Access) -> Result<Record> {
    let (len, stride) = (plan.words(), COLUMN.1);
    let window = finish!(comm, comm.world.window(Vec::from_iter(0..(len * stride) as u64)))?;
    let (mut buffer, mut rounds) = (vec![1; len], 0);
    let samples = plan.measure(comm, async |round| {
        let (start, mut old) = (Instant::now(), round as u64);
        rounds += 1;
        match access {
            _ if comm.rank != 0 => return Ok(0.0),
            Access::FetchAdd => old = finish!(comm, window.fetch_add(1, 0, 1))?,
            Access::Accumulate => {
                buffer = finish!(comm, window.accumulate(1, 0, take(&mut buffer), Sum))?;
                finish!(comm, window.flush(1))?;
            }
            Access::StridedGet => {
                buffer =
                    finish!(comm, window.get_strided(1, 0, &[(len, stride)], take(&mut buffer)))?
            }
        }
        let seconds = start.elapsed().as_secs_f64();
        let is_column = |buffer: &mut [u64]| {
            buffer.iter_mut().map(take).eq((0..(len * stride) as u64).step_by(stride))
        };
        let is_right = old == round as u64
            && (!matches!(access, Access::StridedGet) || is_column(&mut buffer));
        is_right.then_some(seconds).ok_or("an access fetched the wrong value".into())
    });
    let (samples, part) = (samples.await?, finish!(comm, window.close())?);
    if comm.rank == 1
        && matches!(access, Access::Accumulate)
        && !part[..len].iter().copied().eq(rounds..rounds + len as u64)
    {
        return Err("an accumulation was lost".into());
    }
    Ok(Record::of(&samples))
}
