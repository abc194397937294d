//! Whole transfers over the simulated network. Time is virtual, so speeds are exact and repeat.

use std::io::IoSlice;

use super::super::congestion::Congestion;
use super::super::link::{DEAD_PATH, NO_PATH};
use super::super::round_trip::{Queue, RoundTrip};
use super::super::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use super::network::{Conditions, Host, Network};
use super::noise;

/// Bytes of payload that a gigabit link carries in a nanosecond: 1445 of every 1514.
const WIRE_RATE: f64 = 0.125 * 1445.0 / 1514.0;

fn hostile(random: &mut fastrand::Rng) -> Conditions {
    let mut pick = |choices: &[f64]| choices[random.usize(..choices.len())];
    Conditions {
        nanos_per_byte: pick(&[0.08, 8.0, 80.0]),
        delay: pick(&[2.0, 50.0, 5000.0]) as Nanos * MICROSECOND,
        queue_bytes: pick(&[2e4, 5e5, 5e5]) as usize,
        marking_bytes: pick(&[1e4, 1e9]) as usize,
        max_size: pick(&[1200.0, 1422.0, 1472.0, 4172.0, 8972.0]) as usize,
        loss: pick(&[0.0, 0.01, 0.1, 0.4]),
        duplication: pick(&[0.0, 0.02, 0.5]),
        reordering: pick(&[0.0, 0.05, 0.7]),
        lateness: pick(&[10.0, 500.0, 50_000.0]) as Nanos * MICROSECOND,
        spikes: pick(&[0.0, 0.02]),
    }
}

/// One direction of a transfer, which is handed over in random pieces at random times.
struct Script {
    priority: Vec<u8>,
    bulk: Vec<u8>,
    written: usize,
    refused: bool,
    posted: usize,
    given: usize,
    sources: usize,
}

impl Script {
    fn new(random: &mut fastrand::Rng) -> Self {
        let mut stream = || {
            let most = if random.u8(..16) == 0 { 700_000 } else { 60_000 };
            noise(random.u64(..), random.usize(..most))
        };
        let (priority, bulk) = (stream(), stream());
        Self { priority, bulk, written: 0, refused: false, posted: 0, given: 0, sources: 0 }
    }

    /// Returns whether it could do anything.
    fn advance(&mut self, from: usize, hosts: &mut [Host], random: &mut fastrand::Rng) -> bool {
        let mut piece = |left: usize| (1 << random.usize(..18)).max(random.usize(..99)).min(left);
        let before = (self.written, self.posted, self.given);
        self.refused &= !std::mem::take(&mut hosts[from].events.writable);
        if !self.refused {
            let len = piece(self.priority.len() - self.written);
            let (head, tail) = self.priority[self.written..][..len].split_at(len / 3);
            let parts = [IoSlice::new(head), IoSlice::new(tail)];
            let taken = hosts[from].endpoint.send_priority(from ^ 1, &parts);
            (self.written, self.refused) = (self.written + taken, taken < len);
        }
        if let len @ 1.. = piece(self.bulk.len() - self.posted) {
            hosts[from ^ 1].endpoint.recv_bulk(from, vec![0; len].into());
            self.posted += len;
        }
        if let len @ 1.. = piece(self.posted - self.given) {
            hosts[from]
                .endpoint
                .send_bulk(from ^ 1, self.bulk[self.given..][..len].to_vec().into());
            (self.given, self.sources) = (self.given + len, self.sources + 1);
        }
        before != (self.written, self.posted, self.given)
    }
}

fn transfer(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut network = Network::new(seed, 2, hostile(&mut random));
    let mut scripts = [Script::new(&mut random), Script::new(&mut random)];
    for steps in 0.. {
        assert!(steps < 2_000_000, "no end in sight");
        let idle = !network.step();
        if random.u8(..200) == 0 {
            network.conditions = hostile(&mut random);
        }
        if idle || random.u8(..8) == 0 {
            let there = scripts[0].advance(0, &mut network.hosts, &mut random);
            let back = scripts[1].advance(1, &mut network.hosts, &mut random);
            if idle && !there && !back {
                break;
            }
        }
    }
    for (from, script) in scripts.iter().enumerate() {
        let (sender, receiver) = (&network.hosts[from].events, &network.hosts[from ^ 1].events);
        assert!(sender.failures.is_empty(), "{:?}", sender.failures);
        assert!(receiver.priority == script.priority, "the priority lane differs");
        assert!(receiver.bulk == script.bulk, "the bulk lane differs");
        assert_eq!(sender.sources_back, script.sources);
    }
}

