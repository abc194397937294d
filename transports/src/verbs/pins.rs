//! Registering users' memory, within the limit on locked memory.
//!
//! Memory that Rankwire allocated is [lasting](rankwire_runtime::transport::lasting): it is
//! registered whole, and stays so until it is freed or its room is needed. Any other can be freed
//! unseen, so its pin ends with its message. A key is used only while its memory is on loan, so a pin
//! may outlive the loan for the moment that a worker takes to end it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{mem, process};

use rankwire_runtime::transport::lasting::{self, Allocation};

use super::device::{Device, Registration, Use};
use super::locked;
use super::workers::{Workers, lock};

/// Registering and deregistering take two system calls and some tens of microseconds, in which
/// this much can be copied several times.
pub(super) const WORTH_REGISTERING: usize = 32 << 10;
/// A message of this size takes 20 us at 100 Gbit, which is what one more registration costs.
pub(super) const WORTH_STRIPING: usize = 256 << 10;
/// Pinning this much takes about 80 us, at 16 us and 0.06 ns a byte. More goes to a worker.
const QUICK: usize = 1 << 20;
/// A NIC holds only so many registrations, for all of its host's ranks.
const MOST_KEPT: usize = 256;

/// A bit for each of this rank's ports.
pub(super) type Ports = u16;
pub(super) const HOME: Ports = 1;

/// An address and a length.
pub(super) type Extent = (usize, usize);

pub(super) fn extent(bytes: *const [u8]) -> Extent {
    (bytes.expose_provenance(), bytes.len())
}

pub(super) struct Pins {
    devices: Vec<Arc<Device>>,
    /// The bytes that may be locked in all, and those that still may.
    capacity: usize,
    room: Arc<AtomicUsize>,
    /// The allocations own the pins.
    kept: Mutex<Vec<(Weak<Allocation>, Weak<Pin>)>>,
    clock: AtomicU64,
    /// One thread, so that a pin ends before the next that needs its room begins.
    worker: Arc<Workers>,
    /// Called when a worker has settled a pin.
    notify: Arc<dyn Fn() + Send + Sync>,
}

/// Some of the room, given back when dropped.
pub(super) struct Charge(Arc<AtomicUsize>, usize);

/// A stretch of memory that is registered with some of the ports, or is about to be.
pub(super) struct Pin {
    /// By port.
    registrations: OnceLock<Vec<Option<Registration>>>,
    _charge: Charge,
    last_use: AtomicU64,
    /// Ends it, if that is slow.
    worker: Option<Arc<Workers>>,
    process: u32,
}

