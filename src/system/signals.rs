//! Catches signals for a while, and then handles them as before.
//!
//! tokio's and signal-hook's handlers stay for good, which leaves the signals ignored. Any number of
//! catchers may exist at once, on any runtimes, and each sees every signal that it asked for.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{io, mem, ptr};

use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What the handler needs of one signal.
struct Slot {
    arrivals: AtomicU32,
    /// The program's own handler, which is still called.
    earlier: AtomicUsize,
    earlier_takes_info: AtomicBool,
    /// A handler that was installed during an earlier catch calls ours in turn.
    is_calling_earlier: AtomicBool,
}

static SLOTS: [Slot; 32] = [const {
    Slot {
        arrivals: AtomicU32::new(0),
        earlier: AtomicUsize::new(libc::SIG_DFL),
        earlier_takes_info: AtomicBool::new(false),
        is_calling_earlier: AtomicBool::new(false),
    }
}; 32];

/// For each signal that is caught, how many catchers want it, and the action to restore.
static CAUGHT: Mutex<BTreeMap<c_int, (usize, libc::sigaction)>> = Mutex::new(BTreeMap::new());

/// The handler writes to the first. It is never closed, since a handler may be running at any time.
static BELL: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();
/// The catcher that hears the bell tells the others.
static RUNG: Notify = Notify::const_new();

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(slot) = SLOTS.get(signal as usize) else { return };
    slot.arrivals.fetch_add(1, SeqCst);
    if let Some((bell, _)) = BELL.get() {
        // If it is full, it is ringing already.
        let _ = rustix::io::write(bell, &[0]);
    }
    let earlier = slot.earlier.load(SeqCst);
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&earlier)
        || slot.is_calling_earlier.swap(true, SeqCst)
    {
        return;
    }
    // SAFETY: `sigaction` gave this address as the signal's handler, and its flags gave the form.
    unsafe {
        match slot.earlier_takes_info.load(SeqCst) {
            true => mem::transmute::<usize, Handler>(earlier)(signal, info, context),
            false => mem::transmute::<usize, extern "C" fn(c_int)>(earlier)(signal),
        }
    }
    slot.is_calling_earlier.store(false, SeqCst);
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it.
    unsafe {
        let mut current = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current
    }
}

/// Whether this process ignores a signal, as under `nohup`.
pub(crate) fn ignores(signal: Signal) -> bool {
    action(signal.as_raw()).sa_sigaction == libc::SIG_IGN
}

fn install(signal: c_int) -> io::Result<()> {
    let mut caught = CAUGHT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((catchers, _)) = caught.get_mut(&signal) {
        *catchers += 1;
        return Ok(());
    }
    let (earlier, slot) = (action(signal), &SLOTS[signal as usize]);
    slot.earlier_takes_info.store(earlier.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
    slot.earlier.store(earlier.sa_sigaction, SeqCst);
    let mut ours = earlier;
    ours.sa_sigaction = handle as Handler as usize;
    ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    // SAFETY: the handler has the form that the flags say, and uses only atomics and `write`.
    if unsafe { libc::sigaction(signal, &ours, ptr::null_mut()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    caught.insert(signal, (1, earlier));
    Ok(())
}

fn uninstall(signal: c_int) {
    let mut caught = CAUGHT.lock().unwrap_or_else(PoisonError::into_inner);
    let Some((catchers, earlier)) = caught.remove(&signal) else { return };
    if catchers > 1 {
        caught.insert(signal, (catchers - 1, earlier));
    } else if action(signal).sa_sigaction == handle as Handler as usize {
        // SAFETY: it is the action that the signal had before.
        unsafe { libc::sigaction(signal, &earlier, ptr::null_mut()) };
    }
}

/// Catches some signals until it is dropped. The default catches none.
#[derive(Default)]
pub(crate) struct Catcher {
    /// Each with the arrivals that have been reported.
    signals: Vec<(Signal, u32)>,
    bell: Option<tokio::net::UnixStream>,
}

impl Catcher {
    /// Call it inside a tokio runtime.
    pub fn new(signals: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let catch = || {
            let ends = UnixStream::pair()?;
            ends.0.set_nonblocking(true)?;
            ends.1.set_nonblocking(true)?;
            let bell = tokio::net::UnixStream::from_std(BELL.get_or_init(|| ends).1.try_clone()?)?;
            let mut catcher = Self { signals: Vec::new(), bell: Some(bell) };
            for signal in signals {
                let seen = SLOTS[signal.as_raw() as usize].arrivals.load(SeqCst);
                install(signal.as_raw())?;
                catcher.signals.push((signal, seen));
            }
            io::Result::Ok(catcher)
        };
        catch().map_err(|error| io::Error::other(format!("cannot catch signals: {error}")))
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Signal {
        let Some(bell) = &mut self.bell else { return std::future::pending().await };
        let mut rings = [0; 64];
        loop {
            let rung = RUNG.notified();
            for (signal, seen) in &mut self.signals {
                let arrivals = SLOTS[signal.as_raw() as usize].arrivals.load(SeqCst);
                if mem::replace(seen, arrivals) != arrivals {
                    return *signal;
                }
            }
            tokio::select! {
                _ = bell.read(&mut rings) => RUNG.notify_waiters(),
                () = rung => {}
            }
        }
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        self.signals.iter().for_each(|(signal, _)| uninstall(signal.as_raw()));
    }
}
