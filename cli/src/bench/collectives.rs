//! Collectives, alone and beside arithmetic. A size is that of one block: what one rank has for one other.

use std::mem::take;
use std::time::Instant;

use rankwire::{Layout, Request, op};

use super::Result;
use super::comm::{Api, Comm, finish};
use super::measure::{Arithmetic, Collective, Plan, Samples};
use super::payload::Payload;
use super::report::Record;

const ROOT: usize = 0;

enum Started {
    Barrier(Request<()>),
    InPlace(Request<Vec<u64>>),
    Apart(Request<(Vec<u64>, Vec<u64>)>),
}

struct Operation<'a> {
    comm: &'a Comm,
    kind: Collective,
    block: usize,
    layout: Layout,
    outgoing: Vec<u64>,
    incoming: Vec<u64>,
}

impl<'a> Operation<'a> {
    fn new(comm: &'a Comm, plan: &Plan) -> Result<Operation<'a>> {
        let (kind, block) = (plan.of.ok_or("no collective was named")?, plan.words());
        let (at_root, all) = (usize::from(comm.rank == ROOT), comm.ranks);
        let (sent, received) = match kind {
            Collective::Allreduce => (1, 1),
            Collective::Broadcast => (at_root, 1),
            Collective::Allgather => (1, all),
            Collective::Alltoall => (all, all),
            Collective::Gather | Collective::Gatherv => (1, at_root * all),
            Collective::Barrier => (0, 0),
            Collective::Scatter => (at_root * all, 1),
        };
        let outgoing =
            (0..sent).flat_map(|index| Payload::new(comm.rank, index).words(block)).collect();
        let layout = Layout::from_counts(vec![block; all]);
        let mut operation =
            Operation { comm, kind, block, layout, outgoing, incoming: vec![0; received * block] };
        if kind == Collective::Broadcast && comm.rank == ROOT {
            operation.incoming = take(&mut operation.outgoing);
        }
        Ok(operation)
    }

    fn check(&self, check: impl Fn(Payload, &[u64]) -> Result<()>) -> Result<()> {
        self.incoming.chunks(self.block).enumerate().try_for_each(|(index, block)| {
            let expected = match self.kind {
                Collective::Allreduce => Payload::sum(self.comm.ranks),
                Collective::Scatter => Payload::new(ROOT, self.comm.rank),
                Collective::Alltoall => Payload::new(index, self.comm.rank),
                _ => Payload::new(index, 0),
            };
            check(expected, block)
        })
    }

    async fn prepare(&mut self, round: usize) -> Result<()> {
        let broadcasts = self.kind == Collective::Broadcast && self.comm.rank == ROOT;
        let source = if broadcasts { &mut self.incoming } else { &mut self.outgoing };
        for (index, block) in source.chunks_mut(self.block).enumerate() {
            Payload::new(self.comm.rank, index).stamp(round, block);
        }
        if self.kind == Collective::Allreduce {
            // The copy waits for the last round to end, since it could take a core from a rank that is still timed.
            self.comm.barrier().await?;
            self.incoming.copy_from_slice(&self.outgoing);
        }
        self.comm.barrier().await
    }

    fn start(&mut self) -> Started {
        let (world, incoming) = (&self.comm.world, take(&mut self.incoming));
        let mut outgoing = || take(&mut self.outgoing);
        match self.kind {
            Collective::Allreduce => Started::InPlace(world.allreduce(incoming, op::Sum)),
            Collective::Broadcast => Started::InPlace(world.broadcast(ROOT, incoming)),
            Collective::Allgather => Started::Apart(world.allgather(outgoing(), incoming)),
            Collective::Alltoall => Started::Apart(world.alltoall(outgoing(), incoming)),
            Collective::Gatherv => {
                Started::Apart(world.gatherv(ROOT, outgoing(), incoming, &self.layout))
            }
            Collective::Gather => Started::Apart(world.gather(ROOT, outgoing(), incoming)),
            Collective::Barrier => Started::Barrier(world.barrier()),
            Collective::Scatter => Started::Apart(world.scatter(ROOT, outgoing(), incoming)),
        }
    }

    async fn finish(&mut self, started: Started) -> Result<()> {
        match started {
            Started::Barrier(request) => finish!(self.comm, request)?,
            Started::InPlace(request) => self.incoming = finish!(self.comm, request)?,
            Started::Apart(request) => {
                (self.outgoing, self.incoming) = finish!(self.comm, request)?
            }
        }
        Ok(())
    }

    fn run_on_slices(&mut self) -> rankwire::Result<()> {
        let (world, outgoing, incoming) =
            (&self.comm.world, &self.outgoing[..], &mut self.incoming[..]);
        match self.kind {
            Collective::Allreduce => world.allreduce_slice(outgoing, incoming, op::Sum),
            Collective::Broadcast => world.broadcast_slice(ROOT, incoming),
            Collective::Allgather => world.allgather_slice(outgoing, incoming),
            Collective::Alltoall => world.alltoall_slice(outgoing, incoming),
            Collective::Gatherv => world.gatherv_slice(ROOT, outgoing, incoming, &self.layout),
            Collective::Gather => world.gather_slice(ROOT, outgoing, incoming),
            Collective::Barrier => world.barrier().wait(),
            Collective::Scatter => world.scatter_slice(ROOT, outgoing, incoming),
        }
    }

    /// With `between`, the collective is started before that arithmetic and finished after it.
    async fn measure(&mut self, plan: &Plan, between: Option<Arithmetic>) -> Result<Samples> {
        let comm = self.comm;
        let round = async |round| {
            self.prepare(round).await?;
            let start = Instant::now();
            if comm.api == Api::Blocking && between.is_none() {
                self.run_on_slices()?;
            } else {
                let started = self.start();
                if let Some(arithmetic) = between {
                    arithmetic.run();
                }
                self.finish(started).await?;
            }
            let seconds = start.elapsed().as_secs_f64();
            self.check(|expected, block| expected.check_stamp(round, block))?;
            Ok(seconds)
        };
        let samples = plan.measure(comm, round).await?;
        self.check(Payload::check_body)?;
        Ok(samples)
    }
}

pub async fn alone(comm: &Comm, plan: &Plan) -> Result<Record> {
    Ok(Record::of(&Operation::new(comm, plan)?.measure(plan, None).await?))
}

/// The samples are of the collective and the arithmetic together.
pub async fn overlap(comm: &Comm, plan: &Plan) -> Result<Record> {
    let mut operation = Operation::new(comm, plan)?;
    let alone = operation.measure(plan, Some(Arithmetic::NONE)).await?.quantile(0.5);
    let both = operation.measure(plan, Some(Arithmetic::lasting(comm, alone).await?)).await?;
    let overlap = 2.0 - both.quantile(0.5) / alone;
    Ok(Record::of(&both).with("alone_us", alone * 1e6).with("overlap_percent", 100.0 * overlap))
}
