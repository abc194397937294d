//! Fair reader-writer locks in remote memory, which take one round trip when they are free.
//!
//! A lock is two counters: of the requests and of the releases, each with the exclusive ones in its
//! low half and the shared ones in its high half. A request waits for the releases of those before
//! it that it conflicts with. The counters may wrap, since they are only compared for equality.

use std::thread;
use std::time::Duration;

use rankwire::{Communicator, Rank, Window};

use crate::prelude::*;

/// A waiter first asks again at once, this many times: a short holder needs three round trips.
const EAGER_TRIES: u32 = 16;
/// After that it sleeps, so that it costs the owner little and leaves its core to the holder.
const NAP: Duration = Duration::from_micros(50);

const REQUESTS: usize = 0;
const RELEASES: usize = 1;

/// The value is what it adds to a counter.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub(super) enum Mode {
    Exclusive = 1,
    Shared = 1 << 32,
}

pub(super) struct Locks {
    counters: Window<u64>,
    wire: Communicator,
}

impl Locks {
    pub fn new(wire: &Communicator) -> Result<Self> {
        Ok(Self { counters: wire.window(vec![0; 2]).wait()?, wire: wire.clone() })
    }

    pub fn acquire(&self, owner: Rank, mode: Mode) -> Result {
        let read_releases = || self.counters.fetch_add(owner, RELEASES, 0);
        let request = self.counters.fetch_add(owner, REQUESTS, mode as u64);
        let mut releases = read_releases();
        let earlier = request.wait()?;
        let conflicting = if mode == Mode::Shared { u32::MAX.into() } else { u64::MAX };
        let mut tries = 0;
        while (releases.wait()? ^ earlier) & conflicting != 0 {
            if tries < EAGER_TRIES {
                tries += 1;
            } else {
                thread::sleep(NAP);
            }
            serve_others(&self.wire)?;
            releases = read_releases();
        }
        Ok(())
    }

    pub fn release(&self, owner: Rank, mode: Mode) -> Result {
        self.counters.fetch_add(owner, RELEASES, mode as u64).wait()?;
        Ok(())
    }

    pub fn close(self) -> Result {
        self.counters.close().wait()?;
        Ok(())
    }
}

/// Makes progress once. Accesses to a rank's own part end without that, so a loop of them could
/// keep the access that it waits for from being served.
pub(super) fn serve_others(wire: &Communicator) -> Result {
    wire.try_probe(wire.rank(), 0)?;
    Ok(())
}
