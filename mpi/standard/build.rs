//! Generates the standard interface's functions, and gives the library its name.

use std::path::PathBuf;
use std::{env, fs, io};

use rankwire_mpi_table::{Interface, c_wrappers, conversions};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // The library calls back into this one, so it must never be unloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1,-z,nodelete");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("integers.rs"), conversions(Interface::StandardIntegers))?;
    fs::write(out.join("c.rs"), conversions(Interface::Standard) + &c_wrappers(Interface::Standard))
}
