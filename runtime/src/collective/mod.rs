//! Collectives: each algorithm builds a [`Schedule`], and one executor runs them all.

mod agreement;
pub(crate) mod algorithms;
mod executor;
pub mod op;
mod schedule;
mod signature;

pub(crate) use executor::{Call, Collectives, StepOf};
pub(crate) use schedule::{Builder, Place, Schedule};
pub(crate) use signature::{Kind, Signature};
