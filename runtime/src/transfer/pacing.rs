//! Keeping the queue short for small messages, and measuring the round trip that the window needs.

use std::time::Duration;

use super::Port;
use crate::base::{Rank, SMALL};
use crate::flow::LOW_LATENCY_PERIOD;
use crate::wire::Frame;

impl Port {
    /// Shortens the incoming queue if a small message has just come through it.
    #[inline]
    pub fn note_message_received(&mut self, peer: Rank, len: usize) {
        let now = self.now;
        let domain = self.domains.of(peer);
        if len <= SMALL && domain.incoming.in_flight() > 0 {
            domain.incoming.enter_low_latency(now);
        }
    }

    /// Shortens the outgoing queue that a small message is about to join. Receivers set its length,
    /// and the message tells only its own.
    #[inline]
    pub fn note_small_message_sent(&mut self, peer: Rank) {
        let domain = self.domains.of(peer);
        if !domain.profile.paced || domain.outgoing.in_flight() == 0 {
            return;
        }
        domain.outgoing.enter_low_latency(self.now);
        if domain.low_latency_asked_at.is_none_or(|at| self.now > at + LOW_LATENCY_PERIOD / 2) {
            domain.low_latency_asked_at = Some(self.now);
            for other in domain.outgoing.peers().filter(|&other| other != peer) {
                self.links.send(other, Frame::LowLatency);
            }
        }
    }

    pub(super) fn send_probe(&mut self, peer: Rank) {
        let round_trip = self.domains.of(peer).begin_probe(peer, self.now);
        // The peer can't know that it is idle without the ack.
        self.links.get(peer).append_ack();
        self.links.send(peer, Frame::Probe { round_trip_us: round_trip.as_micros() as u32 });
    }

    pub fn on_probe(&mut self, peer: Rank, round_trip_us: u32) {
        let idle = self.domains.of(peer).answer_probe(Duration::from_micros(round_trip_us.into()));
        self.links.send(peer, Frame::Echo { idle });
    }
}
