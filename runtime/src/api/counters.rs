//! Reading this process's counters.

use super::Communicator;
use crate::observe::Counters;

impl Communicator {
    /// Reads this process's counters. They cover all communicators, and never fall.
    ///
    /// It holds up communication for a system call or two for each peer, so call it between phases
    /// and not for each message.
    pub fn counters(&self) -> Counters {
        self.shared().look(|engine, now| Counters {
            waiting: engine.protocol.port.observer.waited(now),
            peers: engine.protocol.port.peer_counters(&engine.transports),
        })
    }
}
