//! Asks the loader which MPI a program would get at its start.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::folder::NAMES;

#[derive(Debug, PartialEq)]
pub enum Linkage {
    /// The search path alone leads it to Rankwire's library.
    Ours,
    /// It has an rpath to another MPI, which it knows by these names.
    Other(Vec<&'static str>),
    /// It is a script, loads MPI later or never, or there is no `ldd`.
    Unknown,
}

/// `search_path` is the program's `LD_LIBRARY_PATH`, which begins with `folder`.
pub fn of(program: &OsStr, folder: &Path, search_path: &OsStr) -> Linkage {
    let listing = locate(program).and_then(|file| {
        let mut ldd = Command::new("ldd");
        ldd.arg(file).env("LD_LIBRARY_PATH", search_path).env_remove("LD_PRELOAD").output().ok()
    });
    listing.map_or(Linkage::Unknown, |it| read(&String::from_utf8_lossy(&it.stdout), folder))
}

/// With links followed, as they are for the `$ORIGIN` of a program that runs.
fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Path::new(program).canonicalize().ok();
    }
    let folders = env::var_os("PATH")?;
    let mut places = env::split_paths(&folders).map(|folder| folder.join(program));
    places.find(|place| place.is_file())?.canonicalize().ok()
}

/// A line is "NAME => PATH (ADDRESS)".
fn read(listing: &str, folder: &Path) -> Linkage {
    let libraries = listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let known = |(name, path)| Some((NAMES.iter().find(|it| it.0 == name)?.0, path));
    let (names, paths): (Vec<_>, Vec<&str>) = libraries.filter_map(known).unzip();
    if names.is_empty() {
        Linkage::Unknown
    } else if paths.iter().all(|path| Path::new(path).parent() == Some(folder)) {
        Linkage::Ours
    } else {
        Linkage::Other(names)
    }
}
