//! Accumulations that an owner has no kernel for, such as `MPI_MINLOC`. The origin combines, and swaps each
//! element in if it has not changed meanwhile. Some origin always succeeds.

use rankwire::__scattered::{Alteration, Item, Run, Runs};
use rankwire::Rank;
use rankwire::op::OnBytes;

use super::Win;
use crate::prelude::*;

/// `MPI_SHORT_INT` has a gap after its value, so it is swapped with that gap.
const GAP: std::ops::Range<usize> = 2..4;
const SHORT_INT: usize = 6;

/// Without an operation, it replaces. Returns the old elements.
pub(super) fn accumulate(
    win: &Win,
    (rank, offset, run): (Rank, usize, &Run),
    basic: MPI_Datatype,
    op: Option<&OnBytes>,
    operand: &[u8],
) -> Result<Vec<u8>> {
    let (size, gap) =
        (datatype::get(basic)?.size(), if basic == MPI_SHORT_INT { GAP } else { 0..0 });
    let (run, unit) = (if gap.is_empty() { run.clone() } else { with_gaps(run) }, size + gap.len());
    let update = |how, operand: Vec<u8>| {
        win.bytes.update((rank, offset, &run), how, operand, vec![0_u8; run.size()]).wait()
    };
    let packed = |element: &[u8]| [&element[..gap.start], &element[gap.end..]].concat();
    let mut seen = update(Alteration::Replace(unit), Vec::new())?;
    let mut pending = Vec::from_iter(0..operand.len() / size);
    while !pending.is_empty() {
        // An element that is done is swapped for itself.
        let mut new = seen.clone();
        for &index in &pending {
            let (element, mut result) =
                (&mut new[index * unit..][..unit], operand[index * size..][..size].to_vec());
            op.map_or(Ok(()), |op| op.apply(&packed(element), &mut result))?;
            element[..gap.start].copy_from_slice(&result[..gap.start]);
            element[gap.end..].copy_from_slice(&result[gap.start..]);
        }
        let found = update(Alteration::Swap(unit), [&new[..], &seen].concat())?;
        pending.retain(|index| {
            let (seen, found) = (&mut seen[index * unit..][..unit], &found[index * unit..][..unit]);
            let has_changed = seen != found;
            seen.copy_from_slice(found);
            has_changed
        });
    }
    Ok(seen.chunks(unit).flat_map(packed).collect())
}

fn with_gaps(run: &Run) -> Run {
    let mut elements = Vec::new();
    for start in (0..run.size()).step_by(SHORT_INT) {
        run.walk(start..start + 1, &mut |first| {
            elements.push(Run::bytes(first.offset, SHORT_INT + GAP.len()))
        });
    }
    Run { offset: 0, count: 1, stride: 0, item: Item::Nested(Runs::from_iter(elements)) }
}
