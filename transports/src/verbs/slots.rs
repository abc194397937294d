//! Memory that is registered once and shared by all links: the shared receive queue's buffers, and
//! those that small transfers are copied through.
//!
//! A [`Slot`] can't be copied, so its bytes belong either to its holder or to the NIC.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{io, mem, ptr, slice};

use rdma_mummy_sys::{ibv_post_srq_recv, ibv_recv_wr, ibv_sge, ibv_srq, ibv_srq_init_attr};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::device::{Device, Handle, Registration, Use, check};
use super::limits::{BYTES, RECEIVES, SLOT, SPARES};
use super::locked;

/// Marks the id of a receive, whose other bits number its slot.
const RECEIVE: u64 = 1 << 63;

pub(super) struct Slot(usize);

struct Pages(*mut u8);

// SAFETY: a mapping belongs to the process.
unsafe impl Send for Pages {}

pub(super) struct Slots {
    pub queue: Handle<ibv_srq>,
    registration: Registration,
    pages: Pages,
    spare: Vec<Slot>,
    /// Taken from the receive queue, and not yet back in it.
    read: Vec<Slot>,
}

impl Slots {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so the mapping replaces nothing.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), BYTES, access, MapFlags::PRIVATE) };
        let pages = Pages(start?.cast());
        // SAFETY: the pages are dropped last, and are read only where the NIC has finished.
        let registration =
            unsafe { device.register_own(ptr::slice_from_raw_parts(pages.0, BYTES), Use::Sink) }
                .map_err(|cause| locked::explain("the message buffers", &cause))?;
        // SAFETY: zeros are valid attributes, and the registration keeps the domain.
        let queue = unsafe {
            let mut wanted: ibv_srq_init_attr = mem::zeroed();
            (wanted.attr.max_wr, wanted.attr.max_sge) = (RECEIVES as u32, 1);
            let made = (device.verbs.ibv_create_srq)(device.domain.get(), &mut wanted);
            Handle::new(made, device.verbs.ibv_destroy_srq)
        }
        .map_err(|cause| locked::explain("a shared receive queue", &cause))?;
        let spare = (RECEIVES..RECEIVES + SPARES).map(Slot).collect();
        let mut slots = Self { queue, registration, pages, spare, read: Vec::new() };
        (0..RECEIVES).try_for_each(|index| slots.receive_into(Slot(index)))?;
        Ok(slots)
    }

    /// A spare slot for a lane that holds `held`. No lane gets more than it leaves, so it takes
    /// many stopped peers to use them up.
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
        // SAFETY: the slot lies within the pages, and the NIC doesn't write to one that is held.
        unsafe { slice::from_raw_parts_mut(self.pages.0.add(slot.0 * SLOT), SLOT) }
    }

    /// Names the start of a slot to the NIC.
    #[inline]
    pub fn entry(&self, slot: &Slot, len: usize) -> ibv_sge {
        let addr = (self.pages.0 as usize + slot.0 * SLOT) as u64;
        ibv_sge { addr, length: len.min(SLOT) as u32, lkey: self.registration.local_key }
    }

    /// Keeps a slot for [`Self::receive_into_read`], so that the answer to its message leaves first.
    #[inline]
    pub fn note_read(&mut self, slot: Slot) {
        self.read.push(slot);
    }

    /// Gives the slots that have been read back to the shared receive queue.
    #[inline]
    pub fn receive_into_read(&mut self) -> io::Result<()> {
        while let Some(slot) = self.read.pop() {
            self.receive_into(slot)?;
        }
        Ok(())
    }

    fn receive_into(&mut self, slot: Slot) -> io::Result<()> {
        let mut entry = self.entry(&slot, SLOT);
        let (wr_id, next) = (RECEIVE | slot.0 as u64, ptr::null_mut());
        let mut request = ibv_recv_wr { wr_id, next, sg_list: &mut entry, num_sge: 1 };
        // SAFETY: the slot is registered, and nobody holds it until its completion.
        check(unsafe { ibv_post_srq_recv(self.queue.get(), &mut request, &mut ptr::null_mut()) })
    }

    /// The slot that a completion hands back, if it is that of a receive.
    #[inline]
    pub fn filled(id: u64) -> Option<Slot> {
        let index = (id ^ RECEIVE) as usize;
        (index < RECEIVES).then_some(Slot(index))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and its registration has ended.
        let _ = unsafe { mm::munmap(self.0.cast(), BYTES) };
    }
}
