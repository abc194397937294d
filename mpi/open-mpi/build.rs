//! Generates Open MPI's functions for C and Fortran, and gives the library its name.

use std::path::PathBuf;
use std::{env, fs, io};

use rankwire_mpi_table::{Interface, c_wrappers, conversions, fortran_wrappers};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // The library calls back into this one, so it must never be unloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.40,-z,nodelete");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(
        out.join("fortran.rs"),
        conversions(Interface::OpenMpiFortran) + &fortran_wrappers(),
    )?;
    fs::write(out.join("c.rs"), conversions(Interface::OpenMpi) + &c_wrappers(Interface::OpenMpi))
}
