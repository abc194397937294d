//! `rankwire run` and `RANKWIRE_RANKS`, driven as a user drives them.
#![cfg(target_os = "linux")]

mod checkpoints;
mod cluster;
mod ending;
mod failures;
mod flags;
mod habits;
mod networks;
mod output;
mod ssh;
mod starting;
mod stock;
