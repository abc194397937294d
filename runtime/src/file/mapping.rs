//! Storing runs through a mapping of a file.
//!
//! The kernel makes the copy. So a page that can't be had, on a full disk or in a file that was cut
//! short, fails the call, where a store of our own would get `SIGBUS`.
#![allow(unsafe_code)]

use std::{fs, ptr};

use libc::iovec;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// ext4, XFS, Btrfs, F2FS, tmpfs and overlays. A network's file system may write whole pages back.
const LOCAL: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];
const LARGEST_PAGE: u64 = 64 << 10;

/// Whether all who write the file share its pages.
pub(super) fn is_local(file: &fs::File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32)))
}

/// Takes runs that ascend within the file, and their bytes. Returns whether it has stored them all.
pub(super) fn store(file: &fs::File, runs: &[(u64, usize)], mut packed: &[u8]) -> bool {
    let [(first, _), .., (last, last_len)] = *runs else { return false };
    let start = first - first % LARGEST_PAGE;
    let len = (last - start) as usize + last_len;
    // SAFETY: the kernel chooses the address, and no reference to the memory is ever made.
    let mapped =
        unsafe { mmap(ptr::null_mut(), len, ProtFlags::WRITE, MapFlags::SHARED, file, start) };
    let Ok(base) = mapped else { return false };
    let place = |&(offset, iov_len): &(u64, usize)| {
        let at = offset.wrapping_sub(start) as usize;
        assert!(at <= len && iov_len <= len - at, "runs ascend");
        iovec { iov_base: base.wrapping_byte_add(at), iov_len }
    };
    let (process, mut places) = (std::process::id() as libc::pid_t, Vec::new());
    let is_stored = runs.chunks(libc::UIO_MAXIOV as usize).all(|runs| {
        let bytes =
            packed.split_off(..runs.iter().map(|run| run.1).sum()).expect("runs have bytes");
        let from = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        places.clear();
        places.extend(runs.iter().map(place));
        // SAFETY: it reads `bytes`, and writes only within the mapping.
        let copied = unsafe {
            libc::process_vm_readv(process, places.as_ptr(), runs.len() as _, &from, 1, 0)
        };
        copied == bytes.len() as isize
    });
    // SAFETY: nothing uses the mapping any more.
    let _ = unsafe { munmap(base, len) };
    is_stored
}
