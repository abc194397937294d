//! What kind of network is simulated.

use std::time::Duration;

use rankwire_runtime::transport::Profile;

/// The links and sockets of a simulated network. Start from a preset and change what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conditions {
    /// Bytes a second through each host's NIC, and through its switch port.
    pub bandwidth: u64,
    /// Propagation from one host to another, one way.
    pub delay: Duration,
    /// Each packet is held for a random time up to this. Lanes keep their own order.
    pub jitter: Duration,
    /// The most payload in a packet. Larger packets make a run cheaper and its queues coarser.
    pub packet: usize,
    /// Whether streams are cut into packets at random places.
    pub odd_cuts: bool,
    /// The most bytes on one priority lane that the peer has not yet taken in.
    pub priority_buffer: usize,
    /// The same for one bulk lane.
    pub bulk_buffer: usize,
    /// Whether peers can read each other's exposed memory.
    pub remote_reads: bool,
    /// What the transport tells the engine about itself.
    pub profile: Profile,
}

impl Conditions {
    /// Gigabit Ethernet through one switch, with the socket buffers that Linux grows to.
    pub fn gigabit() -> Self {
        let mut profile = Profile::new("sim");
        profile.holds_bulk = true;
        Self {
            bandwidth: 125_000_000,
            delay: Duration::from_micros(20),
            jitter: Duration::ZERO,
            packet: 4 << 10,
            odd_cuts: false,
            priority_buffer: 4 << 20,
            bulk_buffer: 4 << 20,
            remote_reads: false,
            profile,
        }
    }

    /// A network that brings out rare orders of events: jitter, odd cuts, small buffers and
    /// pieces, and remote reads half of the time, all drawn from the seed.
    pub fn erratic(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut profile = Profile::new("sim");
        profile.eager_limit = 1 << random.u32(6..=16);
        profile.max_piece = 1 << random.u32(12..=22);
        profile.batch = if random.bool() { profile.batch } else { 0 };
        let mut conditions = Self {
            bandwidth: 125_000_000 << random.u32(0..=6),
            delay: Duration::from_micros(random.u64(1..=100)),
            jitter: Duration::from_micros(random.u64(0..=200)),
            packet: 1 << random.u32(10..=16),
            odd_cuts: true,
            priority_buffer: random.usize(64..128) << random.u32(2..=12),
            bulk_buffer: random.usize(64..128) << random.u32(8..=14),
            remote_reads: random.bool(),
            profile,
        };
        conditions.profile.holds_bulk = random.bool();
        let is_shared = !conditions.profile.holds_bulk && random.bool();
        conditions.profile.shared_buffer = is_shared.then(|| 1 << random.u32(14..=20));
        conditions
    }
}
