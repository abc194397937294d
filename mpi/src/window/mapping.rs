//! The memory of the windows that allocate it.
//!
//! Shared pages have no name, so they go with the last rank however it ends. They are reserved
//! before they are mapped, so no access raises `SIGBUS`.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, process, ptr};

use rankwire::Communicator;
use rankwire::transport::__lasting as lasting;
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::prelude::*;

const NAME: &str = "rankwire-window";
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A process id, a descriptor in that process, and the inode that it must lead to.
type Location = (u32, i32, u64);

pub(super) struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    pub fn private(len: usize) -> Result<Self> {
        let mapping = Self::map(None, len)
            .map_err(|cause| Error::new(MPI_ERR_NO_MEM, no_room(len, &cause)))?;
        // SAFETY: it is removed before it is unmapped.
        unsafe { lasting::add(ptr::with_exposed_provenance_mut(mapping.start), len) };
        Ok(mapping)
    }

    /// The same pages on every rank. If it fails on one rank, it fails on all.
    pub fn shared(wire: &Communicator, len: usize) -> Result<Self> {
        let made = (wire.rank() == 0).then(|| reserve(len));
        let offer = made.as_ref().map(|made| match made {
            Ok((_, location)) => Ok(*location),
            Err(cause) => Err(no_room(len, cause)),
        });
        let offer = wire.broadcast_value(0, offer.as_ref()).wait()?;
        let location = offer.map_err(|cause| Error::new(MPI_ERR_NO_MEM, cause))?;
        let mapping = open(location).and_then(|file| Self::map(Some(&file), len));
        // Rank 0 keeps its descriptor open until all have answered.
        let failure = mapping.as_ref().err().map(|cause| format!("rank {}: {cause}", wire.rank()));
        match (wire.allgather_value(&failure).wait()?.into_iter().flatten().next(), mapping) {
            (None, Ok(mapping)) => Ok(mapping),
            (failure, _) => fail!(
                MPI_ERR_RMA_SHARED,
                "the memory can't be mapped by {}; ranks must run as one user, in one process namespace",
                failure.unwrap_or_default()
            ),
        }
    }

    /// Null for a part with no bytes, as in MPICH.
    pub fn start_of(&self, part: &Range<usize>) -> Address {
        let start = if part.is_empty() { 0 } else { self.start + part.start };
        Address::of(ptr::with_exposed_provenance_mut(start))
    }

    fn map(file: Option<&OwnedFd>, len: usize) -> io::Result<Self> {
        let (anywhere, len) = (ptr::null_mut(), len.max(1));
        // SAFETY: the kernel picks the address, so the mapping replaces nothing.
        let start = unsafe {
            match file {
                Some(file) => mm::mmap(anywhere, len, ACCESS, MapFlags::SHARED, file, 0)?,
                None => mm::mmap_anonymous(anywhere, len, ACCESS, MapFlags::PRIVATE)?,
            }
        };
        Ok(Self { start: start.expose_provenance(), len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let start = ptr::with_exposed_provenance_mut(self.start);
        lasting::remove(start);
        // SAFETY: this is the whole mapping, and its window has been closed.
        let _ = unsafe { mm::munmap(start, self.len) };
    }
}

fn reserve(len: usize) -> io::Result<(OwnedFd, Location)> {
    // Reserving more than the host has would get a process killed.
    let system = rustix::system::sysinfo();
    if len > system.totalram as usize * system.mem_unit as usize {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    let file = fs::memfd_create(NAME, MemfdFlags::CLOEXEC)?;
    retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), 0, len.max(1) as u64))?;
    let location = (process::id(), file.as_raw_fd(), fs::fstat(&file)?.st_ino);
    Ok((file, location))
}

fn open((process, descriptor, inode): Location) -> io::Result<OwnedFd> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    // In another namespace the id means another process, whose files must not even be opened.
    let is_ours =
        fs::readlink(&path, [])?.as_bytes().starts_with(format!("/memfd:{NAME}").as_bytes());
    if !is_ours || fs::stat(&path)?.st_ino != inode {
        return Err(io::Error::other("another process has rank 0's id"));
    }
    Ok(fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?)
}

fn no_room(len: usize, cause: &io::Error) -> String {
    format!("can't allocate {len} bytes for the window: {cause}")
}
