//! Asks every rank what it is waiting for, and puts the answers together.
//!
//! The text is bounded whatever the job's size: the ranks that matter most are shown first.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use rankwire_runtime::recovery::{RankSet, Snapshot};

use super::wait_graph::{cycles, needs};
use super::{Phase, RankState, Roster};
use crate::Rank;
use crate::control::wire::{BLOCKED_AFTER, Down, End};

/// A rank's control thread answers at once, even while the program computes.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An interrupt is passed on only after the inquiry.
const INTERRUPT_TIMEOUT: Duration = Duration::from_millis(500);
const RANKS_SHOWN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reason {
    Request,
    Deadlock,
    /// A terminal's Ctrl-C is ending the ranks too. What they reported earlier stands in for answers.
    Interrupt,
}

#[derive(Debug)]
pub(super) struct Inquiry {
    reason: Reason,
    number: u64,
    pub deadline: Instant,
    /// Who was dead, and who had ended, as it opened.
    dead: RankSet,
    ended: RankSet,
    awaited: RankSet,
    answers: BTreeMap<Rank, Snapshot>,
}

impl Roster {
    /// Leads to an [explanation](Self::take_explanation), unless one is on its way.
    pub fn inquire(&mut self, now: Instant) {
        self.open_inquiry(Reason::Request, now);
    }

    /// Leads to an explanation soon. It is empty if no rank is known to wait.
    pub fn inquire_on_interrupt(&mut self, now: Instant) {
        self.inquiry = None;
        self.open_inquiry(Reason::Interrupt, now);
    }

    pub(super) fn open_inquiry(&mut self, reason: Reason, now: Instant) {
        if self.inquiry.is_some() {
            return;
        }
        self.inquiries += 1;
        let is_interrupt = reason == Reason::Interrupt;
        // Ctrl-C may have killed a rank before the launcher noticed it.
        let is_victim =
            |state: &RankState| is_interrupt && state.end == Some(End::Signal(libc::SIGINT));
        let dead = self.ranks(|state| state.dead && !is_victim(state));
        let ended = self.ranks(|state| !state.dead && state.end.is_some() && !is_victim(state));
        let (mut awaited, mut answers) = (RankSet::default(), BTreeMap::new());
        if let Phase::Running = self.phase {
            self.announcements.push(Down::Explain(self.inquiries));
            for (rank, state) in self.states.iter().enumerate() {
                match &state.stall {
                    _ if dead.contains(rank) || ended.contains(rank) => {}
                    Some(stall) if is_interrupt => _ = answers.insert(rank, stall.snapshot.clone()),
                    _ => awaited.insert(rank),
                }
            }
        }
        let (number, deadline) =
            (self.inquiries, now + if is_interrupt { INTERRUPT_TIMEOUT } else { ANSWER_TIMEOUT });
        self.inquiry = Some(Inquiry { reason, number, deadline, dead, ended, awaited, answers });
        self.end_inquiry_if_over(now);
    }

    pub(super) fn take_answer(&mut self, rank: Rank, number: u64, answer: Snapshot, now: Instant) {
        if let Some(inquiry) = self.inquiry.as_mut().filter(|inquiry| inquiry.number == number)
            && inquiry.awaited.remove(rank)
        {
            inquiry.answers.insert(rank, answer);
        }
        self.end_inquiry_if_over(now);
    }

    pub(super) fn end_inquiry_if_over(&mut self, now: Instant) {
        let is_over = |it: &mut Inquiry| {
            it.deadline <= now || it.awaited.iter().all(|rank| !self.states[rank].connected)
        };
        if let Some(inquiry) = self.inquiry.take_if(is_over) {
            self.explanation = Some(self.explain(inquiry));
        }
    }

    pub fn take_explanation(&mut self) -> Option<String> {
        self.explanation.take()
    }

    fn explain(&self, inquiry: Inquiry) -> String {
        let Inquiry { reason, dead, ended, awaited, mut answers, .. } = inquiry;
        let needs = needs(&mut answers, self.states.len());
        let cycles = cycles(&needs);
        let needed: RankSet = needs.iter().flat_map(RankSet::iter).collect();

        let silence = match reason {
            Reason::Interrupt if answers.values().all(|answer| answer.waits.is_empty()) => {
                return String::new();
            }
            Reason::Interrupt => "no answer, so running or stopped",
            _ => "no answer, so stopped or cut off",
        };
        let mut text = String::new();
        if reason == Reason::Deadlock {
            let lasting = humantime::format_duration(BLOCKED_AFTER);
            let _ = writeln!(
                text,
                "Ranks have been blocked on each other for {lasting}. The job runs on."
            );
        }
        text.push_str("Who waits for whom:\n");
        for cycle in &cycles {
            let _ = writeln!(text, "  cycle: {}", describe_cycle(cycle));
        }
        let is_idle = |rank: &Rank| answers[rank].waits.is_empty() && !self.states[*rank].done;
        let idle = answers.keys().copied().filter(is_idle);
        let (wanted, unwanted) = idle.partition(|&rank| needed.contains(rank));
        let living = |chosen: fn(&RankState) -> bool| -> RankSet {
            let is_alive = |&rank: &Rank| !dead.contains(rank) && !ended.contains(rank);
            self.ranks(chosen).iter().filter(is_alive).collect()
        };
        let is_starting = !matches!(self.phase, Phase::Running);
        for (what, ranks) in [
            (silence, awaited),
            ("waited for, with nothing pending", wanted),
            ("nothing pending", unwanted),
            ("not yet in init", living(|state| !state.entered)),
            (
                "in init",
                if is_starting { living(|state| state.entered) } else { RankSet::default() },
            ),
            ("shutting down", living(|state| state.done)),
            ("ended", ended.clone()),
            ("dead", dead.clone()),
        ] {
            if !RankSet::is_empty(&ranks) {
                let _ = writeln!(text, "  {what}: {}", self.name(&ranks));
            }
        }

        answers.retain(|_, answer| *answer != Snapshot::default());
        let mut shown: Vec<_> = answers.keys().copied().collect();
        let in_cycles: RankSet = cycles.into_iter().flatten().collect();
        shown.sort_by_key(|&rank| (!in_cycles.contains(rank), !needed.contains(rank)));
        let hidden: RankSet = shown.drain(RANKS_SHOWN.min(shown.len())..).collect();
        shown.sort_unstable();
        shown.into_iter().for_each(|rank| self.describe(rank, &answers[&rank], &mut text));
        if !hidden.is_empty() {
            let _ = writeln!(text, "Not shown: {}", self.name(&hidden));
        }
        text
    }

    fn describe(&self, rank: Rank, answer: &Snapshot, text: &mut String) {
        let _ = writeln!(text, "Rank {rank} ({}):", self.states[rank].host);
        for wait in &answer.waits {
            let _ = match wait.on.is_empty() {
                true => writeln!(text, "  {}", wait.what),
                false => writeln!(text, "  {}: waiting for {}", wait.what, self.name(&wait.on)),
            };
        }
        for messages in &answer.unmatched {
            let _ = writeln!(text, "  unmatched: {messages}");
        }
    }
}

fn describe_cycle(cycle: &[Rank]) -> String {
    let mut steps: Vec<_> = cycle.iter().take(RANKS_SHOWN).map(Rank::to_string).collect();
    if cycle.len() > RANKS_SHOWN {
        steps.push(format!("({} more)", cycle.len() - RANKS_SHOWN));
    }
    format!("rank {} -> {}", steps.join(" -> "), cycle[0])
}
