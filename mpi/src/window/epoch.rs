//! When a window may be accessed, and when the accesses have ended: fences, locks, and the epochs
//! of post, start, complete and wait.

use std::collections::BTreeMap;
use std::sync::atomic::{Ordering, fence};

use rankwire::{Message, Rank, Request, Tag};

use super::locks::{Mode, serve_others};
use super::{WINDOWS, Win, get};
use crate::group;
use crate::prelude::*;

const POSTED: Tag = 1;
const COMPLETED: Tag = 2;
/// Accesses to shared memory need no progress, but what a loop of them waits for may.
const FLUSHES_PER_POLL: u32 = 32;

#[derive(Default)]
pub(super) struct Epochs {
    is_fenced: bool,
    /// The targets of passive epochs, each with its lock unless `MPI_MODE_NOCHECK` spared that.
    locked: BTreeMap<Rank, Option<Mode>>,
    /// The targets of `MPI_Win_start`, sorted.
    started: Option<Vec<Rank>>,
    /// The completions that have not come since `MPI_Win_post`.
    posted: Option<Vec<Request<Message<Vec<u8>>>>>,
    flushes_since_poll: u32,
}

impl Epochs {
    #[inline(always)]
    pub fn is_open(&self, target: Rank) -> bool {
        let is_started = |targets: &Vec<_>| targets.binary_search(&target).is_ok();
        self.is_fenced
            || self.locked.contains_key(&target)
            || self.started.as_ref().is_some_and(is_started)
    }

    pub fn check_open(&self, target: Rank) -> Result {
        if self.is_open(target) {
            return Ok(());
        }
        fail!(MPI_ERR_RMA_SYNC, "no fence, lock or start has opened rank {target}'s window");
    }

    pub fn check_closed(&self) -> Result {
        if !self.locked.is_empty() || self.started.is_some() || self.posted.is_some() {
            fail!(MPI_ERR_RMA_SYNC, "a lock, start or post of this window has not been ended");
        }
        Ok(())
    }

    fn check_locked(&self, target: Option<Rank>) -> Result {
        match target {
            Some(target) if !self.locked.contains_key(&target) => {
                fail!(MPI_ERR_RMA_SYNC, "rank {target}'s window is not locked")
            }
            None if self.locked.is_empty() => fail!(MPI_ERR_RMA_SYNC, "no rank's window is locked"),
            _ => Ok(()),
        }
    }
}

impl Win {
    /// Waits until the accesses to one target, or to all, no longer use the program's memory.
    fn release_buffers(&self, target: Option<Rank>) -> Result {
        if !self.has_asked.load(Ordering::Relaxed) {
            return Ok(());
        }
        let under_way = &mut *lock(&self.under_way);
        let accesses = match target {
            Some(target) => under_way.remove(&target).unwrap_or_default(),
            None => std::mem::take(under_way).into_values().flatten().collect(),
        };
        // Every one is waited for, even after a failure.
        accesses.into_iter().map(Operation::wait).fold(Ok(()), Result::and)
    }

    /// Waits until they have taken effect too.
    pub(super) fn finish_accesses(&self, target: Option<Rank>) -> Result {
        fence(Ordering::SeqCst);
        if !self.has_asked.load(Ordering::Relaxed) {
            return Ok(());
        }
        let flushed =
            target.map_or_else(|| self.bytes.flush_all(), |target| self.bytes.flush(target));
        self.release_buffers(target)?;
        Ok(flushed.wait()?)
    }

    fn flush(&self, target: Option<Rank>, wait: fn(&Self, Option<Rank>) -> Result) -> Result {
        self.epochs().check_locked(target)?;
        wait(self, target)?;
        let is_due = self.shared.is_none() || {
            let flushes = &mut self.epochs().flushes_since_poll;
            *flushes = (*flushes + 1) % FLUSHES_PER_POLL;
            *flushes == 0
        };
        if is_due { serve_others(&self.wire) } else { Ok(()) }
    }

    /// Counts a flush that has nothing to wait for and owes no poll. Returns whether it is one.
    #[inline(always)]
    fn skips_flush(&self, target: Rank) -> bool {
        let mut epochs = self.epochs();
        let skips = self.shared.is_some()
            && !self.has_asked.load(Ordering::Relaxed)
            && epochs.flushes_since_poll + 1 < FLUSHES_PER_POLL
            && epochs.locked.contains_key(&target);
        epochs.flushes_since_poll += u32::from(skips);
        skips
    }

    fn lock(&self, target: Rank, mode: Mode, assertions: c_int) -> Result {
        if self.epochs().locked.contains_key(&target) {
            fail!(MPI_ERR_RMA_SYNC, "this rank has already locked rank {target}'s window");
        }
        let mode = (assertions & MPI_MODE_NOCHECK == 0).then_some(mode);
        mode.map(|mode| self.locks.acquire(target, mode)).transpose()?;
        let mut epochs = self.epochs();
        epochs.locked.insert(target, mode);
        epochs.is_fenced = false;
        Ok(())
    }

    fn unlock(&self, target: Rank) -> Result {
        self.flush(Some(target), Self::finish_accesses)?;
        let mode = self.epochs().locked.remove(&target).flatten();
        mode.map_or(Ok(()), |mode| self.locks.release(target, mode))
    }

    fn signal(&self, ranks: &[Rank], tag: Tag) -> Result {
        Ok(ranks.iter().try_for_each(|&rank| self.wire.send_slice::<u8>(rank, tag, &[]))?)
    }
}

