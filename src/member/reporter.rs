//! Sends a rank's timeline to the hub at intervals, and once more as it exits.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{env, io, thread};

use rankwire_runtime::node::{Batch, Node, monotonic};

use super::Sender;
use crate::control::trace::{Enrolment, Piece, Pulse};
use crate::control::wire::Up;
use crate::system;

/// How much of its timeline a killed rank may lose. Above 100 ranks it is a millisecond for each, so
/// that the hub gets no more than 1000 batches a second.
const INTERVAL: Duration = Duration::from_millis(100);
/// An event or a row takes at most 64 bytes, and a control frame holds 8 KiB.
const PER_FRAME: usize = 120;
/// Linux's own limit, and half of a frame.
const MAX_PATH: usize = 4096;
/// However large the job, a rank may keep this many events.
const MIN_EVENTS: usize = 100;

/// The request to be traced into `directory`.
pub(crate) fn enrol(directory: &Path, size: usize) -> io::Result<Up> {
    if directory.as_os_str().len() > MAX_PATH {
        return Err(io::Error::other(format!("RANKWIRE_TRACE is longer than {MAX_PATH} bytes")));
    }
    let words: Vec<_> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    Ok(Up::Trace(Piece::Enrolment(Box::new(Enrolment {
        directory: directory.into(),
        size,
        host: system::hostname(),
        program: words.join(" ").chars().take(300).collect(),
        clock: system::clock_identity(),
    }))))
}

/// A rank's share of the job's `events`.
pub(crate) fn budget(events: usize, size: usize) -> usize {
    (events / size).max(MIN_EVENTS)
}

/// The answer to the hub's question for the time.
pub(crate) fn echo(asked: u64) -> Up {
    Up::Trace(Piece::Echo(asked, monotonic()))
}

pub(crate) struct Reporter {
    node: Node,
    sender: Arc<Sender>,
    /// Also keeps batches in order.
    has_ended: Mutex<bool>,
}

impl Reporter {
    /// The node must keep a timeline.
    pub fn start(node: Node, sender: Arc<Sender>, size: usize) -> io::Result<Arc<Self>> {
        let reporter = Arc::new(Self { node, sender, has_ended: Mutex::new(false) });
        // The first pulse tells when this rank began.
        reporter.report(false);
        let (periodic, interval) = (reporter.clone(), INTERVAL.max(INTERVAL * size as u32 / 100));
        thread::Builder::new().name("rankwire-trace".into()).spawn(move || {
            loop {
                thread::sleep(interval);
                periodic.report(false);
            }
        })?;
        Ok(reporter)
    }

    pub fn finish(&self) {
        self.report(true);
    }

    fn report(&self, is_last: bool) {
        let mut has_ended = self.has_ended.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(batch) = self.node.take_batch().filter(|_| !*has_ended) else { return };
        *has_ended = is_last;
        let Batch { until, waiting_since, events, left_out, waited, rows, sizes, spent } = batch;
        let spent = spent.chunks(PER_FRAME / 2).map(|spent| Piece::Spent(spent.into()));
        let events = events.chunks(PER_FRAME).map(|events| Piece::Events(events.into()));
        let rows = rows.chunks(PER_FRAME).map(|rows| Piece::Rows(rows.into()));
        let pulse = Pulse { until, waiting_since, left_out, waited, sizes, is_last };
        for piece in events.chain(rows).chain(spent).chain([Piece::Pulse(pulse)]) {
            self.sender.send(&Up::Trace(piece));
        }
    }
}

#[cfg(test)]
mod tests {
    use rankwire_runtime::node::{Event, Row};

    use super::*;
    use crate::control::wire::{MAX_FRAME, frame};

    #[test]
    fn the_largest_pieces_fit_a_control_frame() {
        let (most, name) = (u64::MAX, "x".repeat(22).into());
        let event =
            Event::Collective { from: most, to: most, name, communicator: most, sequence: most };
        let row = Row { messages: most, bytes: most, waited: most, retransmits: most };
        for message in [
            Up::Trace(Piece::Events(vec![event; PER_FRAME])),
            Up::Trace(Piece::Rows(vec![(usize::MAX, row); PER_FRAME])),
            enrol("x".repeat(MAX_PATH).as_ref(), usize::MAX).unwrap(),
        ] {
            assert!(frame(&message).len() < MAX_FRAME);
        }
    }
}
