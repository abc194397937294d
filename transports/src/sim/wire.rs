//! When packets arrive: the queues of NICs and switch ports, and the calendar of events.
//!
//! A packet between hosts waits in its sender's NIC, propagates, then waits in its receiver's
//! switch port. Both are unbounded FIFOs that know nothing of lanes or ranks. A packet within a
//! host passes that host's loopback queue only. Times are offsets from the start of the run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::RemoteKey;
use slab::Slab;

use super::Conditions;

/// Ethernet, IP and TCP headers with timestamps.
const HEADERS: usize = 66;
/// Within a host, about what a copy through shared memory achieves.
const LOCAL_BANDWIDTH: u64 = 5_000_000_000;
const LOCAL_DELAY: Duration = Duration::from_nanos(300);

pub(super) struct Packet {
    pub from: Rank,
    pub to: Rank,
    pub payload: Payload,
}

pub(super) enum Payload {
    Priority(Vec<u8>),
    Bulk(Vec<u8>),
    ReadRequest {
        key: RemoteKey,
        offset: u64,
        len: usize,
    },
    ReadReply(Vec<u8>),
    /// A full send buffer has drained.
    Room,
    Closed,
}

impl Payload {
    fn payload(&self) -> usize {
        match self {
            Self::Priority(bytes) | Self::Bulk(bytes) | Self::ReadReply(bytes) => bytes.len(),
            Self::ReadRequest { .. } | Self::Room | Self::Closed => 0,
        }
    }
}

/// What a network has carried so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets sent by ranks.
    pub packets: u64,
    /// Bytes sent on priority lanes.
    pub priority_bytes: u64,
    /// Bytes sent on bulk lanes.
    pub bulk_bytes: u64,
    /// Bytes sent in answer to remote reads.
    pub read_bytes: u64,
    /// Bytes of all three kinds that went from one host to another.
    pub bytes_between_hosts: u64,
    /// Bytes of someone else's traffic.
    pub background_bytes: u64,
    /// The most bytes that a packet found ahead of it in a NIC.
    pub deepest_nic_queue: usize,
    /// The most bytes that a packet found ahead of it in a switch port.
    pub deepest_port_queue: usize,
}

enum Event {
    ReachesPort(Packet),
    Arrives(Packet),
    /// A packet of someone else's stream reaches this host's port.
    Background(usize),
}

#[derive(Clone, Default)]
struct Host {
    nic: Queue,
    port: Queue,
    loopback: Queue,
    background_wanted: usize,
    background_packets: usize,
}

#[derive(Clone, Default)]
struct Queue {
    empty_at: Duration,
}

impl Queue {
    /// Returns when the packet has passed, and how many bytes were ahead of it.
    fn join(&mut self, now: Duration, payload: usize, bandwidth: u64) -> (Duration, usize) {
        let ahead = self.empty_at.saturating_sub(now).as_secs_f64() * bandwidth as f64;
        let nanos = ((payload + HEADERS) as u64 * 1_000_000_000).div_ceil(bandwidth);
        self.empty_at = self.empty_at.max(now) + Duration::from_nanos(nanos);
        (self.empty_at, ahead as usize)
    }
}

pub(super) struct Wire {
    pub conditions: Conditions,
    pub counters: Counters,
    pub random: fastrand::Rng,
    pub now: Duration,
    /// Ranks' packets that are under way.
    pub in_flight: usize,
    host_of: Vec<usize>,
    hosts: Vec<Host>,
    /// Time, then a serial number that keeps ties in order, then the key in `events`.
    calendar: BinaryHeap<Reverse<(Duration, u64, usize)>>,
    events: Slab<Event>,
    serial: u64,
}

impl Wire {
    pub fn new(seed: u64, host_of: Vec<usize>, conditions: Conditions) -> Self {
        let hosts = host_of.iter().max().map_or(0, |last| last + 1);
        Self {
            conditions,
            counters: Counters::default(),
            random: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            in_flight: 0,
            host_of,
            hosts: vec![Host::default(); hosts],
            calendar: BinaryHeap::new(),
            events: Slab::new(),
            serial: 0,
        }
    }

