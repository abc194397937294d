//! One thread's io_uring on the bulk socket: batched sends, and a multishot receive.
//!
//! The ring defers its work (`DEFER_TASKRUN`), so the kernel acts only while the owning thread is
//! inside one of these methods. At other times arrivals stay in the socket for any thread to take,
//! and the owner is not interrupted. Receive buffers are provided on the way in and taken back on
//! the way out, and sends finish before `send` returns. So between calls the kernel holds none of
//! our memory, and the thread may exit, or another may drop the ring, at any time.
#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::{BufRingEntry, Fd, RecvMsgOut};
use io_uring::{EnterFlags, IoUring, cqueue, opcode};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use socket2::SockAddr;

use super::marks::{self, CONTROL};
use super::protocol::{GsoBatch, Outbox};
use super::socket::{MAX_ARRIVAL, Outcome, Segmentation};

/// Arrivals taken in one call. Four full ones stay in the L2 cache until they are placed.
pub const BUFFERS: usize = 4;
const SUBMISSIONS: usize = 32;
const GROUP: u16 = 0;
/// Marks the receive's completions. A send's are marked with its index.
const RECEIVE: u64 = u64::MAX;

/// What a send points to while the kernel reads it.
struct SendMessage {
    to: SockAddr,
    part: libc::iovec,
    control: Segmentation,
    header: libc::msghdr,
}

pub struct Ring {
    ring: IoUring,
    provided: Provided,
    armed: bool,
    messages: Vec<SendMessage>,
    /// Says how much room an arrival's control messages get.
    layout: Box<libc::msghdr>,
}

// SAFETY: the pointers in `messages` are used only during `send`, those in `layout` are null, and
// `provided` owns its page. If another thread enters the ring, the kernel refuses it with an error.
unsafe impl Send for Ring {}

impl Ring {
    /// Opens a ring for the calling thread. Needs Linux 6.1.
    pub fn open() -> io::Result<Self> {
        let ring: IoUring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .build(SUBMISSIONS as u32)?;
        let provided = Provided::new()?;
        let address = provided.entries as u64;
        // SAFETY: the page is large enough and serves nothing else. The kernel pins it, so it
        // outlives our mapping.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(address, BUFFERS as u16, GROUP, 0)
        }?;
        // SAFETY: all zeros is an empty `msghdr`.
        let mut layout: Box<libc::msghdr> = Box::new(unsafe { std::mem::zeroed() });
        layout.msg_controllen = CONTROL as _;
        let mut opened = Self { ring, provided, armed: false, messages: Vec::new(), layout };
        // A sandbox may forbid this call alone.
        opened.enter(0, EnterFlags::empty())?;
        Ok(opened)
    }

    /// Hands each waiting arrival to `take`, with whether it bears a congestion mark, and counts them.
    /// With none, it makes no system call.
    pub fn receive(
        &mut self,
        socket: BorrowedFd<'_>,
        space: &mut [[u8; MAX_ARRIVAL]; BUFFERS],
        mut take: impl FnMut(&[u8], bool),
    ) -> io::Result<usize> {
        if !self.armed {
            let entry =
                opcode::RecvMsgMulti::new(Fd(socket.as_raw_fd()), &*self.layout, GROUP).build();
            // SAFETY: the entry points only to `layout`, which lives as long as the ring and is only read.
            unsafe { self.ring.submission().push(&entry.user_data(RECEIVE)) }
                .map_err(io::Error::other)?;
            self.armed = true;
        } else if !self.ring.submission().taskrun() {
            return Ok(0);
        }

        self.provided.offer(space);
        let entered = self.enter(0, EnterFlags::GETEVENTS);
        let (mut lens, mut count, mut failure) = ([0; BUFFERS], 0, None);
        for completion in self.ring.completion() {
            self.armed &= cqueue::more(completion.flags());
            if cqueue::buffer_select(completion.flags()).is_some() {
                // Buffers are used in the order in which they were offered.
                lens[count] = completion.result().max(0) as usize;
                count += 1;
            } else if completion.result() < 0 && completion.result() != -libc::ENOBUFS {
                failure = Some(io::Error::from_raw_os_error(-completion.result()));
            }
        }
        self.provided.take_back(count);

        for (buffer, &len) in space.iter().zip(&lens[..count]) {
            if let Ok(arrival) = RecvMsgOut::parse(&buffer[..len], &self.layout) {
                take(arrival.payload_data(), marks::is_marked(arrival.control_data()));
            }
        }
        entered.and(failure.map_or(Ok(count), Err))
    }

    /// Sends the first batches of the outbox in one system call, and appends what became of each.
    pub fn send(
        &mut self,
        socket: BorrowedFd<'_>,
        outbox: &Outbox,
        address: impl Fn(&GsoBatch) -> SocketAddr,
        outcomes: &mut Vec<Outcome>,
    ) -> io::Result<()> {
        let batches = &outbox.batches()[outcomes.len()..];
        let batches = &batches[..batches.len().min(SUBMISSIONS)];
        self.messages.clear();
        self.messages.extend(batches.iter().map(|batch| {
            let bytes = outbox.bytes(batch);
            SendMessage {
                to: address(batch).into(),
                part: libc::iovec { iov_base: bytes.as_ptr() as *mut _, iov_len: bytes.len() },
                control: Segmentation::new(batch.segment),
                // SAFETY: all zeros is an empty `msghdr`.
                header: unsafe { std::mem::zeroed() },
            }
        }));
        for (index, (message, batch)) in self.messages.iter_mut().zip(batches).enumerate() {
            message.header.msg_name = message.to.as_ptr() as *mut _;
            message.header.msg_namelen = message.to.len();
            message.header.msg_iov = &raw mut message.part;
            message.header.msg_iovlen = 1;
            if !batch.is_single() {
                message.header.msg_control = message.control.bytes().as_ptr() as *mut _;
                message.header.msg_controllen = message.control.bytes().len() as _;
            }
            let entry = opcode::SendMsg::new(Fd(socket.as_raw_fd()), &raw const message.header)
                .flags(libc::MSG_DONTWAIT as u32)
                .build();
            // SAFETY: with `MSG_DONTWAIT` the send ends within the call that submits it, while the
            // message and the outbox are borrowed. After an error the ring is never entered again.
            unsafe { self.ring.submission().push(&entry.user_data(index as u64)) }
                .map_err(io::Error::other)?;
        }

        // Waiting for events would also run the receive, which has no buffers now and would end.
        self.enter(0, EnterFlags::empty())?;
        let first = outcomes.len();
        outcomes.resize(first + batches.len(), Outcome::Gone);
        let mut open = batches.len();
        loop {
            for completion in self.ring.completion() {
                let index = completion.user_data() as usize;
                let Some(batch) = batches.get(index) else {
                    self.armed &= cqueue::more(completion.flags());
                    continue;
                };
                open -= 1;
                if completion.result() < 0 {
                    let error = Errno::from_raw_os_error(-completion.result());
                    outcomes[first + index] = Outcome::of_error(error, batch);
                }
            }
            if open == 0 {
                return Ok(());
            }
            self.enter(1, EnterFlags::GETEVENTS)?;
        }
    }

    fn enter(&mut self, wait_for: u32, flags: EnterFlags) -> io::Result<()> {
        loop {
            let queued = self.ring.submission().len() as u32;
            let submitter = self.ring.submitter();
            // SAFETY: no argument is passed, and each entry was vouched for when it was pushed.
            match unsafe { submitter.enter::<libc::sigset_t>(queued, wait_for, flags.bits(), None) }
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }
}

