//! The process at the other end of a socket: who it is, and reading its memory with one copy.
//!
//! A process id may be reused, or mean another process in another namespace. So each read also
//! fetches a random mark from the peer's private memory, in the same system call, and counts only
//! if the mark is right.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use bytemuck::{Pod, Zeroable};

/// Says where in a process its mark lies, and what it is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Mark {
    address: u64,
    value: [u8; 16],
}

impl Mark {
    /// Describes a mark, which must stay in place for as long as peers may read.
    pub fn of(value: &[u8; 16]) -> Self {
        Self { address: value.as_ptr().expose_provenance() as u64, value: *value }
    }
}

/// The peer's user and process ids, as this process's namespaces see them.
pub(super) fn credentials(socket: &OwnedFd) -> io::Result<libc::ucred> {
    // Not through rustix, whose type can't hold the id zero that a hidden process has.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, place) = (socket.as_raw_fd(), ptr::from_mut(&mut peer).cast());
    // SAFETY: `place` has room for the `len` bytes that the kernel may write.
    match unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut len) }
    {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(super) struct Process {
    pub id: libc::pid_t,
    pub mark: Mark,
}

impl Process {
    /// Fills `into` from an address in the process. With an empty `into`, tests whether that works.
    pub fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        let mut mark = [0; 16];
        let ours = |bytes: &mut [u8]| libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: bytes.len(),
        };
        let theirs = |address: u64, iov_len| libc::iovec {
            iov_base: ptr::without_provenance_mut(address as usize),
            iov_len,
        };
        // The mark comes last, so a short read never has it.
        let remote = [theirs(address, into.len()), theirs(self.mark.address, mark.len())];
        let local = [ours(into), ours(&mut mark)];
        // SAFETY: the kernel writes only to `into` and `mark`, and checks the remote addresses.
        let count =
            unsafe { libc::process_vm_readv(self.id, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        match usize::try_from(count) {
            Err(_) => Err(io::Error::last_os_error()),
            Ok(count) if count < into.len() + mark.len() => {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
            Ok(_) if mark != self.mark.value => Err(io::Error::other("another process has its id")),
            Ok(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_counts_only_if_it_is_whole_and_finds_the_mark() {
        let (value, bytes) = ([7; 16], *b"payload");
        let mut process = Process { id: std::process::id() as libc::pid_t, mark: Mark::of(&value) };
        let (address, mut copy) = (bytes.as_ptr().expose_provenance() as u64, [0; 7]);
        process.read(address, &mut copy).unwrap();
        assert_eq!(copy, bytes);
        assert!(process.read(0, &mut copy).is_err());
        process.mark.value[15] = 8;
        assert!(process.read(address, &mut copy).is_err());
    }
}