/// `UDP_SEED=N` replays one run, and `UDP_RUNS=N` makes more.
#[test]
fn every_byte_arrives_once_and_in_order_whatever_the_network_does() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..setting("UDP_RUNS").unwrap_or(4000);
    for seed in setting("UDP_SEED").map_or(all, |seed| seed..seed + 1) {
        let run = std::panic::catch_unwind(|| transfer(seed));
        assert!(run.is_ok(), "replay with UDP_SEED={seed}");
    }
}

/// Streams bulk from each even host for a while, with `window` bytes of sinks posted, and returns
/// each stream's share of a gigabit link.
fn stream(network: &mut Network, window: usize, duration: Nanos) -> Vec<f64> {
    const PIECE: usize = 32 << 10;
    let end = network.now + duration;
    let mut arrived = vec![0; network.hosts.len() / 2];
    let mut open = arrived.clone();
    while network.now < end {
        for (pair, hosts) in network.hosts.chunks_mut(2).enumerate() {
            let filled = std::mem::take(&mut hosts[1].events.bulk).len();
            arrived[pair] += filled;
            open[pair] -= filled.min(open[pair]);
            while open[pair] < window {
                hosts[1].endpoint.recv_bulk(2 * pair, vec![0; PIECE].into());
                hosts[0].endpoint.send_bulk(2 * pair + 1, vec![1; PIECE].into());
                open[pair] += PIECE;
            }
        }
        assert!(network.step());
    }
    arrived.iter().map(|&bytes| bytes as f64 / duration as f64 / WIRE_RATE).collect()
}

#[test]
fn a_clean_link_is_filled_with_few_acks() {
    let mut network = Network::new(1, 2, Conditions::GIGABIT);
    let share = stream(&mut network, 256 << 10, 200 * MILLISECOND)[0];
    assert!(share > 0.99, "{share}");
    assert!(network.hosts[1].sent * 20 < network.hosts[0].sent);
}

#[test]
fn light_random_loss_does_not_slow_a_stream() {
    for (delay, window) in [(15 * MICROSECOND, 512 << 10), (MILLISECOND, 2 << 20)] {
        let mut network =
            Network::new(2, 2, Conditions { loss: 0.01, delay, ..Conditions::GIGABIT });
        let share = stream(&mut network, window, SECOND)[0];
        assert!(share > 0.96, "{share} with a delay of {delay} ns");
        let (sent, repeated) = (network.hosts[0].sent, network.hosts[0].endpoint.retransmits(1));
        assert!(network.losses > sent / 200, "{} of {sent} were lost", network.losses);
        assert!(repeated > sent as u64 / 200, "{repeated} of {sent} were sent again");
    }
}

#[test]
fn streams_that_overfill_a_queue_back_off_and_share_the_link() {
    for queue_bytes in [64 << 10, 512 << 10] {
        let mut network = Network::new(3, 4, Conditions { queue_bytes, ..Conditions::GIGABIT });
        let shares = stream(&mut network, 8 << 20, SECOND);
        assert!(shares.iter().all(|&share| share > 0.3), "{shares:?}");
        assert!(shares.iter().sum::<f64>() > 0.95, "{shares:?}");
        let lost =
            network.overflows as f64 / (network.hosts[0].sent + network.hosts[2].sent) as f64;
        assert!(lost < 0.035, "{lost} of datagrams overflowed {queue_bytes} bytes");
    }
}

#[test]
fn streams_back_off_at_a_switchs_marks_before_it_drops_anything() {
    let conditions =
        Conditions { marking_bytes: 100 << 10, queue_bytes: 1 << 20, ..Conditions::GIGABIT };
    let mut network = Network::new(9, 4, conditions);
    let shares = stream(&mut network, 8 << 20, SECOND / 2);
    assert!(
        shares.iter().all(|&share| share > 0.3) && shares.iter().sum::<f64>() > 0.97,
        "{shares:?}"
    );
    assert_eq!(network.overflows, 0);
}

