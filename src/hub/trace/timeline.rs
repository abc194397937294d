//! Turns the ranks' pieces into the file's events, and keeps each rank's totals.
//!
//! Times here are nanoseconds on the hub's clock since the trace began. What is written at
//! intervals is written ever more seldom, so the file grows with the logarithm of the job's length.

use std::collections::BTreeMap;
use std::{fmt, io};

use rankwire_runtime::node::{Event, Passage, Row, Spent};
use serde_json::json;

use super::clocks::Offset;
use super::file::TraceFile;
use crate::Rank;
use crate::control::trace::{Piece, Pulse};

/// Viewers treat process 0 as the kernel. This keeps a rank readable in the number.
const FIRST_PID: Rank = 10_000;
/// The share of waiting is averaged over at least this fraction of the time so far.
const SHARES_PER_LIFETIME: u64 = 64;
/// Totals are written at the end, and in case that never comes, after this long and at each doubling.
const FIRST_TOTALS: u64 = 250_000_000;

/// More pairs of a region and an activity than an honest rank has.
const MAX_SPENT: usize = 16_384;

pub(super) enum Entry {
    /// With its host.
    Enrolled(Rank, String),
    Piece(Rank, Offset, Piece),
    /// When by the hub's clock, and how.
    Died(Rank, u64, String),
}

#[derive(Default)]
struct Totals {
    host: String,
    began: Option<u64>,
    until: u64,
    waiting_since: Option<u64>,
    waited: u64,
    left_out: u64,
    clock_error: u64,
    has_exited: bool,
    death: Option<String>,
    sizes: BTreeMap<u32, [u64; 2]>,
    rows: BTreeMap<Rank, Row>,
    /// By region and activity.
    spent: BTreeMap<(String, String), u64>,
    regions: u64,
    /// A new estimate of the clock must not make a wait overlap the last.
    last_wait_end: u64,
    /// The time and the waiting at the last point of the graph.
    last_share: (u64, u64),
}

impl Totals {
    fn waiting(&self) -> u64 {
        let open = self.waiting_since.map_or(0, |since| self.until.saturating_sub(since));
        self.waited.saturating_add(open)
    }
}

pub(super) struct Timeline {
    file: TraceFile,
    epoch: u64,
    next_totals: u64,
    ranks: BTreeMap<Rank, Totals>,
}

/// Prints nanoseconds in the format's unit.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// A row in the viewer. It prints as the fields that put an event there.
#[derive(Clone, Copy)]
enum Track {
    Waits(Rank),
    Messages(Rank),
}

impl fmt::Display for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pid, tid) = match *self {
            Self::Waits(rank) => (FIRST_PID + rank, FIRST_PID + rank),
            Self::Messages(rank) => (FIRST_PID + rank, 2 * FIRST_PID + rank),
        };
        write!(f, r#""pid":{pid},"tid":{tid}"#)
    }
}

impl Timeline {
    pub fn new(file: TraceFile, epoch: u64) -> Self {
        Self { file, epoch, next_totals: FIRST_TOTALS, ranks: BTreeMap::new() }
    }

    pub fn add(&mut self, entry: Entry) -> io::Result<()> {
        match entry {
            Entry::Enrolled(rank, host) => {
                let (waits, title) = (Track::Waits(rank), format!("rank {rank} ({host})"));
                self.describe("process_name", waits, &json!({ "name": title }))?;
                self.describe("process_sort_index", waits, &json!({ "sort_index": rank }))?;
                self.describe("thread_name", waits, &json!({ "name": "waits" }))?;
                self.describe(
                    "thread_name",
                    Track::Messages(rank),
                    &json!({ "name": "messages" }),
                )?;
                self.totals(rank).host = host;
            }
            Entry::Piece(rank, offset, Piece::Events(events)) => {
                events.iter().try_for_each(|event| self.event(rank, offset, event))?;
            }
            Entry::Piece(rank, _, Piece::Rows(rows)) => {
                for (peer, new) in rows {
                    let row = self.totals(rank).rows.entry(peer).or_default();
                    row.messages = row.messages.saturating_add(new.messages);
                    row.bytes = row.bytes.saturating_add(new.bytes);
                    row.waited = row.waited.saturating_add(new.waited);
                    row.retransmits = row.retransmits.max(new.retransmits);
                }
            }
            Entry::Piece(rank, _, Piece::Spent(spent))
                if self.totals(rank).spent.len() < MAX_SPENT =>
            {
                for Spent { region, activity, nanos } in spent {
                    let total = self.totals(rank).spent.entry((region, activity)).or_default();
                    *total = total.saturating_add(nanos);
                }
            }
            Entry::Piece(rank, offset, Piece::Pulse(pulse)) => self.pulse(rank, offset, pulse)?,
            Entry::Piece(..) => {}
            Entry::Died(rank, at, cause) => {
                let (name, track) = (json!(format!("rank {rank} {cause}")), Track::Waits(rank));
                let at = Micros(self.time(Offset::default(), at));
                self.totals(rank).death = Some(cause);
                self.file.event(format_args!(
                    r#""name":{name},"cat":"death","ph":"i","s":"t","ts":{at},{track}"#
                ))?;
            }
        }
        Ok(())
    }

