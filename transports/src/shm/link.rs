//! Everything between this rank and one peer: a channel each way, and the link's life and end.

use std::io::{self, IoSlice};
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Source};
use rustix::io::Errno;

use super::channel::{Home, Incoming, Outgoing};
use super::choice::{Choice, Way};
use super::door::{Name, Visitor};
use super::layout::{WANTS_BYTES, WANTS_ROOM};
use super::loans::Loans;

/// The most that a poll copies on each lane, each way, which a small message may have to wait for.
/// Beside a stream, 16, 32 and 64 KiB gave round trips a p99 of 30, 45 and 90 us, and left the
/// stream 5.5, 5.7 and 6.1 GB/s.
const STEP: usize = 16 << 10;

enum State {
    Working,
    /// The peer's last bytes are being delivered, and then this cause will be.
    Ending(io::Error),
    Failed,
    Fenced,
}

pub(super) struct Link {
    peer: Rank,
    /// The peer's slot in this rank's doorbell, which is also the link's index.
    slot: usize,
    listener: Name,
    state: State,
    outgoing: Option<Outgoing>,
    incoming: Option<Incoming>,
    loans: Loans,
    /// False only if there is nothing to do but pass on priority bytes, which keeps that quick.
    has_chores: bool,
    is_postponed: bool,
    owes_writable: bool,
    /// Bytes were written since the peer's flag was last checked.
    has_news: bool,
    /// The last poll delivered priority bytes and left bulk alone.
    made_way: bool,
    /// A source was queued on an idle bulk lane since the last flush.
    starts_bulk: bool,
    can_read: Option<bool>,
    found_asleep: bool,
    pub choice: Choice,
    /// Polls since anything moved, or `None` while the link is not polled at all.
    pub idle_polls: Option<u32>,
}

impl Link {
    pub fn new(peer: Rank, slot: usize, listener: Name) -> Self {
        Self {
            peer,
            slot,
            listener,
            state: State::Working,
            outgoing: None,
            incoming: None,
            loans: Loans::default(),
            has_chores: false,
            is_postponed: false,
            owes_writable: false,
            has_news: false,
            made_way: false,
            starts_bulk: false,
            can_read: None,
            found_asleep: false,
            choice: Choice::new(),
            idle_polls: None,
        }
    }

    pub fn loans(&mut self) -> &mut Loans {
        self.has_chores = true;
        &mut self.loans
    }

    /// Opens the outgoing channel on first use. Returns whether it is open.
    #[inline]
    pub fn open(&mut self, home: &mut Home) -> bool {
        if self.outgoing.is_none() && !self.is_postponed {
            self.connect(home);
        }
        self.outgoing.is_some()
    }

    #[cold]
    pub fn connect(&mut self, home: &mut Home) {
        self.is_postponed = false;
        if !matches!(self.state, State::Working) {
            return;
        }
        match Outgoing::open(self.slot, &self.listener, home) {
            Ok(outgoing) => self.outgoing = Some(outgoing),
            // The peer's backlog is full, or this user has too many descriptors in transit.
            Err(cause)
                if matches!(
                    Errno::from_io_error(&cause),
                    Some(Errno::AGAIN | Errno::TOOMANYREFS)
                ) =>
            {
                self.is_postponed = true;
                home.postponed.push(self.slot);
            }
            Err(cause) => self.end(explain(&cause, home), home),
        }
    }

    /// Takes the peer's channel, and opens ours so that the peer has our doorbell.
    pub fn welcome(&mut self, visitor: Visitor, home: &mut Home) {
        if self.incoming.is_some() || matches!(self.state, State::Failed | State::Fenced) {
            return;
        }
        match Incoming::accept(self.slot, visitor, &home.poller) {
            Ok(incoming) => self.incoming = Some(incoming),
            Err(cause) => self.end(explain(&cause, home), home),
        }
        match self.state {
            State::Working => drop(self.open(home)),
            _ => self.hang_up(home),
        }
    }

    /// Fails the link if the peer's channel has not come, since it never will.
    pub fn shut_out(&mut self, cause: &io::Error, home: &Home) {
        if self.incoming.is_none() {
            self.end(explain(cause, home), home);
        }
    }

