//! Collectives: a [`Spec`] is checked and compiled, by one of the algorithms, into a [`Schedule`],
//! and one executor runs them all.

mod algorithms;
mod board;
mod cache;
mod checks;
mod executor;
mod forcing;
mod history;
mod layout;
mod pairing;
mod place;
mod planning;
mod schedule;
mod spec;
mod team;
mod waits;

pub(crate) use cache::Schedules;
pub(crate) use executor::{Call, Collectives, Executor, Found};
pub use layout::{Layout, Neighbours};
use place::Place;
pub use planning::{ForcedAlgorithms, Planning};
use schedule::Builder;
pub(crate) use schedule::Schedule;
pub(crate) use spec::{Lengths, Spec};
pub(crate) use team::Team;
