//! Whom a transfer works for, and what else an operation may be doing.

use super::OpId;
use crate::base::CollectiveId;

/// Whom a transfer works for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    Send(OpId),
    Receive(OpId),
    Step(StepOf),
    Chunk(ChunkEnd),
    /// Messages that are read ahead.
    Batch(usize),
    /// A send that has completed on a copy.
    Nobody,
}

impl Owner {
    pub fn step(self) -> Option<StepOf> {
        if let Self::Step(step) = self { Some(step) } else { None }
    }
}

/// What an operation does, beside any receive.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    /// With its transfer, until that has ended.
    Send(usize),
    Collective(CollectiveId),
    Other,
}

impl Subject {
    pub fn collective(self) -> Option<CollectiveId> {
        if let Self::Collective(id) = self { Some(id) } else { None }
    }
}

/// One step of one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepOf {
    pub run: usize,
    pub step: u32,
}

/// One end of a chunk's transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ChunkEnd {
    Origin(usize),
    Owner(usize),
}