    /// How many of `available` bytes the next packet takes.
    pub fn cut(&mut self, available: usize) -> usize {
        let packet = self.conditions.packet;
        available.min(match self.conditions.odd_cuts {
            // Tiny packets split headers, which cuts spread evenly over a packet would rarely do.
            true if self.random.u8(..4) == 0 => self.random.usize(1..=packet.min(24)),
            true => self.random.usize(1..=packet),
            false => packet,
        })
    }

    /// Sends a packet behind the others of its lane, whose latest time `lane` keeps.
    pub fn send(&mut self, packet: Packet, lane: &mut Duration) {
        let payload = packet.payload.payload();
        self.counters.packets += 1;
        match packet.payload {
            Payload::Priority(_) => self.counters.priority_bytes += payload as u64,
            Payload::Bulk(_) => self.counters.bulk_bytes += payload as u64,
            _ => self.counters.read_bytes += payload as u64,
        }
        let mut at = self.now;
        if !self.is_local(&packet) {
            let nic = &mut self.hosts[self.host_of[packet.from]].nic;
            let (passed, ahead) = nic.join(at, payload, self.conditions.bandwidth);
            self.counters.deepest_nic_queue = self.counters.deepest_nic_queue.max(ahead);
            self.counters.bytes_between_hosts += payload as u64;
            at = passed;
        }
        let jitter = self.random.u64(..=self.conditions.jitter.as_nanos() as u64);
        *lane = (at + self.delay(&packet) + Duration::from_nanos(jitter)).max(*lane);
        self.in_flight += 1;
        self.schedule(*lane, Event::ReachesPort(packet));
    }

    /// Sends an acknowledgement, which takes the propagation delay and no place in a queue.
    pub fn signal(&mut self, packet: Packet) {
        self.in_flight += 1;
        self.schedule(self.now + self.delay(&packet), Event::Arrives(packet));
    }

    pub fn set_background(&mut self, host: usize, window: usize) {
        let wanted = window.div_ceil(self.conditions.packet);
        self.hosts[host].background_wanted = wanted;
        while self.hosts[host].background_packets < wanted {
            self.hosts[host].background_packets += 1;
            self.schedule(self.now, Event::Background(host));
        }
    }

    pub fn next_event(&self) -> Option<Duration> {
        self.calendar.peek().map(|Reverse((at, ..))| *at)
    }

    /// Runs events up to `limit`, and stops at the first packet that arrives.
    pub fn next_arrival(&mut self, limit: Duration) -> Option<Packet> {
        while self.next_event()? <= limit {
            let Reverse((at, _, key)) = self.calendar.pop()?;
            self.now = at;
            match self.events.remove(key) {
                Event::Arrives(packet) => {
                    self.in_flight -= 1;
                    return Some(packet);
                }
                Event::ReachesPort(packet) => {
                    let (host, payload) = (self.host_of[packet.to], packet.payload.payload());
                    let passed = if self.is_local(&packet) {
                        self.hosts[host].loopback.join(at, payload, LOCAL_BANDWIDTH).0
                    } else {
                        self.join_port(host, payload)
                    };
                    self.schedule(passed, Event::Arrives(packet));
                }
                Event::Background(host) => self.pass_background(host),
            }
        }
        None
    }

    /// Like TCP, the stream sends a new packet a round trip after each one that got through.
    fn pass_background(&mut self, host: usize) {
        if self.hosts[host].background_packets > self.hosts[host].background_wanted {
            self.hosts[host].background_packets -= 1;
            return;
        }
        let passed = self.join_port(host, self.conditions.packet);
        self.counters.background_bytes += self.conditions.packet as u64;
        self.schedule(passed + 2 * self.conditions.delay, Event::Background(host));
    }

    fn join_port(&mut self, host: usize, payload: usize) -> Duration {
        let port = &mut self.hosts[host].port;
        let (passed, ahead) = port.join(self.now, payload, self.conditions.bandwidth);
        self.counters.deepest_port_queue = self.counters.deepest_port_queue.max(ahead);
        passed
    }

    fn is_local(&self, packet: &Packet) -> bool {
        self.host_of[packet.from] == self.host_of[packet.to]
    }

    fn delay(&self, packet: &Packet) -> Duration {
        if self.is_local(packet) { LOCAL_DELAY } else { self.conditions.delay }
    }

    fn schedule(&mut self, at: Duration, event: Event) {
        self.serial += 1;
        self.calendar.push(Reverse((at, self.serial, self.events.insert(event))));
    }
}
