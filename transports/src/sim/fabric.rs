//! The state that a simulated job shares: every rank's ends and arrivals, and the wire between.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::Duration;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::end::End;
use super::wire::{Packet, Payload, Wire};
use crate::sinks::SinkQueue;

pub(super) struct Fabric {
    pub wire: Wire,
    pub ranks: Vec<RankState>,
}

/// What the kernel would keep for one rank.
#[derive(Default)]
pub(super) struct RankState {
    /// Ordered, so that a run never depends on a hash seed.
    pub ends: BTreeMap<Rank, End>,
    pub arrivals: VecDeque<Packet>,
    /// Whether each peer is fenced, up to the highest that is. A fence opens no end, since every rank fences every
    /// other as the job ends.
    fenced: Vec<bool>,
    pub stopped: bool,
    pub dead: bool,
}

impl Fabric {
    pub fn end(&mut self, rank: Rank, peer: Rank) -> (&mut End, &mut Wire) {
        let RankState { ends, fenced, .. } = &mut self.ranks[rank];
        let open = || {
            let fenced = fenced.get(peer) == Some(&true);
            End { fenced, silent: fenced, ..End::default() }
        };
        (ends.entry(peer).or_insert_with(open), &mut self.wire)
    }

    /// Returns whether there was a link to cut.
    pub fn fence(&mut self, rank: Rank, peer: Rank) -> bool {
        let RankState { ends, fenced, .. } = &mut self.ranks[rank];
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
        let state = &mut self.ranks[rank];
        state.dead = true;
        state.arrivals.clear();
        for (&peer, end) in &mut state.ends {
            end.close(rank, peer, &mut self.wire);
        }
    }

    /// Moves time on to `limit`, or to the first arrival for a running rank, which it returns.
    pub fn advance(&mut self, limit: Duration) -> Option<Rank> {
        while let Some(packet) = self.wire.next_arrival(limit) {
            let Packet { from: peer, to: rank, .. } = packet;
            let RankState { dead, stopped, .. } = self.ranks[rank];
            let (end, wire) = self.end(rank, peer);
            match packet.payload {
                _ if dead || end.fenced => end.close(rank, peer, wire),
                Payload::ReadRequest { .. } if !end.closed => end.answer(packet, wire),
                ref payload if end.closed && !matches!(payload, Payload::Closed) => {}
                _ => {
                    self.ranks[rank].arrivals.push_back(packet);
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
        while let Some(Packet { from: peer, payload, .. }) = self.ranks[rank].arrivals.pop_front() {
            let (end, wire) = self.end(rank, peer);
            match payload {
                _ if end.silent => {}
                Payload::Priority(bytes) => {
                    deliver_priority(peer, &bytes, wire.random.bool(), inbox);
                    self.acknowledge(rank, peer, bytes.len(), 0);
                }
                Payload::Bulk(bytes) => {
                    if wire.conditions.profile.holds_bulk {
                        end.loans().early.extend_from_slice(&bytes);
                        end.loans().fill_sinks(peer, inbox);
                    } else {
                        fill(&mut end.loans().sinks, peer, &bytes, inbox);
                    }
                    self.acknowledge(rank, peer, 0, bytes.len());
                }
                Payload::ReadReply(bytes) => fill(&mut end.loans().reads, peer, &bytes, inbox),
                Payload::Room => {
                    end.transmit(rank, peer, wire, inbox);
                    if !end.priority.blocked && std::mem::take(&mut end.owes_writable) {
                        inbox.writable(peer);
                    }
                }
                Payload::Closed => {
                    end.close(rank, peer, wire);
                    end.silent = true;
                    let kind = io::ErrorKind::ConnectionReset;
                    inbox.failed(peer, io::Error::new(kind, "the simulated link was closed"));
                }
                Payload::ReadRequest { .. } => unreachable!("answered on arrival"),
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
            wire.signal(Packet { from: rank, to: peer, payload: Payload::Room });
        }
    }
}

fn fill(sinks: &mut SinkQueue, peer: Rank, bytes: &[u8], inbox: &mut dyn Inbox) {
    let fitted = sinks.fill(bytes, |sink| inbox.received(peer, sink));
    assert!(fitted == bytes.len(), "bulk from rank {peer} arrived before its sink");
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
