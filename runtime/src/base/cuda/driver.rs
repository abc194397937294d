//! The driver's functions and constants, as `cuda.h` declares them.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;

use libloading::Library;

use crate::base::{ErrorKind, Fault};

/// A context, a stream or an event.
pub(super) type Handle = usize;
pub(super) type Status = c_int;

pub(super) const NOT_READY: Status = 600;
pub(super) const MEMORY_DEVICE: c_uint = 2;
pub(super) const MEMORY_UNIFIED: c_uint = 4;
pub(super) const STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const EVENT_BLOCKING_SYNC: c_uint = 1;
pub(super) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(super) const REGISTER_DEVICE_MAP: c_uint = 2;
pub(super) const IPC_LAZY_PEER_ACCESS: c_uint = 1;
pub(super) const WAIT_GREATER_OR_EQUAL: c_uint = 0;

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct IpcHandle(pub [u8; 64]);

/// One end of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Default)]
pub(super) struct End2d {
    pub x: usize,
    pub y: usize,
    pub memory_type: c_uint,
    pub host: usize,
    pub device: usize,
    pub array: usize,
    pub pitch: usize,
}

#[repr(C)]
pub(super) struct Copy2d {
    pub from: End2d,
    pub to: End2d,
    pub width: usize,
    pub height: usize,
}

macro_rules! functions {
    ($($name:ident($($type:ty),*);)*) => {
        pub(super) struct Driver {
            $(pub $name: unsafe extern "C" fn($($type),*) -> Status,)*
            _library: Library,
        }

        fn load() -> Result<Driver, libloading::Error> {
            // SAFETY: the library is NVIDIA's, and each type is that of its declaration.
            unsafe {
                let library = Library::new("libcuda.so.1")?;
                Ok(Driver { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuGetErrorName(Status, *mut *const c_char);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetCount(*mut c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxGetId(Handle, *mut u64);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuPointerGetAttributes(c_uint, *const c_int, *mut *mut c_void, usize);
    cuMemAlloc_v2(*mut usize, usize);
    cuMemFree_v2(usize);
    cuMemGetAddressRange_v2(*mut usize, *mut usize, usize);
    cuMemHostRegister_v2(*mut u8, usize, c_uint);
    cuMemHostGetDevicePointer_v2(*mut usize, *mut u8, c_uint);
    cuMemsetD8Async(usize, u8, usize, Handle);
    cuMemcpyAsync(usize, usize, usize, Handle);
    cuMemcpy2DAsync_v2(*const Copy2d, Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamSynchronize(Handle);
    cuStreamWaitValue32_v2(Handle, usize, u32, c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuEventDestroy_v2(Handle);
    cuIpcGetMemHandle(*mut IpcHandle, usize);
    cuIpcOpenMemHandle_v2(*mut usize, IpcHandle, c_uint);
    cuIpcCloseMemHandle(usize);
}

static DRIVER: LazyLock<Result<Driver, Fault>> = LazyLock::new(|| {
    load().map_err(|cause| {
        Fault::new(
            ErrorKind::Device,
            format_args!("there is no driver of CUDA 12 or later: {cause}"),
        )
    })
});

pub(super) fn driver() -> Result<&'static Driver, Fault> {
    DRIVER.as_ref().map_err(Fault::clone)
}

/// Calls the driver, and names the function if it fails. It must stand in an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::base::cuda::driver::driver().and_then(|it| it.check(stringify!($name), (it.$name)($($argument),*)))
    };
}
pub(super) use call;

impl Driver {
    pub fn check(&self, function: &str, status: Status) -> Result<(), Fault> {
        if status == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: the driver gives a static string, or null for a status that it doesn't know.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        let (function, name) = (function.trim_end_matches("_v2"), name.to_string_lossy());
        Err(Fault::new(ErrorKind::Device, format_args!("{function} gave {name}")))
    }
}

/// What the driver knows of a device's address.
#[derive(Default)]
pub(super) struct Whereabouts {
    /// Zero for memory of a pool, or that the program has mapped itself.
    pub context: Handle,
    pub ordinal: c_int,
    pub start: usize,
    pub len: usize,
    pub is_managed: c_uint,
}

pub(super) fn locate(address: usize) -> Option<Whereabouts> {
    const ATTRIBUTES: [c_int; 6] = [2, 1, 9, 11, 12, 8];
    let (mut memory_type, mut found): (c_uint, _) = (0, Whereabouts::default());
    let mut places: [*mut c_void; 6] = [
        (&raw mut memory_type).cast(),
        (&raw mut found.context).cast(),
        (&raw mut found.ordinal).cast(),
        (&raw mut found.start).cast(),
        (&raw mut found.len).cast(),
        (&raw mut found.is_managed).cast(),
    ];
    let ask = DRIVER.as_ref().ok()?.cuPointerGetAttributes;
    // SAFETY: each place has the type of its attribute. Any address may be asked about.
    let status = unsafe { ask(6, ATTRIBUTES.as_ptr(), places.as_mut_ptr(), address) };
    (status == 0 && memory_type == MEMORY_DEVICE).then_some(found)
}

/// Whether the CUDA driver is installed. It loads the library, and doesn't start it.
pub fn has_driver() -> bool {
    DRIVER.is_ok()
}

/// Whether only a device can reach this address. Until the program starts CUDA, asking fails at once.
pub fn is_on_device(address: usize) -> bool {
    locate(address).is_some_and(|found| found.is_managed == 0)
}

/// How many CUDA devices this process can use: none where there is no driver. It starts CUDA.
pub fn device_count() -> usize {
    let mut count = 0;
    // SAFETY: the driver writes one integer.
    let counted = unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) };
    counted.map_or(0, |()| count as usize)
}
