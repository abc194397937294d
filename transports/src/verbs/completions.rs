//! The one completion queue of all links, and the channel that a sleeper waits on.
//!
//! It always has room for every request that could be posted, since an overrun is fatal. It is a
//! basic queue, because Soft-RoCE's extended ones repeat completions.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{io, ptr};

use rdma_mummy_sys::{ibv_comp_channel, ibv_cq, ibv_poll_cq, ibv_req_notify_cq, ibv_wc};

use super::device::{Device, Handle, check};
use super::limits::{DEPTH, RECEIVES};
use super::locked;

/// The most that one poll takes in: 256 KiB of copying.
const BATCH: usize = 32;
/// The queue starts with room for this many links, in 280 KiB, and doubles.
const FIRST_LINKS: usize = 32;

pub(super) struct Completions {
    pub queue: Handle<ibv_cq>,
    channel: Handle<ibv_comp_channel>,
    device: Arc<Device>,
    capacity: usize,
    links: usize,
    /// An event has been asked for, and not yet read.
    is_armed: bool,
}

fn entries(links: usize) -> usize {
    RECEIVES + links * 2 * DEPTH
}

impl Completions {
    pub fn new(device: &Arc<Device>, ranks: usize) -> io::Result<Self> {
        let (verbs, context) = (device.verbs, device.context.get());
        let capacity = entries(ranks.min(FIRST_LINKS)).min(device.max_completions);
        let refused = |cause| locked::explain("a completion queue", &cause);
        // SAFETY: the fields drop in the order queue, channel, device.
        let (channel, queue) = unsafe {
            let made = (verbs.ibv_create_comp_channel)(context);
            let channel = Handle::new(made, verbs.ibv_destroy_comp_channel).map_err(refused)?;
            let made = (verbs.ibv_create_cq)(context, capacity as c_int, ptr::null_mut(), made, 0);
            (channel, Handle::new(made, verbs.ibv_destroy_cq).map_err(refused)?)
        };
        let this =
            Self { queue, channel, device: device.clone(), capacity, links: 0, is_armed: false };
        rustix::io::ioctl_fionbio(&this, true)?;
        Ok(this)
    }

    /// Makes room for the requests of one more link.
    pub fn admit_link(&mut self) -> io::Result<()> {
        if entries(self.links + 1) > self.capacity {
            let capacity = entries(2 * self.links).min(self.device.max_completions);
            if entries(self.links + 1) > capacity {
                return Err(io::Error::other(format!(
                    "{} has completion queues for only {} peers; use another transport",
                    self.device.choice.port.device, self.links
                )));
            }
            // SAFETY: the queue is alive, and nobody is polling it.
            check(unsafe {
                (self.device.verbs.ibv_resize_cq)(self.queue.get(), capacity as c_int)
            })
            .map_err(|cause| locked::explain("a longer completion queue", &cause))?;
            self.capacity = capacity;
        }
        self.links += 1;
        Ok(())
    }

    /// Fills `into` with what has completed, unless it holds something already.
    #[inline]
    pub fn poll(&mut self, into: &mut Vec<ibv_wc>) {
        if into.is_empty() {
            into.reserve(BATCH);
            // SAFETY: there is room for a batch, and it says how many it has filled. A queue that
            // has failed says so by an event.
            unsafe {
                let count = ibv_poll_cq(self.queue.get(), BATCH as c_int, into.as_mut_ptr());
                into.set_len(count.max(0) as usize);
            }
        }
    }

    /// Makes the channel silent until the next completion. Earlier ones must still be polled.
    pub fn arm(&mut self) -> io::Result<()> {
        let (verbs, mut queue) = (self.device.verbs, ptr::null_mut());
        // SAFETY: the channel doesn't block, and its one queue is alive.
        unsafe {
            if self.is_armed {
                if (verbs.ibv_get_cq_event)(self.channel.get(), &mut queue, &mut ptr::null_mut())
                    != 0
                {
                    return Ok(());
                }
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
            self.is_armed = true;
            check(ibv_req_notify_cq(self.queue.get(), 0))
        }
    }
}

impl AsFd for Completions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}
