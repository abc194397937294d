//! What Rankwire keeps in each CUDA context: two streams and a pool of pinned memory.
//!
//! Both are made when a buffer of that context is first used, so it doesn't matter whether CUDA
//! starts before `init`. A context may be destroyed at any time, so each use checks its id first.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use super::driver::{self, Handle, IpcHandle, call, locate};
use crate::base::{ErrorKind, Fault};

/// Long enough for a copy to reach the bus's speed.
pub(crate) const PINNED_BLOCK: usize = 512 << 10;
/// Three transfers each way at full speed. Further pieces are pageable, and slower.
const PINNED_BLOCKS: usize = 24;
const PAGE: usize = 4096;

/// They are never freed: a process has few contexts.
static CONTEXTS: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// One context of one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Device(&'static Context);

#[derive(Debug)]
struct Context {
    handle: Handle,
    id: u64,
    /// One for each direction, which the bus serves at once.
    streams: [Handle; 2],
    free: Mutex<Vec<usize>>,
}

/// Keeps a context current on this thread.
pub(super) struct Current(PhantomData<*const ()>);

/// Lets another process of this host find an address of a device.
#[derive(Clone, Debug)]
pub(crate) struct Export {
    pub handle: [u8; 64],
    pub offset: u64,
}

fn id_of(handle: Handle) -> Result<u64, Fault> {
    let mut id = 0;
    // SAFETY: the driver checks the handle, and writes one integer.
    unsafe { call!(cuCtxGetId(handle, &mut id)) }.map(|()| id)
}

impl Current {
    fn push(handle: Handle) -> Result<Self, Fault> {
        // SAFETY: the driver has just vouched for the handle.
        unsafe { call!(cuCtxPushCurrent_v2(handle)) }.map(|()| Self(PhantomData))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this thread pushed it.
        _ = unsafe { call!(cuCtxPopCurrent_v2(&mut 0)) };
    }
}

/// Memory of our own that the current context pins. It is never freed, and outlives that context.
pub(super) fn pin(len: usize, flags: u32) -> Result<NonNull<u8>, Fault> {
    let layout = Layout::from_size_align(len, PAGE).expect("it is a few megabytes");
    // SAFETY: the size is not zero, and the driver is given the whole allocation.
    unsafe {
        let start = NonNull::new(alloc::alloc_zeroed(layout))
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        let pinned = call!(cuMemHostRegister_v2(start.as_ptr(), len, flags));
        pinned.inspect_err(|_| alloc::dealloc(start.as_ptr(), layout)).map(|()| start)
    }
}

impl Device {
    pub fn primary(ordinal: usize) -> Result<Self, Fault> {
        let (mut device, mut handle, number) = (0, 0, ordinal.try_into().unwrap_or(i32::MAX));
        // SAFETY: the driver checks the number, and writes one value to each place.
        let retained = unsafe {
            call!(cuInit(0))
                .and_then(|()| call!(cuDeviceGet(&mut device, number)))
                .and_then(|()| call!(cuDevicePrimaryCtxRetain(&mut handle, device)))
        };
        let refuse = |fault: Fault| {
            Fault::new(fault.kind, format_args!("device {ordinal} can't be used: {}", fault.cause))
        };
        retained.and_then(|()| Self::of(handle)).map_err(refuse)
    }

