//! Reductions with a program's own operation, which may run only inside one of its MPI calls.
//!
//! The engine just moves the operands, and each rank combines them in rank order as its call or
//! request completes. No rank waits for another's combining in a non-blocking reduction, since that
//! rank may be in an unrelated call. The price is that it receives all operands of its result.

use std::iter::repeat_n;

use rankwire::Layout;

use super::reducing::{Recipients, Reduction};
use crate::op::{Operand, UserOp};
use crate::prelude::*;

/// Above this many bytes of operands, a blocking reduction shares out the combining. That adds one
/// round of some 30 us, in which a gigabit link moves 4 KiB.
const GATHERED_BYTES: usize = 16 << 10;

impl Reduction {
    pub(super) fn run(self, op: UserOp) -> Result {
        let (wire, len) = (&self.comm.wire, self.input.len());
        let is_short = len.saturating_mul(wire.size()) <= GATHERED_BYTES || wire.size() <= 2;
        if is_short || matches!(self.recipients, Recipients::Scattered(_)) {
            return self.start(op)?.wait();
        }
        let (rank, size, count) = (wire.rank(), wire.size(), self.input.count());
        let share = |rank| count / size + usize::from(rank < count % size);
        let shares = Layout::from_counts((0..size).map(|rank| share(rank) * (len / count)));
        let own = shares[rank].len();
        let (mut operands, each) = (vec![0; own * size], Layout::from_counts(repeat_n(own, size)));
        wire.alltoallv_slice(&self.input.bytes()?, &shares, &mut operands, &each)?;

        let mut result = vec![0; len];
        match self.recipients {
            Recipients::Root(root) => {
                wire.gatherv_slice(root, &combine(&op, &operands, own)?, &mut result, &shares)?;
            }
            Recipients::All => {
                wire.allgatherv_slice(&combine(&op, &operands, own)?, &mut result, &shares)?
            }
            _ => {
                // Block `i` becomes what rank `i` gets. Rank 0 ignores its own in an exclusive scan.
                let mut prefixes = Vec::with_capacity(own * (size + 1));
                prefixes
                    .resize(if matches!(self.recipients, Recipients::Scan) { 0 } else { own }, 0);
                fold(&op, &operands, own, |prefix| prefixes.extend(op.packed(prefix)))?;
                wire.alltoallv_slice(&prefixes, &each, &mut result, &shares)?;
            }
        }
        self.output.map_or(Ok(()), |output| output.unpack(&result))
    }

    pub(super) fn start(self, op: UserOp) -> Result<Operation> {
        let Self { comm, recipients, input, output } = self;
        let (wire, input) = (&comm.wire, input.lend::<u8>()?);
        let own = output.as_ref().map_or(0, View::len);
        let room = |len| vec![0_u8; len * wire.size()];
        let (operands, moving) = match &recipients {
            Recipients::Root(root) => (wire.size(), wire.gather(*root, input, room(own))),
            Recipients::Scattered(blocks) => {
                let each = Layout::from_counts(repeat_n(own, wire.size()));
                (wire.size(), wire.alltoallv(input, blocks, room(own), &each))
            }
            Recipients::All | Recipients::Scan | Recipients::ExclusiveScan => {
                let (room, before) = (room(input.len()), wire.rank());
                let operands = match recipients {
                    Recipients::Scan => before + 1,
                    Recipients::ExclusiveScan => before,
                    _ => wire.size(),
                };
                (operands, wire.allgather(input, room))
            }
        };
        Ok(Operation::new(moving, move |(_, all)| {
            if let Some(output) = output {
                output.unpack(&combine(&op, &all[..operands * own], own)?)?;
            }
            Ok(())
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
