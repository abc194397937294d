//! Keeping the queue short for small messages, and measuring the round trip that the window needs.

use std::time::Duration;

use super::Port;
use crate::base::{Rank, SMALL};
use crate::flow::{LOW_LATENCY_PERIOD, take_turn};
use crate::wire::Frame;

/// A program with longer steps loses at most an idle lease in each, a twenty-fifth of it.
const RENDEZVOUS_PERIOD: Duration = Duration::from_millis(200);
/// How long a loss is remembered.
const LOSSY_PERIOD: Duration = Duration::from_secs(30);

impl Port {
    /// Shortens the incoming queue if a small message has just come through it.
    #[inline]
    pub fn note_message_received(&mut self, peer: Rank, len: usize) {
        let now = self.now;
        let domain = self.domains.of(peer);
        if len <= SMALL && domain.incoming.in_flight() > 0 {
            domain.incoming.note_small_message(now);
        }
        if len <= SMALL && domain.neighbours.are_streaming() {
            self.ask_neighbours(peer);
        }
    }

    /// Shortens the outgoing queue that a small message is about to join.
    #[inline]
    pub fn note_small_message_sent(&mut self, peer: Rank) {
        let domain = self.domains.of(peer);
        if domain.profile.paced
            && domain.outgoing.in_flight() > 0
            && domain.outgoing.note_small_message(self.now)
        {
            self.shorten_outgoing_queue(self.domains.index_of(peer), peer);
        }
        if self.domains.of(peer).neighbours.are_streaming() {
            self.ask_neighbours(peer);
        }
    }

    /// Receivers set that queue's length, and all but the `informed` one must be told.
    fn shorten_outgoing_queue(&mut self, domain: usize, informed: Rank) {
        let domain = &mut self.domains[domain];
        domain.outgoing.enter_low_latency(self.now);
        if take_turn(&mut domain.low_latency_asked_at, LOW_LATENCY_PERIOD / 2, self.now) {
            for other in domain.outgoing.peers().filter(|&other| other != informed) {
                self.links.send(other, Frame::LowLatency);
            }
        }
    }

    #[inline(never)]
    fn ask_neighbours(&mut self, peer: Rank) {
        for neighbour in self.domains.of(peer).neighbours.take_turn_to_ask(self.now) {
            self.tell(neighbour, Frame::LowLatency);
        }
    }

    /// A neighbour asks on behalf of this host's NIC, and any other peer for its own.
    pub fn on_low_latency(&mut self, peer: Rank) {
        let (now, is_neighbour) = (self.now, self.domains.neighbours().contains(&peer));
        for index in 0..self.domains.count() {
            let is_its_own = index == self.domains.index_of(peer);
            let domain = &mut self.domains[index];
            let is_shared = is_neighbour && domain.is_behind_nic;
            if is_its_own || is_shared {
                domain.incoming.enter_low_latency(now);
            }
            if is_shared {
                domain.neighbours.asked_at = Some(now);
                self.shorten_outgoing_queue(index, peer);
            }
        }
    }

    pub fn on_streaming(&mut self, peer: Rank) {
        for index in 0..self.domains.count() {
            if self.domains[index].is_behind_nic && self.domains.neighbours().contains(&peer) {
                self.domains[index].neighbours.note_streaming(peer, self.now);
            }
        }
    }

    /// Tells this host's other ranks that bulk moves between this one and a peer.
    fn announce_streaming(&mut self, peer: Rank) {
        let domain = self.domains.of(peer);
        if domain.is_behind_nic && domain.neighbours.take_turn_to_announce(self.now) {
            for neighbour in self.domains.neighbours().to_vec() {
                self.tell(neighbour, Frame::Streaming);
            }
        }
    }

    /// Whether the network would idle if nobody polled while the program computes. Eager and pushed
    /// messages need no polls where the kernel moves them, and each wake-up takes the program's core.
    /// An announced one could only be queued, unless the rank `may_take_large` ones.
    #[inline]
    pub fn network_needs_polls(&self, may_take_large: bool) -> bool {
        self.domains.has_polled_network
            | ((may_take_large | !self.inbound.is_empty()) && self.now < self.attentive_until)
            | self.expects_loss()
            | !self.outbound.is_empty()
    }

    /// A message needs a grant, so later ones are likely to.
    pub fn note_rendezvous(&mut self, peer: Rank) {
        if !self.domains.of(peer).profile.is_memory {
            self.attentive_until = self.now + RENDEZVOUS_PERIOD;
        }
    }

    #[inline]
    pub fn expects_loss(&self) -> bool {
        self.now < self.lossy_until
    }

    pub fn report_loss(&mut self, peer: Rank) {
        self.lossy_until = self.now + LOSSY_PERIOD;
        if self.membership.is_reachable(peer)
            && take_turn(&mut self.peers.get(peer).loss_reported_at, LOSSY_PERIOD / 2, self.now)
        {
            self.links.send(peer, Frame::Lossy);
        }
    }

    pub fn on_loss(&mut self, peer: Rank) {
        self.lossy_until = self.now + LOSSY_PERIOD;
        let domain = self.domains.of(peer);
        // One sender alone can't overflow a switch's port.
        if domain.peers > 1 {
            domain.incoming.shallow_until = self.now + LOSSY_PERIOD;
        }
    }

    /// Lets a peer send its next message of this length eagerly, if only our buffer kept it from that.
    pub(super) fn lend_room(&mut self, peer: Rank, len: usize) {
        let domain = self.domains.of(peer);
        if (SMALL + 1..=domain.profile.eager_limit).contains(&len)
            && let Some(bytes) =
                domain.room.as_mut().and_then(|room| room.lend(peer, len, self.now))
        {
            self.links.send(peer, Frame::Room { bytes: bytes as u32 });
        }
    }

    pub fn on_room(&mut self, peer: Rank, bytes: u32) {
        if let Some(room) = &mut self.domains.of(peer).room {
            room.borrow(peer, bytes as usize, self.now);
        }
    }

    pub(super) fn send_probe(&mut self, peer: Rank) {
        let round_trip = self.domains.of(peer).begin_probe(peer, self.now);
        // The peer can't know that it is idle without the ack.
        self.links.get(peer).append_ack();
        self.links.send(peer, Frame::Probe { round_trip_us: round_trip.as_micros() as u32 });
        self.announce_streaming(peer);
    }

    pub fn on_probe(&mut self, peer: Rank, round_trip_us: u32) {
        let idle = self
            .domains
            .of(peer)
            .answer_probe(Duration::from_micros(round_trip_us.into()), self.now);
        self.links.send(peer, Frame::Echo { idle });
        self.announce_streaming(peer);
    }
}
