//! Flow control for large payloads: how much may be in flight, and among whom that is shared.

mod domain;
mod neighbours;
mod room;
mod window;

pub(crate) use domain::{Domain, Domains};
pub(crate) use neighbours::{Neighbours, take_turn};
pub(crate) use window::LOW_LATENCY_PERIOD;
