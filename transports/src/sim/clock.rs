//! Virtual time as programs see it, and the queue of all events other than packets.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use rankwire_runtime::Rank;

use super::{Incident, Network};

pub(super) enum Due {
    Turn(Rank),
    Wake(Waker),
    /// The control channel has something for every rank.
    News,
    Incident(Incident),
}

/// A time, and a serial number that keeps ties in order.
pub(super) type Entry = (Duration, u64);

#[derive(Default)]
pub(super) struct EventQueue {
    pub entries: BTreeMap<Entry, Due>,
    serial: u64,
}

/// A simulated program's view of its simulation.
#[derive(Clone)]
pub struct Clock {
    pub(super) network: Network,
    pub(super) events: Rc<RefCell<EventQueue>>,
}

impl Clock {
    /// The virtual time since the start.
    pub fn now(&self) -> Duration {
        self.network.elapsed()
    }

    /// Waits as a program that computes would: its engine runs on meanwhile.
    pub fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Unpin + use<> {
        self.sleep_until(self.now() + time)
    }

    /// Waits until a virtual time since the start.
    pub fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Unpin + use<> {
        let (clock, mut entry) = (self.clone(), None);
        poll_fn(move |context| {
            if clock.now() >= time {
                return Poll::Ready(());
            }
            let wake = Due::Wake(context.waker().clone());
            if let Some(earlier) = entry.replace(clock.schedule(time, wake)) {
                clock.cancel(earlier);
            }
            Poll::Pending
        })
    }

    /// Makes something happen as soon as this program next waits or returns.
    pub fn cause(&self, incident: Incident) {
        self.schedule(self.now(), Due::Incident(incident));
    }

    /// The network, for its counters. Break it only through [`cause`](Self::cause).
    pub fn network(&self) -> &Network {
        &self.network
    }

    pub(super) fn schedule(&self, time: Duration, due: Due) -> Entry {
        let mut events = self.events.borrow_mut();
        events.serial += 1;
        let entry = (time, events.serial);
        events.entries.insert(entry, due);
        entry
    }

    pub(super) fn cancel(&self, entry: Entry) {
        self.events.borrow_mut().entries.remove(&entry);
    }
}
