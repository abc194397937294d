//! The point-to-point cases.

use std::mem::take;
use std::time::Instant;

use rankwire::{Message, Rank, RecvBuffer, Request, Tag};

use super::comm::{Comm, DATA, FIRST_FREE_TAG, PING, finish};
use super::measure::{Arithmetic, Plan};
use super::payload::Payload;
use super::report::Record;
use super::{MIB, Result};

/// TCP's payload on gigabit Ethernet: 1448 of every 1514 bytes.
const GIGABIT_BYTES_PER_SECOND: f64 = 119.5e6;
const NEIGHBOURS: usize = 26;

/// Buffers that are sent together, and their requests.
struct Outgoing<B> {
    buffers: Vec<B>,
    pending: Vec<Request<B>>,
}

impl Outgoing<Vec<u64>> {
    fn new(comm: &Comm, count: usize, words: usize) -> Self {
        Outgoing {
            buffers: (0..count).map(|index| Payload::new(comm.rank, index).words(words)).collect(),
            pending: vec![],
        }
    }
}

impl<B: RecvBuffer<Element = u64>> Outgoing<B> {
    fn start(&mut self, comm: &Comm, round: usize, route: impl Fn(usize) -> (Rank, Tag)) {
        for (index, mut buffer) in self.buffers.drain(..).enumerate() {
            let (peer, tag) = route(index);
            Payload::new(comm.rank, index).stamp(round, &mut buffer);
            self.pending.push(comm.world.send(peer, tag, buffer));
        }
    }

    async fn finish(&mut self, comm: &Comm) -> Result<()> {
        for request in self.pending.drain(..) {
            self.buffers.push(finish!(comm, request)?);
        }
        Ok(())
    }
}

/// Buffers that are received together, what each must hold, and their requests.
struct Incoming<B> {
    buffers: Vec<B>,
    expected: Vec<Payload>,
    pending: Vec<Request<Message<B>>>,
}

impl Incoming<Vec<u64>> {
    fn new(count: usize, words: usize, expected: impl Fn(usize) -> Payload) -> Self {
        Incoming {
            buffers: vec![vec![0; words]; count],
            expected: (0..count).map(expected).collect(),
            pending: vec![],
        }
    }
}

impl<B: RecvBuffer<Element = u64>> Incoming<B> {
    fn start(&mut self, comm: &Comm, route: impl Fn(usize) -> (Rank, Tag)) {
        for (index, buffer) in self.buffers.drain(..).enumerate() {
            let (peer, tag) = route(index);
            self.pending.push(comm.world.recv_into(peer, tag, buffer));
        }
    }

    async fn finish(&mut self, comm: &Comm, round: usize) -> Result<()> {
        for (request, expected) in self.pending.drain(..).zip(&self.expected) {
            let buffer = finish!(comm, request)?.data;
            expected.check_stamp(round, &buffer)?;
            self.buffers.push(buffer);
        }
        Ok(())
    }

    fn check_bodies(&self) -> Result<()> {
        self.buffers
            .iter()
            .zip(&self.expected)
            .try_for_each(|(buffer, expected)| expected.check_body(buffer))
    }
}

pub async fn latency(comm: &Comm, plan: &Plan) -> Result<Record> {
    let (own, theirs) = (Payload::new(comm.rank, 0), Payload::new(1 - comm.rank, 0));
    let (mut outgoing, mut incoming) = (own.words(plan.words()), vec![0; plan.words()]);
    let round = async |round| {
        let mut seconds = 0.0;
        own.stamp(round, &mut outgoing);
        if comm.rank == 0 {
            let start = Instant::now();
            comm.send(1, DATA, &mut outgoing).await?;
            comm.recv(1, DATA, &mut incoming).await?;
            seconds = start.elapsed().as_secs_f64() / 2.0;
        } else {
            comm.recv(0, DATA, &mut incoming).await?;
            comm.send(0, DATA, &mut outgoing).await?;
        }
        theirs.check_stamp(round, &incoming)?;
        Ok(seconds)
    };
    let samples = plan.measure(comm, round).await?;
    theirs.check_body(&incoming)?;
    Ok(Record::of(&samples))
}

/// A round is a window of messages from rank 0, at most `most` and 16 MiB, and one answer.
pub async fn windows<B>(comm: &Comm, plan: &Plan, most: usize) -> Result<Record>
where
    B: RecvBuffer<Element = u64> + for<'a> From<&'a [u64]>,
{
    let count = (16 * MIB / plan.size).clamp(1, most);
    let (sends, receives) = if comm.rank == 0 { (count, 0) } else { (0, count) };
    let convert = |all: Vec<Vec<u64>>| all.into_iter().map(|words| B::from(&words)).collect();
    let buffers = convert(Outgoing::new(comm, sends, plan.words()).buffers);
    let mut outgoing = Outgoing { buffers, pending: vec![] };
    let Incoming { buffers, expected, .. } =
        Incoming::new(receives, plan.words(), |index| Payload::new(0, index));
    let mut incoming = Incoming { buffers: convert(buffers), expected, pending: vec![] };
    let mut answer = vec![0];
    let round = async |round| {
        if comm.rank == 0 {
            let start = Instant::now();
            outgoing.start(comm, round, |_| (1, DATA));
            outgoing.finish(comm).await?;
            comm.recv(1, PING, &mut answer).await?;
            return Ok(start.elapsed().as_secs_f64());
        }
        incoming.start(comm, |_| (0, DATA));
        incoming.finish(comm, round).await?;
        comm.send(0, PING, &mut answer).await?;
        Ok(0.0)
    };
    let samples = plan.measure(comm, round).await?;
    incoming.check_bodies()?;
    let per_second = count as f64 / samples.mean();
    Ok(Record::of(&samples)
        .with("mb_per_s", per_second * plan.size as f64 / 1e6)
        .with("messages_per_s", per_second))
}

