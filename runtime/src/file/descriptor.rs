//! One rank's open file, and the system's calls on it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io, mem};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};

#[cfg(target_os = "linux")]
use super::mapping;
use crate::base::{Facts, Fault, Result};

/// Linux's locks belong to the open file. The standard's belong to the process, and end when it
/// closes any descriptor of the file.
#[cfg(target_os = "linux")]
const SET_LOCK: libc::c_int = libc::F_OFD_SETLKW;
#[cfg(not(target_os = "linux"))]
const SET_LOCK: libc::c_int = libc::F_SETLKW;

/// An open file. Its errors name it.
#[derive(Debug)]
pub struct File {
    inner: fs::File,
    path: PathBuf,
    /// NFS writes back whole pages from a cache that may be stale, except under a lock.
    is_on_nfs: bool,
    is_dirty: AtomicBool,
    /// Whether its folder's entry may not be on the disk yet.
    is_new: AtomicBool,
    /// The system's locks don't keep this process's threads apart.
    locking: Mutex<()>,
}

/// Whether an access excludes the others that overlap it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Lock {
    WhereNeeded,
    Always,
}

/// Holds a range of the file.
pub(super) struct Guard<'a> {
    file: &'a File,
    bytes: Range<u64>,
    _threads: MutexGuard<'a, ()>,
}

impl File {
    /// Takes the arguments of `open(2)`.
    pub fn open(path: &Path, flags: OFlags, mode: Mode) -> Result<Self> {
        let opened = || {
            let open =
                |flags| retry_on_intr(|| rustix::fs::open(path, flags | OFlags::CLOEXEC, mode));
            // Only a file that may be read can be mapped.
            let both_ways = flags
                .contains(OFlags::WRONLY)
                .then(|| open((flags - OFlags::WRONLY) | OFlags::RDWR));
            let inner =
                fs::File::from(both_ways.and_then(Result::ok).map_or_else(|| open(flags), Ok)?);
            if inner.metadata()?.is_dir() {
                return Err(Errno::ISDIR.into());
            }
            Ok(Self {
                is_on_nfs: is_on_nfs(&inner),
                inner,
                path: std::path::absolute(path)?,
                is_dirty: false.into(),
                is_new: flags.contains(OFlags::CREATE).into(),
                locking: Mutex::default(),
            })
        };
        opened().map_err(|error| Fault::io(path, &error).during("open"))
    }

    /// Opens what rank 0 has just created.
    pub fn open_created(path: &Path, flags: OFlags) -> Result<Self> {
        Self::open(path, flags, Mode::empty()).map_err(|error| {
            let Facts { kind, errno, cause, .. } = &**error.fault();
            let cause =
                format!("{cause}, though rank 0 has made it; all ranks must share its folder");
            Fault::with_errno(None, *kind, *errno, cause).during("open")
        })
    }

    /// Removes a name.
    pub fn delete(path: &Path) -> Result<()> {
        fs::remove_file(path).map_err(|error| Fault::io(path, &error).during("delete"))
    }

    /// It is absolute, so it outlasts a change of the working folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// In bytes.
    pub fn size(&self) -> Result<u64> {
        Ok(self.check("stat", self.inner.metadata())?.len())
    }

    /// Where reads end. A device has no size.
    pub(super) fn end(&self) -> Result<u64> {
        let metadata = self.check("stat", self.inner.metadata())?;
        Ok(if metadata.is_file() { metadata.len() } else { u64::MAX })
    }

