//! The folder that holds the MPI library, and the files beside it that give it MPICH's names.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::alias;

const LIBRARY: &str = "librankwire_mpi.so";

/// MPICH's own name, and Debian's for it.
pub const NAMES: [&str; 2] = ["libmpi.so.12", "libmpich.so.12"];

/// A link to the first alias. AddressSanitizer will not start unless the first library has
/// "libasan.so" in its name, lest that hide its symbols. An alias has none to hide them with.
/// `ASAN_OPTIONS` could say so too, but scripts replace it.
const FIRST: &str = "harmless-before-libasan.so";

fn alias_file(name: &str) -> String {
    format!("alias-{name}")
}

/// The files to preload, in order.
pub fn aliases(folder: &Path) -> [PathBuf; 2] {
    [folder.join(FIRST), folder.join(alias_file(NAMES[1]))]
}

/// Finds the folder and adds what it lacks. An installation lacks nothing.
pub fn prepare(launcher: &Path) -> Result<PathBuf, String> {
    let folder = find(launcher)?;
    if folder.to_string_lossy().contains([' ', ':', ';', '$']) {
        return Err(format!("the loader can't preload from {folder:?}; install to a plainer path"));
    }
    furnish(&folder).map_err(|error| {
        format!(
            "cannot give the library in {folder:?} MPICH's names: {error}; run `rankwire mpi true` \
             once as the folder's owner"
        )
    })?;
    Ok(folder)
}

/// Where cargo builds the library, or where `mpi/install` puts it.
fn find(launcher: &Path) -> Result<PathBuf, String> {
    let places = [launcher.with_file_name(""), launcher.with_file_name("../lib/rankwire")];
    let found = places.iter().find(|folder| folder.join(LIBRARY).is_file());
    found.and_then(|folder| folder.canonicalize().ok()).ok_or_else(|| {
        format!(
            "{LIBRARY} is in neither {:?} nor {:?}; run mpi/install in Rankwire's sources, which \
             installs this command and its MPI library together",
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
    for name in NAMES {
        link(LIBRARY, name)?;
        let (path, bytes) = (folder.join(alias_file(name)), alias::build(name, LIBRARY, &header)?);
        if !fs::read(&path).is_ok_and(|present| present == bytes) {
            let draft = folder.join(format!("draft-{:x}", fastrand::u64(..)));
            fs::write(&draft, bytes)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
            fs::rename(draft, path)?;
        }
    }
    link(&alias_file(NAMES[0]), FIRST)
}
