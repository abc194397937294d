//! This rank's board: memory that it writes once, and that all ranks of its host copy from.
//!
//! One run has it at a time. Any other uses private scratch and ordinary messages in its place, which
//! its partners need not know. So no collective ever waits for another.

use crate::base::{Foreign, Region};
use crate::transport::TransportTable;

#[derive(Default)]
pub(super) struct Board {
    /// With its transport's route. Asked for on first use, since it costs memory.
    memory: Option<Option<(usize, Foreign<u8>)>>,
    pub is_taken: bool,
}

impl Board {
    /// The board and its transport's route, if it is free and a run needs `len` bytes that it has.
    #[inline]
    pub fn offer(
        &mut self,
        transports: &mut TransportTable,
        len: usize,
    ) -> Option<(Region, usize)> {
        if len == 0 || self.is_taken {
            return None;
        }
        let (route, memory) = self.memory.get_or_insert_with(|| transports.board()).as_mut()?;
        (len <= memory.len()).then(|| (memory.region(), *route))
    }
}
