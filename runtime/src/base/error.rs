//! The one error type.

use std::any::Any;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::Rank;

/// The result of anything in Rankwire.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. It prints the operation, the peer's rank and host, and the cause.
/// `Debug`, which `main` and `unwrap` use, puts this process's own rank first.
pub struct Error(Box<Details>);

struct Details {
    operation: &'static str,
    fault: Fault,
    buffer: Option<Box<dyn Any + Send + Sync>>,
}

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range. Nothing was sent or received.
    Invalid,
    /// The buffer can't hold the message, which stays available to another receive.
    TooSmall,
    /// The message holds another element type, or a serde value that the receiver's type can't.
    /// It stays available to another receive. Or a file holds another array than the one asked for.
    WrongType,
    /// The message's bytes are not values of the type that they were received as, or a file is damaged.
    Corrupt,
    /// Ranks disagree about a collective.
    Mismatch,
    /// The receive was cancelled before it matched.
    Cancelled,
    /// A peer that the operation needs has finished.
    PeerLeft,
    /// A peer that the operation needs has died, can't be reached or broke the protocol.
    PeerDied,
    /// This rank has shut down, or has lost its job.
    Closed,
    /// A limit was passed.
    Limit,
    /// The job could not be started or joined.
    Setup,
    /// A reduction's closure panicked, on this rank or on another. Or a peer has survived a panic that
    /// dropped the communicator.
    Panicked,
    /// A rank has called `shrink` on the communicator, or on one that it was made from.
    Revoked,
    /// A GPU's memory or context can't be used, on this rank or on the sender's.
    Device,
    /// A file can't be used, on this rank or on another. See [`Error::os_error`].
    Io,
}

/// A failure that is not yet tied to an operation. One fault may end many.
///
/// It is one pointer, so that the results on a message's path fit in registers.
#[derive(Clone, Debug)]
pub(crate) struct Fault(Arc<Facts>);

#[derive(Debug)]
pub(crate) struct Facts {
    pub kind: ErrorKind,
    pub peer: Option<Rank>,
    pub errno: Option<i32>,
    pub cause: String,
}

impl Deref for Fault {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.0
    }
}

/// An error that the program was given because a peer had left, died, panicked or disagreed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    /// `PeerLeft`, `PeerDied`, `Panicked` or `Mismatch`.
    pub kind: ErrorKind,
    /// The peer that the error names.
    pub peer: Option<Rank>,
    /// The error, as it prints.
    pub text: String,
    /// How long ago it was given.
    pub age: Duration,
}

static OWN_RANK: OnceLock<Rank> = OnceLock::new();
static SETBACK: Mutex<Option<(&'static str, Fault, Instant)>> = Mutex::new(None);

/// Gives this process's rank, for its errors to show.
pub fn sign_errors(rank: Rank) {
    OWN_RANK.get_or_init(|| rank);
}

/// The latest setback since the last call. It leaves the engine alone, so a panic hook may call it.
pub fn take_setback() -> Option<Setback> {
    let (operation, fault, when) = SETBACK.lock().unwrap_or_else(PoisonError::into_inner).take()?;
    let (kind, peer) = (fault.kind, fault.peer);
    let text = Error(Box::new(Details { operation, fault, buffer: None })).to_string();
    Some(Setback { kind, peer, text, age: when.elapsed() })
}

impl Fault {
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self::about(None, kind, cause)
    }

    #[cold]
    pub fn about(peer: Option<Rank>, kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self::with_errno(peer, kind, None, cause.to_string())
    }

    pub fn with_errno(
        peer: Option<Rank>,
        kind: ErrorKind,
        errno: Option<i32>,
        cause: String,
    ) -> Self {
        Self(Arc::new(Facts { kind, peer, errno, cause }))
    }

    #[cold]
    pub fn io(path: &Path, error: &io::Error) -> Self {
        let cause = format!("{}: {error}", path.display());
        Self::with_errno(None, ErrorKind::Io, error.raw_os_error(), cause)
    }

    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, cause)
    }

    #[cold]
    pub fn during(self, operation: &'static str) -> Error {
        use ErrorKind::{Mismatch, Panicked, PeerDied, PeerLeft};

        if let (PeerLeft | PeerDied | Panicked, Some(_)) | (Mismatch, _) = (self.kind, self.peer) {
            let setback = (operation, self.clone(), Instant::now());
            *SETBACK.lock().unwrap_or_else(PoisonError::into_inner) = Some(setback);
        }
        Error(Box::new(Details { operation, fault: self, buffer: None }))
    }
}

impl Error {
    pub(crate) fn without_buffer(mut self) -> Self {
        self.0.buffer = None;
        self
    }

    pub(crate) fn fault(&self) -> &Fault {
        &self.0.fault
    }

    /// The same failure, as that of the operation that it was a step of.
    pub(crate) fn renamed(mut self, operation: &'static str) -> Self {
        self.0.operation = operation;
        self
    }

    /// What the system said, for an error of the kind [`Io`](ErrorKind::Io).
    pub fn os_error(&self) -> Option<io::Error> {
        self.0.fault.errno.map(io::Error::from_raw_os_error)
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.fault.kind
    }

    /// The peer that it is about, by its rank in the whole job.
    pub fn peer(&self) -> Option<Rank> {
        self.0.fault.peer
    }

    /// Takes back what the failed operation was given: its buffer, or a pair if it had two.
    /// Returns `None` if it had none of type `B`.
    pub fn into_buffer<B: 'static>(self) -> Option<B> {
        self.0.buffer?.downcast().ok().map(|buffer| *buffer)
    }

    pub(crate) fn with_buffer(mut self, buffer: impl Any + Send + Sync) -> Self {
        self.0.buffer = Some(Box::new(buffer));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.0.operation, self.0.fault.cause)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match OWN_RANK.get() {
            Some(rank) => write!(f, "rank {rank}: {self}"),
            None => fmt::Display::fmt(self, f),
        }
    }
}

impl std::error::Error for Error {}
