//! Writing short runs that have gaps between them.
//!
//! Reading the gaps and writing them back would undo what others write there meanwhile, unless every
//! write of every process took a lock. So runs that lie close together are stored through a mapping
//! of the file, which touches only their own bytes.

use super::descriptor::File;
use crate::base::Result;

/// A page's fault costs about as much as four writes.
const CLOSE: u64 = 1 << 10;
/// Making and ending a mapping costs about as much as ten.
const FEWEST_RUNS: usize = 32;
/// These bound a batch's memory at 2 MiB.
const MOST_RUNS: usize = 64 << 10;
const MOST_BYTES: usize = 1 << 20;

/// Ascending runs, each of which starts close after the one before it.
pub(super) struct Batch<'a> {
    file: &'a File,
    runs: Vec<(u64, usize)>,
    packed: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, runs: Vec::new(), packed: Vec::new() }
    }

    /// The bytes may be written only by [`Self::flush`].
    #[inline]
    pub fn add(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let is_short = (bytes.len() as u64) < CLOSE;
        let follows =
            |&(last, len): &(u64, usize)| (last + len as u64..=last + CLOSE).contains(&offset);
        let is_full = self.runs.len() == MOST_RUNS || self.packed.len() >= MOST_BYTES;
        if is_full || !is_short || !self.runs.last().is_none_or(follows) {
            self.flush()?;
        }
        if !is_short {
            return self.file.write_at(bytes, offset);
        }
        self.runs.push((offset, bytes.len()));
        self.packed.extend_from_slice(bytes);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let Some((last, len)) = self.runs.pop() else { return Ok(()) };
        let (mut rest, end) = self.packed.split_at(self.packed.len() - len);
        // A mapping can't extend the file, so this goes first.
        self.file.write_at(end, last)?;
        // Where the mapping fails, as on a full disk, plain writes find the cause.
        if self.runs.len() < FEWEST_RUNS || !self.file.store(&self.runs, rest) {
            for &(offset, len) in &self.runs {
                self.file
                    .write_at(rest.split_off(..len).expect("each run has its bytes"), offset)?;
            }
        }
        self.runs.clear();
        self.packed.clear();
        Ok(())
    }
}
