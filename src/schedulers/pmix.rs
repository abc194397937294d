//! A client of PMIx, through the `libpmix` that is installed beside the launcher.
//!
//! PMIx's wire protocol is private to that library, so it is loaded at run time, and only in a job
//! that needs it. The layouts here are those of the PMIx standard's ABI, the same in versions 2 to 5.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::{io, ptr};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

use super::bootstrap::Meeting;
use super::exchange::{self, Exchange};
use crate::{Rank, Settings};

const LIBRARY: &str =
    if cfg!(target_vendor = "apple") { "libpmix.2.dylib" } else { "libpmix.so.2" };

const RANK_WILDCARD: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

#[derive(Debug)]
pub(crate) struct Server {
    pub(super) rank: Rank,
    /// Where the launcher says that its own libraries are.
    pub(super) libraries: Option<PathBuf>,
}

impl Server {
    pub(super) fn arrange(&self, settings: &Settings) -> io::Result<Meeting> {
        let beside = self.libraries.as_ref().map(|folder| folder.join(LIBRARY));
        let path = beside.filter(|path| path.exists()).unwrap_or(LIBRARY.into());
        let library = Library::load(path).map_err(|error| {
            io::Error::other(format!(
                "this job's launcher speaks PMIx, which needs its library: {error}; install it \
                 (libpmix2 on Debian), or add its folder to LD_LIBRARY_PATH"
            ))
        })?;
        let mut client = Client::open(library)?;
        let (rank, size) = (client.own.rank as Rank, client.size()?);
        let meeting = exchange::arrange(&mut client, rank, size, Ok(settings))?;
        client.close()?;
        Ok(meeting)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    string: *const c_char,
    uint32: u32,
    /// As large as the largest member, `pmix_envar_t`.
    room: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Status = c_int;

struct Library {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> Status,
    finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    commit: unsafe extern "C" fn() -> Status,
    fence: unsafe extern "C" fn(*const Process, usize, *const Info, usize) -> Status,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Library {
    fn load(path: PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: libpmix's initialisers have no preconditions, each field has the type of that
        // function in `pmix.h`, and the library is never unloaded.
        unsafe {
            // Its plug-ins look for its symbols globally.
            let library =
                ManuallyDrop::new(unix::Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, call: &str, status: Status) -> io::Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(io::Error::other(format!("cannot talk to the launcher: {call} failed with {cause}")))
    }
}

struct Client {
    library: Library,
    own: Process,
}

enum Got {
    Number(u32),
    Text(CString),
    Other,
}

impl Client {
    fn open(library: Library) -> io::Result<Self> {
        let mut own = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills `own`, and is given no attributes.
        library.check("PMIx_Init", unsafe { (library.init)(&mut own, ptr::null(), 0) })?;
        Ok(Self { library, own })
    }

    fn close(self) -> io::Result<()> {
        // SAFETY: it ends what `open` began.
        self.library.check("PMIx_Finalize", unsafe { (self.library.finalize)(ptr::null(), 0) })
    }

    fn size(&self) -> io::Result<usize> {
        match self.get(RANK_WILDCARD, c"pmix.job.size")? {
            Got::Number(size) => Ok(size as usize),
            _ => Err(io::Error::other("PMIx gave no size for the job")),
        }
    }

    fn get(&self, rank: u32, key: &CStr) -> io::Result<Got> {
        let (process, mut value) = (Process { rank, ..self.own }, ptr::null_mut());
        // SAFETY: the pointers are valid during the call.
        let status =
            unsafe { (self.library.get)(&process, key.as_ptr(), ptr::null(), 0, &mut value) };
        self.library.check("PMIx_Get", status)?;
        // SAFETY: the value is ours, it and its string come from `malloc`, and `kind` says which
        // member of the union is set.
        unsafe {
            let got = match value.as_ref() {
                Some(Value { kind: UINT32, data }) => Got::Number(data.uint32),
                Some(Value { kind: STRING, data }) if !data.string.is_null() => {
                    let text = CStr::from_ptr(data.string).to_owned();
                    libc::free(data.string.cast_mut().cast());
                    Got::Text(text)
                }
                _ => Got::Other,
            };
            libc::free(value.cast());
            Ok(got)
        }
    }
}

fn key(round: u8) -> io::Result<CString> {
    Ok(CString::new(format!("rankwire.{round}"))?)
}

impl Exchange for Client {
    fn share(&mut self, round: u8, bytes: Option<&[u8]>) -> io::Result<()> {
        let library = &self.library;
        if let Some(bytes) = bytes {
            let (key, text) = (key(round)?, CString::new(hex::encode(bytes))?);
            let mut value = Value { kind: STRING, data: Data { room: [0; 3] } };
            value.data.string = text.as_ptr();
            // SAFETY: the key and the value are valid during the call, which copies them.
            let status = unsafe { (library.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) };
            library.check("PMIx_Put", status)?;
            // SAFETY: the library is initialised.
            library.check("PMIx_Commit", unsafe { (library.commit)() })?;
        }
        // With the data collected, a rank can still be read after it has finalised.
        const COLLECT: &[u8] = b"pmix.collect";
        let value = Value { kind: BOOL, data: Data { room: [0; 3] } };
        let mut collect = Info { key: [0; 512], flags: 0, value };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        collect.value.data.flag = true;
        let all = Process { rank: RANK_WILDCARD, ..self.own };
        // SAFETY: each pointer is to one valid element.
        library.check("PMIx_Fence", unsafe { (library.fence)(&all, 1, &collect, 1) })
    }

    fn read(&mut self, round: u8, rank: Rank) -> io::Result<Vec<u8>> {
        match self.get(rank as u32, &key(round)?)? {
            Got::Text(text) => hex::decode(text.as_bytes()).map_err(io::Error::other),
            _ => Err(io::Error::other(format!("PMIx gave no text from rank {rank}"))),
        }
    }
}
