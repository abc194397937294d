//! Transports that read and write peers' windows by themselves.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::{RemoteKey, Transport};
use crate::base::{Rank, Sink, Source};
use crate::wire::{Atomic, SMALL_ACCESS};

/// A transport that reads and writes peers' windows by itself.
pub trait Nic: Transport {
    /// Whether it does atomics on the peer, who may be this rank or on another transport.
    fn has_atomics_for(&self, peer: Rank) -> bool;

    /// What registers windows.
    fn registrar(&self) -> Arc<dyn Registrar>;

    /// Starts an access. Small ones to one owner take effect and end in order. It comes back through
    /// [`Inbox::accessed`](crate::transport::Inbox::accessed) once it is done, or the owner fenced.
    fn access(&mut self, owner: Rank, key: RemoteKey, offset: u64, access: Access, number: usize);
}

/// Registers windows with a [`Nic`]. That takes long, as does ending it, so neither needs the engine.
pub trait Registrar: Send + Sync {
    /// Lets peers reach this memory until the returned value is dropped, or refuses.
    ///
    /// # Safety
    /// The memory stays in place until then, and may hold any bytes.
    unsafe fn register(&self, part: *mut [u8]) -> Option<(RemoteKey, Box<dyn Send>)>;
}

/// What a [`Nic`] is to do.
#[derive(Debug)]
pub enum Access {
    /// An empty one ends once all earlier puts are in the owner's memory.
    Get(Sink),
    /// Never empty.
    Put(Source),
    /// On eight aligned bytes. The sink takes their old value.
    Atomic(Atomic, Sink),
}

impl Access {
    /// Whether it keeps its order, and belongs on the priority lane.
    pub fn is_small(&self) -> bool {
        match self {
            Self::Get(sink) | Self::Atomic(_, sink) => sink.len() <= SMALL_ACCESS,
            Self::Put(source) => source.len() <= SMALL_ACCESS,
        }
    }
}
