//! The short way for the commonest accumulations: sums of a few words in a window that is mapped here.
//!
//! Anything else, and any mistake, is left to `access`.

use rankwire::{Foreign, Rank};

use super::direct::{self, Number};
use super::{WINDOWS, Win};
use crate::prelude::*;

/// The table of windows stays locked meanwhile, and beyond this the full way adds little.
const LONGEST: usize = 1 << 10;

/// Adds `terms` at a rank and a displacement, and leaves what was there in `old`, which is as long or
/// empty. Returns whether it did.
#[inline(always)]
pub(super) fn add(
    terms: Option<Foreign<u8>>,
    old: &mut [u8],
    (rank, displacement): (c_int, MPI_Aint),
    datatype: MPI_Datatype,
    win: MPI_Win,
) -> bool {
    let number = match datatype {
        MPI_INT | MPI_UNSIGNED | MPI_INT32_T | MPI_UINT32_T | MPI_INTEGER => Number::Integer32,
        MPI_LONG
        | MPI_UNSIGNED_LONG
        | MPI_LONG_LONG_INT
        | MPI_UNSIGNED_LONG_LONG
        | MPI_INT64_T
        | MPI_UINT64_T
        | MPI_INTEGER8 => Number::Integer64,
        MPI_DOUBLE | MPI_DOUBLE_PRECISION => Number::Double,
        _ => return false,
    };
    let Some(terms) = terms.filter(|terms| terms.len() <= LONGEST) else { return false };
    let add = |win: &Win| {
        let start =
            win.mapped(rank.try_into().ok()?, displacement.try_into().ok()?, terms.len())?;
        direct::add(start, number, &terms, old)
    };
    WINDOWS.with(win.0, add).flatten().is_some()
}

impl Win {
    /// Where so many bytes of a rank's part lie in this process, if they may be accessed now.
    #[inline(always)]
    fn mapped(&self, rank: Rank, displacement: usize, len: usize) -> Option<usize> {
        let base = self.shared.as_ref()?.get(rank)?;
        let offset = displacement.checked_mul(self.units[rank])?;
        let fits = offset.checked_add(len)? <= self.bytes.len(rank);
        (fits && self.epochs().is_open(rank)).then(|| base + offset)
    }
}
