//! A buffer of the program's: an address, a count and a datatype.
//!
//! MPI obliges the program to keep that memory valid, and to leave it alone, until the operation
//! has completed. A view is used no longer than that, and only a receive's view is written.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::{ptr, slice};

use bytemuck::Pod;
use rankwire::__scattered::Scattered;
use rankwire::{Foreign, MemoryKind};

use crate::device;
use crate::prelude::*;

#[derive(Clone)]
pub struct View {
    address: Address,
    count: usize,
    datatype: Ref<Datatype>,
    len: usize,
    is_on_device: bool,
}

/// The memory of a buffer that needs no view: a predefined type with no gaps, and nothing amiss.
#[inline(always)]
pub fn plain(address: Address, count: impl Integer, datatype: MPI_Datatype) -> Option<Foreign<u8>> {
    let count = u32::try_from(count.into()).ok()? as usize;
    let datatype = datatype::predefined(datatype).filter(|it| it.is_contiguous(count))?;
    let len = count.checked_mul(datatype.size())?;
    // SAFETY: the module's promise.
    let lend = || unsafe { Foreign::new(address.pointer(), len, MemoryKind::Host, ()) };
    (address.get() != 0 && !address.is_in_place() && !device::holds(address)).then(lend)
}

impl View {
    #[inline]
    pub fn new(address: Address, count: impl Integer, datatype: MPI_Datatype) -> Result<Self> {
        let count = length(count)?;
        match datatype::committed(datatype) {
            // Programs leave the datatype of an empty buffer null, which MPICH takes.
            Err(_) if count == 0 => Self::of(address, 0, datatype::get(MPI_BYTE)?),
            datatype => Self::of(address, count, datatype?),
        }
    }

    #[inline]
    pub fn of(address: Address, count: usize, datatype: Ref<Datatype>) -> Result<Self> {
        let len = count.checked_mul(datatype.size()).filter(|&len| len <= isize::MAX as usize);
        let Some(len) = len else { fail!(MPI_ERR_COUNT, "{count} elements are too many bytes") };
        // With MPI_BOTTOM, which is null, the datatype holds the addresses.
        let start = address.offset(datatype.true_bounds().start);
        if len > 0 && (start.get() == 0 || address.is_in_place()) {
            fail!(MPI_ERR_BUFFER, "the buffer is null, or MPI_IN_PLACE where that is not allowed");
        }
        Ok(Self { address, count, datatype, len, is_on_device: len > 0 && device::holds(start) })
    }

    /// `count` elements that start some extents after this view's address.
    pub fn part(&self, displacement: i64, count: usize) -> Result<Self> {
        let offset = (displacement as isize).wrapping_mul(self.datatype.extent());
        Self::of(self.address.offset(offset), count, self.datatype.clone())
    }

    /// Its bytes, without the gaps.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn address(&self) -> Address {
        self.address
    }

    pub fn datatype(&self) -> &Ref<Datatype> {
        &self.datatype
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.datatype.is_contiguous(self.count)
    }

    pub fn is_on_device(&self) -> bool {
        self.is_on_device
    }

    /// Whether the CPU can use it as one slice of bytes.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.direct::<u8>().is_some()
    }

    /// The memory as it lies, which a message needs no copy of.
    pub fn scattered(&self) -> Scattered {
        let span = self.is_on_device.then(|| self.datatype.span(self.count));
        let span = span.map(|span| span.start as isize..span.end as isize);
        // SAFETY: the module's promise.
        unsafe { Scattered::new(self.address.get(), self.datatype.run(self.count), span) }
    }

    /// The first byte, if the memory itself can serve as a slice of `T`s.
    #[inline]
    fn direct<T>(&self) -> Option<*mut T> {
        let start = self.address.offset(self.datatype.true_bounds().start).pointer::<T>();
        match self.len {
            0 => Some(ptr::dangling_mut()),
            _ => {
                (self.is_contiguous() && !self.is_on_device && start.is_aligned()).then_some(start)
            }
        }
    }

    #[inline]
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        match self.direct() {
            // SAFETY: the module's promise.
            Some(start) => Ok(Cow::Borrowed(unsafe { slice::from_raw_parts(start, self.len) })),
            None => {
                let mut packed = vec![0; self.len];
                self.pack_into(&mut packed).map(|()| Cow::Owned(packed))
            }
        }
    }

    /// Fills `packed` with the first of its bytes.
    pub fn pack_into(&self, packed: &mut [u8]) -> Result {
        Ok(self.scattered().pack(packed)?)
    }

    /// Overwrites the first of its bytes.
    pub fn unpack(&self, packed: &[u8]) -> Result {
        Ok(self.scattered().unpack(packed)?)
    }

    /// The memory itself if it is contiguous and aligned, and otherwise a packed copy.
    #[inline]
    pub fn lend<T: Pod + Send + Sync>(&self) -> Result<Foreign<T>> {
        let mut buffer = self.room()?;
        if self.direct::<T>().is_none() {
            self.pack_into(bytemuck::cast_slice_mut(&mut buffer))?;
        }
        Ok(buffer)
    }

    /// Like [`Self::lend`], for contents that don't matter.
    #[inline]
    pub fn room<T: Pod + Send + Sync>(&self) -> Result<Foreign<T>> {
        let len = self.len / size_of::<T>();
        match self.direct() {
            // SAFETY: the module's promise, and `direct` has checked the alignment.
            Some(start) => Ok(unsafe { Foreign::new(start, len, MemoryKind::Host, ()) }),
            None => match bytemuck::try_zeroed_vec(len) {
                Ok(staging) => Ok(staging.into()),
                Err(()) => fail!(MPI_ERR_NO_MEM, "there is no room to pack {} bytes", self.len),
            },
        }
    }

    /// Takes back the start of what [`Self::lend`] or [`Self::room`] gave, once it is written.
    #[inline]
    pub fn settle<T: Pod>(&self, written: &[T]) -> Result {
        if self.direct() != Some(written.as_ptr().cast_mut()) {
            self.unpack(bytemuck::cast_slice(written))?;
        }
        Ok(())
    }
}
