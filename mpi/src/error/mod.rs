//! Errors, and the codes and classes that programs see of them.
//!
//! A code is a class in the low seven bits, and above them a serial number that finds its message.

pub mod handler;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;

use rankwire::ErrorKind;
use slab::Slab;

use crate::prelude::*;
use handler::Handler;

pub type Result<T = ()> = std::result::Result<T, Error>;

const CLASSES: c_int = 1 << 7;
/// Older codes keep their class, and lose their message.
const KEPT_MESSAGES: usize = 256;

static RECENT: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());
/// The program's own classes and codes, which follow `MPI_ERR_LASTCODE`.
static ADDED: Mutex<Slab<Added>> = Mutex::new(Slab::new());
pub static LAST_CLASS: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

pub struct Added {
    pub class: c_int,
    pub text: Vec<u8>,
    /// How many other codes have it as their class.
    members: usize,
}

pub struct Error(Box<Details>);

struct Details {
    class: c_int,
    message: String,
    /// The handler to raise it on, where the function's arguments name no object.
    handler: Option<Handler>,
}

/// Returns an error of this class, with a formatted message.
macro_rules! fail {
    ($class:expr, $($message:tt)*) => {
        return Err($crate::error::Error::new($class, format_args!($($message)*)))
    };
}
pub(crate) use fail;

impl Error {
    #[cold]
    pub fn new(class: c_int, message: impl Display) -> Self {
        Self(Box::new(Details { class, message: message.to_string(), handler: None }))
    }

    /// `what` has its article.
    #[cold]
    pub fn bad_handle(class: c_int, what: &str, handle: c_int) -> Self {
        Self::new(class, format_args!("{handle:#x} is not {what}: it is null, freed or never made"))
    }

    /// What one of the program's callbacks returned.
    pub fn of_callback(code: c_int, callback: &str) -> Result {
        match class_of(code).unwrap_or(MPI_ERR_OTHER) {
            _ if code == MPI_SUCCESS => Ok(()),
            class => fail!(class, "the program's {callback} function returned {code}"),
        }
    }

    #[cold]
    pub fn with_handler(mut self, handler: Handler) -> Self {
        self.0.handler = Some(handler);
        self
    }

    /// The error of a call that gave this one in the status of `request`.
    pub fn in_status(mut self, request: &str) -> Self {
        self.0.message = self.describe(request);
        self.0.class = MPI_ERR_IN_STATUS;
        self
    }

    pub fn class(&self) -> c_int {
        self.0.class
    }

    pub fn into_message(self) -> String {
        self.0.message
    }

    pub fn handler(&self) -> Option<Handler> {
        self.0.handler
    }

    pub fn describe(&self, function: &str) -> String {
        format!("{function}: {} ({})", self.0.message, class_name(self.0.class))
    }

    /// Makes a code, and remembers its message.
    pub fn code(&self, function: &str) -> c_int {
        // Programs compare with MPI_ERR_IN_STATUS itself.
        if self.0.class == MPI_ERR_IN_STATUS || self.0.class > MPI_ERR_LASTCODE {
            return self.0.class;
        }
        let mut recent = lock(&RECENT);
        let last = recent.back().map_or(0, |(code, _)| code / CLASSES);
        let code = (last % (MPI_ERR_LASTCODE / CLASSES) + 1) * CLASSES + self.0.class;
        if recent.len() == KEPT_MESSAGES {
            recent.pop_front();
        }
        recent.push_back((code, self.describe(function)));
        code
    }
}

