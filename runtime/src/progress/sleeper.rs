//! What the progress thread sleeps on.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::handover::Bell;
use crate::base::os::{Alarm, Interest, Poller, Ready};
use crate::transport::TransportTable;

pub(super) struct Sleeper {
    poller: Poller,
    transports: Vec<OwnedFd>,
    alarm: Alarm,
}

impl Sleeper {
    pub fn new(transports: &TransportTable) -> io::Result<Self> {
        let (poller, alarm) = (Poller::new()?, Alarm::new()?);
        let descriptors = transports.iter().filter_map(|transport| transport.descriptor());
        let watched =
            descriptors.map(|fd| fd.try_clone_to_owned()).collect::<io::Result<Vec<_>>>()?;
        watched.iter().try_for_each(|fd| poller.add(fd, 0, Interest::READ))?;
        poller.add(&alarm, 0, Interest::READ)?;
        Ok(Self { poller, transports: watched, alarm })
    }

    pub fn sleep(&self, ready: &mut Vec<Ready>) {
        ready.clear();
        self.poller.wait(ready).expect("the progress thread's descriptors are open");
    }
}

impl Bell for Sleeper {
    fn watch(&self, descriptors: bool) {
        let interest = if descriptors { Interest::READ } else { Interest::NONE };
        for fd in &self.transports {
            self.poller.modify(fd, 0, interest).expect("the transports are watched");
        }
    }

    fn set_alarm(&self, delay: Option<Duration>) {
        self.alarm.set(delay).expect("the alarm's descriptor is open");
    }
}
