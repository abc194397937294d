//! Decides whether the other end of a control connection is alive.
//!
//! TCP doubles its retransmission timeout while the network is down, so a connection may stay silent
//! for as long again afterwards. A caller that hears no heartbeat therefore sends a liveness *probe*:
//! a short new connection, which shows both ends that the other is alive.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rankwire_runtime::transport::JobKey;

use super::wire::{Caller, Down, Hello, MAX_FRAME, Role, frame, read_frame};
use super::{BEATS, handshake};

/// After this many liveness timeouts a silent connection is broken, even if probes succeed.
const TIMEOUTS: u32 = 3;

/// Raised by a probe that succeeds.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProbeFlag(Arc<AtomicBool>);

impl ProbeFlag {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Where to send a probe, and for which connection.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub hub: SocketAddr,
    pub key: JobKey,
    pub caller: Caller,
    pub liveness: Duration,
}

impl Probe {
    fn send(&self) -> io::Result<()> {
        let Self { hub, ref key, caller, liveness } = *self;
        let mut stream = handshake::dial(hub, key, liveness / 4)?;
        stream.write_all(&frame(&Hello { role: Role::Probe(caller), liveness }))?;
        // The hub closes the connection instead if it has declared the caller lost.
        read_frame::<Down>(&stream, MAX_FRAME).map(drop)
    }
}

/// Counts silent intervals, of which a timeout has [`BEATS`].
#[derive(Debug, Default)]
pub(crate) struct Heartbeat {
    pub probed: ProbeFlag,
    /// `None` at the hub, which only answers probes.
    pub probe: Option<Probe>,
    since_frame: u32,
    since_probe: u32,
}

impl Heartbeat {
    pub fn probing(probe: Probe) -> Self {
        Self { probe: Some(probe), ..Self::default() }
    }

    pub fn heard(&mut self) {
        (self.since_frame, self.since_probe) = (0, 0);
    }

    /// Counts a silent interval, and returns whether to go on waiting.
    pub fn count_silence(&mut self) -> bool {
        let was_probed = self.probed.0.swap(false, Ordering::Relaxed);
        self.since_frame += 1;
        self.since_probe = if was_probed { 0 } else { self.since_probe + 1 };
        if let Some(probe) = self.probe.clone().filter(|_| self.since_frame >= BEATS / 4) {
            let probed = self.probed.clone();
            // If no thread can be started, this probe is skipped.
            let _ = thread::Builder::new().spawn(move || probe.send().map(|()| probed.raise()));
        }
        self.since_probe < BEATS && self.since_frame < TIMEOUTS * BEATS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_extend_a_silence_but_not_for_ever() {
        let intervals = |probes: u32| {
            let mut heartbeat = Heartbeat::default();
            (1..).find(|&interval| {
                if interval <= probes {
                    heartbeat.probed.raise();
                }
                !heartbeat.count_silence()
            })
        };
        assert_eq!([0, 5, 1000].map(intervals), [BEATS, BEATS + 5, 3 * BEATS].map(Some));
    }
}
