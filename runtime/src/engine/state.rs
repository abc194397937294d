//! What the engine keeps for its own work, beside the state of the layers below.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::base::{Group, Map, Rank};
use crate::recovery::{Call, NoticeSink, Verdict};
use crate::request::OpId;

#[derive(Default)]
pub(super) struct Agreements {
    pub notice_sink: Option<NoticeSink>,
    /// How many agreements and shrinks each communicator has begun.
    pub begun: Map<u64, [u64; 2]>,
    pub pending: Map<Call, Pending>,
    /// Those that others have opened, and that this rank has yet to answer.
    pub owed: Vec<Call>,
}

pub(super) struct Pending {
    pub op: OpId,
    pub group: Arc<Group>,
    pub verdict: Arc<OnceLock<Verdict>>,
}

/// What this rank's panics have dropped, each with the end of its grace, earliest first.
#[derive(Default)]
pub(super) struct Unwinding(pub VecDeque<(Instant, Dropped)>);

pub(super) enum Dropped {
    Communicator(Arc<Group>),
    LastHandle,
}

impl Unwinding {
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.0.front().map(|&(at, _)| at)
    }
}

#[derive(Default)]
pub(super) struct Stalls {
    /// By the receiver of the held sends.
    pub watched: Map<Rank, Stall>,
    pub next_check: Option<Instant>,
    pub queries_sent: u64,
    /// The number of each origin's latest query, so that none goes round twice.
    pub queries_seen: Map<Rank, u64>,
    /// By the receiver. They outlast a stall, which each release ends.
    pub findings: Map<Rank, Findings>,
    pub epoch_began: Option<Instant>,
}

pub(super) struct Stall {
    pub oldest_held: Option<u64>,
    pub pause: Duration,
    pub due: Instant,
}

/// What a sender has learnt from the queries about one receiver.
#[derive(Default)]
pub(super) struct Findings {
    pub earned: usize,
    pub taken: u64,
    pub received: u64,
}

#[derive(Default)]
pub(super) struct Heartbeat {
    pub unanswered: Map<Rank, Unanswered>,
    pub beats: u32,
}

#[derive(Default)]
pub(super) struct Unanswered {
    pub pings: u32,
    pub beats: u32,
}

impl Heartbeat {
    pub fn forget(&mut self, peer: Rank) {
        self.unanswered.remove(&peer);
    }
}

#[derive(Default)]
pub(super) struct Leaving {
    /// Operations that end once this rank is done.
    pub exits: Vec<OpId>,
    /// Operations that end once all ranks are.
    pub shutdowns: Vec<OpId>,
}
