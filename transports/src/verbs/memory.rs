//! Memory that peers reach through the NIC: exposed messages, and the parts of windows.
#![allow(unsafe_code)]

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Access, Nic, RemoteKey, Source};

use super::address::{RemoteAddress, number_in, remote_key};
use super::device::{Registration, Use};
use super::lane::{Task, WORTH_REGISTERING};
use super::{BULK, PRIORITY, Verbs};

/// A NIC holds only so many registrations, for all of its host's ranks. Messages past this many
/// are copied.
const MOST_EXPOSURES: usize = 1024;

pub(super) struct Exposure {
    registration: Registration,
    peer: Rank,
    source: Source,
}

impl Verbs {
    pub(super) fn start_exposure(
        &mut self,
        peer: Rank,
        source: Source,
    ) -> Result<RemoteKey, Source> {
        let is_worthwhile = source.len() >= WORTH_REGISTERING
            && self.exposures.len() < MOST_EXPOSURES
            && self.link(peer).is_alive();
        // SAFETY: the source is ours until it is handed back, and its registration ends before that.
        let register = || unsafe { self.device.register(&raw const *source, Use::Exposure) };
        let Some(registration) = is_worthwhile.then(register).flatten() else { return Err(source) };
        let key = remote_key(&registration, self.exposures.vacant_key());
        self.exposures.insert(Exposure { registration, peer, source });
        Ok(key)
    }

    pub(super) fn end_exposure(&mut self, peer: Rank, key: RemoteKey) {
        let is_it = |exposure: &Exposure| {
            exposure.peer == peer && remote_key(&exposure.registration, number_in(key)) == key
        };
        if self.exposures.get(number_in(key)).is_some_and(is_it) {
            self.release(number_in(key));
        }
    }

    pub(super) fn end_exposures(&mut self, peer: Rank) {
        let theirs = self.exposures.iter().filter(|(_, exposure)| exposure.peer == peer);
        for number in theirs.map(|(number, _)| number).collect::<Vec<_>>() {
            self.release(number);
        }
    }

    fn release(&mut self, number: usize) {
        let Exposure { registration, peer, source } = self.exposures.remove(number);
        drop(registration);
        self.released.push((peer, source));
    }
}

impl Nic for Verbs {
    fn has_atomics_for(&self, peer: Rank) -> bool {
        self.device.has_atomics && self.endpoints[peer].is_some()
    }

    unsafe fn register(&mut self, part: *mut [u8]) -> Option<(RemoteKey, Box<dyn Send>)> {
        // SAFETY: the caller's promise.
        let registration = unsafe { self.device.register(part, Use::Window)? };
        Some((remote_key(&registration, 0), Box::new(registration)))
    }

    fn access(&mut self, owner: Rank, key: RemoteKey, offset: u64, access: Access, number: usize) {
        let lane = if access.is_small() { PRIORITY } else { BULK };
        self.queue(owner, lane, Task::Window(RemoteAddress::of(key).plus(offset), access, number));
    }
}
