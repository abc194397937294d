//! Strings that the program holds in another way than the library does.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::{ptr, slice};

/// The library's longest string, with its terminator: `MPI_MAX_LIBRARY_VERSION_STRING`.
const ROOM: usize = 8192;
/// No text starts with this, so it shows that the library wrote none.
const UNSET: u8 = 0xff;

fn room() -> Vec<u8> {
    let mut room = vec![0; ROOM];
    room[0] = UNSET;
    room
}

/// As much of what the library wrote as has `most` bytes.
fn written(room: &[u8], most: usize) -> Option<&[u8]> {
    let text = room.split(|&byte| byte == 0).next().filter(|text| text != &[UNSET])?;
    Some(&text[..text.len().min(most)])
}

/// An output of C, whose array may be shorter than the library expects.
pub struct BoundedText {
    address: usize,
    capacity: usize,
    own: Vec<u8>,
}

impl BoundedText {
    /// `capacity` counts the terminator.
    pub unsafe fn output(address: usize, capacity: isize) -> Self {
        Self { address, capacity: capacity as usize, own: room() }
    }

    /// The library's argument.
    pub fn own(&mut self) -> *mut u8 {
        if self.address == 0 { ptr::null_mut() } else { self.own.as_mut_ptr() }
    }

    /// Gives the program the result.
    pub fn finish(&self) {
        if let Some(text) = written(&self.own, self.capacity - 1) {
            let (text, place) = ([text, &[0]].concat(), self.address);
            // SAFETY: the program's array has that capacity.
            unsafe { ptr::copy(text.as_ptr(), ptr::with_exposed_provenance_mut(place), text.len()) }
        }
    }
}

/// A string of Fortran, which has a length and is padded with blanks.
pub struct PaddedText {
    foreign: *mut u8,
    len: usize,
    own: Vec<u8>,
}

impl PaddedText {
    /// One that the call may set.
    pub unsafe fn output(address: usize, len: c_int) -> Self {
        let foreign = ptr::with_exposed_provenance_mut(address);
        Self { foreign, len: usize::try_from(len).unwrap_or(0), own: room() }
    }

    /// One that the call reads, without the blanks around it.
    pub unsafe fn input(address: usize, len: c_int) -> Self {
        // SAFETY: the caller's promise.
        let mut text = unsafe { Self::output(address, len) };
        // SAFETY: as above.
        let bytes = unsafe { slice::from_raw_parts(text.foreign, text.len) };
        text.own = [bytes.trim_ascii(), &[0]].concat();
        text
    }

    /// The library's argument.
    pub fn own(&mut self) -> *mut u8 {
        self.own.as_mut_ptr()
    }

    /// Gives the program the result.
    pub fn finish(&self) {
        if let Some(text) = written(&self.own, self.len) {
            // SAFETY: the promise that the constructor was given.
            let place = unsafe { slice::from_raw_parts_mut(self.foreign, self.len) };
            place.fill(b' ');
            place[..text.len()].copy_from_slice(text);
        }
    }
}
