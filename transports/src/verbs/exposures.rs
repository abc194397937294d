//! Memory that peers reach through the NIC: exposed messages, and the parts of windows.
#![allow(unsafe_code)]

use std::sync::Arc;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Access, Nic, Registrar, RemoteKey, Source};

use super::address::{Key, Note, encode};
use super::device::Use;
use super::path::Stage;
use super::pins::{HOME, Pin, Pins, Ports, WORTH_REGISTERING, WORTH_STRIPING, extent};
use super::state::State;
use super::task::{Origin, Task};
use super::{BULK, PRIORITY, Verbs};

/// A NIC holds only so many registrations, for all of its host's ranks. Messages past this many
/// are copied.
pub(super) const MOST_EXPOSURES: usize = 1024;

pub(super) struct Exposure {
    pin: Arc<Pin>,
    key: Key,
    peer: Rank,
    source: Source,
}

impl Verbs {
    /// The ports that a message of this length may take to or from the peer.
    pub(super) fn ports_for(&mut self, peer: Rank, len: usize) -> Ports {
        let paths = self.link(peer).paths.iter().filter(|_| len >= WORTH_STRIPING);
        let usable = paths.filter(|path| !matches!(path.stage, Stage::LeftOut));
        usable.fold(HOME, |ports, path| ports | 1 << path.ours)
    }

    pub(super) fn start_exposure(
        &mut self,
        peer: Rank,
        source: Source,
    ) -> Result<RemoteKey, Source> {
        let is_worthwhile = source.len() >= WORTH_REGISTERING
            && self.exposures.len() < MOST_EXPOSURES
            && matches!(self.link(peer).state, State::Opening | State::Open);
        let ports = self.ports_for(peer, source.len());
        let pin = || self.pins.message(extent(&raw const *source), Use::Exposure, ports);
        let Some(pin) = is_worthwhile.then(pin).flatten() else { return Err(source) };
        self.serial = self.serial.wrapping_add(1);
        let own_key = pin.on(0).filter(|_| ports == HOME).map(|it| it.remote_key);
        let key = Key {
            address: source.as_ptr() as u64,
            word: own_key.unwrap_or(self.serial),
            number: self.exposures.vacant_key() as u16,
            has_note: own_key.is_none(),
        };
        self.exposures.insert(Exposure { pin, key, peer, source });
        if ports != HOME {
            self.link(peer).wants_stripes = true;
            self.start_stripes(peer);
        }
        if key.has_note {
            self.unnoted.push(key.number.into());
            self.send_notes();
        }
        Ok(key.pack())
    }

    /// Tells peers the keys of the exposures whose pins have settled.
    pub(super) fn send_notes(&mut self) {
        let is_settled = |number: &mut usize| self.exposures[*number].pin.is_settled();
        for number in Vec::from_iter(self.unnoted.extract_if(.., is_settled)) {
            let Exposure { ref pin, key, peer, .. } = self.exposures[number];
            let keys = (0..self.ports.len()).map(|port| Some(pin.on(port)?.remote_key)).collect();
            let note = Note { number: key.number, serial: key.word, keys };
            self.queue(peer, BULK, Task::Note(encode(&note)));
        }
    }

    /// A copy of part of an exposure.
    pub(super) fn exposed_bytes(
        &self,
        peer: Rank,
        number: u16,
        (address, len): (u64, usize),
    ) -> Option<Vec<u8>> {
        let exposure = self.exposures.get(number.into()).filter(|it| it.peer == peer)?;
        let offset = usize::try_from(address.checked_sub(exposure.key.address)?).ok()?;
        Some(exposure.source.get(offset..)?.get(..len)?.into())
    }

    pub(super) fn end_exposure(&mut self, peer: Rank, key: RemoteKey) {
        let number = Key::of(key).number.into();
        if self.exposures.get(number).is_some_and(|it| it.peer == peer && it.key.pack() == key) {
            self.release(number);
        }
    }

    pub(super) fn end_exposures(&mut self, peer: Rank) {
        let theirs = self.exposures.iter().filter(|(_, exposure)| exposure.peer == peer);
        for number in theirs.map(|(number, _)| number).collect::<Vec<_>>() {
            self.release(number);
        }
    }

    fn release(&mut self, number: usize) {
        let Exposure { peer, source, .. } = self.exposures.remove(number);
        self.unnoted.retain(|&other| other != number);
        self.released.push((peer, source));
    }
}

impl Registrar for Pins {
    unsafe fn register(&self, part: *mut [u8]) -> Option<(RemoteKey, Box<dyn Send>)> {
        let (address, len) = extent(part);
        let pinned = self.window((address, len))?;
        let word = pinned.0.remote_key;
        let key = Key { address: address as u64, word, number: 0, has_note: false };
        Some((key.pack(), Box::new(pinned)))
    }
}

impl Nic for Verbs {
    fn has_atomics_for(&self, peer: Rank) -> bool {
        self.ports[0].device.choice.port.limits.has_atomics && !self.endpoints[peer].is_empty()
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        self.pins.clone()
    }

    fn access(&mut self, owner: Rank, key: RemoteKey, offset: u64, access: Access, number: usize) {
        let (lane, key) = (if access.is_small() { PRIORITY } else { BULK }, Key::of(key));
        self.queue(
            owner,
            lane,
            Task::Window(key.at(offset, key.word), access, Origin::Engine(number)),
        );
    }
}
