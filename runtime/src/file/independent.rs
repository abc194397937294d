//! One rank's access, with no part for the others.
//!
//! A write never touches the gaps, which others may be writing. A read takes runs that lie close
//! together in one call, with their gaps.

use std::ops::Range;

use super::batch::Batch;
use super::descriptor::{File, Lock};
use super::memory::{Input, Output, grown};
use super::placement::Placement;
use crate::base::{Error, RecvData, Result, SendData};

/// Reading a gap of this many bytes from the page cache costs as much as a system call.
pub(super) const BRIDGED_GAP: usize = 4 << 10;
/// The most that is read for the sake of the runs in it. It stays in the L2 cache.
const SIEVE: u64 = 256 << 10;

impl File {
    /// Writes as many bytes of `data` as the placement has.
    pub fn write(
        &self,
        place: &Placement,
        data: &impl SendData<Element = u8>,
        lock: Lock,
    ) -> Result<()> {
        let _guard = self.lock(lock, true, || place.survey().span)?;
        let mut input = Input::of(data).expect("bytes are plain");
        self.write_part(place, 0..place.len(), &mut input)
    }

    /// Returns how many bytes it has read, which are fewer only if the file ends.
    pub fn read(
        &self,
        place: &Placement,
        data: &mut impl RecvData<Element = u8>,
        lock: Lock,
    ) -> Result<usize> {
        let _guard = self.lock(lock, false, || place.survey().span)?;
        let mut output = Output::of(data).expect("bytes are plain");
        self.read_part(place, 0..place.len(), &mut output)
    }

    pub(super) fn write_part(
        &self,
        place: &Placement,
        bytes: Range<usize>,
        input: &mut Input<'_>,
    ) -> Result<()> {
        let (step, mut batch) = (input.step(), Batch::new(self));
        bytes.clone().step_by(step).try_for_each(|start| {
            let part = start..bytes.end.min(start + step);
            let mut rest = input.get(part.clone())?;
            place.extents(part, |offset, len| {
                batch.add(offset, rest.split_off(..len).expect("the runs hold the part"))
            })
        })?;
        batch.flush()
    }

    /// Returns where in `bytes` it has got to.
    pub(super) fn read_part(
        &self,
        place: &Placement,
        bytes: Range<usize>,
        output: &mut Output<'_>,
    ) -> Result<usize> {
        let (step, mut sieve) = (output.step(), Sieve::default());
        for start in bytes.clone().step_by(step) {
            let part = start..bytes.end.min(start + step);
            let room = output.room(part.clone());
            sieve.filled = 0;
            let read =
                place.extents(part.clone(), |offset, len| sieve.add(self, room, offset, len));
            if let Err(Stop::Failed(error)) = read.and_then(|()| sieve.flush(self, room)) {
                return Err(error);
            }
            output.settle(start..start + sieve.filled)?;
            if sieve.filled < part.len() {
                return Ok(start + sieve.filled);
            }
        }
        Ok(bytes.end)
    }
}

enum Stop {
    EndOfFile,
    Failed(Error),
}

/// Collects ascending runs that one call will read.
#[derive(Default)]
struct Sieve {
    runs: Vec<(u64, usize)>,
    scratch: Vec<u8>,
    /// The bytes of the room that have been read.
    filled: usize,
}

impl Sieve {
    fn add(&mut self, file: &File, room: &mut [u8], offset: u64, len: usize) -> Result<(), Stop> {
        if let (Some(&(start, _)), Some(&(last, last_len))) = (self.runs.first(), self.runs.last())
        {
            let gap = offset.checked_sub(last + last_len as u64);
            if gap.is_none_or(|gap| gap > BRIDGED_GAP as u64) || offset + len as u64 - start > SIEVE
            {
                self.flush(file, room)?;
            }
        }
        self.runs.push((offset, len));
        Ok(())
    }

    fn flush(&mut self, file: &File, room: &mut [u8]) -> Result<(), Stop> {
        let (room, before) = (&mut room[self.filled..], self.filled);
        let wanted = self.runs.iter().map(|run| run.1).sum::<usize>();
        match self.runs[..] {
            [] => {}
            [(offset, len)] => {
                self.filled += file.read_at(&mut room[..len], offset).map_err(Stop::Failed)?;
            }
            [(start, _), .., (last, last_len)] => {
                let scratch = grown(&mut self.scratch, (last - start) as usize + last_len);
                let read = file.read_at(scratch, start).map_err(Stop::Failed)?;
                for &(offset, len) in &self.runs {
                    let at = (offset - start) as usize;
                    let found = &scratch[at.min(read)..(at + len).min(read)];
                    room[self.filled - before..][..found.len()].copy_from_slice(found);
                    self.filled += found.len();
                }
            }
        }
        self.runs.clear();
        if self.filled - before < wanted { Err(Stop::EndOfFile) } else { Ok(()) }
    }
}
