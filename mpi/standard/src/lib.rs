//! MPI 5's standard binary interface, `libmpi_abi.so.1`, over Rankwire's MPI library.
//!
//! This crate is a shared library for C programs, and offers nothing to Rust.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use rankwire_mpi_translation::{export_values, generated};

generated!(integers);
generated!(c, crate::integers);
export_values!();
