//! Counters, `tracing`, `run --trace`, `report` and `doctor`, used as a user does.
#![cfg(target_os = "linux")]

mod counters;
mod doctor;
mod report;
mod trace;