impl From<rankwire::Error> for Error {
    #[cold]
    fn from(error: rankwire::Error) -> Self {
        let text = error.to_string();
        let class = match error.kind() {
            ErrorKind::Invalid if text.contains("is not attached") => MPI_ERR_RMA_RANGE,
            ErrorKind::Invalid => MPI_ERR_ARG,
            ErrorKind::TooSmall => MPI_ERR_TRUNCATE,
            ErrorKind::WrongType | ErrorKind::Corrupt => MPI_ERR_TYPE,
            ErrorKind::Mismatch => MPI_ERR_NOT_SAME,
            ErrorKind::PeerDied => MPI_ERR_PROC_ABORTED,
            ErrorKind::Device => MPI_ERR_BUFFER,
            ErrorKind::Limit => MPI_ERR_NO_MEM,
            ErrorKind::Io => class_of_errno(error.os_error().and_then(|it| it.raw_os_error())),
            _ => MPI_ERR_OTHER,
        };
        // Collectives run on packed bytes, whatever the program's datatypes are.
        let counts_bytes = text.contains(" elements") && !text.contains(" elements of");
        Self::new(class, text + if counts_bytes { "; these counts are in bytes" } else { "" })
    }
}

fn class_of_errno(errno: Option<c_int>) -> c_int {
    match errno.unwrap_or(libc::EIO) {
        libc::ENOENT => MPI_ERR_NO_SUCH_FILE,
        libc::EEXIST => MPI_ERR_FILE_EXISTS,
        libc::EACCES | libc::EPERM => MPI_ERR_ACCESS,
        libc::EROFS => MPI_ERR_READ_ONLY,
        libc::ENOSPC => MPI_ERR_NO_SPACE,
        libc::EDQUOT => MPI_ERR_QUOTA,
        libc::EBUSY | libc::ETXTBSY => MPI_ERR_FILE_IN_USE,
        libc::EISDIR | libc::ELOOP | libc::ENAMETOOLONG | libc::ENOTDIR => MPI_ERR_BAD_FILE,
        _ => MPI_ERR_IO,
    }
}

fn class_name(class: c_int) -> &'static str {
    let is_class = |name: &str| name.contains("_ERR_") || name == "MPI_SUCCESS";
    let found = CONSTANTS.iter().find(|&&(name, value)| value == class && is_class(name));
    found.map_or("an unknown class of error", |(name, _)| name)
}

fn index_of(code: c_int) -> Option<usize> {
    code.checked_sub(MPI_ERR_LASTCODE + 1)?.try_into().ok()
}

pub fn added<R>(code: c_int, visit: impl FnOnce(&mut Added) -> R) -> Option<R> {
    lock(&ADDED).get_mut(index_of(code)?).map(visit)
}

pub fn add(class: Option<c_int>) -> c_int {
    class.and_then(|class| added(class, |class| class.members += 1));
    let mut added = lock(&ADDED);
    let code = MPI_ERR_LASTCODE + 1 + added.vacant_key() as c_int;
    added.insert(Added { class: class.unwrap_or(code), text: Vec::new(), members: 0 });
    code
}

/// Removes one of the program's classes or codes, unless a text or another code depends on it.
pub fn remove(code: c_int) -> Result {
    if added(code, |entry| entry.members > 0 || !entry.text.is_empty()) == Some(true) {
        fail!(MPI_ERR_ARG, "{code} still has a string or codes; remove those first");
    }
    let removed = index_of(code).and_then(|index| lock(&ADDED).try_remove(index));
    removed
        .filter(|it| it.class != code)
        .and_then(|it| added(it.class, |class| class.members -= 1));
    Ok(())
}

pub fn class_of(code: c_int) -> Option<c_int> {
    match code {
        MPI_ERR_LASTCODE => Some(code),
        0..MPI_ERR_LASTCODE => Some(code % CLASSES),
        _ => added(code, |entry| entry.class),
    }
}

pub fn text_of(code: c_int) -> Vec<u8> {
    added(code, |entry| entry.text.clone()).unwrap_or_else(|| {
        let recent = lock(&RECENT);
        let message = recent.iter().find(|entry| entry.0 == code).map(|entry| &*entry.1);
        message.unwrap_or(class_name(class_of(code).unwrap_or(code))).into()
    })
}
