//! A seeded datagram network. Hosts come in pairs, 0 with 1 and 2 with 3, and all that go the same
//! way share one FIFO.

use std::collections::BTreeMap;

use super::super::{Endpoint, LANES, MICROSECOND, Nanos, Outbox};
use super::Events;

/// Ethernet, IPv4 and UDP headers.
const FRAMING: usize = 42;

#[derive(Clone, Debug)]
pub struct Conditions {
    pub nanos_per_byte: f64,
    pub delay: Nanos,
    /// What the FIFO holds before it drops.
    pub queue_bytes: usize,
    /// What it holds before it marks.
    pub marking_bytes: usize,
    /// Larger datagrams vanish.
    pub max_size: usize,
    pub loss: f64,
    pub duplication: f64,
    /// The chance that a datagram is up to `lateness` late.
    pub reordering: f64,
    pub lateness: Nanos,
    /// The chance that everything behind a datagram stalls for up to 20 ms.
    pub spikes: f64,
}

impl Conditions {
    pub const GIGABIT: Self = Self {
        nanos_per_byte: 8.0,
        delay: 15 * MICROSECOND,
        queue_bytes: 512 << 10,
        marking_bytes: usize::MAX,
        max_size: 1472,
        loss: 0.0,
        duplication: 0.0,
        reordering: 0.0,
        lateness: 0,
        spikes: 0.0,
    };
}

pub struct Host {
    pub endpoint: Endpoint,
    pub events: Events,
    /// Datagrams that it sent, and the size of the last.
    pub sent: usize,
    pub last_size: usize,
}

pub struct Network {
    pub conditions: Conditions,
    pub random: fastrand::Rng,
    pub now: Nanos,
    pub hosts: Vec<Host>,
    pub overflows: usize,
    /// Datagrams dropped by chance.
    pub losses: usize,
    /// By time of arrival and order of sending, with the receiving host and the mark.
    under_way: BTreeMap<(Nanos, u64), (usize, Vec<u8>, bool)>,
    count: u64,
    /// When each direction's FIFO is empty, and when its stall ends.
    free_at: [Nanos; 2],
    stalled_until: [Nanos; 2],
    outbox: Outbox,
}

impl Network {
    pub fn new(seed: u64, hosts: usize, conditions: Conditions) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // A token's low half is the first serial, so every run wraps within 40 datagrams.
        let tokens: Vec<u64> = (0..hosts).map(|_| (random.u64(..) << 32) | 0xffff_ffd8).collect();
        let host = |rank: usize| {
            let mut endpoint = Endpoint::new(rank as u32, hosts, tokens[rank]);
            endpoint.add_peer(rank ^ 1, tokens[rank ^ 1]);
            Host { endpoint, events: Events::default(), sent: 0, last_size: 0 }
        };
        Self {
            conditions,
            random,
            now: 0,
            hosts: (0..hosts).map(host).collect(),
            overflows: 0,
            losses: 0,
            under_way: BTreeMap::new(),
            count: 0,
            free_at: [0; 2],
            stalled_until: [0; 2],
            outbox: Outbox::default(),
        }
    }

    /// Sends all output and moves on to the next event. Returns false if there will be none.
    pub fn step(&mut self) -> bool {
        let mut outbox = std::mem::take(&mut self.outbox);
        for rank in 0..self.hosts.len() {
            for lane in LANES {
                while self.hosts[rank].endpoint.has_output(lane) {
                    self.hosts[rank].endpoint.transmit(lane, self.now, &mut outbox);
                    outbox.dispatch(|batch, bytes| {
                        assert!(bytes.len() <= 65_507.min(64 * batch.segment));
                        bytes.chunks(batch.segment).for_each(|one| self.carry(rank, one));
                        true
                    });
                }
            }
        }
        self.outbox = outbox;

        let arrival = self.under_way.first_key_value().map(|((at, _), _)| *at);
        let timers = self.hosts.iter_mut().filter_map(|host| host.endpoint.deadline());
        let Some(next) = timers.chain(arrival).min() else { return false };
        self.now = self.now.max(next);
        if arrival == Some(next) {
            let (_, (to, bytes, is_marked)) = self.under_way.pop_first().unwrap();
            let host = &mut self.hosts[to];
            if is_marked {
                host.endpoint.note_mark(&bytes);
            }
            host.endpoint.handle(&bytes, self.now, &mut host.events);
        }
        for host in &mut self.hosts {
            host.endpoint.handle_timeouts(self.now, &mut host.events);
        }
        true
    }

    fn carry(&mut self, from: usize, bytes: &[u8]) {
        let (conditions, random, way) = (&self.conditions, &mut self.random, from & 1);
        self.hosts[from].sent += 1;
        self.hosts[from].last_size = bytes.len();
        if bytes.len() > conditions.max_size {
            return;
        }
        let waiting = self.free_at[way].saturating_sub(self.now) as f64 / conditions.nanos_per_byte;
        if waiting as usize + bytes.len() > conditions.queue_bytes {
            self.overflows += 1;
            return;
        }
        let is_marked = waiting as usize > conditions.marking_bytes;
        let on_wire = ((bytes.len() + FRAMING) as f64 * conditions.nanos_per_byte) as Nanos;
        self.free_at[way] = self.free_at[way].max(self.now) + on_wire;
        if random.f64() < conditions.spikes {
            self.stalled_until[way] = self.free_at[way] + random.u64(..20_000 * MICROSECOND);
        }
        for _ in 0..1 + usize::from(random.f64() < conditions.duplication) {
            let mut at = self.free_at[way].max(self.stalled_until[way]) + conditions.delay;
            if random.f64() < conditions.reordering {
                at += random.u64(..=conditions.lateness);
            }
            if random.f64() >= conditions.loss {
                self.count += 1;
                self.under_way.insert((at, self.count), (from ^ 1, bytes.to_vec(), is_marked));
            } else {
                self.losses += 1;
            }
        }
    }
}
