//! Everything between this rank and one peer: a channel each way, and the link's states.

use std::io::{self, IoSlice};
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Gapped, Inbox, Source};
use rustix::io::Errno;

use super::channel::{Incoming, Local, Outgoing};
use super::copy_mode::{CopyMode, CopyModeSelector};
use super::layout::{WANTS_BYTES, WANTS_ROOM};
use super::listener::{Accepted, Name};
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

pub(super) struct ShmLink {
    peer: Rank,
    /// The peer's slot in this rank's doorbell, which is also the link's index.
    slot: usize,
    listener: Name,
    state: State,
    outgoing: Option<Outgoing>,
    incoming: Option<Incoming>,
    loans: Loans,
    /// False only if there is nothing to do but pass on priority bytes, which keeps that quick.
    needs_slow_path: bool,
    is_postponed: bool,
    owes_writable: bool,
    /// Bytes were written since the peer's flag was last checked.
    needs_notify: bool,
    /// The last poll delivered priority bytes and left bulk alone.
    skipped_bulk: bool,
    /// A source was queued on an idle bulk lane since the last flush.
    starts_bulk: bool,
    can_read: Option<bool>,
    found_asleep: bool,
    pub copy_mode: CopyModeSelector,
    /// Polls since anything moved, or `None` while the link is not polled at all.
    pub idle_polls: Option<u32>,
}

impl ShmLink {
    pub fn new(peer: Rank, slot: usize, listener: Name) -> Self {
        Self {
            peer,
            slot,
            listener,
            state: State::Working,
            outgoing: None,
            incoming: None,
            loans: Loans::default(),
            needs_slow_path: false,
            is_postponed: false,
            owes_writable: false,
            needs_notify: false,
            skipped_bulk: false,
            starts_bulk: false,
            can_read: None,
            found_asleep: false,
            copy_mode: CopyModeSelector::new(),
            idle_polls: None,
        }
    }

    pub fn loans(&mut self) -> &mut Loans {
        self.needs_slow_path = true;
        &mut self.loans
    }

    /// Opens the outgoing channel on first use. Returns whether it is open.
    #[inline]
    pub fn open(&mut self, local: &mut Local) -> bool {
        if self.outgoing.is_none() && !self.is_postponed {
            self.connect(local);
        }
        self.outgoing.is_some()
    }

    #[cold]
    pub fn connect(&mut self, local: &mut Local) {
        self.is_postponed = false;
        if !matches!(self.state, State::Working) {
            return;
        }
        match Outgoing::open(self.slot, &self.listener, local) {
            Ok(outgoing) => self.outgoing = Some(outgoing),
            // The peer's backlog is full, or this user has too many descriptors in transit.
            Err(cause)
                if matches!(
                    Errno::from_io_error(&cause),
                    Some(Errno::AGAIN | Errno::TOOMANYREFS)
                ) =>
            {
                self.is_postponed = true;
                local.postponed.push(self.slot);
            }
            Err(cause) => self.end(explain(&cause, local), local),
        }
    }

    /// Takes the peer's channel, and opens ours so that the peer has our doorbell.
    pub fn accept(&mut self, accepted: Accepted, local: &mut Local) {
        if self.incoming.is_some() || matches!(self.state, State::Failed | State::Fenced) {
            return;
        }
        match Incoming::accept(self.slot, accepted, &local.poller) {
            Ok(incoming) => self.incoming = Some(incoming),
            Err(cause) => self.end(explain(&cause, local), local),
        }
        match self.state {
            State::Working => drop(self.open(local)),
            _ => self.hang_up(local),
        }
    }

    /// Fails the link if the peer's channel has not come, since the listener has closed.
    pub fn fail_unless_accepted(&mut self, cause: &io::Error, local: &Local) {
        if self.incoming.is_none() {
            self.end(explain(cause, local), local);
        }
    }