    /// Follows the poller's report that one of the connections is readable.
    pub fn check_connection(&mut self, is_outgoing: bool, home: &Home) {
        let connection = match is_outgoing {
            true => self.outgoing.as_ref().map(|outgoing| &outgoing.connection),
            false => self.incoming.as_ref().map(|incoming| &incoming.connection),
        };
        if connection.is_some_and(|connection| !connection.drain()) {
            let cause = "the peer closed its shared-memory link";
            self.end(io::Error::new(io::ErrorKind::ConnectionReset, cause), home);
        }
    }

    /// Whether the link is about to fail without the peer's channel, which may be at the door.
    #[inline]
    pub fn may_miss_last_bytes(&self) -> bool {
        self.has_chores && matches!(self.state, State::Ending(_)) && self.incoming.is_none()
    }

    #[inline]
    pub fn send_priority(&mut self, parts: &[IoSlice<'_>], home: &mut Home) -> usize {
        self.open(home);
        let taken = self.outgoing.as_mut().map_or(0, |to| to.priority.write(&to.memory, parts));
        self.has_news |= taken > 0;
        if taken < parts.iter().map(|part| part.len()).sum() {
            (self.owes_writable, self.has_chores) = (true, true);
        }
        taken
    }

    pub fn send_bulk(&mut self, source: Source, home: &mut Home) {
        self.open(home);
        self.starts_bulk |= self.loans.sources.is_empty();
        self.loans().sources.push_back(source);
    }

    /// Whether the next large message should be read. A sleeping sender is best left asleep.
    pub fn should_read(&mut self) -> bool {
        let Some(incoming) = &self.incoming else { return false };
        // Asked only as a run of messages starts: later, it may sleep just because we are reading.
        if self.loans.sinks.is_empty() && self.loans.reads.is_empty() {
            self.found_asleep = incoming.is_peer_asleep();
        }
        if self.choice.way() == Way::TwoCopies && !self.found_asleep {
            return false;
        }
        *self.can_read.get_or_insert_with(|| {
            let denied = |cause: &_| tracing::debug!(self.peer, %cause, "using two copies");
            incoming.read(0, &mut []).inspect_err(denied).is_ok()
        })
    }

    #[inline]
    pub fn flush(&mut self, inbox: &mut dyn Inbox) {
        self.announce();
        if self.has_chores {
            // Bulk that is under way is left to the polls, so that a small send stays quick.
            let starts_bulk = std::mem::take(&mut self.starts_bulk);
            self.continue_output(starts_bulk, inbox);
        }
    }

    /// Returns whether anything moved.
    fn continue_output(&mut self, with_bulk: bool, inbox: &mut dyn Inbox) -> bool {
        if matches!(self.state, State::Fenced) {
            return self.loans.return_all(self.peer, inbox);
        }
        let mut moved = !self.loans.withdrawn.is_empty();
        while let Some(source) = self.loans.withdrawn.pop() {
            inbox.sent(self.peer, source);
        }
        self.announce();
        if let Some(to) = &mut self.outgoing
            && with_bulk
            && self.loans.send(self.peer, to, STEP, inbox)
        {
            (moved, self.has_news) = (true, true);
            self.announce();
        }
        moved
    }

    #[inline]
    fn announce(&mut self) {
        if self.has_news
            && let Some(to) = &self.outgoing
            && WANTS_BYTES.take(&to.memory)
            // Until the peer's doorbell has come, the connection has to do.
            && self.incoming.as_ref().is_none_or(Incoming::ring)
        {
            to.connection.wake_peer();
        }
        self.has_news = false;
    }

    /// Takes in what has arrived and continues output. Returns whether anything moved.
    #[inline]
    pub fn poll(&mut self, now: Instant, home: &mut Home, inbox: &mut dyn Inbox) -> bool {
        if !self.has_chores {
            let Some(from) = &mut self.incoming else { return false };
            if !from.priority.has_bytes(&from.memory) {
                return false;
            }
            if from.deliver(self.peer, STEP, &mut home.scratch, inbox).is_ok() {
                from.announce_room();
                return true;
            }
        }
        let moved = self.poll_in_full(now, home, inbox);
        self.has_chores =
            self.owes_writable || !self.loans.is_empty() || !matches!(self.state, State::Working);
        moved
    }

    #[inline(never)]
    fn poll_in_full(&mut self, now: Instant, home: &mut Home, inbox: &mut dyn Inbox) -> bool {
        let was_ending = matches!(self.state, State::Ending(_));
        let received = self.receive(now, home, inbox).unwrap_or_else(|cause| {
            self.end(cause, home);
            self.incoming = None;
            true
        });
        if was_ending && !received {
            if let State::Ending(cause) = std::mem::replace(&mut self.state, State::Failed) {
                self.incoming = None;
                inbox.failed(self.peer, cause);
            }
            return true;
        }
        let is_writable = self.owes_writable
            && self.outgoing.as_mut().is_some_and(|to| to.priority.has_room(&to.memory));
        if is_writable {
            self.owes_writable = false;
            inbox.writable(self.peer);
        }
        self.continue_output(!self.made_way, inbox) || received || is_writable
    }

    #[inline]
    fn receive(
        &mut self,
        now: Instant,
        home: &mut Home,
        inbox: &mut dyn Inbox,
    ) -> io::Result<bool> {
        let Some(from) = &mut self.incoming else { return Ok(false) };
        let delivered = from.deliver(self.peer, STEP, &mut home.scratch, inbox)?;
        // The caller may be waiting for those bytes, so bulk makes way, though never twice in a row.
        self.made_way = delivered && !self.made_way;
        if self.made_way {
            from.announce_room();
            self.choice.note_poll(now, 0, self.loans.waiting());
            return Ok(true);
        }
        let mut bulk = 0;
        if !self.loans.sinks.is_empty() {
            bulk = self.loans.receive(self.peer, from, STEP, inbox)?;
        }
        from.announce_room();
        if !self.loans.reads.is_empty() && matches!(self.state, State::Working) {
            match self.loans.read(self.peer, from, inbox) {
                Ok(read) => bulk += read,
                Err(cause) => self.end(cause, home),
            }
        }
        self.choice.note_poll(now, bulk, self.loans.waiting());
        Ok(delivered || bulk > 0)
    }

    /// Asks the peer to ring for whatever the link waits for. Returns false if there is work, and
    /// the link must still be polled.
    pub fn rest(&mut self) -> bool {
        let Self { loans, .. } = self;
        match self.state {
            State::Working => {}
            State::Ending(_) => return false,
            State::Failed => return loans.withdrawn.is_empty(),
            State::Fenced => return loans.is_empty(),
        }
        let mut has_work = self.has_news || !loans.withdrawn.is_empty();
        if let Some(from) = &mut self.incoming {
            WANTS_BYTES.raise(&from.memory);
            has_work |= !loans.reads.is_empty()
                || from.priority.has_bytes(&from.memory)
                || !loans.sinks.is_empty() && from.bulk.has_bytes(&from.memory);
        }
        if let Some(to) = &mut self.outgoing
            && (self.owes_writable || !loans.sources.is_empty())
        {
            WANTS_ROOM.raise(&to.memory);
            has_work |= self.owes_writable && to.priority.has_room(&to.memory)
                || !loans.sources.is_empty() && to.bulk.has_room(&to.memory);
        }
        !has_work
    }

    pub fn fence(&mut self, home: &Home) {
        self.hang_up(home);
        (self.state, self.incoming) = (State::Fenced, None);
    }

    #[cold]
    fn end(&mut self, cause: io::Error, home: &Home) {
        if matches!(self.state, State::Working) {
            self.state = State::Ending(cause);
        }
        self.hang_up(home);
    }

    fn hang_up(&mut self, home: &Home) {
        self.has_chores = true;
        self.outgoing.take().inspect(|outgoing| outgoing.close(&home.poller));
        self.incoming.as_ref().inspect(|incoming| incoming.connection.hang_up(&home.poller));
    }
}

/// Words the reason why a channel could not be opened or accepted.
fn explain(cause: &io::Error, home: &Home) -> io::Error {
    let advice = match Errno::from_io_error(cause) {
        Some(Errno::MFILE) => {
            format!(
                "; its links need up to {} descriptors, so raise `ulimit -n`",
                2 * home.peers + 5
            )
        }
        Some(Errno::CONNREFUSED) => {
            "; the peer has exited, or is in another network namespace".into()
        }
        _ => String::new(),
    };
    io::Error::new(cause.kind(), format!("can't open a shared-memory link: {cause}{advice}"))
}