    /// Cuts it, or extends it with zeros.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Ordering::Relaxed);
        self.check("truncate", self.inner.set_len(size))
    }

    /// Reserves room on the disk for its first bytes, and extends it to them.
    pub fn allocate(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Ordering::Relaxed);
        if size == 0 { Ok(()) } else { self.check("allocate", allocate(&self.inner, size)) }
    }

    /// Puts what this rank has written on the disk, and the name of a file that it has created.
    pub fn sync(&self) -> Result<()> {
        let if_set = |flag: &AtomicBool, sync: &dyn Fn() -> io::Result<()>| {
            let result = if flag.swap(false, Ordering::Relaxed) { sync() } else { Ok(()) };
            self.check("sync", result.inspect_err(|_| flag.store(true, Ordering::Relaxed)))
        };
        if_set(&self.is_dirty, &|| sync(&self.inner))?;
        if_set(&self.is_new, &|| sync(&self.inner).and_then(|()| sync_folder_of(&self.path)))
    }

    /// A network's file system may report a failed write only here.
    pub fn close(self) -> Result<()> {
        // SAFETY: the descriptor has no other owner.
        match unsafe { libc::close(self.inner.into_raw_fd()) } {
            0 => Ok(()),
            _ => match io::Error::last_os_error() {
                // Linux has closed it all the same.
                error if error.kind() == io::ErrorKind::Interrupted => Ok(()),
                error => Err(Fault::io(&self.path, &error).during("close")),
            },
        }
    }

    pub(super) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let written = self.inner.write_all_at(bytes, offset);
        self.is_dirty.store(true, Ordering::Relaxed);
        self.check("write", written)
    }

    /// Writes ascending runs that lie within the file, unless that needs a call for each.
    #[cfg(target_os = "linux")]
    pub(super) fn store(&self, runs: &[(u64, usize)], packed: &[u8]) -> bool {
        let is_stored = mapping::is_local(&self.inner) && mapping::store(&self.inner, runs, packed);
        self.is_dirty.store(true, Ordering::Relaxed);
        is_stored
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn store(&self, _runs: &[(u64, usize)], _packed: &[u8]) -> bool {
        false
    }

    /// Returns how many bytes it has read, which are fewer only at the file's end.
    pub(super) fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            match self.inner.read_at(&mut bytes[done..], offset + done as u64) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => done += self.check("read", read)?,
            }
        }
        Ok(done)
    }

    /// Waits for a lock on the bytes that `find` gives, if the access needs one.
    pub(super) fn lock(
        &self,
        lock: Lock,
        is_writing: bool,
        find: impl FnOnce() -> Range<u64>,
    ) -> Result<Option<Guard<'_>>> {
        let is_needed = lock == Lock::Always || self.is_on_nfs;
        let Some(bytes) = is_needed.then(find).filter(|bytes| !bytes.is_empty()) else {
            return Ok(None);
        };
        let _threads = self.locking.lock().unwrap_or_else(PoisonError::into_inner);
        let kind = if is_writing { libc::F_WRLCK } else { libc::F_RDLCK };
        self.check("lock", self.set_lock(kind as _, &bytes))?;
        Ok(Some(Guard { file: self, bytes, _threads }))
    }

    fn set_lock(&self, kind: libc::c_short, bytes: &Range<u64>) -> io::Result<()> {
        // SAFETY: all zeroes are a valid `flock`, which counts from the file's start.
        let mut lock: libc::flock = unsafe { mem::zeroed() };
        lock.l_type = kind;
        (lock.l_start, lock.l_len) = (bytes.start as _, (bytes.end - bytes.start) as _);
        // SAFETY: the command takes a pointer to a `flock`.
        while unsafe { libc::fcntl(self.inner.as_raw_fd(), SET_LOCK, &raw const lock) } != 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(())
    }

    fn check<T>(&self, name: &'static str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| Fault::io(&self.path, &error).during(name))
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // Closing the file ends a lock that this could not.
        let _ = self.file.set_lock(libc::F_UNLCK as _, &self.bytes);
    }
}

/// Devices, and folders on some file systems, have nothing to sync.
fn sync(file: &fs::File) -> io::Result<()> {
    match file.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result,
    }
}

/// Puts a file's name on the disk, unless its folder is one that may only be written to.
pub(super) fn sync_folder_of(path: &Path) -> io::Result<()> {
    match fs::File::open(path.parent().unwrap_or(path)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        folder => sync(&folder?),
    }
}

#[cfg(target_os = "linux")]
fn is_on_nfs(file: &fs::File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == rustix::fs::NFS_SUPER_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_on_nfs(file: &fs::File) -> bool {
    let is_nfs = |name: &[libc::c_char]| bytemuck::cast_slice::<_, u8>(name).starts_with(b"nfs");
    rustix::fs::fstatfs(file).is_ok_and(|system| is_nfs(&system.f_fstypename))
}

/// The C library writes to each block where the file system has no call for this.
#[cfg(target_os = "linux")]
fn allocate(file: &fs::File, size: u64) -> io::Result<()> {
    loop {
        // SAFETY: it takes no pointer.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size as _) } {
            0 => return Ok(()),
            libc::EINTR => {}
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn allocate(file: &fs::File, size: u64) -> io::Result<()> {
    let size = size.max(file.metadata()?.len());
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size)?)
}
