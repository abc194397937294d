//! Asks the loader which MPI a program would get at its start.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::folder::NAMES;

const OPEN_MPI: &str = "libmpi.so.40";

#[derive(Debug, PartialEq)]
pub enum Linkage {
    /// The search path alone leads it to Rankwire's library.
    Ours,
    OpenMpi,
    /// It has an rpath to MPICH, is a script, loads MPI later or never, or there is no `ldd`.
    Other,
}

/// `search_path` is the program's `LD_LIBRARY_PATH`, which begins with `folder`.
pub fn of(program: &OsStr, folder: &Path, search_path: &OsStr) -> Linkage {
    let listing = locate(program).and_then(|file| {
        let mut ldd = Command::new("ldd");
        ldd.arg(file).env("LD_LIBRARY_PATH", search_path).env_remove("LD_PRELOAD").output().ok()
    });
    listing.map_or(Linkage::Other, |it| read(&String::from_utf8_lossy(&it.stdout), folder))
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
    let libraries = || listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let mpich = Vec::from_iter(libraries().filter(|(name, _)| NAMES.contains(name)));
    if libraries().any(|(name, _)| name == OPEN_MPI) {
        Linkage::OpenMpi
    } else if !mpich.is_empty() && mpich.iter().all(|it| Path::new(it.1).parent() == Some(folder)) {
        Linkage::Ours
    } else {
        Linkage::Other
    }
}
