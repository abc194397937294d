//! Waiting on macOS: kqueue, and a timer in a kqueue of its own.
//!
//! Unlike epoll, kqueue tells of a failure only through a filter that is in use. A descriptor that
//! is watched for nothing fails unnoticed until it is watched again.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{io, ptr};

use libc::{
    EV_ADD, EV_DELETE, EV_EOF, EV_ONESHOT, EVFILT_READ, EVFILT_TIMER, EVFILT_WRITE, kevent,
};
use rustix::io::{Errno, FdFlags, fcntl_setfd};

use super::{BATCH, Interest, Ready};

const BLANK: kevent =
    kevent { ident: 0, filter: 0, flags: 0, fflags: 0, data: 0, udata: ptr::null_mut() };

/// A level-triggered set of descriptors, itself readable while any of them is ready.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        let queue = rustix::event::kqueue::kqueue()?;
        fcntl_setfd(&queue, FdFlags::CLOEXEC)?;
        Ok(Self(queue))
    }

    /// Starts watching a descriptor.
    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.modify(fd, token, interest)
    }

    /// Changes a watched descriptor's token and interest.
    pub fn modify(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        let ident = fd.as_fd().as_raw_fd() as usize;
        let udata = ptr::without_provenance_mut(token as usize);
        // Deleted and not disabled, since another kqueue refuses even a disabled write filter.
        for (filter, wanted) in [(EVFILT_READ, interest.read), (EVFILT_WRITE, interest.write)] {
            let flags = if wanted { EV_ADD } else { EV_DELETE };
            self.change(kevent { ident, filter, flags, udata, ..BLANK })?;
        }
        Ok(())
    }

    /// Stops watching a descriptor.
    pub fn remove(&self, fd: impl AsFd) -> io::Result<()> {
        self.modify(fd, 0, Interest::NONE)
    }

    /// Appends the descriptors that are ready now.
    pub fn check(&self, ready: &mut Vec<Ready>) -> io::Result<()> {
        self.collect(Some(&libc::timespec { tv_sec: 0, tv_nsec: 0 }), ready)
    }

    /// Sleeps until a descriptor is ready, and appends those that are.
    pub fn wait(&self, ready: &mut Vec<Ready>) -> io::Result<()> {
        self.collect(None, ready)
    }

    /// Deleting what is not there is no error.
    fn change(&self, change: kevent) -> io::Result<()> {
        match self.call(&[change], &mut [], None) {
            Err(Errno::NOENT) if change.flags == EV_DELETE => Ok(()),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// A descriptor that is ready both ways is appended twice.
    fn collect(&self, timeout: Option<&libc::timespec>, ready: &mut Vec<Ready>) -> io::Result<()> {
        let mut events = [BLANK; BATCH];
        let count = self.call(&[], &mut events, timeout)?;
        ready.extend(events[..count].iter().map(|&kevent { filter, flags, udata, .. }| Ready {
            token: udata.addr() as u64,
            read: filter == EVFILT_READ,
            write: filter == EVFILT_WRITE,
            // The end of the input may still have bytes before it, and a read will find it.
            broken: filter == EVFILT_WRITE && flags & EV_EOF != 0,
        }));
        Ok(())
    }

    fn call(
        &self,
        changes: &[kevent],
        events: &mut [kevent],
        timeout: Option<&libc::timespec>,
    ) -> Result<usize, Errno> {
        rustix::io::retry_on_intr(|| {
            // SAFETY: each pointer and length describes its slice, and the timeout is null or
            // borrowed. The kernel only stores `udata`, and drops a filter when its descriptor closes.
            let count = unsafe {
                libc::kevent(
                    self.0.as_raw_fd(),
                    changes.as_ptr(),
                    changes.len() as libc::c_int,
                    events.as_mut_ptr(),
                    events.len() as libc::c_int,
                    timeout.map_or(ptr::null(), ptr::from_ref),
                )
            };
            usize::try_from(count)
                .map_err(|_| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
        })
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is readable from a given time until it is set again. Nobody collects its
/// event, so that stays pending.
#[derive(Debug)]
pub struct Alarm(Poller);

impl Alarm {
    /// An alarm that is not set.
    pub fn new() -> io::Result<Self> {
        Poller::new().map(Self)
    }

    /// Rings after `delay`, or never, in place of any earlier setting.
    pub fn set(&self, delay: Option<Duration>) -> io::Result<()> {
        let timer = kevent { filter: EVFILT_TIMER, ..BLANK };
        self.0.change(kevent { flags: EV_DELETE, ..timer })?;
        let Some(delay) = delay else { return Ok(()) };
        self.0.change(kevent {
            flags: EV_ADD | EV_ONESHOT,
            // "Critical" keeps the system from delaying it in order to save power.
            fflags: libc::NOTE_NSECONDS | libc::NOTE_CRITICAL,
            data: delay.as_nanos().try_into().map_err(io::Error::other)?,
            ..timer
        })
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
