//! Waiting on Linux: epoll and timerfd.
//!
//! `mio` has no level-triggered mode, and `polling` adds several system calls to each look.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::retry_on_intr;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::{BATCH, Interest, Ready};

const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// A level-triggered set of descriptors, itself readable while any of them is ready.
#[derive(Debug)]
pub struct Poller(OwnedFd);

impl Poller {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// Starts watching a descriptor.
    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::add(&self.0, fd, EventData::new_u64(token), flags(interest))?)
    }

    /// Changes a watched descriptor's token and interest.
    pub fn modify(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.0, fd, EventData::new_u64(token), flags(interest))?)
    }

    /// Stops watching a descriptor. Closing it is not enough while a forked child holds a copy.
    pub fn remove(&self, fd: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.0, fd)?)
    }

    /// Appends the descriptors that are ready now.
    pub fn check(&self, ready: &mut Vec<Ready>) -> io::Result<()> {
        self.collect(Some(&ZERO), ready)
    }

    /// Sleeps until a descriptor is ready, and appends those that are.
    pub fn wait(&self, ready: &mut Vec<Ready>) -> io::Result<()> {
        self.collect(None, ready)
    }

    fn collect(&self, timeout: Option<&Timespec>, ready: &mut Vec<Ready>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); BATCH];
        Ok(retry_on_intr(|| {
            let (events, _) = epoll::wait(&self.0, &mut space, timeout)?;
            ready.extend(events.iter().map(|&epoll::Event { flags, data, .. }| Ready {
                token: data.u64(),
                read: flags.contains(EventFlags::IN),
                write: flags.contains(EventFlags::OUT),
                broken: flags.intersects(EventFlags::ERR | EventFlags::HUP),
            }));
            Ok(())
        })?)
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn flags(interest: Interest) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, interest.read);
    flags.set(EventFlags::OUT, interest.write);
    flags
}

/// A descriptor that is readable from a given time until it is set again.
#[derive(Debug)]
pub struct Alarm(OwnedFd);

impl Alarm {
    /// An alarm that is not set.
    pub fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?))
    }

    /// Rings after `delay`, or never, in place of any earlier setting.
    pub fn set(&self, delay: Option<Duration>) -> io::Result<()> {
        // To the kernel, a delay of zero means never.
        let it_value = match delay.map(|delay| delay.max(Duration::from_nanos(1))) {
            Some(delay) => delay.try_into().map_err(io::Error::other)?,
            None => ZERO,
        };
        let once = Itimerspec { it_interval: ZERO, it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
        Ok(())
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
