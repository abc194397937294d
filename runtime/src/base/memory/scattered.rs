//! A C program's memory with gaps or on a device, for the MPI library and for borrows.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::data::{Memory, Readable, RecvData, SendData, Writable};
use super::run::Run;
use super::staged::{Space, Staged};
use crate::base::cuda::Device;
use crate::base::{Element, Result};

/// Elements in memory that something else owns. A receive of bytes keeps the start of a message that
/// is too long.
#[derive(Clone, Debug)]
pub struct Scattered<T = u8, const TRUNCATES: bool = true>(Staged, PhantomData<T>);

impl Scattered {
    /// The bytes of a run from `address`. For a device's memory, `on_device` bounds them.
    ///
    /// # Safety
    /// As for [`Foreign::new`](crate::Foreign::new), for the run's bytes.
    pub unsafe fn new(address: usize, run: Run, on_device: Option<Range<isize>>) -> Self {
        let space = on_device.map_or(Space::Host, |span| {
            Space::of_device(address.wrapping_add_signed(span.start), span.len())
        });
        // SAFETY: the caller's promise.
        Self(unsafe { Staged::new(address, run, space) }, PhantomData)
    }

    /// Fills `packed` with its first bytes.
    pub fn pack(&self, packed: &mut [u8]) -> Result<()> {
        self.0.pack(packed).map_err(|fault| fault.during("pack"))
    }

    /// Overwrites its first bytes.
    pub fn unpack(&mut self, packed: &[u8]) -> Result<()> {
        self.0.unpack(packed).map_err(|fault| fault.during("unpack"))
    }
}

impl<T> Scattered<T, false> {
    /// # Safety
    /// The memory outlives its use, and holds plain `T`s.
    pub(crate) unsafe fn borrowed(staged: Staged) -> Self {
        Self(staged.borrowed(), PhantomData)
    }
}

impl Space {
    pub(super) fn of_device(address: usize, len: usize) -> Self {
        match len {
            0 => Self::Host,
            _ => Device::holding(address, len).map_or_else(Self::Refused, Self::Device),
        }
    }
}

impl<T: Element, const TRUNCATES: bool> Readable<T> for Scattered<T, TRUNCATES> {
    const TRUNCATES: bool = TRUNCATES;

    fn memory(&self) -> Memory<&[T]> {
        Memory::Staged(self.0.clone())
    }
}

impl<T: Element, const TRUNCATES: bool> SendData for Scattered<T, TRUNCATES> {
    type Element = T;
}

impl<T: Element, const TRUNCATES: bool> Writable<T> for Scattered<T, TRUNCATES> {
    fn memory_mut(&mut self) -> Memory<&mut [T]> {
        Memory::Staged(self.0.clone())
    }
}

impl<T: Element, const TRUNCATES: bool> RecvData for Scattered<T, TRUNCATES> {}
