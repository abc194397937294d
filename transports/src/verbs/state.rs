//! The states that a link passes through.

use std::io;

pub(super) enum State {
    Opening,
    Open,
    /// One end could not open its queue pairs, so the side channel carries everything.
    OnSockets,
    /// The engine has yet to be told.
    Broken(io::Error),
    Reported,
    Fenced,
}
