//! A port's one completion queue, and the channel that a sleeper waits on.
//!
//! It is a basic queue, because Soft-RoCE's extended ones repeat completions.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use super::device::Device;
use super::library::{Handle, check};
use super::sys::{ibv_comp_channel, ibv_cq, ibv_wc};
use super::{locked, survey};

/// The most that one poll takes in: 256 KiB of copying.
const BATCH: usize = 32;

pub(super) struct Completions {
    pub queue: Handle<ibv_cq>,
    channel: Handle<ibv_comp_channel>,
    pub device: Arc<Device>,
    poll: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    /// An event has been asked for, and not yet read.
    is_armed: AtomicBool,
}

impl Completions {
    pub fn new(device: Arc<Device>, capacity: usize, rank: usize) -> io::Result<Arc<Self>> {
        let (verbs, context, operations) =
            (device.verbs, device.context.get(), device.operations());
        // Drivers give each CPU a vector, so the interrupt comes where the rank runs.
        let cpus = survey::own_cpus();
        let cpu = cpus.get(rank % cpus.len().max(1)).copied().unwrap_or(rank);
        let vector = (cpu % operations.num_comp_vectors.max(1) as usize) as c_int;
        let refused = |cause| locked::explain("a completion queue", &cause);
        // SAFETY: the fields drop in the order queue, channel, device.
        let (channel, queue) = unsafe {
            let made = (verbs.ibv_create_comp_channel)(context);
            let channel = Handle::new(made, verbs.ibv_destroy_comp_channel).map_err(refused)?;
            let made =
                (verbs.ibv_create_cq)(context, capacity as c_int, ptr::null_mut(), made, vector);
            (channel, Handle::new(made, verbs.ibv_destroy_cq).map_err(refused)?)
        };
        let poll = operations.poll_cq;
        let this = Self { queue, channel, device, poll, is_armed: false.into() };
        rustix::io::ioctl_fionbio(&this, true)?;
        Ok(Arc::new(this))
    }

    /// Appends some of what has completed.
    #[inline(always)]
    pub fn poll(&self, into: &mut Vec<ibv_wc>) {
        into.reserve(BATCH);
        // SAFETY: there is room for a batch, and it says how many it has filled. A queue that has
        // failed says so by an event.
        unsafe {
            let count =
                (self.poll)(self.queue.get(), BATCH as c_int, into.as_mut_ptr().add(into.len()));
            into.set_len(into.len() + count.max(0) as usize);
        }
    }

    /// Makes the channel silent until the next completion. Earlier ones must still be polled.
    pub fn arm(&self) -> io::Result<()> {
        let (verbs, mut queue) = (self.device.verbs, ptr::null_mut());
        // SAFETY: the channel doesn't block, and its one queue is alive.
        unsafe {
            if self.is_armed.swap(true, Relaxed) {
                if (verbs.ibv_get_cq_event)(self.channel.get(), &mut queue, &mut ptr::null_mut())
                    != 0
                {
                    return Ok(());
                }
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
            check((self.device.operations().req_notify_cq)(self.queue.get(), 0))
        }
    }
}

impl AsFd for Completions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}