    /// Follows the poller's report that one of the connections is readable.
    pub fn check_connection(&mut self, is_outgoing: bool, local: &Local) {
        let connection = match is_outgoing {
            true => self.outgoing.as_ref().map(|outgoing| &outgoing.connection),
            false => self.incoming.as_ref().map(|incoming| &incoming.connection),
        };
        if connection.is_some_and(|connection| !connection.drain()) {
            let cause = "the peer closed its shared-memory link";
            self.end(io::Error::new(io::ErrorKind::ConnectionReset, cause), local);
        }
    }

    /// Whether the link is about to fail without the peer's channel, which may wait in the listener.
    #[inline]
    pub fn may_miss_last_bytes(&self) -> bool {
        self.needs_slow_path && matches!(self.state, State::Ending(_)) && self.incoming.is_none()
    }

    #[inline]
    pub fn send_priority(&mut self, parts: &[IoSlice<'_>], local: &mut Local) -> usize {
        self.open(local);
        let taken = self.outgoing.as_mut().map_or(0, |to| to.priority.write(&to.memory, parts));
        self.needs_notify |= taken > 0;
        if taken < parts.iter().map(|part| part.len()).sum() {
            (self.owes_writable, self.needs_slow_path) = (true, true);
        }
        taken
    }

    pub fn pack_priority(&mut self, payload: &mut Gapped<'_>) {
        let Some(Outgoing { priority, memory, .. }) = &mut self.outgoing else { return };
        let size = payload.size();
        let pack = |offset, len| memory.pack_gapped(offset, payload, len);
        self.needs_notify |= priority.write_with(memory, size, pack) > 0;
    }

    pub fn send_bulk(&mut self, source: Source, local: &mut Local) {
        self.open(local);
        self.starts_bulk |= self.loans.sources.is_empty();
        self.loans().sources.push_back(source);
    }

    /// Whether the next long message should be read. Reading spares a sleeping sender a wake-up, and
    /// two copies gain nothing while this rank has its own to make.
    pub fn prefers_reading(&mut self) -> bool {
        // Asked only as a run of messages starts: later, it may sleep just because we are reading.
        if self.loans.sinks.is_empty() && self.loans.reads.is_empty() {
            self.found_asleep = self.incoming.as_ref().is_some_and(Incoming::is_peer_asleep);
        }
        self.copy_mode.mode() == CopyMode::OneCopy || self.found_asleep || self.loans.is_sending()
    }

    pub fn read_board(&mut self, offset: usize, into: &mut [u8]) -> io::Result<()> {
        self.incoming.as_mut().ok_or(io::ErrorKind::NotConnected)?.read_board(offset, into)
    }

    pub fn can_read(&mut self) -> bool {
        let Some(incoming) = &self.incoming else { return false };
        *self.can_read.get_or_insert_with(|| {
            let denied = |cause: &_| tracing::debug!(self.peer, %cause, "using two copies");
            incoming.read(0, &mut []).inspect_err(denied).is_ok()
        })
    }

    #[inline]
    pub fn flush(&mut self, inbox: &mut dyn Inbox) {
        self.notify_bytes();
        if self.needs_slow_path {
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
        self.notify_bytes();
        if let Some(to) = &mut self.outgoing
            && with_bulk
            && self.loans.send(self.peer, to, STEP, inbox)
        {
            (moved, self.needs_notify) = (true, true);
            self.notify_bytes();
        }
        moved
    }

    #[inline]
    fn notify_bytes(&mut self) {
        if self.needs_notify
            && let Some(to) = &self.outgoing
            && WANTS_BYTES.take(&to.memory)
            // Until the peer's doorbell has come, only the connection can wake it.
            && self.incoming.as_ref().is_none_or(Incoming::ring)
        {
            to.connection.wake_peer();
        }
        self.needs_notify = false;
    }

    /// Takes in what has arrived and continues output. Returns whether anything moved.
    #[inline]
    pub fn poll(&mut self, now: Instant, local: &mut Local, inbox: &mut dyn Inbox) -> bool {
        if !self.needs_slow_path {
            let Some(from) = &mut self.incoming else { return false };
            if !from.priority.has_bytes(&from.memory) {
                return false;
            }
            if from.deliver(self.peer, STEP, &mut local.scratch, inbox).is_ok() {
                from.notify_room();
                return true;
            }
        }
        let moved = self.poll_slow_path(now, local, inbox);
        self.needs_slow_path =
            self.owes_writable || !self.loans.is_empty() || !matches!(self.state, State::Working);
        moved
    }

    #[inline(never)]
    fn poll_slow_path(&mut self, now: Instant, local: &mut Local, inbox: &mut dyn Inbox) -> bool {
        let was_ending = matches!(self.state, State::Ending(_));
        let received = self.receive(now, local, inbox).unwrap_or_else(|cause| {
            self.end(cause, local);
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
        self.continue_output(!self.skipped_bulk, inbox) || received || is_writable
    }

    #[inline]
    fn receive(
        &mut self,
        now: Instant,
        local: &mut Local,
        inbox: &mut dyn Inbox,
    ) -> io::Result<bool> {
        let Some(from) = &mut self.incoming else { return Ok(false) };
        let delivered = from.deliver(self.peer, STEP, &mut local.scratch, inbox)?;
        // The caller may be waiting for those bytes, so bulk skips this poll, though never twice in a row.
        self.skipped_bulk = delivered && !self.skipped_bulk;
        if self.skipped_bulk {
            from.notify_room();
            self.copy_mode.note_poll(now, 0, self.loans.waiting());
            return Ok(true);
        }
        let mut bulk = 0;
        if !self.loans.sinks.is_empty() {
            bulk = self.loans.receive(self.peer, from, STEP, inbox)?;
        }
        from.notify_room();
        if !self.loans.reads.is_empty() && matches!(self.state, State::Working) {
            match self.loans.read(self.peer, from, inbox) {
                Ok(read) => bulk += read,
                Err(cause) => self.end(cause, local),
            }
        }
        self.copy_mode.note_poll(now, bulk, self.loans.waiting());
        Ok(delivered || bulk > 0)
    }

    /// Asks the peer to ring for whatever the link waits for. Returns false if there is work, and
    /// the link must still be polled.
    pub fn arm_doorbell(&mut self) -> bool {
        let Self { loans, .. } = self;
        match self.state {
            State::Working => {}
            State::Ending(_) => return false,
            State::Failed => return loans.withdrawn.is_empty(),
            State::Fenced => return loans.is_empty(),
        }
        let mut has_work = self.needs_notify || !loans.withdrawn.is_empty();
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

    pub fn fence(&mut self, local: &Local) {
        self.hang_up(local);
        (self.state, self.incoming) = (State::Fenced, None);
    }

    #[cold]
    fn end(&mut self, cause: io::Error, local: &Local) {
        if matches!(self.state, State::Working) {
            self.state = State::Ending(cause);
        }
        self.hang_up(local);
    }

    fn hang_up(&mut self, local: &Local) {
        self.needs_slow_path = true;
        self.outgoing.take().inspect(|outgoing| outgoing.close(&local.poller));
        self.incoming.as_ref().inspect(|incoming| incoming.connection.hang_up(&local.poller));
    }
}

/// Explains why a channel could not be opened or accepted.
fn explain(cause: &io::Error, local: &Local) -> io::Error {
    let advice = match Errno::from_io_error(cause) {
        Some(Errno::MFILE) => {
            format!(
                "; its links need up to {} descriptors, so raise `ulimit -n`",
                2 * local.peers + 5
            )
        }
        Some(Errno::CONNREFUSED) => {
            "; the peer has exited, or is in another network namespace".into()
        }
        _ => String::new(),
    };
    io::Error::new(cause.kind(), format!("can't open a shared-memory link: {cause}{advice}"))
}