    pub fn flush(&mut self, now: u64) -> io::Result<()> {
        let now = self.time(Offset::default(), now);
        if now >= self.next_totals {
            self.next_totals = 2 * now;
            self.write_totals()?;
        }
        self.file.flush()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let stuck =
            |(&rank, totals): (_, &Totals)| Some((rank, totals.waiting_since?, totals.until));
        for (rank, from, to) in self.ranks.iter().filter_map(stuck).collect::<Vec<_>>() {
            self.wait(rank, from, to, format_args!("still waiting"))?;
        }
        self.write_totals()?;
        self.file.flush()
    }

    fn totals(&mut self, rank: Rank) -> &mut Totals {
        self.ranks.entry(rank).or_default()
    }

    fn time(&self, offset: Offset, time: u64) -> u64 {
        offset.to_hub(time).saturating_sub(self.epoch)
    }

    fn describe(&mut self, name: &str, track: Track, args: &serde_json::Value) -> io::Result<()> {
        self.file.event(format_args!(r#""name":"{name}","ph":"M",{track},"args":{args}"#))
    }

    fn event(&mut self, rank: Rank, offset: Offset, event: &Event) -> io::Result<()> {
        match *event {
            Event::Wait { from, to, peer } => {
                let (from, to) = (self.time(offset, from), self.time(offset, to));
                match peer {
                    Some(peer) => {
                        self.wait(rank, from, to, format_args!("waiting for rank {peer}"))
                    }
                    None => self.wait(rank, from, to, format_args!("waiting")),
                }
            }
            // They may overlap, which only the format's asynchronous events allow.
            Event::Collective { from, to, ref name, communicator, sequence } => {
                let (name, track) = (json!(name), Track::Waits(rank));
                let [from, to] = [from, to].map(|time| Micros(self.time(offset, time)));
                let id = format!(r#"{{"local":"{communicator}.{sequence}"}}"#);
                let both = format!(r#""name":{name},"cat":"collective","id2":{id},{track}"#);
                let args = format!(r#"{{"communicator":{communicator},"sequence":{sequence}}}"#);
                self.file.event(format_args!(r#"{both},"ph":"b","ts":{from},"args":{args}"#))?;
                self.file.event(format_args!(r#"{both},"ph":"e","ts":{to}"#))
            }
            Event::Region { from, to, ref name } => {
                let (name, track) = (json!(name), Track::Waits(rank));
                let [from, to] = [from, to].map(|time| Micros(self.time(offset, time)));
                self.totals(rank).regions += 1;
                let id = format!(r#"{{"local":"region.{}"}}"#, self.totals(rank).regions);
                let both = format!(r#""name":{name},"cat":"region","id2":{id},{track}"#);
                self.file.event(format_args!(r#"{both},"ph":"b","ts":{from}"#))?;
                self.file.event(format_args!(r#"{both},"ph":"e","ts":{to}"#))
            }
            Event::Sent(at, passage) => self.message(rank, self.time(offset, at), passage, true),
            Event::Received(at, passage) => {
                self.message(rank, self.time(offset, at), passage, false)
            }
        }
    }

    fn wait(&mut self, rank: Rank, from: u64, to: u64, name: fmt::Arguments<'_>) -> io::Result<()> {
        let last_end = &mut self.totals(rank).last_wait_end;
        let from = from.max(*last_end);
        *last_end = to.max(from);
        let (from, length, track) = (Micros(from), Micros(*last_end - from), Track::Waits(rank));
        self.file.event(format_args!(
            r#""name":"{name}","cat":"wait","ph":"X","ts":{from},"dur":{length},{track}"#
        ))
    }

    fn message(&mut self, rank: Rank, at: u64, passage: Passage, is_sent: bool) -> io::Result<()> {
        let Passage { peer, number, bytes, bulk, tag } = passage;
        let (verb, flow, source, dest) = match is_sent {
            true => ("sent to", "flow_out", rank, peer),
            false => ("received from", "flow_in", peer, rank),
        };
        let (at, track) = (Micros(at), Track::Messages(rank));
        let lane = if bulk { "bulk" } else { "priority" };
        let tag = tag.map(|tag| format!(r#","tag":{tag}"#)).unwrap_or_default();
        self.file.event(format_args!(
            r#""name":"{verb} {peer}","cat":"message","ph":"X","ts":{at},"dur":0,{track},{}"#,
            format_args!(
                r#""bind_id":"0x{number:x}{source:04x}{dest:04x}","{flow}":true,"args":{{{}}}"#,
                format_args!(r#""bytes":{bytes},"lane":"{lane}"{tag}"#)
            )
        ))
    }

    fn pulse(&mut self, rank: Rank, offset: Offset, pulse: Pulse) -> io::Result<()> {
        let until = self.time(offset, pulse.until);
        let waiting_since = pulse.waiting_since.map(|since| self.time(offset, since));
        let totals = self.totals(rank);
        if totals.began.is_none() {
            (totals.began, totals.last_share) = (Some(until), (until, 0));
        }
        (totals.until, totals.waiting_since) = (until, waiting_since);
        totals.waited = totals.waited.saturating_add(pulse.waited);
        totals.left_out = totals.left_out.saturating_add(pulse.left_out);
        totals.clock_error = totals.clock_error.max(offset.error);
        totals.has_exited = pulse.is_last;
        for (bits, [messages, bytes]) in pulse.sizes {
            let size = totals.sizes.entry(bits.min(u64::BITS)).or_default();
            *size = [size[0].saturating_add(messages), size[1].saturating_add(bytes)];
        }

        let ((then, waiting_then), waiting) = (totals.last_share, totals.waiting());
        let span = until.saturating_sub(then);
        if span == 0 || (span < until / SHARES_PER_LIFETIME && !pulse.is_last) {
            return Ok(());
        }
        totals.last_share = (until, waiting);
        let share = (100.0 * waiting.saturating_sub(waiting_then) as f64 / span as f64).min(100.0);
        let (then, track) = (Micros(then), Track::Waits(rank));
        self.file.event(format_args!(
            r#""name":"waiting","ph":"C","ts":{then},{track},"args":{{"percent":{share:.1}}}"#
        ))
    }

    fn write_totals(&mut self) -> io::Result<()> {
        for (&rank, totals) in &self.ranks {
            let sizes =
                totals.sizes.iter().map(|(bits, [messages, bytes])| (bits, messages, bytes));
            let peers = (totals.rows.iter())
                .map(|(peer, row)| (peer, row.messages, row.bytes, row.waited, row.retransmits));
            let spent = totals.spent.iter().map(|((region, activity), ns)| (region, activity, ns));
            let args = json!({
                "rank": rank,
                "host": totals.host,
                "began_ns": totals.began.unwrap_or_default(),
                "until_ns": totals.until,
                "waiting_ns": totals.waiting(),
                "clock_error_ns": totals.clock_error,
                "events_left_out": totals.left_out,
                "exited": totals.has_exited,
                "death": totals.death,
                "sizes": sizes.collect::<Vec<_>>(),
                "peers": peers.collect::<Vec<_>>(),
                "spent": spent.collect::<Vec<_>>(),
            });
            let track = Track::Waits(rank);
            self.file
                .event(format_args!(r#""name":"rankwire_rank","ph":"M",{track},"args":{args}"#))?;
        }
        Ok(())
    }
}
