//! MPI's functions and constants as two tables, and the code that is generated from them.
//!
//! The library itself has MPICH's binary interface. For each other [`Interface`], a build script
//! turns the tables into functions that translate their arguments and call the library's.

mod constants;
mod conversions;
mod functions;
mod header;
mod kinds;
mod wrappers;

pub use constants::{Constant, Family, Interface, Style, families};
pub use conversions::conversions;
pub use header::{header, prototypes};
pub use wrappers::{c_wrappers, fortran_wrappers};
