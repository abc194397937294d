//! libibverbs, loaded when it is first wanted, so that a program also starts on hosts without it.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

use libloading::Library;

use super::sys::*;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The library's functions, as `<infiniband/verbs.h>` declares them.
        pub(super) struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Whether `fork` leaves registered pages out of the child, as before Linux 5.12.
            pub withholds_pages: bool,
            _library: Library,
        }

        fn load() -> Result<Functions, libloading::Error> {
            // SAFETY: its initialisers ask nothing of us, and the types are those of its header.
            unsafe {
                let library = Library::new("libibverbs.so.1")?;
                Ok(Functions {
                    $($name: *library.get(stringify!($name).as_bytes())?,)*
                    withholds_pages: false,
                    _library: library,
                })
            }
        }
    };
}

functions! {
    ibv_is_fork_initialized() -> c_uint;
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    _ibv_query_gid_table(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, c_uint);
    ibv_wc_status_str(c_uint) -> *const c_char;
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
}

pub(super) fn functions() -> io::Result<&'static Functions> {
    static LOADED: LazyLock<Result<Functions, libloading::Error>> = LazyLock::new(|| {
        let mut functions = load()?;
        // SAFETY: neither takes arguments. Where the kernel doesn't copy pinned pages, a `fork`
        // would otherwise leave the NIC writing to the child's copy.
        unsafe {
            let status = (functions.ibv_is_fork_initialized)();
            if status == IBV_FORK_DISABLED {
                (functions.ibv_fork_init)();
            }
            functions.withholds_pages = status != IBV_FORK_UNNEEDED;
        }
        Ok(functions)
    });
    LOADED.as_ref().map_err(|cause| {
        io::Error::other(format!(
            "libibverbs can't be loaded ({cause}); install rdma-core 35 or later \
             (on Debian, libibverbs1 and ibverbs-providers)"
        ))
    })
}

/// An object of the library's, and the function that destroys it.
pub(super) struct Handle<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs lets any thread use any of its objects.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a constructor has just returned, or its `errno`.
    ///
    /// # Safety
    /// `destroy` is the object's destructor, and what the object was made from outlives the handle.
    pub unsafe fn new(
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        NonNull::new(made).map(|made| Self(made, destroy)).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the constructor's contract.
        unsafe { (self.1)(self.get()) };
    }
}

/// Turns a function's returned `errno` into a result.
#[inline]
pub(super) fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}
