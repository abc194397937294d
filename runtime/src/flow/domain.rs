//! The peers that share a queue: those on one transport, on this host or off it.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use super::Neighbours;
use super::room::Room;
use super::window::{CongestionWindow, QUIET_DELAY};
use crate::base::{Peer, Rank, Tuning};
use crate::transport::{Profile, TransportTable};

/// A steady stream pauses for one round trip this often, to measure it with our own queue empty.
const PROBE_PERIOD: Duration = Duration::from_millis(250);
/// On a long link, probing costs at most one round trip in this many.
const ROUND_TRIPS_PER_PROBE: u32 = 100;
/// No cluster is wider than this, so a longer answer means that the peer was stopped.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(200);

pub(crate) struct Domain {
    pub profile: Profile,
    pub peers: usize,
    pub incoming: CongestionWindow,
    pub outgoing: CongestionWindow,
    /// Large eager bytes that may still be on their way, where later ones can be pushed instead. They
    /// are outside the window, so that no ack has to be sent for them alone.
    pub eager_unconfirmed: usize,
    /// Where these peers' eager messages arrive in one buffer.
    pub room: Option<Room>,
    /// Peers with matched messages that need more grants.
    pub wanting: Vec<Rank>,
    /// Peers whose grants wait for room in the outgoing window, in the order of their turns.
    pub granted: VecDeque<Rank>,
    pub pieces_granted: u64,
    pub round_trip: RoundTrip,
    /// When the other receivers were last asked for a short queue.
    pub low_latency_asked_at: Option<Instant>,
    /// Whether its bytes pass the host's NIC, at a pace that this rank sets.
    pub is_behind_nic: bool,
    pub neighbours: Neighbours,
}

/// The round trip without our own queue. It includes other people's, or they would starve us.
pub(crate) struct RoundTrip {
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

impl Domain {
    /// Returns the round trip that is known so far.
    pub fn begin_probe(&mut self, peer: Rank, now: Instant) -> Duration {
        let round_trip = self.round_trip.get();
        self.round_trip.probe = Some((peer, now, self.is_idle(now)));
        self.round_trip.next_probe = now + PROBE_PERIOD.max(round_trip * ROUND_TRIPS_PER_PROBE);
        round_trip
    }

    /// Takes the peer's measure of the round trip, and returns whether no bulk is leaving.
    pub fn answer_probe(&mut self, round_trip: Duration, now: Instant) -> bool {
        self.outgoing.set_round_trip(round_trip.min(LONGEST_ROUND_TRIP));
        self.is_idle(now)
    }

    /// Whether no bulk of this rank's, or of its neighbours', can be in a probe's way.
    fn is_idle(&mut self, now: Instant) -> bool {
        self.neighbours.forget_silent(now);
        self.outgoing.in_flight() == 0 && !self.neighbours.are_streaming()
    }

    pub fn on_echo(&mut self, peer: Rank, peer_idle: bool, now: Instant) {
        let Self { round_trip, incoming, .. } = self;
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

    /// Whether a large eager message fits the window, and the peer's buffer.
    pub fn admits_eager(&mut self, peer: Rank, len: usize, now: Instant) -> bool {
        let fits = |room: &Room| room.admits(peer, self.outgoing.bytes_with(peer) + len, now);
        self.room.as_ref().is_none_or(fits)
            && self.outgoing.admits(self.eager_unconfirmed + len, now)
    }

    /// One sender's queue stands in its own host, and that of several in the switch.
    pub fn limit_incoming_queue(&mut self) {
        let (first, streams) = (self.wanting.first().copied(), self.neighbours.streams());
        let has_several = self.wanting.len() > 1
            || streams > 0
            || self.incoming.peers().any(|peer| Some(peer) != first);
        self.incoming.share_port((self.is_behind_nic && has_several).then_some(streams + 1));
    }

    pub fn forget(&mut self, peer: Rank) {
        self.wanting.retain(|&other| other != peer);
        self.granted.retain(|&other| other != peer);
        self.incoming.forget(peer);
        self.outgoing.forget(peer);
    }

    /// When a silent peer should be set aside, if another is waiting for its share.
    pub fn deadline(&self) -> Option<Instant> {
        let waits = |window: &CongestionWindow, waiting: &mut dyn Iterator<Item = &Rank>| {
            let first = *waiting.next()?;
            let contested = waiting.next().is_some() || window.peers().any(|peer| peer != first);
            contested.then(|| window.next_stall()).flatten()
        };
        let incoming = waits(&self.incoming, &mut self.wanting.iter());
        incoming.into_iter().chain(waits(&self.outgoing, &mut self.granted.iter())).min()
    }
}

pub(crate) struct Domains {
    all: Vec<Domain>,
    /// Each peer's index into `all`.
    routes: Box<[u8]>,
    /// The other ranks of this host.
    neighbours: Box<[Rank]>,
    /// Whether any peer is reached other than through this host's memory.
    pub has_network: bool,
    /// Whether any of those transports stands still between polls.
    pub has_polled_network: bool,
}

impl Index<usize> for Domains {
    type Output = Domain;

