//! MPICH's binary interface, as a thin layer over Rankwire's public API.
//!
//! This crate is a shared library for C programs, and offers nothing to Rust. `rankwire run --mpi`
//! loads it in MPICH's place. Only `boundary` and `view` turn the program's pointers into memory.

mod abi;
mod boundary;
mod collective;
mod common;
mod communicator;
mod creation;
mod datatype;
mod device;
mod entry;
mod environment;
mod error;
mod error_codes;
mod external;
mod file;
mod fortran;
mod group;
mod info;
mod init;
mod message;
mod object;
mod op;
mod pack;
mod request;
mod session;
mod status;
mod sync;
mod table;
mod topology;
mod view;
mod window;

/// What nearly every module needs.
mod prelude {
    pub use std::ffi::{c_char, c_int};

    pub use crate::abi::*;
    pub(crate) use crate::boundary::export;
    pub use crate::boundary::{Address, Integer, Ptr, int, length};
    pub use crate::common::Common;
    pub use crate::communicator::Comm;
    pub use crate::datatype::Datatype;
    pub(crate) use crate::error::fail;
    pub use crate::error::{Error, Result};
    pub use crate::request::Operation;
    pub use crate::sync::lock;
    pub use crate::table::{Ref, Table};
    pub use crate::view::View;
    pub(crate) use crate::{communicator, datatype, info, request, window};
}
