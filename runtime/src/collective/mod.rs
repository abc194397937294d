//! Collectives: a [`Spec`] is checked and compiled, by one of the algorithms, into a [`Schedule`],
//! and one executor runs them all.

mod agreement;
mod algorithms;
mod executor;
mod layout;
mod ledger;
pub mod op;
mod pairing;
mod place;
mod schedule;
mod signature;
mod spec;
mod team;
mod waits;

pub(crate) use algorithms::Algorithm;
pub(crate) use executor::{Call, Collectives, Combination, Found, StepOf};
pub use layout::{Layout, Neighbours};
pub(crate) use pairing::StepCounts;
use place::Place;
use schedule::Builder;
pub(crate) use schedule::Schedule;
pub(crate) use signature::{Kind, Signature, digest};
pub(crate) use spec::{Lengths, Spec};
pub(crate) use team::Team;
