//! What the generated functions of Open MPI's and the standard's binary interfaces are made of.
//!
//! They translate a call, and make it again on `librankwire_mpi.so`, which has MPICH's interface.
//! A *foreign* value is as the program has it, and an *own* one as that library does.
//!
//! # Safety
//!
//! Pointers come from the program, as integers. Every unsafe function here asks the same of its
//! caller: that they are what MPI obliges a program to pass for that argument.
#![allow(clippy::missing_safety_doc)]
#![cfg(target_os = "linux")]

mod arguments;
mod codes;
mod conversion;
pub mod helpers;
pub mod library;
pub mod loader;
mod objects;
mod sentinels;
mod status;
mod text;

pub use std::ffi::c_int;

pub use arguments::{Array, Single, read, write};
pub use codes::{ErrorCode, OTHER_CLASS};
pub use conversion::*;
pub use helpers::lengths::*;
pub use objects::{Object, Objects};
pub use sentinels::as_in_c;
pub use status::{Statuses, copy_status};
pub use text::{BoundedText, PaddedText};