/// The page through which buffers are provided. It is empty while its tail equals `head`.
struct Provided {
    entries: *mut BufRingEntry,
    /// How many buffers the kernel has used, wrapping.
    head: u16,
}

impl Provided {
    const BYTES: usize = BUFFERS * size_of::<BufRingEntry>();

    fn new() -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice. It is shared so that a fork
        // can't part our view of it from the kernel's.
        let page = unsafe {
            rustix::mm::mmap_anonymous(ptr::null_mut(), Self::BYTES, access, MapFlags::SHARED)
        }?;
        Ok(Self { entries: page.cast(), head: 0 })
    }

    /// `take_back` must follow while `space` is still borrowed.
    fn offer(&mut self, space: &mut [[u8; MAX_ARRIVAL]; BUFFERS]) {
        for (id, buffer) in space.iter_mut().enumerate() {
            // SAFETY: the index is within the page, which the kernel reads only when entered.
            let entry = unsafe { &mut *self.entries.add((usize::from(self.head) + id) % BUFFERS) };
            entry.set_addr(buffer.as_mut_ptr() as u64);
            entry.set_len(MAX_ARRIVAL as u32);
            entry.set_bid(id as u16);
        }
        self.set_tail(self.head.wrapping_add(BUFFERS as u16));
    }

    fn take_back(&mut self, used: usize) {
        self.head = self.head.wrapping_add(used as u16);
        self.set_tail(self.head);
    }

    fn set_tail(&mut self, tail: u16) {
        // SAFETY: `entries` is the start of the page, and the tail is an aligned field within it.
        let field = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(self.entries).cast_mut()) };
        field.store(tail, Ordering::Release);
    }
}

impl Drop for Provided {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing refers to it any more.
        let _ = unsafe { rustix::mm::munmap(self.entries.cast(), Self::BYTES) };
    }
}