fn with_target(win: MPI_Win, rank: c_int, act: impl FnOnce(&Win, Rank) -> Result) -> Result {
    let win = get(win)?;
    win.target(rank)?.map_or(Ok(()), |target| act(&win, target))
}

#[inline(always)]
fn skips_flush(win: MPI_Win, rank: c_int) -> bool {
    WINDOWS.with(win.0, |win| win.skips_flush(rank as Rank)) == Some(true)
}

fn not_posted() -> Error {
    Error::new(MPI_ERR_RMA_SYNC, "MPI_Win_post has not been called")
}

export!(
    fn MPI_Win_fence(assertions: c_int, win: MPI_Win) -> Result {
        let win = get(win)?;
        win.epochs().check_closed()?;
        win.finish_accesses(None)?;
        win.wire.barrier().wait()?;
        win.epochs().is_fenced = assertions & MPI_MODE_NOSUCCEED == 0;
        Ok(())
    }

    fn MPI_Win_lock(kind: c_int, rank: c_int, assertions: c_int, win: MPI_Win) -> Result {
        let mode = match kind {
            MPI_LOCK_EXCLUSIVE => Mode::Exclusive,
            MPI_LOCK_SHARED => Mode::Shared,
            _ => fail!(MPI_ERR_LOCKTYPE, "{kind} is not MPI_LOCK_EXCLUSIVE or MPI_LOCK_SHARED"),
        };
        with_target(win, rank, |win, target| win.lock(target, mode, assertions))
    }

    fn MPI_Win_unlock(rank: c_int, win: MPI_Win) -> Result {
        with_target(win, rank, Win::unlock)
    }

    fn MPI_Win_lock_all(assertions: c_int, win: MPI_Win) -> Result {
        let win = get(win)?;
        (0..win.wire.size()).try_for_each(|target| win.lock(target, Mode::Shared, assertions))
    }

    fn MPI_Win_unlock_all(win: MPI_Win) -> Result {
        let win = get(win)?;
        win.flush(None, Win::finish_accesses)?;
        (0..win.wire.size()).try_for_each(|target| win.unlock(target))
    }

    fn MPI_Win_flush(rank: c_int, win: MPI_Win) -> Result {
        if skips_flush(win, rank) {
            fence(Ordering::SeqCst);
            return Ok(());
        }
        with_target(win, rank, |win, target| win.flush(Some(target), Win::finish_accesses))
    }

    fn MPI_Win_flush_all(win: MPI_Win) -> Result {
        get(win)?.flush(None, Win::finish_accesses)
    }

    fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) -> Result {
        if skips_flush(win, rank) {
            return Ok(());
        }
        with_target(win, rank, |win, target| win.flush(Some(target), Win::release_buffers))
    }

    fn MPI_Win_flush_local_all(win: MPI_Win) -> Result {
        get(win)?.flush(None, Win::release_buffers)
    }

    fn MPI_Win_sync(win: MPI_Win) -> Result {
        serve_others(&get(win)?.wire)?;
        fence(Ordering::SeqCst);
        Ok(())
    }

    fn MPI_Win_post(origins: MPI_Group, _assertions: c_int, win: MPI_Win) -> Result {
        let win = get(win)?;
        let origins = group::get(origins)?.ranks_in(&win.wire)?;
        match &mut win.epochs().posted {
            Some(_) => fail!(MPI_ERR_RMA_SYNC, "the last MPI_Win_post has not been waited for"),
            posted => {
                *posted = Some(origins.iter().map(|&it| win.wire.recv(it, COMPLETED)).collect())
            }
        }
        win.signal(&origins, POSTED)
    }

    fn MPI_Win_start(targets: MPI_Group, _assertions: c_int, win: MPI_Win) -> Result {
        let win = get(win)?;
        let mut targets = group::get(targets)?.ranks_in(&win.wire)?;
        if win.epochs().started.is_some() {
            fail!(MPI_ERR_RMA_SYNC, "the last MPI_Win_start has not been completed");
        }
        targets.sort_unstable();
        for &target in &targets {
            win.wire.recv_slice::<u8>(target, POSTED, &mut [])?;
        }
        let mut epochs = win.epochs();
        (epochs.started, epochs.is_fenced) = (Some(targets), false);
        Ok(())
    }

    fn MPI_Win_complete(win: MPI_Win) -> Result {
        let win = get(win)?;
        let Some(targets) = win.epochs().started.take() else {
            fail!(MPI_ERR_RMA_SYNC, "MPI_Win_start has not been called");
        };
        win.finish_accesses(None)?;
        win.signal(&targets, COMPLETED)
    }

    fn MPI_Win_wait(win: MPI_Win) -> Result {
        let completions = get(win)?.epochs().posted.take().ok_or_else(not_posted)?;
        Ok(completions.into_iter().try_for_each(|completion| completion.wait().map(drop))?)
    }

    fn MPI_Win_test(win: MPI_Win, is_over: Ptr<c_int>) -> Result {
        let win = get(win)?;
        let posted = &mut win.epochs().posted;
        let completions = posted.as_mut().ok_or_else(not_posted)?;
        while let Some(completion) = completions.last_mut().and_then(Request::test) {
            completions.pop();
            completion?;
        }
        is_over.set(posted.take_if(|completions| completions.is_empty()).is_some().into())
    }
);
