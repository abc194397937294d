//! The folder that holds the MPI libraries, and the files that give them other MPIs' names.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::alias;

const LIBRARY: &str = "librankwire_mpi.so";

/// Each name that programs ask for, and the library that answers to it.
pub const NAMES: [(&str, &str); 5] = [
    ("libmpi.so.12", LIBRARY),
    ("libmpich.so.12", LIBRARY),
    ("libmpi.so.40", "librankwire_mpi_open_mpi.so"),
    ("libmpi_mpifh.so.40", "librankwire_mpi_open_mpi.so"),
    ("libmpi_abi.so.1", "librankwire_mpi_standard.so"),
];

const PRELOAD: &str = "librankwire_mpi_preload.so";
/// A link to that. AddressSanitizer will not start unless the first library has "libasan.so" in its
/// name, lest that hide its symbols. This one has none to hide them with. `ASAN_OPTIONS` could say
/// so too, but scripts replace it.
const FIRST: &str = "preload-harmless-before-libasan.so";
const ALIASES: &str = "aliases";

/// The files to preload, in order, for a program that would find another MPI under `names`.
pub fn preloads(folder: &Path, names: &[&str]) -> impl Iterator<Item = PathBuf> {
    let aliases = names.iter().map(|name| folder.join(ALIASES).join(name));
    [folder.join(FIRST)].into_iter().chain(aliases)
}

/// Finds the folder and adds what it lacks. An installation lacks nothing.
pub fn prepare(launcher: &Path) -> Result<PathBuf, String> {
    let folder = find(launcher)?;
    if folder.to_string_lossy().contains([' ', ':', ';', '$']) {
        return Err(format!("the loader can't preload from {folder:?}; install to a plainer path"));
    }
    furnish(&folder).map_err(|error| {
        format!(
            "cannot give the libraries in {folder:?} their names: {error}; run `rankwire mpi true` \
             once as the folder's owner"
        )
    })?;
    Ok(folder)
}

/// Where cargo builds the library, or where `mpi/install` puts it.
fn find(launcher: &Path) -> Result<PathBuf, String> {
    let places = [launcher.with_file_name(""), launcher.with_file_name("../lib/rankwire")];
    let libraries = || NAMES.iter().map(|name| name.1).chain([PRELOAD]);
    let found = places.iter().find(|folder| libraries().all(|it| folder.join(it).is_file()));
    found.and_then(|folder| folder.canonicalize().ok()).ok_or_else(|| {
        format!(
            "the MPI libraries are in neither {:?} nor {:?}; run mpi/install in Rankwire's sources, \
             which installs them with this command, or `cargo build --workspace` there",
            places[0], places[1]
        )
    })
}

/// Every rank may be doing this at once.
fn furnish(folder: &Path) -> io::Result<()> {
    let link = |target: &str, name: &str| match symlink(target, folder.join(name)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    };
    let mut header: alias::Header = [0; size_of::<alias::Header>()];
    File::open(folder.join(LIBRARY))?.read_exact(&mut header)?;
    fs::create_dir_all(folder.join(ALIASES))?;
    for (name, library) in NAMES {
        link(library, name)?;
        let (path, bytes) =
            (folder.join(ALIASES).join(name), alias::build(name, library, &header)?);
        if !fs::read(&path).is_ok_and(|present| present == bytes) {
            let draft = folder.join(format!("draft-{:x}", fastrand::u64(..)));
            fs::write(&draft, bytes)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
            fs::rename(draft, path)?;
        }
    }
    link(PRELOAD, FIRST)
}
