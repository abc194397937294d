//! What ranks and the control hub tell each other in order to outlive a death, or to explain a hang.
//!
//! The hub sees every death and every vote in one order, and all ranks hear its decisions in that
//! order. So an agreement is one round of votes, whoever dies meanwhile.

mod ranks;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::base::Setback;
use crate::base::{Group, Rank};
pub use ranks::RankSet;
pub use tally::Tally;

/// What the engine tells the hub.
#[derive(Debug)]
pub enum Notice {
    /// Its part in an agreement.
    Vote(Vote),
    /// The program goes on without this rank.
    Acknowledge(Rank),
    /// The program has declared this rank dead.
    Evict(Rank),
}

/// Carries a notice to the hub. It is called outside the engine's lock, on any thread.
pub type NoticeSink = Arc<dyn Fn(Notice) + Send + Sync>;

/// One call that all ranks of a communicator make, named alike on all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Call {
    pub(crate) context: u64,
    /// The communicators of one split share their context, but no rank.
    first_member: Rank,
    pub(crate) series: Series,
    pub(crate) sequence: u64,
}

/// Each is numbered by itself, since ranks that have met an error disagree on all earlier counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Series {
    Agree,
    Shrink,
    Collective,
}

impl Call {
    pub(crate) fn new(group: &Group, series: Series, sequence: u64) -> Self {
        Self { context: group.context, first_member: group.peers()[0], series, sequence }
    }
}

/// From a rank to the hub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub(crate) call: Call,
    pub(crate) choice: Choice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Choice {
    /// The rank has made the call. It proposes a context, and names the members that it has lost.
    Present { members: RankSet, proposal: u64, unreachable: RankSet },
    /// It has freed the communicator, and so is no member any more.
    Absent,
    /// It will never make the call, because the communicator is revoked.
    Veto,
}

/// From the hub to every rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub(crate) call: Call,
    pub(crate) step: Step,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    /// The first vote has come. For a shrink, this revokes the communicator.
    Opened {
        by: Rank,
        members: RankSet,
    },
    Decided(Verdict),
    Vetoed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub survivors: RankSet,
    /// The members that have died, have left or are cut off.
    pub lost: RankSet,
    pub context: u64,
}

impl Decision {
    /// The ranks that the survivors have agreed to go on without.
    pub fn excused(&self) -> impl Iterator<Item = Rank> {
        let lost = match &self.step {
            Step::Decided(verdict) => Some(&verdict.lost),
            Step::Opened { .. } | Step::Vetoed => None,
        };
        lost.into_iter().flat_map(RankSet::iter)
    }
}

/// What shows whether a rank is getting anywhere. The totals mean something only as differences.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// Changes with every message that is sent or received.
    pub messages: u64,
    /// How long callers and futures have waited.
    pub waited: Duration,
    /// Whether a large message is arriving.
    pub is_fetching: bool,
    /// Whether a peer has yet to answer a ping.
    pub awaits_pongs: bool,
}

/// What one rank is waiting for. It fits a control frame, however much is pending.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Its pending operations.
    pub waits: Vec<Wait>,
    /// Describes the messages that have no receive.
    pub unmatched: Vec<String>,
}

/// One pending operation, or several that are alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    /// Such as "receive with tag 7".
    pub what: String,
    /// The ranks that it needs. None are named if any would do.
    pub on: RankSet,
    /// Set for a collective.
    pub call: Option<Call>,
}
