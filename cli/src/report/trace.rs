//! Reads a trace's header and each rank's latest totals. Its events are skipped, so memory does not
//! grow with them.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use rankwire::Rank;
use serde::Deserialize;

/// The newest that this release reads.
const FORMAT: u64 = 1;
const HEADER: &[u8] = br#"[{"name":"rankwire_trace""#;
const TOTALS: &[u8] = br#",{"name":"rankwire_rank""#;
/// Sixteen times the largest job.
const MAX_RANKS: usize = 1 << 16;
/// The totals of a rank with as many peers take under 7 MiB.
const MAX_LINE: u64 = 16 << 20;

#[derive(Deserialize)]
struct Line<T> {
    args: T,
}

#[derive(Deserialize)]
struct Header {
    ranks: usize,
    program: String,
    started: String,
}

#[derive(Default)]
pub struct Trace {
    pub program: String,
    pub started: String,
    /// One that never started has the default.
    pub ranks: Vec<Totals>,
}

#[derive(Clone, Default, Deserialize)]
pub struct Totals {
    pub rank: Rank,
    pub host: String,
    pub began_ns: u64,
    pub until_ns: u64,
    pub waiting_ns: u64,
    pub clock_error_ns: u64,
    pub events_left_out: u64,
    pub exited: bool,
    pub death: Option<String>,
    pub sizes: Vec<Size>,
    pub peers: Vec<Peer>,
    /// A region, an activity and its nanoseconds. The format leaves it optional.
    #[serde(default)]
    pub spent: Vec<(String, String, u64)>,
}

/// The messages whose length has this many bits.
#[derive(Clone, Copy, Deserialize)]
pub struct Size {
    pub bits: u8,
    pub messages: u64,
    pub bytes: u64,
}

/// What a rank sent to one peer, and how long it waited for that peer.
#[derive(Clone, Copy, Deserialize)]
pub struct Peer {
    pub rank: Rank,
    pub messages: u64,
    pub bytes: u64,
    pub waited_ns: u64,
    pub retransmits: u64,
}

impl Totals {
    pub fn lifetime_ns(&self) -> u64 {
        self.until_ns.saturating_sub(self.began_ns)
    }

    pub fn computing_ns(&self) -> u64 {
        self.lifetime_ns().saturating_sub(self.waiting_ns)
    }

    pub fn most_awaited(&self) -> Option<&Peer> {
        let others = self.peers.iter().filter(|peer| peer.rank != self.rank && peer.waited_ns > 0);
        others.max_by_key(|peer| peer.waited_ns)
    }
}

impl Trace {
    pub fn read(path: &Path) -> Result<Self, Box<dyn Error>> {
        let mut file = BufReader::new(File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => "there is none; `rankwire run --trace DIR` makes it".into(),
            _ => error.to_string(),
        })?);
        let (mut trace, mut line) = (Self::default(), Vec::new());
        for number in 1.. {
            line.clear();
            let length = file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? as u64;
            let result = match (number, line.ends_with(b"\n")) {
                (1, _) => trace.take_header(&line),
                // A launcher that was killed may have left half a line.
                (_, false) if length < MAX_LINE => break,
                (_, false) => Err("it is too long".into()),
                _ if line.starts_with(TOTALS) => trace.take_totals(&line),
                _ => Ok(()),
            };
            result.map_err(|cause| format!("line {number}: {cause}"))?;
        }
        if trace.ranks.iter().all(|totals| totals.until_ns == 0) {
            return Err(
                "no rank has reported to it; the job did not start, or has only just".into()
            );
        }
        Ok(trace)
    }

    fn take_header(&mut self, line: &[u8]) -> Result<(), Box<dyn Error>> {
        if !line.starts_with(HEADER) {
            return Err("this is not a trace as `rankwire run --trace` writes it".into());
        }
        let Line::<serde_json::Value> { args } = serde_json::from_slice(&line[1..])?;
        if args["format"] != FORMAT {
            let format = &args["format"];
            return Err(format!(
                "its format is {format}, and this release reads {FORMAT}; use a newer rankwire"
            )
            .into());
        }
        let Header { ranks, program, started } = serde_json::from_value(args)?;
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(format!("no job has {ranks} ranks").into());
        }
        let ranks = (0..ranks).map(|rank| Totals { rank, ..Totals::default() }).collect();
        *self = Self { program, started, ranks };
        Ok(())
    }

    fn take_totals(&mut self, line: &[u8]) -> Result<(), Box<dyn Error>> {
        let Line::<Totals> { args: mut totals } = serde_json::from_slice(&line[1..])?;
        let (size, rank) = (self.ranks.len(), totals.rank);
        let mut named = totals.peers.iter().map(|peer| peer.rank).chain([rank]);
        if let Some(unknown) = named.find(|&rank| rank >= size) {
            return Err(format!("a job of {size} ranks has no rank {unknown}").into());
        }
        if totals.sizes.iter().any(|size| size.bits > 64) {
            return Err("a message's length has more than 64 bits".into());
        }
        totals.waiting_ns = totals.waiting_ns.min(totals.lifetime_ns());
        self.ranks[rank] = totals;
        Ok(())
    }
}

/// Formats one of a trace's times.
pub fn time(nanos: u64) -> String {
    if nanos == 0 { "0".into() } else { format!("{:.1?}", Duration::from_nanos(nanos)) }
}