    fn index(&self, index: usize) -> &Domain {
        &self.all[index]
    }
}

impl IndexMut<usize> for Domains {
    fn index_mut(&mut self, index: usize) -> &mut Domain {
        &mut self.all[index]
    }
}

impl Domains {
    #[inline(always)]
    pub fn of(&mut self, peer: Rank) -> &mut Domain {
        &mut self.all[usize::from(self.routes[peer])]
    }

    pub fn index_of(&self, peer: Rank) -> usize {
        self.routes[peer].into()
    }

    pub fn neighbours(&self) -> &[Rank] {
        &self.neighbours
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Domain> {
        self.all.iter()
    }

    pub fn new(
        rank: Rank,
        peers: &[Peer],
        transports: &TransportTable,
        tuning: &Tuning,
        credit: usize,
        now: Instant,
    ) -> Self {
        let is_local = |peer: &Peer| peer.host == peers[rank].host;
        let is_neighbour = |&peer: &Rank| peer != rank && is_local(&peers[peer]);
        let neighbours: Box<[_]> = (0..peers.len()).filter(is_neighbour).collect();
        let (mut kinds, mut domains) = (Vec::new(), Vec::new());
        let routes = peers.iter().enumerate().map(|(index, peer)| {
            let kind = (transports.route(index), is_local(peer));
            kinds.iter().position(|known| *known == kind).unwrap_or_else(|| {
                let mut profile = transports.profile(index);
                profile.eager_limit =
                    tuning.eager_limit.unwrap_or(profile.eager_limit).min(credit / 2);
                let sharers = if is_local(peer) { 1 } else { neighbours.len() + 1 };
                let window = || match profile.paced {
                    true => CongestionWindow::paced(profile.max_window, sharers, now),
                    false => CongestionWindow::fixed(profile.max_window, now),
                };
                kinds.push(kind);
                domains.push(Domain {
                    incoming: window(),
                    outgoing: window(),
                    is_behind_nic: profile.paced && !is_local(peer),
                    neighbours: Neighbours::default(),
                    profile,
                    peers: 0,
                    eager_unconfirmed: 0,
                    room: None,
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
                    low_latency_asked_at: None,
                });
                domains.len() - 1
            }) as u8
        });
        let routes: Box<[_]> = routes.collect();
        routes.iter().for_each(|&route| domains[usize::from(route)].peers += 1);
        for Domain { profile, peers: count, room, incoming, .. } in &mut domains {
            let Some(buffer) = profile.shared_buffer else { continue };
            // One transport has a domain on this host and one off it.
            let part = buffer / (peers.len() - 1).max(1) * *count;
            *room = Some(Room::new(part, *count, profile.eager_limit));
            incoming.can_overflow = true;
        }
        let has_network = domains.iter().any(|domain| !domain.profile.is_memory);
        let is_polled =
            |Domain { profile, .. }: &Domain| !profile.is_memory && !profile.runs_in_kernel;
        let has_polled_network = domains.iter().any(is_polled);
        Self { all: domains, routes, neighbours, has_network, has_polled_network }
    }
}
