//! The counters that a program can read.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::Rank;

/// What this process has done since `init`, on all of its communicators.
///
/// From [`Communicator::counters`](crate::Communicator::counters).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The time for which at least one call was blocked or one awaited request was pending. Each
    /// wait may be counted a few microseconds short, and a loop of `test` calls is not counted.
    pub waiting: Duration,
    /// The peers that messages were exchanged with, by their rank in the whole job.
    pub peers: BTreeMap<Rank, PeerCounters>,
}

/// The traffic between this process and one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerCounters {
    /// Messages whose payload travels with their envelope, and small accesses to windows.
    pub priority: LaneCounters,
    /// Messages whose payload waits for its receive, and the pieces of large accesses to windows.
    pub bulk: LaneCounters,
    /// Packets that were sent to the peer again. Zero on a transport that can't tell.
    pub retransmits: u64,
}

/// Messages and their payloads, those within collectives included.
///
/// A message counts in full when it is sent, and when its envelope arrives, whether or not a
/// receive has taken it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneCounters {
    /// Messages to the peer.
    pub messages_sent: u64,
    /// Their payloads, without headers.
    pub bytes_sent: u64,
    /// Messages from the peer.
    pub messages_received: u64,
    /// Their payloads, without headers.
    pub bytes_received: u64,
}

impl PeerCounters {
    #[inline]
    fn lane(&mut self, bulk: bool) -> &mut LaneCounters {
        if bulk { &mut self.bulk } else { &mut self.priority }
    }

    #[inline]
    pub(crate) fn count_sent(&mut self, bulk: bool, bytes: u64) {
        let lane = self.lane(bulk);
        lane.messages_sent += 1;
        lane.bytes_sent = lane.bytes_sent.wrapping_add(bytes);
    }

    /// An announced length is the peer's word, and may be anything.
    #[inline]
    pub(crate) fn count_received(&mut self, bulk: bool, bytes: u64) {
        let lane = self.lane(bulk);
        lane.messages_received += 1;
        lane.bytes_received = lane.bytes_received.wrapping_add(bytes);
    }
}
