//! The simulated transport: one rank's view of the fabric.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Profile, RemoteKey, Sink, Source, Transport};

use super::Network;
use super::wire::{Packet, Payload};

/// One rank's transport over a simulated [`Network`].
pub struct Sim {
    network: Network,
    rank: Rank,
    profile: Profile,
    remote_reads: bool,
    /// Peers that the next flush has work for.
    unflushed: Vec<Rank>,
    withdrawn: Vec<(Rank, Source)>,
    exposures: u128,
}

impl Network {
    /// The rank's transport, which already knows every peer. Dropping it kills the rank.
    pub fn transport(&self, rank: Rank) -> Sim {
        let conditions = self.fabric().wire.conditions.clone();
        Sim {
            network: self.clone(),
            rank,
            profile: conditions.profile,
            remote_reads: conditions.remote_reads,
            unflushed: Vec::new(),
            withdrawn: Vec::new(),
            exposures: 0,
        }
    }
}

impl Sim {
    fn check_piece(&self, len: usize) {
        let most = self.profile.max_piece;
        assert!((1..=most).contains(&len), "a piece of {len} bytes is not within 1..={most}");
    }

    fn is_halted(&self) -> bool {
        let state = &self.network.fabric().ranks[self.rank];
        state.stopped || state.dead
    }
}

impl Transport for Sim {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, _peer: Rank, _address: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        let mut fabric = self.network.fabric();
        let (end, wire) = fabric.end(self.rank, peer);
        let offered: usize = parts.iter().map(|part| part.len()).sum();
        if end.closed || end.fenced {
            return offered;
        }
        let taken = offered.min(wire.conditions.priority_buffer - end.priority.unread);
        let full = end.staged.len() + taken;
        for part in parts {
            end.staged.extend_from_slice(&part[..part.len().min(full - end.staged.len())]);
        }
        end.priority.unread += taken;
        end.priority.blocked |= taken < offered;
        end.owes_writable |= taken < offered;
        self.unflushed.push(peer);
        taken
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.check_piece(source.len());
        self.network.fabric().end(self.rank, peer).0.loans().sources.push_back(source);
        self.unflushed.push(peer);
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        self.check_piece(sink.len());
        self.network.fabric().end(self.rank, peer).0.loans().sinks.push(sink);
        self.unflushed.push(peer);
    }

    fn expose(&mut self, peer: Rank, source: Source) -> Result<RemoteKey, Source> {
        if !self.remote_reads {
            return Err(source);
        }
        self.exposures += 1;
        let key = RemoteKey(self.exposures.to_le_bytes());
        self.network.fabric().end(self.rank, peer).0.loans().exposed.push((key, source));
        self.unflushed.push(peer);
        Ok(key)
    }

    fn withdraw(&mut self, peer: Rank, key: RemoteKey) {
        let mut fabric = self.network.fabric();
        let exposed = &mut fabric.end(self.rank, peer).0.loans().exposed;
        if let Some(index) = exposed.iter().position(|(known, _)| *known == key) {
            self.withdrawn.push((peer, exposed.swap_remove(index).1));
        }
    }

    fn can_read(&mut self, _peer: Rank) -> bool {
        self.remote_reads
    }

    fn read(&mut self, peer: Rank, key: RemoteKey, offset: u64, sink: Sink) {
        self.check_piece(sink.len());
        let mut fabric = self.network.fabric();
        let (end, wire) = fabric.end(self.rank, peer);
        if !end.closed && !end.fenced {
            let payload = Payload::ReadRequest { key, offset, len: sink.len() };
            wire.send(Packet { from: self.rank, to: peer, payload }, &mut end.priority.latest);
        }
        end.loans().reads.push(sink);
        self.unflushed.push(peer);
    }

    fn flush(&mut self, _now: Instant, inbox: &mut dyn Inbox) {
        if self.is_halted() {
            return;
        }
        self.withdrawn.drain(..).for_each(|(peer, source)| inbox.sent(peer, source));
        let mut fabric = self.network.fabric();
        for peer in self.unflushed.drain(..) {
            match fabric.end(self.rank, peer) {
                (end, _) if end.fenced => end.return_loans(peer, inbox),
                (end, wire) => end.transmit(self.rank, peer, wire, inbox),
            }
        }
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        let has_work = self.prepare_sleep(now).is_some();
        if has_work {
            self.flush(now, inbox);
            self.network.fabric().deliver(self.rank, inbox);
        }
        has_work
    }

    fn fence(&mut self, peer: Rank) {
        if self.network.fabric().fence(self.rank, peer) {
            self.unflushed.push(peer);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        let idle = self.unflushed.is_empty()
            && self.withdrawn.is_empty()
            && self.network.fabric().ranks[self.rank].arrivals.is_empty();
        (!idle && !self.is_halted()).then_some(now)
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let mut fabric = self.network.fabric();
        fabric.kill(self.rank);
        // The memory on loan is the engine's, and goes with it.
        fabric.ranks[self.rank].ends.values_mut().for_each(|end| {
            end.fenced = true;
            end.loans = None;
        });
    }
}
