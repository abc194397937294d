//! The layout of a channel: the segment that carries both lanes in one direction.
//!
//! ```text
//! | five control words, 128 bytes apart | priority ring | bulk ring |
//! ```

use rankwire_runtime::transport::BOARD_BYTES;

use super::doorbell::Flag;
use super::ring::RingGeometry;

/// Two lines, since cores fetch lines in pairs.
const APART: usize = 128;
/// Raised by a reader that waits for bytes on either lane.
pub(super) const WANTS_BYTES: Flag = Flag(0);
/// Raised by a writer that waits for room on either lane.
pub(super) const WANTS_ROOM: Flag = Flag(APART);
/// Set by the writer before it takes back memory that it exposed, other than by withdrawing it.
pub(super) const CLOSED: usize = 2 * APART;
const PRIORITY_CURSOR: usize = 3 * APART;
const BULK_CURSOR: usize = 4 * APART;
const CONTROL_BYTES: usize = 1024;

/// A rank's own segment holds its doorbell, and then its board. That starts in mid-page, where large
/// buffers seldom do, since copies between like offsets are slow.
pub(super) const BOARD_START: usize = 2 << 10;
pub(super) const OWN_SEGMENT_BYTES: usize = BOARD_START + BOARD_BYTES;

/// What one rank's channels may take together. The smallest channel is a page, so past 2,048 peers
/// on a host this grows, up to 16 MiB at the limit of 4,032.
const BUDGET: usize = 8 << 20;

/// From 4 to 16 KiB, a 16 KiB message takes the same 1.8 to 2.0 us.
const PRIORITY_RECORD: usize = 8 << 10;
/// From 8 to 64 KiB, a stream runs at the same speed, and the smaller start the reader sooner.
const BULK_RECORD: usize = 16 << 10;

/// The sizes of a channel's rings, which its writer chooses.
#[derive(Clone, Copy)]
pub(super) struct ChannelLayout {
    /// The bulk ring's capacity, and twice the priority ring's.
    bulk: usize,
}

impl ChannelLayout {
    const SMALLEST: usize = 2 << 10;
    const LARGEST: usize = 512 << 10;

    /// Divides the budget among a rank's peers.
    pub fn for_peers(peers: usize) -> Self {
        let share = (BUDGET / peers.max(1) - CONTROL_BYTES) * 2 / 3;
        Self { bulk: (1 << share.ilog2()).clamp(Self::SMALLEST, Self::LARGEST) }
    }

    pub fn to_wire(self) -> u64 {
        self.bulk as u64
    }

    pub fn from_wire(bulk: u64) -> Option<Self> {
        let bulk = usize::try_from(bulk).ok()?;
        let is_valid = bulk.is_power_of_two() && (Self::SMALLEST..=Self::LARGEST).contains(&bulk);
        is_valid.then_some(Self { bulk })
    }

    pub fn bytes(self) -> usize {
        self.bulk().start + self.bulk
    }

    pub fn priority(self) -> RingGeometry {
        let capacity = self.bulk / 2;
        let record = (capacity / 4).min(PRIORITY_RECORD);
        RingGeometry { cursor: PRIORITY_CURSOR, start: CONTROL_BYTES, capacity, record }
    }

    pub fn bulk(self) -> RingGeometry {
        let (start, record) = (CONTROL_BYTES + self.bulk / 2, (self.bulk / 4).min(BULK_RECORD));
        RingGeometry { cursor: BULK_CURSOR, start, capacity: self.bulk, record }
    }
}

#[cfg(test)]
mod tests {
    use super::super::doorbell::SLOTS;
    use super::*;

    #[test]
    fn a_ranks_channels_stay_within_the_stated_bound_for_any_number_of_peers() {
        for peers in 1..=SLOTS {
            let layout = ChannelLayout::for_peers(peers);
            let bound = if peers <= 2048 { BUDGET } else { 2 * BUDGET };
            assert!(peers * layout.bytes() <= bound, "{peers} peers");
            assert!(ChannelLayout::from_wire(layout.to_wire()).is_some());
        }
    }

    #[test]
    fn a_peers_impossible_layout_is_refused() {
        for bulk in [0, 1, 1024, 3 << 10, 1 << 30, u64::MAX] {
            assert!(ChannelLayout::from_wire(bulk).is_none());
        }
    }
}
