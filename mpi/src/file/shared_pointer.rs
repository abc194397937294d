//! The pointer that all ranks of a file share, in bytes of the view.
//!
//! It is a counter in rank 0's memory, less an origin. Only independent accesses add to the counter,
//! and each rank knows what it has added. So a collective finds the counter as a sum, and moves the
//! pointer by changing every rank's origin.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use rankwire::{Communicator, Window};

use crate::prelude::*;

pub struct SharedPointer {
    /// A rank that is alone needs none.
    counter: Option<Window<i64>>,
    added: AtomicI64,
    origin: AtomicI64,
}

impl SharedPointer {
    /// A collective.
    pub fn new(wire: &Communicator, position: i64) -> Result<Self> {
        let part = vec![0; usize::from(wire.rank() == 0)];
        let counter = (wire.size() > 1).then(|| wire.window(part).wait()).transpose()?;
        Ok(Self { counter, added: 0.into(), origin: (-position).into() })
    }

    /// Returns where it was.
    pub fn advance(&self, bytes: i64) -> Result<i64> {
        let counted =
            self.counter.as_ref().map(|it| it.fetch_add(0, 0, bytes).wait()).transpose()?;
        let added = self.added.fetch_add(bytes, Relaxed);
        Ok(counted.unwrap_or(added).wrapping_sub(self.origin.load(Relaxed)))
    }

    /// A collective. Returns where it is, and each rank's `value`.
    pub fn meet(&self, wire: &Communicator, value: i64) -> Result<(i64, Vec<i64>)> {
        let mut all = vec![[0; 2]; wire.size()];
        wire.allgather_slice(&[[self.added.load(Relaxed), value]], &mut all)?;
        let counter = all.iter().map(|[added, _]| *added).fold(0, i64::wrapping_add);
        let values = all.into_iter().map(|[_, value]| value).collect();
        Ok((counter.wrapping_sub(self.origin.load(Relaxed)), values))
    }

    /// All ranks must do the same, after they have met.
    pub fn shift(&self, bytes: i64) {
        self.origin.fetch_sub(bytes, Relaxed);
    }

    /// A collective.
    pub fn close(self) -> Result {
        self.counter.map(|counter| counter.close().wait()).transpose()?;
        Ok(())
    }
}
