//! The peers that share a queue: those on one transport, on this host or off it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::window::{HUSH, QUIET_DELAY, Window};
use super::{Protocol, SMALL};
use crate::Rank;
use crate::engine::Wires;
use crate::node::{Peer, Tuning};
use crate::transport::Profile;
use crate::wire::Frame;

/// A steady stream pauses for one round trip this often, to measure it with our own queue empty.
const PROBE_PERIOD: Duration = Duration::from_millis(250);
/// On a long link, probing costs at most one round trip in this many.
const ROUND_TRIPS_PER_PROBE: u32 = 100;
/// No cluster is wider than this, so a longer answer means that the peer was stopped.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(200);

pub(super) struct Path {
    pub profile: Profile,
    pub incoming: Window,
    pub outgoing: Window,
    /// Peers with matched messages that need more grants.
    pub wanting: Vec<Rank>,
    /// Peers whose grants wait for room in the outgoing window, in the order of their turns.
    pub granted: VecDeque<Rank>,
    pub pieces_granted: u64,
    pub round_trip: RoundTrip,
    hush_sent_at: Option<Instant>,
}

/// The round trip without our own queue. It includes other people's, or they would starve us.
pub(super) struct RoundTrip {
    /// The least of these counts, so that one late answer changes nothing.
    samples: [Duration; 3],
    /// The same for a link that is never idle: the shortest answer ever, once there are as many.
    shortest: Duration,
    answers: usize,
    next_probe: Instant,
    /// To whom and when the last probe went, and whether we were sending no bulk.
    probe: Option<(Rank, Instant, bool)>,
}

impl RoundTrip {
    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.next_probe
    }

    fn get(&self) -> Duration {
        let recent = self.samples.into_iter().min().unwrap_or_default();
        if self.answers < self.samples.len() { recent } else { recent.max(self.shortest) }
    }
}

impl Path {
    /// When a silent peer should be set aside, if another is waiting for its share.
    pub fn deadline(&self) -> Option<Instant> {
        let waits = |window: &Window, waiting: &mut dyn Iterator<Item = &Rank>| {
            let first = *waiting.next()?;
            let contested = waiting.next().is_some() || window.peers().any(|peer| peer != first);
            contested.then(|| window.next_stall()).flatten()
        };
        let incoming = waits(&self.incoming, &mut self.wanting.iter());
        incoming.into_iter().chain(waits(&self.outgoing, &mut self.granted.iter())).min()
    }
}

/// Returns the paths, and each peer's index into them.
pub(super) fn lay_out(
    rank: Rank,
    peers: &[Peer],
    wires: &Wires,
    tuning: &Tuning,
    credit: usize,
    now: Instant,
) -> (Vec<Path>, Box<[u8]>) {
    let is_local = |peer: &Peer| peer.host == peers[rank].host;
    let local_ranks = peers.iter().filter(|peer| is_local(peer)).count();
    let (mut kinds, mut paths) = (Vec::new(), Vec::new());
    let routes = peers.iter().enumerate().map(|(index, peer)| {
        let kind = (wires.route(index), is_local(peer));
        kinds.iter().position(|known| *known == kind).unwrap_or_else(|| {
            let mut profile = wires.profile(index);
            profile.eager_limit = tuning.eager_limit.unwrap_or(profile.eager_limit).min(credit / 2);
            let sharers = if is_local(peer) { 1 } else { local_ranks };
            let window = || match profile.paced {
                true => Window::paced(profile.max_window, sharers, tuning.slowness, now),
                false => Window::fixed(profile.max_window, now),
            };
            kinds.push(kind);
            paths.push(Path {
                incoming: window(),
                outgoing: window(),
                profile,
                wanting: Vec::new(),
                granted: VecDeque::new(),
                pieces_granted: 0,
                round_trip: RoundTrip {
                    samples: Default::default(),
                    shortest: LONGEST_ROUND_TRIP,
                    answers: 0,
                    next_probe: now,
                    probe: None,
                },
                hush_sent_at: None,
            });
            paths.len() - 1
        }) as u8
    });
    let routes = routes.collect();
    (paths, routes)
}

impl Protocol {
    /// Shortens the incoming queue if a small message has just come through it.
    #[inline]
    pub(super) fn note_message_received(&mut self, peer: Rank, len: usize) {
        let now = self.now;
        let path = self.path(peer);
        if len <= SMALL && path.incoming.in_flight() > 0 {
            path.incoming.hush(now);
        }
    }

    /// Shortens the outgoing queue that a small message is about to join. Receivers set its length,
    /// and the message tells only its own.
    #[inline]
    pub(super) fn note_small_message_sent(&mut self, peer: Rank) {
        let path = &mut self.paths[usize::from(self.routes[peer])];
        if !path.profile.paced || path.outgoing.in_flight() == 0 {
            return;
        }
        path.outgoing.hush(self.now);
        if path.hush_sent_at.is_none_or(|at| self.now > at + HUSH / 2) {
            path.hush_sent_at = Some(self.now);
            for other in path.outgoing.peers().filter(|&other| other != peer) {
                self.links.send(other, Frame::Hush);
            }
        }
    }

    pub(super) fn send_probe(&mut self, peer: Rank) {
        let now = self.now;
        let path = self.path(peer);
        let round_trip = path.round_trip.get();
        path.round_trip.probe = Some((peer, now, path.outgoing.in_flight() == 0));
        path.round_trip.next_probe = now + PROBE_PERIOD.max(round_trip * ROUND_TRIPS_PER_PROBE);
        // The peer can't know that it is idle without the receipt.
        self.links.get(peer).append_receipt();
        self.links.send(peer, Frame::Probe { round_trip_us: round_trip.as_micros() as u32 });
    }

    pub(super) fn on_probe(&mut self, peer: Rank, round_trip_us: u32) {
        let outgoing = &mut self.path(peer).outgoing;
        outgoing
            .set_round_trip(Duration::from_micros(round_trip_us.into()).min(LONGEST_ROUND_TRIP));
        let idle = outgoing.in_flight() == 0;
        self.links.send(peer, Frame::Echo { idle });
    }

    pub(super) fn on_echo(&mut self, peer: Rank, peer_idle: bool) {
        let now = self.now;
        let Path { round_trip, incoming, .. } = self.path(peer);
        let Some((_, sent_at, idle)) = round_trip.probe.take_if(|probe| probe.0 == peer) else {
            return;
        };
        let mut sample = now.saturating_duration_since(sent_at).min(LONGEST_ROUND_TRIP);
        let before = round_trip.get();
        round_trip.shortest = round_trip.shortest.min(sample);
        round_trip.answers += 1;
        if !(idle && peer_idle) {
            // Counting a queue of Rankwire's own would let two directions outgrow each other.
            sample = sample.saturating_sub(2 * QUIET_DELAY);
        }
        round_trip.samples.rotate_right(1);
        round_trip.samples[0] = sample;
        if sample > 2 * before + QUIET_DELAY / 4 {
            // Confirms a much longer round trip soon, and then tells it to the sender.
            round_trip.next_probe = now;
        }
        incoming.set_round_trip(round_trip.get());
    }
}
