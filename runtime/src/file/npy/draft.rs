//! A new file beside an old one, which it replaces in one step once it is whole.

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind::NotFound};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::api::Communicator;
use crate::base::{ErrorKind, Fault, Result};
use crate::file::agreement::agree;
use crate::file::descriptor::{File, sync_folder_of};

/// Linux's limit.
const MOST_LINKS: usize = 40;

/// Any rank that drops it removes the new file, since rank 0 may be the one that has died.
pub(super) struct Draft {
    path: PathBuf,
    /// On rank 0, until it has been replaced.
    target: Option<PathBuf>,
    is_published: bool,
}

impl Draft {
    /// A collective.
    pub fn create(
        communicator: &Communicator,
        name: &'static str,
        path: &Path,
    ) -> Result<(Self, File)> {
        let made = (communicator.rank() == 0).then(|| Self::create_alone(name, path));
        let made = agree(communicator, name, made.transpose())?;
        let told = made.as_ref().map(|(draft, _)| draft.path.clone().into_os_string().into_vec());
        let told = communicator.broadcast_value(0, told.as_ref()).wait()?;
        let opened = made.map(Ok).unwrap_or_else(|| {
            let path = PathBuf::from(OsString::from_vec(told));
            let file = File::open_created(&path, OFlags::WRONLY)?;
            Ok((Self { path, target: None, is_published: false }, file))
        });
        agree(communicator, name, opened)
    }

    fn create_alone(name: &'static str, path: &Path) -> Result<(Self, File)> {
        let failed = |error: io::Error| Fault::io(path, &error).during(name);
        let target = behind_links(path).map_err(failed)?;
        match fs::metadata(&target) {
            Ok(old) if !old.is_file() => {
                let cause = format_args!("{} is there already, and is no file", path.display());
                return Err(Fault::new(ErrorKind::Invalid, cause).during(name));
            }
            // Renaming would pass over the file's own protection.
            Ok(_) => drop(fs::File::options().write(true).open(&target).map_err(failed)?),
            Err(error) if error.kind() == NotFound => {}
            Err(error) => return Err(failed(error)),
        }
        let unique = RandomState::new().hash_one(std::process::id());
        let draft = target.with_file_name(format!("{unique:016x}.npy.partial"));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = File::open(&draft, flags, Mode::from_raw_mode(0o666))
            .map_err(|error| error.os_error().map_or(error, failed))?;
        let draft = Self { path: draft, target: Some(target.clone()), is_published: false };
        if let Ok(old) = fs::metadata(target) {
            fs::set_permissions(&draft.path, old.permissions()).map_err(failed)?;
        }
        Ok((draft, file))
    }

    /// A collective, for when all ranks have synced the new file.
    pub fn publish(mut self, communicator: &Communicator, name: &'static str) -> Result<()> {
        self.is_published = self.target.is_none();
        let renamed = self.target.take().map_or(Ok(()), |target| {
            let renamed = fs::rename(&self.path, &target);
            self.is_published = renamed.is_ok();
            let synced = renamed.and_then(|()| sync_folder_of(&target));
            synced.map_err(|error| Fault::io(&target, &error).during(name))
        });
        agree(communicator, name, renamed)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_published {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// The absolute path that a write to this one would reach, whether or not a file is there.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(link) = fs::read_link(&path) else { break };
        path.pop();
        path.push(link);
    }
    Ok(path)
}
