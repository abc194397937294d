//! The state that a simulated job shares: every rank's ends and arrivals, and the wire between.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::end::End;
use super::wire::{Cargo, Packet, Wire};
use crate::sinks::SinkQueue;

pub(super) struct Fabric {
    pub wire: Wire,
    pub stations: Vec<Station>,
}

/// What the kernel would keep for one rank.
#[derive(Default)]
pub(super) struct Station {
    /// Ordered, so that a run never depends on a hash seed.
    pub ends: BTreeMap<Rank, End>,
    pub arrivals: VecDeque<Packet>,
    /// By rank, as far as the highest that is. A fence opens no end, since every rank fences every
    /// other as the job ends.
    fenced: Vec<bool>,
    pub stopped: bool,
    pub dead: bool,
}

impl Fabric {
    pub fn end(&mut self, rank: Rank, peer: Rank) -> (&mut End, &mut Wire) {
        let Station { ends, fenced, .. } = &mut self.stations[rank];
        let open = || {
            let fenced = fenced.get(peer) == Some(&true);
            End { fenced, silent: fenced, ..End::default() }
        };
        (ends.entry(peer).or_insert_with(open), &mut self.wire)
    }

    /// Returns whether there was a link to cut.
    pub fn fence(&mut self, rank: Rank, peer: Rank) -> bool {
        let Station { ends, fenced, .. } = &mut self.stations[rank];
        fenced.resize(fenced.len().max(peer + 1), false);
        fenced[peer] = true;
        let Some(end) = ends.get_mut(&peer) else { return false };
        (end.silent, end.fenced) = (true, true);
        end.close(rank, peer, &mut self.wire);
        true
    }

    pub fn close(&mut self, rank: Rank, peer: Rank) {
        let (end, wire) = self.end(rank, peer);
        end.close(rank, peer, wire);
    }

    pub fn kill(&mut self, rank: Rank) {
        let station = &mut self.stations[rank];
        station.dead = true;
        station.arrivals.clear();
        for (&peer, end) in &mut station.ends {
            end.close(rank, peer, &mut self.wire);
        }
    }

    /// Moves time on to `limit`, or to the first arrival for a running rank, which it returns.
    pub fn advance(&mut self, limit: Duration) -> Option<Rank> {
        while let Some(packet) = self.wire.next_arrival(limit) {
            let Packet { from: peer, to: rank, .. } = packet;
            let Station { dead, stopped, .. } = self.stations[rank];
            let (end, wire) = self.end(rank, peer);
            match packet.cargo {
                _ if dead || end.fenced => end.close(rank, peer, wire),
                Cargo::ReadRequest { .. } if !end.closed => end.answer(packet, wire),
                ref cargo if end.closed && !matches!(cargo, Cargo::Closed) => {}
                _ => {
                    self.stations[rank].arrivals.push_back(packet);
                    if !stopped {
                        return Some(rank);
                    }
                }
            }
        }
        self.wire.now = self.wire.now.max(limit);
        None
    }

    /// Hands a rank what has arrived for it.
    pub fn deliver(&mut self, rank: Rank, inbox: &mut dyn Inbox) {
        while let Some(Packet { from: peer, cargo, .. }) = self.stations[rank].arrivals.pop_front()
        {
            let (end, wire) = self.end(rank, peer);
            match cargo {
                _ if end.silent => {}
                Cargo::Priority(bytes) => {
                    deliver_priority(peer, &bytes, wire.random.bool(), inbox);
                    self.acknowledge(rank, peer, bytes.len(), 0);
                }
                Cargo::Bulk(bytes) => {
                    fill(&mut end.loans().sinks, peer, &bytes, inbox);
                    self.acknowledge(rank, peer, 0, bytes.len());
                }
                Cargo::ReadReply(bytes) => fill(&mut end.loans().reads, peer, &bytes, inbox),
                Cargo::Room => {
                    end.transmit(rank, peer, wire, inbox);
                    if !end.priority.blocked && std::mem::take(&mut end.owes_writable) {
                        inbox.writable(peer);
                    }
                }
                Cargo::Closed => {
                    end.close(rank, peer, wire);
                    end.silent = true;
                    let kind = io::ErrorKind::ConnectionReset;
                    inbox.failed(peer, io::Error::new(kind, "the simulated link was closed"));
                }
                Cargo::ReadRequest { .. } => unreachable!("answered on arrival"),
            }
        }
    }

    /// Frees the peer's send buffers, and tells it once a full one is half empty.
    fn acknowledge(&mut self, rank: Rank, peer: Rank, priority: usize, bulk: usize) {
        let (sender, wire) = self.end(peer, rank);
        let mut room = sender.priority.drain(priority, wire.conditions.priority_buffer);
        if let Some(loans) = sender.loans.as_mut().filter(|_| !sender.fenced) {
            room |= loans.bulk.drain(bulk, wire.conditions.bulk_buffer);
        }
        if room {
            wire.signal(Packet { from: rank, to: peer, cargo: Cargo::Room });
        }
    }
}

fn fill(sinks: &mut SinkQueue, peer: Rank, bytes: &[u8], inbox: &mut dyn Inbox) {
    let fitted = sinks.fill(bytes, |sink| inbox.received(peer, sink));
    assert!(fitted, "bulk from rank {peer} arrived before its sink");
}

/// Uses the inbox's target or ignores it, since transports may do either.
fn deliver_priority(peer: Rank, mut bytes: &[u8], in_place: bool, inbox: &mut dyn Inbox) {
    if in_place && let Some(target) = inbox.priority_target(peer) {
        let count = target.len().min(bytes.len());
        target[..count].copy_from_slice(&bytes[..count]);
        inbox.priority_filled(peer, count);
        bytes = &bytes[count..];
    }
    if !bytes.is_empty() {
        inbox.priority(peer, bytes);
    }
}