#[test]
fn a_queue_that_is_short_in_time_and_long_in_bytes_stands() {
    let queue = |in_flight| {
        let mut round_trip = RoundTrip::new();
        round_trip.record(20 * MICROSECOND, 0, 0);
        round_trip.record(100 * MICROSECOND, 0, in_flight)
    };
    // What a gigabit and a hundred carry in that time.
    assert_eq!([12_500, 1_250_000].map(queue), [Queue::Short, Queue::Standing]);
}

#[test]
fn a_senders_least_window_is_within_its_share_of_the_receivers_buffer() {
    for (share, least) in [(1 << 20, 16 << 10), (6000, 6000), (40, 2896)] {
        let mut congestion = Congestion::new(share);
        (0..20).for_each(|round| congestion.back_off(2 * round, 2 * round + 1));
        assert_eq!(congestion.window(), least);
    }
}

/// Returns the round trips of 8-byte pings, sorted.
fn ping(network: &mut Network, count: usize) -> Vec<Nanos> {
    let mut round_trip = |_| {
        let start = network.now;
        for from in [0, 1] {
            network.hosts[from].endpoint.send_priority(from ^ 1, &[IoSlice::new(&[0; 8])]);
            while std::mem::take(&mut network.hosts[from ^ 1].events.priority).is_empty() {
                assert!(network.step());
            }
        }
        network.now - start
    };
    let mut times: Vec<_> = (0..count).map(&mut round_trip).collect();
    times.sort_unstable();
    times
}

#[test]
fn acks_ride_on_replies() {
    let mut network = Network::new(4, 2, Conditions::GIGABIT);
    ping(&mut network, 1000);
    assert_eq!((network.hosts[0].sent, network.hosts[1].sent), (1000, 1000));
}

#[test]
fn a_lost_last_datagram_is_mended_within_a_millisecond() {
    let mut network = Network::new(5, 2, Conditions { loss: 0.01, ..Conditions::GIGABIT });
    let times = ping(&mut network, 10_000);
    assert!((100 * MICROSECOND..MILLISECOND).contains(&times[9900]), "{}", times[9900]);
}

#[test]
fn the_datagram_size_follows_the_path_down_and_up() {
    let mut network = Network::new(6, 2, Conditions::GIGABIT);
    for max_size in [1472, 8972, 8922, 4172, 8868, 1472, 1422, 1200] {
        network.conditions.max_size = max_size;
        // Past the longest pause between searches.
        network.now += 61 * SECOND;
        let share = stream(&mut network, 256 << 10, 200 * MILLISECOND)[0];
        assert!(share > 0.8, "{share} at {max_size}");
        while network.step() {}
        network.hosts[1].events.bulk.clear();

        let before = network.hosts[0].sent;
        network.hosts[0].endpoint.send_priority(1, &[IoSlice::new(&vec![0; max_size - 27])]);
        network.step();
        assert_eq!((network.hosts[0].sent - before, network.hosts[0].last_size), (1, max_size));
    }
}

#[test]
fn a_long_silence_is_no_failure_and_nothing_is_lost() {
    let mut network = Network::new(7, 2, Conditions::GIGABIT);
    ping(&mut network, 1);
    network.conditions.loss = 1.0;
    let message = noise(7, 100_000);
    network.hosts[0].endpoint.send_priority(1, &[IoSlice::new(&message)]);
    while network.now < DEAD_PATH - 10 * SECOND {
        assert!(network.step());
    }
    network.conditions.loss = 0.0;
    while network.step() {}
    assert!(network.now < DEAD_PATH - 9 * SECOND);
    assert!(network.hosts[1].events.priority == message);
    assert!(network.hosts.iter().all(|host| host.events.failures.is_empty()));
}

#[test]
fn a_dead_path_fails_once_after_the_stated_time() {
    for (pings, limit) in [(0, NO_PATH), (1, DEAD_PATH)] {
        let mut network = Network::new(8, 2, Conditions::GIGABIT);
        ping(&mut network, pings);
        while network.step() {}
        network.conditions.loss = 1.0;
        network.hosts[0].endpoint.send_bulk(1, vec![0; 10].into());
        while network.step() {}
        assert!((limit..limit + SECOND).contains(&network.now), "{}", network.now);
        let events = &network.hosts[0].events;
        assert_eq!((events.failures.len(), events.sources_back), (1, 0));
        assert!(events.failures[0].to_string().contains("MTU"));
    }
}
