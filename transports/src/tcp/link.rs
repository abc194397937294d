//! What is kept for each peer that is talked to.

use std::io;
use std::time::Instant;

use rankwire_runtime::transport::{Sink, Source};

use super::bulk::{Reader, Spans, Writer};
use super::connection::{Connection, Width};
use super::rails::Route;
use super::stripes::{Candidate, Dealer, Gauge};
use super::tails::Tails;
use super::{Lane, kernel};

#[derive(Default)]
pub(super) enum State {
    #[default]
    Good,
    /// The engine has yet to be told.
    Broken(io::Error),
    Reported,
    Fenced,
}

/// A connection, from before it is dialled until after it has closed.
#[derive(Default)]
pub(super) struct Channel {
    pub connection: Connection,
    pub first_dialled: Option<Instant>,
    pub tails: Tails,
    /// The checks in a row that found its packets unanswered.
    pub silent_checks: u32,
}

#[derive(Default)]
pub(super) struct Rail {
    pub route: Route,
    pub width: Width,
    pub bulk: Channel,
    pub writer: Writer,
    pub reader: Reader,
    gauge: Gauge,
}

#[derive(Default)]
pub(super) struct TcpLink {
    pub priority: Channel,
    /// A send returned a short count, so `Inbox::writable` must follow.
    pub owes_writable: bool,
    pub state: State,
    /// Never empty.
    pub rails: Box<[Rail]>,
    /// The rail on which this rank dials the priority lane, and which it prefers for bulk.
    pub home: usize,
    pub sources: Spans<Source>,
    /// The sources before this offset have been given to rails.
    dealt: u64,
    pub sinks: Spans<Sink>,
    /// The retransmits of connections that have broken.
    pub past_retransmits: u64,
}

impl TcpLink {
    pub fn new(routes: Vec<Route>, home: usize) -> Self {
        let rails = routes.into_iter().map(|route| Rail { route, ..Rail::default() }).collect();
        Self { rails, home, ..Self::default() }
    }

    pub fn is_striped(&self) -> bool {
        self.rails.len() > 1
    }

    pub fn lanes(&self) -> impl Iterator<Item = Lane> + use<> {
        (0..=self.rails.len() as u8).map(Lane::from_byte)
    }

    #[inline]
    pub fn channel(&mut self, lane: Lane) -> &mut Channel {
        match lane {
            Lane::Priority => &mut self.priority,
            Lane::Bulk(rail) => &mut self.rails[usize::from(rail)].bulk,
        }
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        [&self.priority].into_iter().chain(self.rails.iter().map(|rail| &rail.bulk))
    }

    /// The rail on which this rank dials a lane.
    pub fn rail_of(&self, lane: Lane) -> usize {
        match lane {
            Lane::Priority => self.home,
            Lane::Bulk(rail) => rail.into(),
        }
    }

    pub fn retransmits(&self) -> u64 {
        let open = self.channels().filter_map(|channel| channel.connection.socket());
        let counts = open.map(|socket| u64::from(kernel::counters(socket).retransmits));
        self.past_retransmits + counts.sum::<u64>()
    }

    /// Gives new sources to the rails, unless there are several and none is open yet.
    pub fn deal(&mut self) {
        if self.sources.rest(self.dealt).is_empty() {
            return;
        }
        let mut dealer = None;
        if self.is_striped() {
            let Some(found) = Dealer::new(self.candidates()) else { return };
            dealer = Some(found);
        }
        while let len @ 1.. = self.sources.rest(self.dealt).len() as u64 {
            let mut take = |rail: usize, len| {
                self.rails[rail].writer.records.push_back(self.dealt..self.dealt + len);
                self.dealt += len;
            };
            match &mut dealer {
                Some(dealer) => dealer.deal(len, take),
                None => take(0, len),
            }
        }
    }

    fn candidates(&mut self) -> Vec<Candidate<'_>> {
        let open = self.rails.iter_mut().enumerate().filter_map(|(index, rail)| {
            let counters = kernel::counters(rail.bulk.connection.socket()?);
            rail.gauge.record(counters.bytes_acked, counters.busy_micros, counters.backlog == 0);
            Some(Candidate {
                rail: index,
                megabits: rail.route.megabits,
                backlog: counters.backlog + rail.writer.unwritten(),
                gauge: &mut rail.gauge,
            })
        });
        let mut candidates: Vec<_> = open.collect();
        candidates.sort_by_key(|candidate| candidate.rail != self.home);
        candidates
    }
}
