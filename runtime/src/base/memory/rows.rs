//! Copying rows within the host's memory, between where they lie and where they are packed.
#![allow(unsafe_code)]

use std::ptr;

use super::run::Rows;
use crate::base::cuda::{Direction, Lines};

const LINE: usize = 64;
/// The processor fetches ahead by itself within longer rows, and between rows that are closer.
const LONGEST_PREFETCHED: usize = 512;
const CLOSEST_PREFETCHED: usize = LINE / 2;

/// `is_cold` says that the scattered rows are likely in no cache. Fetching them ahead then saves a
/// fifth of packing and a third of unpacking. Otherwise it slows packing by a quarter.
///
/// # Safety
/// As for [`ptr::copy`], for each row.
#[inline]
pub(super) unsafe fn copy_rows(
    (from, to): (Lines, Lines),
    Rows { len, count, stride, .. }: Rows,
    direction: Direction,
    is_cold: bool,
) {
    let prefetches =
        is_cold && len <= LONGEST_PREFETCHED && stride.unsigned_abs() >= CLOSEST_PREFETCHED;
    let scattered = if matches!(direction, Direction::Out) { from } else { to };
    let row_of = |lines: Lines, row: isize| {
        let start = ptr::with_exposed_provenance_mut::<u8>(lines.start);
        start.wrapping_offset(row.wrapping_mul(lines.pitch))
    };
    macro_rules! each {
        ($len:expr, $rows_ahead:literal) => {
            for row in 0..count as isize {
                if prefetches {
                    prefetch(row_of(scattered, row + $rows_ahead), $len);
                }
                // SAFETY: the caller's promise.
                unsafe { ptr::copy(row_of(from, row), row_of(to, row), $len) }
            }
        };
    }
    // Rows are mostly single numbers, for which a call to `memmove` costs several times the copy.
    match len {
        1 => each!(1, 32),
        2 => each!(2, 32),
        4 => each!(4, 32),
        8 => each!(8, 32),
        16 => each!(16, 32),
        24 => each!(24, 32),
        _ => each!(len, 8),
    }
}

/// Only a hint, so the bytes need not exist.
#[inline(always)]
fn prefetch(start: *const u8, len: usize) {
    // A long row seldom starts on a line, so its end lies in one more.
    let reach = if len < LINE / 2 { len } else { len + LINE - 1 };
    for at in (0..reach).step_by(LINE) {
        let _address = start.wrapping_add(at.min(len - 1));
        // SAFETY: a prefetch never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(_address.cast());
        }
    }
}
