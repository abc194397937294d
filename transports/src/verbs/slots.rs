//! Memory that is registered once: the receive buffers, which each link adds to, and the spare slots
//! that small transfers are copied through.
//!
//! A [`Slot`] can't be copied, so its bytes belong either to its holder or to the NIC.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{io, mem, ptr, slice};

use rustix::mm::{self, MapFlags, ProtFlags};

use super::device::{Device, Registration, Use};
use super::library::{Handle, check};
use super::locked;
use super::sizes::{SLOT, SPARES};
use super::sys::{ibv_recv_wr, ibv_sge, ibv_srq, ibv_srq_init_attr};

/// Marks the id of a receive, whose other bits number its slot.
const RECEIVE: u64 = 1 << 63;

pub(super) struct Slot(usize);

struct Pages {
    address: usize,
    len: usize,
}

/// Some slots that nobody has yet.
pub(super) struct Batch {
    registration: Registration,
    pages: Pages,
}

/// The receive queue of all links, where the NIC has such a thing.
pub(super) struct SharedQueue {
    pub queue: Handle<ibv_srq>,
    device: Arc<Device>,
}

#[derive(Default)]
pub(super) struct Slots {
    /// Each slot's address and key.
    places: Vec<(usize, u32)>,
    batches: Vec<Batch>,
    spare: Vec<Slot>,
}

impl Batch {
    pub fn new(device: &Arc<Device>, count: usize) -> io::Result<Self> {
        let (len, access) = (count * SLOT, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so the mapping replaces nothing.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE)? };
        let pages = Pages { address: start.expose_provenance(), len };
        let registration = (device.register((pages.address, len), Use::Sink))
            .map_err(|cause| locked::explain("the message buffers", &cause))?;
        Ok(Self { registration, pages })
    }
}

impl SharedQueue {
    pub fn new(device: &Arc<Device>, capacity: usize) -> io::Result<Arc<Self>> {
        // SAFETY: zeros are valid attributes, and the device is dropped after the queue.
        let queue = unsafe {
            let mut wanted: ibv_srq_init_attr = mem::zeroed();
            (wanted.max_wr, wanted.max_sge) = (capacity as u32, 1);
            let made = (device.verbs.ibv_create_srq)(device.domain.get(), &mut wanted);
            Handle::new(made, device.verbs.ibv_destroy_srq)?
        };
        Ok(Arc::new(Self { queue, device: device.clone() }))
    }

    #[inline]
    pub fn receive_into(&self, slot: Slot, slots: &Slots) -> io::Result<()> {
        let post = self.device.operations().post_srq_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the slot is registered, and nobody holds it until its completion.
        slots.lend(slot, |request| unsafe { post(self.queue.get(), request, &mut ptr::null_mut()) })
    }
}

impl Slots {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let mut slots = Self::default();
        slots.spare = slots.add(Batch::new(device, SPARES)?);
        Ok(slots)
    }

    pub fn add(&mut self, batch: Batch) -> Vec<Slot> {
        let (first, Pages { address, len }) = (self.places.len(), &batch.pages);
        let starts = (*address..address + len).step_by(SLOT);
        self.places.extend(starts.map(|start| (start, batch.registration.local_key)));
        self.batches.push(batch);
        (first..self.places.len()).map(Slot).collect()
    }

    /// A spare slot for a lane that holds `held`. No lane gets more than it leaves, so it takes
    /// many silent peers to use them up.
    #[inline]
    pub fn take(&mut self, held: usize) -> Option<Slot> {
        (held < self.spare.len().min(SPARES / 4)).then(|| self.spare.pop()).flatten()
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.spare.push(slot);
    }

    #[inline]
    pub fn bytes(&mut self, slot: &Slot) -> &mut [u8] {
        let start = ptr::with_exposed_provenance_mut(self.places[slot.0].0);
        // SAFETY: the slot lies within a batch, and the NIC doesn't write to one that is held.
        unsafe { slice::from_raw_parts_mut(start, SLOT) }
    }

    /// Names the start of a slot to the NIC.
    #[inline]
    pub fn entry(&self, slot: &Slot, len: usize) -> ibv_sge {
        let (address, lkey) = self.places[slot.0];
        ibv_sge { addr: address as u64, length: len.min(SLOT) as u32, lkey }
    }

    /// Has `post` give the slot to a receive queue.
    #[inline]
    pub fn lend(&self, slot: Slot, post: impl FnOnce(&mut ibv_recv_wr) -> i32) -> io::Result<()> {
        let mut entry = self.entry(&slot, SLOT);
        let (wr_id, next) = (RECEIVE | slot.0 as u64, ptr::null_mut());
        check(post(&mut ibv_recv_wr { wr_id, next, sg_list: &mut entry, num_sge: 1 }))
    }

    /// The slot that a completion hands back, if it is that of a receive.
    #[inline]
    pub fn filled(id: u64) -> Option<Slot> {
        (id & RECEIVE != 0).then_some(Slot((id ^ RECEIVE) as usize))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and its registration has ended.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}
