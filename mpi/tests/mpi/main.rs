//! MPI programs on Rankwire, compared with the same binaries on MPICH.
//!
//! They need the `rankwire` command too, so run `cargo test --workspace`, or build it first.
#![cfg(target_os = "linux")]

#[path = "../../src/abi.rs"]
mod abi;
mod applications;
mod calls;
mod comparison;
mod debian;
mod devices;
mod endings;
mod files;
mod interface;
mod interfaces;
mod launchers;
mod launching;
mod libraries;
mod numpy;
mod packages;
mod pressure;
mod programs;
mod rdma;
mod strays;
mod support;
mod tables;
