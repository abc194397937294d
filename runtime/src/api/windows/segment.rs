//! Pages with no name, which one process fills and which nobody can change or shrink afterwards.
//!
//! They are reserved before they are touched and sealed before they are shared, so no access raises
//! `SIGBUS`, and a slice over them is truly immutable. The kernel frees them with the last process
//! that maps them, however it ends.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, process, ptr, slice};

use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::retry_on_intr;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::base::Plain;

/// No Linux system has smaller pages.
const PAGE: usize = 4096;
const FROZEN: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

/// Where another process finds the pages: a process id, a descriptor, and an inode to check.
pub(super) type Address = [u64; 3];

struct Mapping {
    start: *mut c_void,
    len: usize,
}

/// A mapping of sealed pages.
pub(super) struct Segment(Mapping);

// SAFETY: a mapping belongs to the process, and nobody can write to this one.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

/// Makes `len` zeroed elements, lets `fill` change them, and seals them.
pub(super) fn create<T>(
    _: Plain<T>,
    len: usize,
    fill: impl FnOnce(&mut [T]),
) -> io::Result<(OwnedFd, Address)> {
    let bytes = mapped_len::<T>(len)?;
    let file = fs::memfd_create("rankwire-array", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    retry_on_intr(|| fs::fallocate(&file, FallocateFlags::empty(), 0, bytes as u64))?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    let mapping = Mapping::new(&file, bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED)?;
    // SAFETY: this only keeps child processes from inheriting it, which would prevent the sealing.
    unsafe { mm::madvise(mapping.start, bytes, Advice::LinuxDontFork)? };
    // SAFETY: the pages are aligned, zeros are valid `T`s, and nobody else knows of them yet.
    fill(unsafe { slice::from_raw_parts_mut(mapping.start.cast(), len) });
    drop(mapping);
    fs::fcntl_add_seals(&file, FROZEN | SealFlags::SEAL)?;
    let address = [process::id().into(), file.as_raw_fd() as u64, fs::fstat(&file)?.st_ino];
    Ok((file, address))
}

/// Opens what another process holds open.
pub(super) fn open([process, descriptor, inode]: Address) -> io::Result<OwnedFd> {
    let path = format!("/proc/{process}/fd/{descriptor}");
    // In another namespace the id means another process, whose files must not even be opened.
    let is_ours = fs::readlink(&path, [])?.as_bytes().starts_with(b"/memfd:rankwire-array");
    if !is_ours || fs::stat(&path)?.st_ino != inode {
        return Err(io::Error::other("another process has its id"));
    }
    Ok(fs::open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?)
}

impl Segment {
    /// Maps `len` elements, after checking that they can never change.
    pub fn map<T>(file: &OwnedFd, len: usize) -> io::Result<Self> {
        let bytes = mapped_len::<T>(len)?;
        if !fs::fcntl_get_seals(file)?.contains(FROZEN) || fs::fstat(file)?.st_size != bytes as i64
        {
            return Err(io::Error::other("its pages are unsealed or have the wrong size"));
        }
        // Pages that are never written stay shared. Kernels before 6.7 refuse `SHARED` here.
        Mapping::new(file, bytes, ProtFlags::READ, MapFlags::PRIVATE).map(Self)
    }

    pub fn elements<T>(&self, _: Plain<T>, len: usize) -> &[T] {
        assert!(len <= self.0.len / size_of::<T>() && self.0.start.cast::<T>().is_aligned());
        // SAFETY: they are within the mapping and aligned, can't change, and any bytes are a `T`.
        unsafe { slice::from_raw_parts(self.0.start.cast(), len) }
    }
}

/// Never zero, which can't be mapped. Reserving more than the host has would get a process killed.
fn mapped_len<T>(len: usize) -> io::Result<usize> {
    const { assert!(align_of::<T>() <= PAGE, "an element can't be aligned to more than a page") };
    let system = rustix::system::sysinfo();
    let memory = system.totalram as usize * system.mem_unit as usize;
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= memory);
    bytes.map(|bytes| bytes.max(1)).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
}

impl Mapping {
    fn new(file: &OwnedFd, len: usize, access: ProtFlags, sharing: MapFlags) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so the mapping replaces nothing.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, sharing, file, 0)? };
        Ok(Self { start, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}