impl Pins {
    pub fn new(
        devices: Vec<Arc<Device>>,
        capacity: usize,
        notify: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            devices,
            capacity,
            room: Arc::new(capacity.into()),
            kept: Mutex::default(),
            clock: 0.into(),
            worker: Workers::new(1),
            notify: Arc::new(notify),
        })
    }

    /// The pin of a message, which may not be settled yet.
    pub fn message(&self, bytes: Extent, purpose: Use, ports: Ports) -> Option<Arc<Pin>> {
        let kept = self.kept(bytes).filter(|pin| !pin.has_failed());
        kept.or_else(|| {
            self.start(bytes, purpose, ports).or_else(|| self.narrow(bytes, purpose, ports))
        })
        .filter(|pin| !pin.has_failed())
    }

    /// Where there is no room for stripes, there may be for one port.
    fn narrow(&self, bytes: Extent, purpose: Use, ports: Ports) -> Option<Arc<Pin>> {
        (ports != HOME).then(|| self.start(bytes, purpose, HOME))?
    }

    /// A settled pin on the home port, for a chunk of an access.
    pub fn chunk(&self, bytes: Extent, purpose: Use) -> Option<Arc<Pin>> {
        let is_ready = |pin: &Arc<Pin>| pin.on(0).is_some();
        let own = || (bytes.1 <= QUICK).then(|| self.start(bytes, purpose, HOME))?;
        self.kept(bytes).filter(is_ready).or_else(own).filter(is_ready)
    }

    /// Takes as long as it takes, and so does dropping the result.
    pub fn window(&self, bytes: Extent) -> Option<(Registration, Charge)> {
        let charge = self.charge(self.cost(bytes, HOME)?)?;
        Some((self.devices[0].register(bytes, Use::Window).ok()?, charge))
    }

    /// Takes room, from kept pins that nothing uses if need be.
    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        while self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_err() {
            (bytes <= self.capacity && self.evict()).then_some(())?;
        }
        Some(Charge(self.room.clone(), bytes))
    }

    fn kept(&self, (address, len): Extent) -> Option<Arc<Pin>> {
        // A child could never read it.
        if self.devices[0].verbs.withholds_pages {
            return None;
        }
        let allocation = lasting::find(address, len)?;
        let known = allocation.kept(self.id()).and_then(|kept| kept.downcast().ok());
        let pin = known.or_else(|| self.keep(&allocation))?;
        pin.last_use.store(self.clock.fetch_add(1, Relaxed), Relaxed);
        Some(pin)
    }

    fn keep(&self, allocation: &Arc<Allocation>) -> Option<Arc<Pin>> {
        let whole = allocation.extent();
        let all = Ports::MAX >> (Ports::BITS as usize - self.devices.len());
        let ports = if whole.1 >= WORTH_STRIPING { all } else { HOME };
        lock(&self.kept).retain(|(_, pin)| pin.strong_count() > 0);
        let is_full = lock(&self.kept).len() >= MOST_KEPT;
        (!is_full || self.evict()).then_some(())?;
        let start = self.start(whole, Use::Messages, ports);
        let pin = start.or_else(|| self.narrow(whole, Use::Messages, ports))?;
        allocation.keep(self.id(), Some(pin.clone()));
        lock(&self.kept).push((Arc::downgrade(allocation), Arc::downgrade(&pin)));
        Some(pin)
    }

    /// Ends the kept pin that has been idle the longest. Returns whether there was one.
    fn evict(&self) -> bool {
        let mut kept = lock(&self.kept);
        let idle = kept.iter().enumerate().filter(|(_, (_, pin))| pin.strong_count() == 1);
        let ages =
            idle.filter_map(|(at, (_, pin))| Some((pin.upgrade()?.last_use.load(Relaxed), at)));
        let Some((_, oldest)) = ages.min() else { return false };
        kept.swap_remove(oldest).0.upgrade().inspect(|it| it.keep(self.id(), None));
        true
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.room).addr()
    }

    /// The room that it takes, if it may be registered at all.
    fn cost(&self, (address, len): Extent, ports: Ports) -> Option<usize> {
        let page = locked::page_size();
        // A child would fault on whatever else lies in a withheld page.
        let is_allowed = !self.devices[0].verbs.withholds_pages || (address | len) % page == 0;
        let pages = (address % page + len).next_multiple_of(page);
        is_allowed.then_some(pages * ports.count_ones() as usize)
    }

    fn start(&self, bytes: Extent, purpose: Use, ports: Ports) -> Option<Arc<Pin>> {
        let is_slow = bytes.1 * ports.count_ones() as usize > QUICK;
        let pin = Arc::new(Pin {
            registrations: OnceLock::new(),
            _charge: self.charge(self.cost(bytes, ports)?)?,
            last_use: 0.into(),
            worker: is_slow.then(|| self.worker.clone()),
            process: process::id(),
        });
        let settle = move |pin: &Pin, devices: &[Arc<Device>]| {
            let register = |(port, device): (usize, &Arc<Device>)| {
                (ports >> port & 1 == 1).then(|| device.register(bytes, purpose).ok())?
            };
            pin.registrations.get_or_init(|| devices.iter().enumerate().map(register).collect());
        };
        if is_slow {
            let (pin, devices, notify) =
                (Arc::downgrade(&pin), self.devices.clone(), self.notify.clone());
            self.worker.run(move || {
                pin.upgrade().inspect(|pin| settle(pin, &devices));
                notify();
            });
        } else {
            settle(&pin, &self.devices);
        }
        Some(pin)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        let kept = mem::take(&mut *lock(&self.kept));
        let allocations = kept.iter().filter_map(|(allocation, _)| allocation.upgrade());
        allocations.for_each(|allocation| allocation.keep(self.id(), None));
    }
}

impl Pin {
    pub fn is_settled(&self) -> bool {
        self.registrations.get().is_some()
    }

    pub fn on(&self, port: usize) -> Option<&Registration> {
        self.registrations.get()?.get(port)?.as_ref()
    }

    fn has_failed(&self) -> bool {
        self.is_settled() && self.on(0).is_none()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let Some(registrations) = self.registrations.take() else { return };
        match &self.worker {
            // A child of `fork` that frees a buffer would end its parent's registration.
            _ if self.process != process::id() => mem::forget(registrations),
            Some(worker) => worker.run(move || drop(registrations)),
            None => {}
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_add(self.1, Relaxed);
    }
}
