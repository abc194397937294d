//! Which of a job's failures came first, and how to say it.
//!
//! One failure usually causes others, and news of those may well come first. So each rank reports
//! the last error that a peer caused it, and one that had none is blamed before one that had. Among
//! equals, the earliest sign decides.

use std::time::{Duration, Instant};

use rankwire_runtime::recovery::{RankSet, Setback};

use super::{RankState, Roster};
use crate::control::wire::{End, clip};
use crate::{ErrorKind, Rank};

/// The status of a Rust program whose main thread panicked.
pub(super) const PANIC_STATUS: i32 = 101;

/// An error that is older than this is not the cause of the rank's end.
const RECENT: Duration = Duration::from_secs(5);

/// An abort this soon after a panic began to unwind is taken to follow from it.
const UNWINDING: Duration = Duration::from_millis(250);

/// Why a job failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub rank: Option<Rank>,
    pub cause: String,
    pub exit_code: u8,
    /// The least is the first cause.
    order: (Trigger, Instant),
}

impl Failure {
    pub(super) fn of_job(cause: String, exit_code: u8, now: Instant) -> Self {
        Self { rank: None, cause, exit_code, order: (Trigger::Nothing, now) }
    }
}

/// What a failure follows from, the likeliest first cause first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trigger {
    Nothing,
    /// The rank needed a peer that had left, or was unwinding.
    Leaving,
    /// The rank had done its part, and `shutdown` told it of trouble.
    Shutdown,
    Death,
}

/// What a rank has said that may explain its end.
#[derive(Debug, Default)]
pub(super) struct Signs {
    /// The last one before the rank left, and the last one after.
    setbacks: [Option<(Setback, Instant)>; 2],
    pub panic: Option<Panic>,
    pub failing: Option<Failing>,
}

#[derive(Debug)]
pub(super) struct Panic {
    pub message: String,
    pub at: Instant,
    pub unwinds_at: Option<Instant>,
}

/// The rank has called `exit` with a failure.
#[derive(Debug)]
pub(super) struct Failing {
    pub code: i32,
    pub reason: Option<String>,
    pub at: Instant,
}

impl RankState {
    pub(super) fn note_setback(&mut self, setback: Setback, now: Instant) {
        let at = now.checked_sub(setback.age).unwrap_or(now);
        self.signs.setbacks[usize::from(self.left.is_some())] = Some((setback, at));
    }

    pub(super) fn note_leaving(&mut self, now: Instant) {
        if self.left.is_none() {
            self.forget_old_setback(now);
            self.left = Some(now);
        }
    }

    fn forget_old_setback(&mut self, now: Instant) {
        self.signs.setbacks[usize::from(self.left.is_some())].take_if(|(_, at)| *at + RECENT < now);
    }

    fn setbacks(&self) -> [Option<&Setback>; 2] {
        self.signs.setbacks.each_ref().map(|it| it.as_ref().map(|(setback, _)| setback))
    }

