//! What a traced rank sends to the hub.

use std::ffi::OsString;

use rankwire_runtime::node::{Event, Row, Spent};
use serde::{Deserialize, Serialize};

use crate::Rank;

/// What a rank tells the hub. Each fits a control frame.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Piece {
    /// Is answered once the file is open and this rank's clock has been measured.
    Enrolment(Box<Enrolment>),
    /// The hub's time as it asked, and this rank's as it answered.
    Echo(u64, u64),
    Events(Vec<Event>),
    Rows(Vec<(Rank, Row)>),
    Spent(Vec<Spent>),
    /// Ends a batch.
    Pulse(Pulse),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub directory: OsString,
    pub size: usize,
    pub host: String,
    pub program: String,
    pub clock: String,
}

/// The rest of a [`Batch`](rankwire_runtime::node::Batch).
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub until: u64,
    pub waiting_since: Option<u64>,
    pub left_out: u64,
    pub waited: u64,
    pub sizes: Vec<(u32, [u64; 2])>,
    /// The process is exiting.
    pub is_last: bool,
}
