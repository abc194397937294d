//! Judges whether the other end of a control connection is still there.
//!
//! TCP doubles its pauses while a cable is out, so a connection may stay silent for as long again
//! once the cable is back. A caller that hears nothing therefore *knocks*: it opens a short new
//! connection, which shows both ends that the other lives.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;

use super::wire::{Caller, Down, Hello, MAX_FRAME, Role, frame, read_frame};
use super::{BEATS, handshake};

/// A connection that knocks have vouched for this many timeouts is broken, and not merely pausing.
const TIMEOUTS: u32 = 3;

/// Raised by a knock.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sign(Arc<AtomicBool>);

impl Sign {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Where to knock, and for whom.
#[derive(Clone, Debug)]
pub(crate) struct Door {
    pub hub: SocketAddr,
    pub key: JobKey,
    pub caller: Caller,
    pub liveness: Duration,
}

impl Door {
    fn knock(&self) -> io::Result<()> {
        let Self { hub, ref key, caller, liveness } = *self;
        let mut stream = handshake::dial(hub, key, liveness / 4)?;
        stream.write_all(&frame(&Hello { role: Role::Knock(caller), liveness }))?;
        // The hub closes the connection instead if it has given the caller up.
        read_frame::<Down>(&stream, MAX_FRAME).map(drop)
    }
}

/// Counts silent intervals, of which a timeout has [`BEATS`].
#[derive(Debug, Default)]
pub(crate) struct Vigil {
    pub sign: Sign,
    /// The hub's own end has none.
    pub door: Option<Door>,
    since_frame: u32,
    since_sign: u32,
}

impl Vigil {
    pub fn knocking(door: Door) -> Self {
        Self { door: Some(door), ..Self::default() }
    }

    pub fn heard(&mut self) {
        (self.since_frame, self.since_sign) = (0, 0);
    }

    /// Counts a silent interval, and returns whether to go on waiting.
    pub fn endures(&mut self) -> bool {
        let has_sign = self.sign.0.swap(false, Ordering::Relaxed);
        self.since_frame += 1;
        self.since_sign = if has_sign { 0 } else { self.since_sign + 1 };
        if let Some(door) = self.door.clone().filter(|_| self.since_frame >= BEATS / 4) {
            let sign = self.sign.clone();
            // With no thread to be had, there is only the old connection to hope for.
            let _ = thread::Builder::new().spawn(move || door.knock().map(|()| sign.raise()));
        }
        self.since_sign < BEATS && self.since_frame < TIMEOUTS * BEATS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knocks_extend_a_silence_but_not_for_ever() {
        let intervals = |knocks: u32| {
            let mut vigil = Vigil::default();
            (1..).find(|&interval| {
                if interval <= knocks {
                    vigil.sign.raise();
                }
                !vigil.endures()
            })
        };
        assert_eq!([0, 5, 1000].map(intervals), [BEATS, BEATS + 5, 3 * BEATS].map(Some));
    }
}
