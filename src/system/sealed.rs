//! Bytes that one process writes once, and others map.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Write};
use std::{ptr, slice};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

/// A file in memory that nobody can change.
pub(crate) fn file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.write_all(bytes)?;
    fcntl_add_seals(&file, SEALS)?;
    Ok(file)
}

pub(crate) struct Mapping {
    start: *mut c_void,
    len: usize,
}

impl Mapping {
    /// Refuses a file that could still change, or has more than `limit` bytes.
    pub fn new(file: &File, limit: usize) -> io::Result<Self> {
        let is_sealed = fcntl_get_seals(file)?.contains(SEALS);
        let len = usize::try_from(file.metadata()?.len()).ok();
        let len = len.filter(|&len| is_sealed && len <= limit).ok_or(io::ErrorKind::InvalidData)?;
        // SAFETY: the kernel chooses the address, so no other memory is replaced.
        let start =
            unsafe { mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, file, 0) }?;
        Ok(Self { start, len })
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: it is mapped until it is dropped, and the seals keep its bytes and its length.
        unsafe { slice::from_raw_parts(self.start.cast(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this value's own mapping, and no borrow of it is left.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sealed_file_within_the_limit_is_mapped() {
        let sealed = file("test", b"table").unwrap();
        assert_eq!(Mapping::new(&sealed, 5).unwrap().as_ref(), b"table");
        assert!(Mapping::new(&sealed, 4).is_err() && (&sealed).write_all(b"more").is_err());
        let mut open = File::from(memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap());
        open.write_all(b"table").unwrap();
        assert!(Mapping::new(&open, 5).is_err());
    }
}
