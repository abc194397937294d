//! One timeline for all ranks, written where the hub is.
//!
//! Ranks send what they have recorded over the control channel as the job runs. So hosts need no
//! shared disk, and a rank that is killed loses only its last moments. The hub measures each host's
//! clock against its own, and a thread beside it writes the file. The hub also carries heartbeats
//! and death notices, so it never waits for the disk.

mod clocks;
mod file;
mod timeline;

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use rankwire_runtime::node::monotonic;

use crate::control::trace::{Enrolment, Piece};
use crate::control::wire::{Down, clip};
use crate::{Rank, system};
use clocks::Offset;
use file::TraceFile;
use timeline::{Entry, Timeline};

/// Round trips to another clock before its ranks start. The first few meet cold caches.
const FIRST_SAMPLES: u32 = 16;
/// Nanoseconds between later ones, in which clocks drift by at most 10 us.
const SAMPLE_PERIOD: u64 = 90_000_000;
/// Pieces that may wait for the disk: 110 MiB if all are full, or twice the default budget's events.
const BACKLOG: usize = 16 << 10;

/// Does nothing until a rank enrols. Dropping it completes the file.
#[derive(Default)]
pub(crate) struct Collector {
    writer: Option<(SyncSender<Entry>, JoinHandle<()>)>,
    /// Those that are not the hub's own, by their identity.
    clocks: HashMap<String, Clock>,
    ranks: HashMap<Rank, Enrolled>,
    lost: u64,
}

#[derive(Default)]
struct Clock {
    offset: Offset,
    samples: u32,
    asked_at: u64,
}

struct Enrolled {
    clock: String,
    may_start: bool,
}

impl Collector {
    /// Returns the answer, if the piece has one.
    pub fn take(&mut self, rank: Rank, piece: Piece) -> Option<Down> {
        let now = monotonic();
        match piece {
            Piece::Enrolment(enrolment) => match self.enrol(rank, &enrolment) {
                Ok(()) => self.admit(rank),
                Err(error) => Some(Down::Refused(clip(error.to_string()))),
            },
            Piece::Echo(asked, answer) => {
                let (clock, sample) = (self.clock(rank)?, Offset::measure(asked, answer, now));
                if clock.samples == 0 {
                    clock.offset = sample;
                }
                clock.offset.improve(sample);
                clock.samples = clock.samples.saturating_add(1);
                self.admit(rank)
            }
            piece => {
                let offset = self.clock(rank).map(|clock| clock.offset).unwrap_or_default();
                self.write(Entry::Piece(rank, offset, piece));
                let clock =
                    self.clock(rank).filter(|clock| now > clock.asked_at + SAMPLE_PERIOD)?;
                clock.asked_at = now;
                Some(Down::AskTime(monotonic()))
            }
        }
    }

    /// Notes the deaths among the hub's announcements.
    pub fn note_deaths(&mut self, announcements: &[Down]) {
        for announcement in announcements {
            if let Down::Dead(rank, cause) = announcement {
                self.write(Entry::Died(*rank, monotonic(), cause.clone()));
            }
        }
    }

    fn enrol(&mut self, rank: Rank, enrolment: &Enrolment) -> io::Result<()> {
        let Enrolment { directory, size, host, program, clock } = enrolment;
        if self.writer.is_none() {
            let file = TraceFile::create(directory.as_ref(), *size, program)?;
            let timeline = Timeline::new(file, monotonic());
            let (sender, entries) = mpsc::sync_channel(BACKLOG);
            let thread = thread::Builder::new().name("rankwire-trace".into());
            self.writer = Some((sender, thread.spawn(move || write_all(timeline, &entries))?));
        }
        if *clock != system::clock_identity() {
            self.clocks.entry(clock.clone()).or_default();
        }
        self.ranks.insert(rank, Enrolled { clock: clock.clone(), may_start: false });
        self.write(Entry::Enrolled(rank, host.clone()));
        Ok(())
    }

    fn clock(&mut self, rank: Rank) -> Option<&mut Clock> {
        self.clocks.get_mut(&self.ranks.get(&rank)?.clock)
    }

    /// Lets a rank that waits for it start, once its clock is known well enough.
    fn admit(&mut self, rank: Rank) -> Option<Down> {
        let is_known = self.clock(rank).is_none_or(|clock| clock.samples >= FIRST_SAMPLES);
        let enrolled = self.ranks.get_mut(&rank).filter(|enrolled| !enrolled.may_start)?;
        enrolled.may_start = is_known;
        Some(if is_known { Down::Traced } else { Down::AskTime(monotonic()) })
    }

    fn write(&mut self, entry: Entry) {
        if let Some((sender, _)) = &self.writer
            && let Err(mpsc::TrySendError::Full(_)) = sender.try_send(entry)
        {
            self.lost += 1;
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let Some((sender, thread)) = self.writer.take() else { return };
        drop(sender);
        let _ = thread.join();
        if self.lost > 0 {
            let _ = writeln!(
                io::stderr(),
                "rankwire: the trace lacks {} pieces, because its disk was too slow; \
                 choose a local one, or lower RANKWIRE_TRACE_EVENTS",
                self.lost
            );
        }
    }
}

/// A full disk ends the trace, and not the job.
fn write_all(mut timeline: Timeline, entries: &Receiver<Entry>) {
    let mut write = || {
        while let Ok(first) = entries.recv() {
            let mut waiting = [first].into_iter().chain(entries.try_iter().take(BACKLOG));
            waiting.try_for_each(|entry| timeline.add(entry))?;
            timeline.flush(monotonic())?;
        }
        timeline.finish()
    };
    if let Err(error) = write() {
        let _ = writeln!(io::stderr(), "rankwire: the trace is cut short: {error}");
    }
}
