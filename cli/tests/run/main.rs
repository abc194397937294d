//! `rankwire run` and `RANKWIRE_RANKS`, driven as a user drives them.
#![cfg(target_os = "linux")]

mod cluster;
mod ending;
mod output;
mod starting;
mod support;