/// Rank 1 keeps a receive posted for each of many tags, and rank 0 sends to them in a scattered order.
pub async fn matching(comm: &Comm, plan: &Plan) -> Result<Record> {
    let tag = |index| FIRST_FREE_TAG + index as Tag;
    let post = |index, buffer| comm.world.recv_into(0, tag(index), buffer);
    let mut posted: Vec<_> =
        (0..comm.rank * plan.size).map(|index| Some(post(index, vec![0_u64]))).collect();
    let mut message = vec![0];
    comm.barrier().await?;
    let round = async |round| {
        let index = ((round as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % plan.size;
        if let Some(request) = posted.get_mut(index).and_then(take) {
            let buffer = finish!(comm, request)?.data;
            message[0] = buffer[0];
            posted[index] = Some(post(index, buffer));
            comm.send(0, PING, &mut message).await?;
            return Ok(0.0);
        }
        Payload::new(0, index).stamp(round, &mut message);
        let start = Instant::now();
        comm.send(1, tag(index), &mut message).await?;
        message[0] = 0;
        comm.recv(1, PING, &mut message).await?;
        let seconds = start.elapsed().as_secs_f64() / 2.0;
        Payload::new(0, index).check_stamp(round, &message)?;
        Ok(seconds)
    };
    Ok(Record::of(&plan.measure(comm, round).await?))
}

pub async fn incast(comm: &Comm, plan: &Plan) -> Result<Record> {
    let (sends, receives) = if comm.rank == 0 { (0, comm.ranks - 1) } else { (1, 0) };
    let mut outgoing = Outgoing::new(comm, sends, plan.words());
    let mut incoming = Incoming::new(receives, plan.words(), |index| Payload::new(index + 1, 0));
    let round = async |round| {
        comm.barrier().await?;
        let start = Instant::now();
        outgoing.start(comm, round, |_| (0, DATA));
        incoming.start(comm, |index| (index + 1, DATA));
        outgoing.finish(comm).await?;
        incoming.finish(comm, round).await?;
        Ok(start.elapsed().as_secs_f64())
    };
    let samples = plan.measure(comm, round).await?;
    incoming.check_bodies()?;
    Ok(Record::of(&samples)
        .with("mb_per_s", ((comm.ranks - 1) * plan.size) as f64 / samples.mean() / 1e6))
}

/// Ranks post in the order of their peers' numbers, as most programs do.
pub async fn all_pairs(comm: &Comm, plan: &Plan) -> Result<Record> {
    let (others, other) = (comm.ranks - 1, |index| index + usize::from(index >= comm.rank));
    let mut outgoing = Outgoing::new(comm, others, plan.words());
    let mut incoming = Incoming::new(others, plan.words(), |index| {
        Payload::new(other(index), comm.rank - usize::from(other(index) < comm.rank))
    });
    let round = async |round| {
        comm.barrier().await?;
        let start = Instant::now();
        incoming.start(comm, |index| (other(index), DATA));
        outgoing.start(comm, round, |index| (other(index), DATA));
        incoming.finish(comm, round).await?;
        outgoing.finish(comm).await?;
        Ok(start.elapsed().as_secs_f64())
    };
    let samples = plan.measure(comm, round).await?;
    incoming.check_bodies()?;
    Ok(Record::of(&samples).with("mb_per_s", (others * plan.size) as f64 / samples.mean() / 1e6))
}

/// The neighbours are spread over the other ranks, so that every message crosses the network. The arithmetic's length
/// comes from the wire and not from a measurement, so that it is the same for every library.
pub async fn halo(comm: &Comm, plan: &Plan) -> Result<Record> {
    let distance = |direction| 1 + direction % (comm.ranks - 1);
    let ahead = |direction| (comm.rank + distance(direction)) % comm.ranks;
    let behind = |direction| (comm.rank + comm.ranks - distance(direction)) % comm.ranks;
    let tag = |direction| FIRST_FREE_TAG + direction as Tag;
    let mut outgoing = Outgoing::new(comm, NEIGHBOURS, plan.words());
    let mut incoming = Incoming::new(NEIGHBOURS, plan.words(), |direction| {
        Payload::new(behind(direction), direction)
    });
    let compute = (NEIGHBOURS * plan.size) as f64 / GIGABIT_BYTES_PER_SECOND;
    let arithmetic = Arithmetic::lasting(comm, compute).await?;
    let round = async |round| {
        let start = Instant::now();
        incoming.start(comm, |direction| (behind(direction), tag(direction)));
        outgoing.start(comm, round, |direction| (ahead(direction), tag(direction)));
        arithmetic.run();
        incoming.finish(comm, round).await?;
        outgoing.finish(comm).await?;
        Ok(if comm.rank == 0 { start.elapsed().as_secs_f64() } else { 0.0 })
    };
    let samples = plan.measure(comm, round).await?;
    incoming.check_bodies()?;
    Ok(Record::of(&samples)
        .with("compute_us", compute * 1e6)
        .with("steps_per_s", 1.0 / samples.mean()))
}