    /// Returns what the rank's peers are told, and its failure.
    pub(super) fn judge(&mut self, rank: Rank, mut end: End, now: Instant) -> (String, Failure) {
        let failing = self.signs.failing.take();
        if let (Some(failing), End::Code(code)) = (&failing, &mut end) {
            // An exit handler may have failed in turn.
            *code = failing.code;
        }
        let half_ended = self.half_ended.unwrap_or(now);
        let panic = self.signs.panic.take_if(|panic| match end {
            End::Code(PANIC_STATUS) => true,
            End::Signal(libc::SIGABRT) => {
                panic.unwinds_at.is_none_or(|at| half_ended <= at + UNWINDING)
            }
            _ => false,
        });
        let signs = [panic.as_ref().map(|it| it.at), failing.as_ref().map(|it| it.at)];
        let first_sign = signs.into_iter().flatten().fold(half_ended, Instant::min);
        self.forget_old_setback(first_sign);

        let cause = clip(match (&panic, &end) {
            (Some(Panic { message, unwinds_at: Some(_), .. }), End::Signal(_)) => {
                format!("{end} just after it {message}")
            }
            (Some(panic), _) => panic.message.clone(),
            (None, End::Code(0)) if self.entered => format!("{end} without leaving the job"),
            (None, End::Code(0)) => format!("{end} without joining the job"),
            (None, _) => end.to_string(),
        });
        let [early, late] = self.setbacks();
        let detail = match (failing.and_then(|failing| failing.reason), early.or(late)) {
            (Some(reason), _) => format!(": {reason}"),
            (None, Some(setback)) if panic.is_none() => format!(" after {}", setback.text),
            _ => String::new(),
        };
        let trigger = match [early, late].map(|setback| setback.map(|it| it.kind)) {
            kinds if kinds.contains(&Some(ErrorKind::PeerDied)) => Trigger::Death,
            [Some(ErrorKind::PeerLeft | ErrorKind::Panicked), _] => Trigger::Leaving,
            [None, Some(_)] => Trigger::Shutdown,
            _ => Trigger::Nothing,
        };
        let failure = Failure {
            rank: Some(rank),
            cause: format!("rank {rank} ({}) {cause}{detail}", self.host),
            exit_code: end.exit_code().max(1),
            order: (trigger, first_sign),
        };
        (cause, failure)
    }
}

impl Roster {
    /// The first cause so far. If that goes back to a rank that went without failing, it says so.
    pub fn failure(&self) -> Option<Failure> {
        let is_excused = |rank: Rank| self.keep_going && self.states[rank].excused;
        let failures = self.failures.iter().filter(|failure| !failure.rank.is_some_and(is_excused));
        let mut first = failures.clone().min_by_key(|failure| failure.order)?;
        let Some(rank) = first.rank else { return Some(first.clone()) };

        // The peer that caused its error may have gone because of another peer in turn.
        let [early, late] = self.states[rank].setbacks();
        let (mut next, mut root, mut seen) = (early.or(late), None, RankSet::from_iter([rank]));
        while let Some(&Setback { kind, peer: Some(peer), .. }) = next
            && kind != ErrorKind::Mismatch
            && !seen.contains(peer)
        {
            seen.insert(peer);
            let [early, late] = self.states[peer].setbacks();
            let earlier = failures.clone().find(|it| it.rank == Some(peer) && late.is_none());
            first = earlier.unwrap_or(first);
            (next, root) = (early, (earlier.is_none() && early.is_none()).then_some((peer, kind)));
        }
        let mut failure = first.clone();
        if let Some((root, kind)) = root
            && let Some(fault_of) = self.fault_of(root, kind)
        {
            let host = &self.states[root].host;
            failure.cause = format!("rank {root} ({host}) {fault_of}, and then {}", failure.cause);
        }
        Some(failure)
    }

    /// How a rank that did not fail gave a peer an error of this kind, if it is to blame for that.
    fn fault_of(&self, rank: Rank, kind: ErrorKind) -> Option<&str> {
        let state = &self.states[rank];
        let has_left_well =
            |state: &&RankState| state.left.is_some() && state.setbacks()[0].is_none();
        // If most ranks left without an error, the one that still needed them is at fault.
        let is_odd = 2 * self.states.iter().filter(has_left_well).count() < self.states.len();
        match kind {
            _ if state.excused => None,
            _ if state.hurried => Some("exited in the middle of its work"),
            ErrorKind::PeerLeft if is_odd => Some("left the job"),
            ErrorKind::Panicked => state.signs.panic.as_ref().map(|panic| &*panic.message),
            _ => None,
        }
    }

    /// The ranks that still run, and had done their part before anything went wrong. No failure
    /// concerns them, and they may be writing their results.
    pub fn finished(&self) -> RankSet {
        let failed: RankSet = self.failures.iter().filter_map(|failure| failure.rank).collect();
        self.ranks(|state| {
            let culprit = state.setbacks()[0].and_then(|setback| setback.peer);
            state.done_in_time
                && !state.dead
                && state.end.is_none()
                && !culprit.is_some_and(|peer| failed.contains(peer))
        })
    }
}
