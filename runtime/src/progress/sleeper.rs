//! What the progress thread sleeps on.

use std::io;
use std::time::Duration;

use super::handover::Bell;
use crate::engine::Wires;
use crate::os::{Alarm, Interest, Poller, Ready};

pub(super) struct Sleeper {
    everything: Poller,
    /// Nested, so that one call stops or resumes watching all transports.
    transports: Poller,
    alarm: Alarm,
}

impl Sleeper {
    pub fn new(wires: &Wires) -> io::Result<Self> {
        let (everything, transports, alarm) = (Poller::new()?, Poller::new()?, Alarm::new()?);
        for descriptor in wires.transports().filter_map(|transport| transport.descriptor()) {
            transports.add(descriptor, 0, Interest::READ)?;
        }
        everything.add(&transports, 0, Interest::READ)?;
        everything.add(&alarm, 0, Interest::READ)?;
        Ok(Self { everything, transports, alarm })
    }

    pub fn sleep(&self, ready: &mut Vec<Ready>) {
        ready.clear();
        self.everything.wait(ready).expect("the progress thread's descriptors are open");
    }
}

impl Bell for Sleeper {
    fn watch(&self, descriptors: bool) {
        let interest = if descriptors { Interest::READ } else { Interest::NONE };
        self.everything.modify(&self.transports, 0, interest).expect("the transports are watched");
    }

    fn set_alarm(&self, delay: Option<Duration>) {
        self.alarm.set(delay).expect("the alarm's descriptor is open");
    }
}
