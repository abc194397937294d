//! Reads from the environment who started this process, and as what.

use std::ffi::OsString;
use std::io;
use std::str::FromStr;

use rankwire_runtime::transport::JobKey;

use crate::member::Ticket;
use crate::schedulers::{HubHandle, Scheduler, detect};
use crate::system::limits::MAX_RANKS;
use crate::system::variables;
use crate::{Rank, Settings};

#[derive(Debug)]
pub(super) enum Place {
    Alone,
    /// It is to launch this many copies of itself.
    Launcher(usize),
    Rank(Entry),
}

/// How a rank gets to its job's hub.
#[derive(Debug)]
pub(super) enum Entry {
    /// Our own launcher holds the hub.
    Ticket(Ticket),
    Scheduler(Scheduler),
}

impl Entry {
    /// The rank, and the most ranks that its job may have.
    pub fn place(&self) -> (Rank, usize) {
        match self {
            Self::Ticket(ticket) => (ticket.rank, ticket.size),
            Self::Scheduler(scheduler) => scheduler.place(),
        }
    }

    /// Under a scheduler, this blocks until all ranks have come.
    pub fn admit(self, settings: &Settings) -> io::Result<(Ticket, Option<HubHandle>)> {
        match self {
            Self::Ticket(ticket) => Ok((ticket, None)),
            Self::Scheduler(scheduler) => {
                scheduler.admit(settings).map(|(ticket, hub)| (ticket, Some(hub)))
            }
        }
    }
}

pub(super) fn find(lookup: impl Fn(&str) -> Option<OsString>) -> io::Result<Place> {
    use variables::{ADDRESS, HUB, KEY, RANK, RANKS, SIZE};

    let has = |variable| lookup(variable).is_some();
    if has(HUB) || ((has(RANK) || has(SIZE)) && !has(ADDRESS)) {
        let bad = |variable| {
            io::Error::other(format!(
                "{variable} is missing or malformed; {RANK}, {SIZE}, {HUB} and {KEY} are set by \
                 the launcher, so start the program with `rankwire run` or {RANKS}=N, or set \
                 {ADDRESS} to a port on rank 0's host"
            ))
        };
        let hub = parse(lookup(HUB)).ok_or_else(|| bad(HUB))?;
        let size =
            parse(lookup(SIZE)).filter(|&size| size <= MAX_RANKS).ok_or_else(|| bad(SIZE))?;
        let rank = parse(lookup(RANK)).filter(|&rank| rank < size).ok_or_else(|| bad(RANK))?;
        let key = lookup(KEY).and_then(|text| hex::FromHex::from_hex(text.as_encoded_bytes()).ok());
        let key = JobKey::new(key.ok_or_else(|| bad(KEY))?);
        return Ok(Place::Rank(Entry::Ticket(Ticket { rank, size, hub, key })));
    }
    if let Some(scheduler) = detect::find(&lookup)? {
        return Ok(Place::Rank(Entry::Scheduler(scheduler)));
    }
    match lookup(RANKS) {
        None => Ok(Place::Alone),
        Some(text) => parse(Some(text.clone())).map(Place::Launcher).ok_or_else(|| {
            io::Error::other(format!("{RANKS}: {text:?} is not a number from 1 to {MAX_RANKS}"))
        }),
    }
}

fn parse<T: FromStr>(text: Option<OsString>) -> Option<T> {
    text?.to_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(environment: &[(&str, &str)]) -> io::Result<Place> {
        find(|wanted| {
            environment.iter().find(|(name, _)| *name == wanted).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn a_key_by_itself_makes_no_job() {
        assert!(matches!(place(&[(variables::KEY, "from a shell's profile")]), Ok(Place::Alone)));
    }

    #[test]
    fn our_own_launcher_counts_before_inherited_variables() {
        let key = "ab".repeat(32);
        let found = place(&[
            ("SLURM_STEP_NUM_TASKS", "8"),
            (variables::RANKS, "8"),
            (variables::RANK, "1"),
            (variables::SIZE, "2"),
            (variables::HUB, "127.0.0.1:9"),
            (variables::KEY, &key),
        ]);
        assert!(matches!(found, Ok(Place::Rank(Entry::Ticket(Ticket { rank: 1, size: 2, .. })))));
    }

    #[test]
    fn a_rank_with_no_launcher_is_refused() {
        let error = place(&[(variables::RANK, "1"), (variables::SIZE, "2")]).unwrap_err();
        assert!(error.to_string().contains("RANKWIRE_HUB is missing"));
    }
}
