//! Open MPI's predefined handles, which are the addresses of exported objects.
//!
//! They are looked up and never read, since programs pass any pointer where MPI ignores a handle.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;

use crate::conversion::made_handle;

/// An executable has its own copy of each that it uses, and the loader checks the size. Open MPI's
/// C++ library writes to one.
#[repr(C, align(16))]
pub struct Object<const SIZE: usize>([AtomicU8; SIZE]);

impl<const SIZE: usize> Object<SIZE> {
    /// Its bytes mean nothing.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self([const { AtomicU8::new(0) }; SIZE])
    }

    /// That of the executable's copy, if there is one.
    #[inline(always)]
    pub fn address(&self) -> isize {
        std::ptr::from_ref(self).expose_provenance() as isize
    }
}

/// No object is smaller, so neighbours never share a slot.
const SPACING: usize = 256;
/// Over three times the number of datatypes.
const SLOTS: usize = 256;

/// A hash table, with linear probing, from the objects of one kind to the library's handles.
pub struct Objects {
    list: fn() -> Vec<(isize, c_int)>,
    slots: OnceLock<[(isize, c_int); SLOTS]>,
}

impl Objects {
    /// `list` gives each object's address and handle.
    pub const fn new(list: fn() -> Vec<(isize, c_int)>) -> Self {
        Self { list, slots: OnceLock::new() }
    }

    /// The library's handle for one of the program's.
    #[inline(always)]
    pub fn handle(&self, pointer: isize) -> c_int {
        if pointer < 0 {
            return made_handle(pointer);
        }
        match self.slots.get().map(|slots| slots[pointer as usize / SPACING % SLOTS]) {
            Some((address, handle)) if address == pointer => handle,
            _ => self.search(pointer),
        }
    }

    #[cold]
    fn search(&self, pointer: isize) -> c_int {
        let slots = self.slots.get_or_init(|| {
            let mut slots = [(0, made_handle(0)); SLOTS];
            // The program uses those that it has copied, far from this library. They get first choice.
            let (mut entries, here) = ((self.list)(), std::ptr::from_ref(self).addr() as isize);
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.0.abs_diff(here)));
            for entry in entries {
                slots[Self::slot(&slots, entry.0)] = entry;
            }
            slots
        });
        slots[Self::slot(slots, pointer)].1
    }

    /// Where `pointer` is, or the empty slot where it would be.
    fn slot(slots: &[(isize, c_int); SLOTS], pointer: isize) -> usize {
        let mut probes = (pointer as usize / SPACING..).map(|at| at % SLOTS);
        probes.find(|&at| [0, pointer].contains(&slots[at].0)).expect("most slots are empty")
    }
}
