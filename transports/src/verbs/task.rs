//! The work that a lane is given.

use std::sync::{Arc, Mutex};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Access, Atomic, Sink, Source};

use super::address::RemoteAddress;
use super::pair::{Content, Verb};
use super::pins::{Extent, Pin, extent};

pub(super) enum Task {
    /// The next bytes of the bulk lane.
    Stream(Source),
    /// An encoded [`Note`](super::address::Note).
    Note(Vec<u8>),
    /// A piece of an exposed message. It passes through slots unless it has a pin.
    Fetch(RemoteAddress, Sink, Option<Arc<Pin>>),
    /// One path's part of such a piece. The last part to end hands the sink back.
    Part(RemoteAddress, Extent, Arc<Mutex<Sink>>, Arc<Pin>),
    /// An access to a window.
    Window(RemoteAddress, Access, Origin),
    /// Shows that a stripe carries packets.
    Probe,
}

/// Who waits for an access.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// With its number for it.
    Engine(usize),
    /// It asked over the side channel.
    Peer(Rank),
}

impl Task {
    /// Its local memory.
    pub fn extent(&mut self) -> Extent {
        match self {
            Self::Part(_, extent, ..) => *extent,
            _ => self
                .sink()
                .map(|sink| extent(&raw mut **sink))
                .unwrap_or_else(|| extent(self.bytes())),
        }
    }

    /// What it sends.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Stream(source) | Self::Window(_, Access::Put(source), _) => source,
            Self::Note(note) => note,
            _ => &[],
        }
    }

    pub fn sink(&mut self) -> Option<&mut Sink> {
        match self {
            Self::Fetch(_, sink, _)
            | Self::Window(_, Access::Get(sink) | Access::Atomic(_, sink), _) => Some(sink),
            _ => None,
        }
    }

    pub fn verb(&self, offset: usize) -> Verb {
        match *self {
            Self::Stream(_) => Verb::Send(Content::Bytes),
            Self::Note(_) => Verb::Send(Content::Note),
            Self::Probe => Verb::Probe,
            Self::Fetch(at, ..) | Self::Part(at, ..) | Self::Window(at, Access::Get(_), _) => {
                Verb::Read(at.plus(offset as u64))
            }
            Self::Window(at, Access::Put(_), _) => Verb::Write(at.plus(offset as u64)),
            Self::Window(at, Access::Atomic(Atomic::Add(term), _), _) => Verb::Add(at, term),
            Self::Window(at, Access::Atomic(Atomic::CompareSwap { expected, new }, _), _) => {
                Verb::CompareSwap { at, expected, new }
            }
        }
    }
}
