//! quinn's settings for a LAN. Its defaults suit the internet.
//!
//! The bare quinn program of the comparison compiles this file too, so it uses only `quinn_proto`.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_proto::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::{AckFrequencyConfig, MtuDiscoveryConfig, RttEstimator, TransportConfig};

/// The smallest that QUIC allows.
pub const MIN_DATAGRAM: u16 = 1200;

/// The largest datagram: a jumbo frame of 9000 bytes, less the headers of IPv4 and UDP.
pub const MAX_DATAGRAM: u16 = 8972;

/// How far a lane's sender may be ahead of its reader: 8 ms of what one core can encrypt.
pub const LANE_WINDOW: u32 = 8 << 20;

/// Sets only how soon a handshake's packet is first repeated, which is after three times this. A
/// rank that all others connect to at once needs that long for a hundred handshakes.
const FIRST_ROUND_TRIP: Duration = Duration::from_millis(10);

/// Acknowledgements are piggybacked on replies. One is sent alone after this many packets, on a gap, or after
/// the shortest delay that quinn allows, which is also part of the wait for a lost last packet.
const PACKETS_PER_ACK: u32 = 8;
const ACK_DELAY: Duration = Duration::from_millis(1);

/// Two eager messages, or a millisecond of a gigabit link.
const FIRST_WINDOW: u64 = 144 << 10;

/// The congestion window's bounds, in packets. With fewer than three acknowledgements on their way,
/// the sender would stop for `ACK_DELAY` after each loss. quinn closes a connection when a stream
/// has over 1024 gaps, which takes twice as many packets.
const WINDOW_PACKETS: [u64; 2] = [3 * PACKETS_PER_ACK as u64, 2000];

/// For a route whose first hop carries datagrams of `largest` bytes.
pub fn for_lan(largest: u16) -> Arc<TransportConfig> {
    let mut acks = AckFrequencyConfig::default();
    acks.ack_eliciting_threshold((PACKETS_PER_ACK - 1).into())
        .max_ack_delay(Some(ACK_DELAY))
        .reordering_threshold(1_u8.into());
    let mut discovery = MtuDiscoveryConfig::default();
    // The search halves its way up to the route's size, in four probes or in seven with jumbo frames.
    // Where a switch carries less, it ends within twice this step of that.
    let range = largest.saturating_sub(MIN_DATAGRAM);
    discovery.minimum_change((range / 64).max(32).min(range).max(1));
    // An overflowing queue drops only full packets, which quinn can take for a smaller MTU.
    discovery.upper_bound(largest).black_hole_cooldown(Duration::from_secs(1));

    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(0_u8.into())
        .max_concurrent_uni_streams(2_u8.into())
        .stream_receive_window(LANE_WINDOW.into())
        .send_window(u64::MAX)
        .datagram_receive_buffer_size(None)
        // Idle links stay silent. The control channel knows who is alive.
        .max_idle_timeout(None)
        .initial_rtt(FIRST_ROUND_TRIP)
        .ack_frequency_config(Some(acks))
        .mtu_discovery_config(Some(discovery))
        .congestion_controller_factory(Arc::new(BoundedCubicFactory));
    Arc::new(config)
}

struct BoundedCubicFactory;

impl ControllerFactory for BoundedCubicFactory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut cubic = CubicConfig::default();
        cubic.initial_window(FIRST_WINDOW);
        Box::new(BoundedCubic { cubic: Arc::new(cubic).build(now, mtu), mtu })
    }
}

/// CUBIC, held within `WINDOW_PACKETS`.
struct BoundedCubic {
    cubic: Box<dyn Controller>,
    mtu: u16,
}

impl Controller for BoundedCubic {
    fn window(&self) -> u64 {
        let [least, most] = WINDOW_PACKETS.map(|packets| packets * u64::from(self.mtu));
        self.cubic.window().clamp(least, most)
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        // Growth past the bound would have to be undone before a loss could slow us.
        let is_capped = self.cubic.window() > self.window();
        self.cubic.on_ack(now, sent, bytes, idle || is_capped, rtt);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.mtu = mtu;
        self.cubic.on_mtu_update(mtu);
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), mtu: self.mtu })
    }

    fn initial_window(&self) -> u64 {
        FIRST_WINDOW
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