    pub(super) fn current() -> Result<Self, Fault> {
        let mut handle = 0;
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuCtxGetCurrent(&mut handle)) }?;
        if handle == 0 {
            return Err(Fault::new(ErrorKind::Device, "this thread has no current CUDA context"));
        }
        Self::of(handle)
    }

    /// The context of the allocation that holds these bytes.
    pub fn holding(address: usize, len: usize) -> Result<Self, Fault> {
        driver::driver()?;
        let refuse = |why: std::fmt::Arguments<'_>| {
            Fault::new(ErrorKind::Device, format_args!("the buffer at {address:#x} {why}"))
        };
        let Some(found) = locate(address) else {
            return Err(refuse(format_args!(
                "is in no device's memory; it or its context may have been freed"
            )));
        };
        let room = (found.start + found.len).saturating_sub(address);
        match found.context {
            _ if len > room => {
                Err(refuse(format_args!("has {len} bytes, but its allocation ends after {room}")))
            }
            0 => Self::primary(found.ordinal as usize),
            handle => Self::of(handle),
        }
    }

    fn of(handle: Handle) -> Result<Self, Fault> {
        let id = id_of(handle)?;
        let mut contexts = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = contexts.iter().find(|known| known.0.id == id) {
            return Ok(known);
        }
        let (_current, mut streams) = (Current::push(handle)?, [0; 2]);
        for stream in &mut streams {
            // SAFETY: the driver writes one handle.
            unsafe { call!(cuStreamCreate(stream, driver::STREAM_NON_BLOCKING)) }?;
        }
        let pool = pin(PINNED_BLOCKS * PINNED_BLOCK, 0)?.as_ptr().expose_provenance();
        let free =
            Mutex::new((0..PINNED_BLOCKS).map(|index| pool + index * PINNED_BLOCK).collect());
        let device = Self(Box::leak(Box::new(Context { handle, id, streams, free })));
        contexts.push(device);
        Ok(device)
    }

    pub(super) fn enter(self) -> Result<Current, Fault> {
        if id_of(self.0.handle).ok() != Some(self.0.id) {
            return Err(Fault::new(
                ErrorKind::Device,
                "the buffer's CUDA context has been destroyed",
            ));
        }
        Current::push(self.0.handle)
    }

    pub(super) fn stream(self, index: usize) -> Handle {
        self.0.streams[index]
    }

    pub fn pinned(self) -> Option<Pinned> {
        let start = self.0.free.lock().unwrap_or_else(PoisonError::into_inner).pop()?;
        Some(Pinned { device: self, start })
    }

    /// At least `len` zeros.
    pub fn allocate(self, len: usize) -> Result<Allocation, Fault> {
        let (_current, mut address, stream) = (self.enter()?, 0, self.stream(0));
        let refuse = |fault: Fault| {
            Fault::new(
                fault.kind,
                format_args!("the device can't hold {len} more bytes: {}", fault.cause),
            )
        };
        // SAFETY: the driver writes one address, and then only the new allocation.
        unsafe {
            call!(cuMemAlloc_v2(&mut address, len.max(1))).map_err(refuse)?;
            let allocation = Allocation { device: self, address };
            call!(cuMemsetD8Async(address, 0, len, stream))?;
            call!(cuStreamSynchronize(stream)).map(|()| allocation)
        }
    }

    /// Only memory from `cuMemAlloc` has one.
    pub fn export(self, address: usize) -> Option<Export> {
        let (_current, mut start, mut handle) = (self.enter().ok()?, 0, IpcHandle([0; 64]));
        // SAFETY: the driver checks the addresses, and writes one value to each place.
        unsafe {
            call!(cuMemGetAddressRange_v2(&mut start, &mut 0, address)).ok()?;
            call!(cuIpcGetMemHandle(&mut handle, start)).ok()?;
        }
        Some(Export { handle: handle.0, offset: (address - start) as u64 })
    }
}

/// One block of a context's pool.
#[derive(Debug)]
pub(crate) struct Pinned {
    device: Device,
    start: usize,
}

impl Pinned {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the pool is initialised and never freed, and this block is out of its list.
        unsafe {
            std::slice::from_raw_parts_mut(
                std::ptr::with_exposed_provenance_mut(self.start),
                PINNED_BLOCK,
            )
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.device.0.free.lock().unwrap_or_else(PoisonError::into_inner).push(self.start);
    }
}

pub(crate) struct Allocation {
    device: Device,
    address: usize,
}

impl Allocation {
    pub fn address(&self) -> usize {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Ok(_current) = self.device.enter() {
            // SAFETY: it was allocated in this context, which still lives.
            _ = unsafe { call!(cuMemFree_v2(self.address)) };
        }
    }
}
