//! What the dynamic loader knows.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A shared object that stays loaded. Its symbols are hidden from the others.
pub struct Loaded(usize);

impl Loaded {
    /// Loads it, and runs its constructors.
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::with(path, libc::RTLD_LAZY)
    }

    fn with(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|it| it.to_string())?;
        // SAFETY: the path is terminated. The callers open this product's files, or what is loaded.
        match unsafe { libc::dlopen(path.as_ptr(), flags | libc::RTLD_LOCAL) }.expose_provenance() {
            // SAFETY: after a failure there is a message, until this thread calls the loader again.
            0 => Err(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into()),
            handle => Ok(Self(handle)),
        }
    }

    /// The address of a symbol that it has, or that an object which it needs has.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        let handle = std::ptr::with_exposed_provenance_mut(self.0);
        // SAFETY: the handle is never closed, and the name is terminated.
        Some(unsafe { libc::dlsym(handle, name.as_ptr()) }.expose_provenance())
            .filter(|&it| it != 0)
    }
}

fn path_of(name: &CStr) -> PathBuf {
    OsStr::from_bytes(name.to_bytes()).into()
}

/// The files of the loaded objects, as the loader found them. The program's own is empty.
pub fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        files: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object, and passes on the pointer given below.
        unsafe { (*files.cast::<Vec<PathBuf>>()).push(path_of(CStr::from_ptr((*info).dlpi_name))) };
        0
    }
    let mut files = Vec::new();
    // SAFETY: `files` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut files).cast()) };
    files
}

/// The program and its libraries.
pub fn loaded_objects() -> Vec<Loaded> {
    let open = |file: PathBuf| Loaded::with(&file, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok();
    loaded_files().into_iter().filter_map(open).collect()
}

/// The folder of the shared library that this crate is part of, with links followed.
pub fn own_folder() -> PathBuf {
    // SAFETY: the struct holds only pointers, which the loader sets for an address of ours.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        assert_ne!(libc::dladdr(own_folder as *const c_void, &raw mut info), 0);
        path_of(CStr::from_ptr(info.dli_fname))
    };
    file.canonicalize().unwrap_or(file).with_file_name("")
}
