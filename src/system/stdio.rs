//! Keeps the C library from holding back what a rank prints.
//!
//! It buffers a pipe in blocks, and loses the last one when the rank crashes or is killed.

#![allow(unsafe_code)]

use std::{io, ptr};

use rustix::fs::{FileType, fstat};

unsafe extern "C" {
    #[cfg_attr(target_vendor = "apple", link_name = "__stdoutp")]
    static mut stdout: *mut libc::FILE;
}

#[derive(Clone, Copy)]
pub(crate) enum Flush {
    /// For a reader that puts each rank's lines together itself.
    AtOnce,
    ByLine,
}

/// Changes nothing if the output is a file or a terminal.
pub(crate) fn flush_c_output(when: Flush) {
    let kind = fstat(io::stdout()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    if !matches!(kind, Ok(FileType::Fifo | FileType::Socket)) {
        return;
    }
    let (buffer, mode, len) = match when {
        Flush::AtOnce => (ptr::null_mut(), libc::_IONBF, 0),
        // With the old buffer, glibc would go on filling it past the next newline.
        Flush::ByLine => (vec![0; 4096].leak().as_mut_ptr(), libc::_IOLBF, 4096),
    };
    // SAFETY: the stream is the C library's own, both calls lock it, and the buffer is never freed.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, buffer, mode, len);
    }
}
