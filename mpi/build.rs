//! Names the library as MPICH's, and lists the functions that need a stub and the test programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // Threads of the library outlive `dlclose`, so it must never be unloaded.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi.so.12,-z,nodelete");
        // The library counts its own symbols, which only the classic hash table does.
        println!("cargo::rustc-cdylib-link-arg=-Wl,--hash-style=both");
    }
    println!("cargo::rerun-if-changed=functions.txt");
    println!("cargo::rerun-if-changed=src");

    let mut defined = BTreeSet::new();
    find_definitions(Path::new("src"), &mut defined)?;
    let functions = fs::read_to_string("functions.txt")?;
    let names = functions.lines().filter(|line| !line.starts_with('#'));
    let missing = names.flat_map(str::split_whitespace).filter(|name| !defined.contains(*name));
    let sorted = Vec::from_iter(BTreeSet::from_iter(missing));
    let stubs = format!("unsupported!({});\n", sorted.join(" "));
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("stubs.rs"), stubs)?;

    println!("cargo::rerun-if-changed=tests/programs");
    let mut programs = String::new();
    for entry in fs::read_dir("tests/programs")? {
        let name = entry?.file_name();
        programs.extend(name.to_string_lossy().strip_suffix(".c").map(|name| format!("{name} ")));
    }
    fs::write(out.join("programs.rs"), format!("programs!({programs});\n"))
}

/// A definition that this misses is defined twice, which the compiler refuses.
fn find_definitions(folder: &Path, defined: &mut BTreeSet<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            find_definitions(&path, defined)?;
            continue;
        }
        let mut is_large = false;
        for line in fs::read_to_string(path)?.lines().map(str::trim) {
            is_large |= line == "#[large]";
            if let Some((name, _)) = line.strip_prefix("fn ").and_then(|rest| rest.split_once('('))
            {
                defined.insert(name.to_owned());
                defined.extend(std::mem::take(&mut is_large).then(|| format!("{name}_c")));
            }
        }
    }
    Ok(())
}
