//! Which communicators exist on this rank.
//!
//! Nothing is kept of a communicator once it is freed. No rank can use a new one before all have
//! begun to make it, so an unknown context is a freed one unless this rank is making one just now.

use crate::base::Map;

pub(crate) struct Contexts {
    live: Map<u64, ()>,
    /// How many communicators this rank has begun to make and not yet finished.
    making: usize,
    /// The unknown contexts that were heard of meanwhile.
    unknown: Map<u64, ()>,
}

impl Contexts {
    pub fn new() -> Self {
        Self { live: Map::from_iter([(0, ())]), making: 0, unknown: Map::default() }
    }

    #[inline]
    pub fn exists(&self, context: u64) -> bool {
        self.live.contains_key(&context)
    }

    /// Whether the context's communicator exists, or may be about to.
    #[inline]
    pub fn may_be_used(&mut self, context: u64) -> bool {
        let exists = self.exists(context);
        if !exists && self.making > 0 {
            self.unknown.insert(context, ());
        }
        exists || self.making > 0
    }

    /// Notes that a communicator is being made, whose messages may come before it exists here.
    pub fn begin_making(&mut self) {
        self.making += 1;
    }

    /// Returns the contexts that have turned out to be freed ones.
    pub fn end_making(&mut self, made: Option<u64>) -> Vec<u64> {
        self.live.extend(made.map(|context| (context, ())));
        self.making -= 1;
        if self.making > 0 {
            return Vec::new();
        }
        let unknown = self.unknown.drain().map(|(context, ())| context);
        unknown.filter(|context| !self.live.contains_key(context)).collect()
    }

    pub fn free(&mut self, context: u64) {
        self.live.remove(&context);
    }
}
