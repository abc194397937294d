//! Reductions with a program's own operation, which may run only inside one of its MPI calls.
//!
//! The engine just moves the operands, and each rank combines them in rank order as its call or
//! request completes. No rank waits for another's combining in a non-blocking reduction, since that
//! rank may be in an unrelated call. The price is that it receives all operands of its result.

use std::iter::repeat_n;
use std::sync::Arc;

use rankwire::{Layout, Plan, Rank};

use super::{Collective, Starter};
use crate::op::{Operand, UserOp};
use crate::prelude::*;

/// Above this many bytes of operands, a blocking reduction shares out the combining. That adds one
/// round of some 30 us, in which a gigabit link moves 4 KiB.
const GATHERED_BYTES: usize = 16 << 10;

/// Who gets which result.
pub(super) enum Recipients {
    Root(Rank),
    All,
    Scan,
    ExclusiveScan,
    /// The result is cut into these blocks of bytes.
    Scattered(Layout),
}

pub(super) struct Reduction {
    pub comm: Ref<Comm>,
    pub recipients: Recipients,
    /// Nothing on an intercommunicator's root.
    pub input: Option<View>,
    /// Nothing on a rank that gets no result.
    pub output: Option<View>,
    pub op: UserOp,
}

impl Collective for Reduction {
    fn run(self) -> Result {
        let (wire, op) = (&self.comm.wire, &self.op);
        let is_long = |input: &&View| input.len().saturating_mul(wire.size()) > GATHERED_BYTES;
        let is_shared_out = wire.size() > 2
            && self.comm.inter.is_none()
            && !matches!(self.recipients, Recipients::Scattered(_));
        let Some(input) = self.input.as_ref().filter(is_long).filter(|_| is_shared_out) else {
            return Arc::new(self).start()?.wait();
        };
        let (rank, size, count, len) = (wire.rank(), wire.size(), input.count(), input.len());
        let share = |rank| count / size + usize::from(rank < count % size);
        let shares = Layout::from_counts((0..size).map(|rank| share(rank) * (len / count)));
        let own = shares[rank].len();
        let (mut operands, each) = (vec![0; own * size], Layout::from_counts(repeat_n(own, size)));
        wire.alltoallv_slice(&input.bytes()?, &shares, &mut operands, &each)?;

        let mut result = vec![0; len];
        match self.recipients {
            Recipients::Root(root) => {
                wire.gatherv_slice(root, &combine(op, &operands, own)?, &mut result, &shares)?;
            }
            Recipients::All => {
                wire.allgatherv_slice(&combine(op, &operands, own)?, &mut result, &shares)?
            }
            _ => {
                // Block `i` becomes what rank `i` gets. Rank 0 ignores its own in an exclusive scan.
                let mut prefixes = Vec::with_capacity(own * (size + 1));
                prefixes
                    .resize(if matches!(self.recipients, Recipients::Scan) { 0 } else { own }, 0);
                fold(op, &operands, own, |prefix| prefixes.extend(op.packed(prefix)))?;
                wire.alltoallv_slice(&prefixes, &each, &mut result, &shares)?;
            }
        }
        self.output.as_ref().map_or(Ok(()), |output| output.unpack(&result))
    }

    fn keep(self) -> impl Starter {
        let reduction = Arc::new(self);
        move || reduction.clone().start()
    }
}

impl Reduction {
    fn start(self: Arc<Self>) -> Result<Operation> {
        let Self { comm, recipients, .. } = &*self;
        let input = self.input.as_ref().map_or(Ok(Vec::new().into()), View::lend::<u8>)?;
        let (all, own) = (comm.all(), self.output.as_ref().map_or(0, View::len));
        // The plan, the bytes that come from each rank, and where this rank's operand starts in them.
        let (mut plan, each, start) = match recipients {
            Recipients::Root(root) => (Plan::gather(all, *root), own, 0),
            Recipients::Scattered(blocks) if comm.inter.is_none() => {
                let each = Layout::from_counts(repeat_n(own, comm.peers));
                (Plan::alltoallv(all, blocks, &each), own, 0)
            }
            // The other group doesn't know this one's blocks.
            Recipients::Scattered(blocks) => {
                (Plan::allgather(all), input.len(), blocks[comm.rank()].start)
            }
            _ => (Plan::allgather(all), input.len(), 0),
        };
        if let Some(boundary) = comm.boundary() {
            plan = plan.between(boundary);
        }
        let operands = match recipients {
            Recipients::Scan => comm.rank() + 1,
            Recipients::ExclusiveScan => comm.rank(),
            _ => comm.peers,
        };
        let moving = plan.start(input, vec![0_u8; each * comm.peers]);
        Ok(Operation::new(moving, move |(_, mut all)| {
            let Some(output) = self.output.as_ref().filter(|_| own > 0) else { return Ok(()) };
            if each > own {
                all = all.chunks(each).flat_map(|it| &it[start..start + own]).copied().collect();
            }
            output.unpack(&combine(&self.op, &all[..operands * own], own)?)
        }))
    }
}

/// The combination of operands of `len` bytes each.
fn combine(op: &UserOp, operands: &[u8], len: usize) -> Result<Vec<u8>> {
    Ok(fold(op, operands, len, |_| ())?.map_or_else(Vec::new, |all| op.packed(&all)))
}

/// Combines from the left, and shows each step's result.
fn fold(
    op: &UserOp,
    operands: &[u8],
    len: usize,
    mut show: impl FnMut(&Operand),
) -> Result<Option<Operand>> {
    operands.chunks(len.max(1)).try_fold(None, |so_far: Option<Operand>, next| {
        let mut next = op.operand(next);
        if let Some(mut so_far) = so_far {
            op.apply(&mut so_far, &mut next)?;
        }
        show(&next);
        Ok(Some(next))
    })
}
