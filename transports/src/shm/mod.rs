//! Shared memory between the ranks of one host.
//!
//! Each direction of a link is a *channel*: a segment with a ring for each lane, made by its writer
//! on first use and passed through the reader's `listener`. Only links that were busy lately are
//! polled. The others are reached through a `doorbell`, and through a socket if this rank sleeps.

mod channel;
mod copy_mode;
mod doorbell;
mod layout;
mod link;
mod listener;
mod loans;
mod memory;
#[cfg(test)]
mod model;
mod process;
mod ring;
mod segment;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rankwire_runtime::os::{Poller, Ready};
use rankwire_runtime::transport::{
    BOARD_BYTES, Gapped, Inbox, Profile, RemoteKey, Setup, Sink, Source, Transport,
};
use rankwire_runtime::{Foreign, Rank};

use channel::{Local, Token};
use doorbell::{DOORBELL_BYTES, Doorbell, SLOTS};
use layout::{BOARD_START, ChannelLayout, OWN_SEGMENT_BYTES};
use link::ShmLink;
use listener::{LISTENER, Listener};
use segment::Segment;

/// How often a rank that never sleeps asks the kernel about new and dead peers. Asking takes about
/// 0.3 us, so this costs a thousandth of its time.
const SOCKET_INTERVAL: Duration = Duration::from_micros(250);
/// How long a sleeping rank waits before it tries again to open a postponed link.
const RETRY: Duration = Duration::from_millis(2);
/// This many links are polled however idle they are: the six neighbours in a grid, at about 5 ns
/// each, where coming back through the doorbell costs three cache misses.
const ALWAYS_WATCHED: usize = 6;
/// Any others are left to the doorbell after this many polls that find nothing.
const IDLE_POLLS: u32 = 128;
/// Below this, the system call costs more than the copy that it saves.
const SHORTEST_READ: usize = 16 << 10;

/// The shared-memory transport. It reaches ranks of the same user in the same network namespace.
pub struct Shm {
    local: Local,
    listener: Listener,
    doorbell: Doorbell<Segment>,
    links: LinkTable,
    /// When to ask the kernel next. `None` after a sleep, which the kernel may have ended.
    sockets_due: Option<Instant>,
    ready: Vec<Ready>,
    has_lent_board: bool,
}

struct LinkTable {
    all: Vec<ShmLink>,
    /// By rank.
    slots: Vec<Option<u16>>,
    /// The slots of the links that are polled.
    watched: Vec<usize>,
}

impl LinkTable {
    fn slot_of(&self, peer: Rank) -> Option<usize> {
        self.slots.get(peer).copied().flatten().map(usize::from)
    }

    #[inline]
    fn watch(&mut self, slot: usize) -> &mut ShmLink {
        if self.all[slot].idle_polls.replace(0).is_none() {
            self.watched.push(slot);
        }
        &mut self.all[slot]
    }

    #[inline]
    fn to(&mut self, peer: Rank) -> &mut ShmLink {
        self.watch(self.slot_of(peer).expect("the engine names only peers that it added"))
    }

    /// Stops polling the links that are idle enough and have no work.
    fn unwatch_idle(&mut self, idle_polls: u32) {
        self.watched.retain(|&slot| {
            let link = &mut self.all[slot];
            if link.idle_polls >= Some(idle_polls) && link.arm_doorbell() {
                link.idle_polls = None;
            }
            link.idle_polls.is_some()
        });
    }
}

impl Shm {
    /// Starts listening for the other ranks of this host.
    pub fn open(setup: &Setup) -> io::Result<Self> {
        // Through the key, so that outsiders can't foresee the name and take it first.
        let random = setup.key.prove("rankwire shm names 1", &fastrand::u128(..).to_le_bytes());
        let [name, mark] = bytemuck::cast(random);
        let poller = Poller::new()?;
        let (doorbell, doorbell_file) = Segment::create(OWN_SEGMENT_BYTES, DOORBELL_BYTES)?;
        Ok(Self {
            listener: Listener::open(name, &poller)?,
            local: Local {
                rank: setup.rank,
                key: setup.key.clone(),
                peers: 0,
                poller,
                doorbell_file,
                mark: Box::new(mark),
                scratch: vec![0; 8 << 10].into(),
                postponed: Vec::new(),
            },
            doorbell: Doorbell(doorbell),
            links: LinkTable {
                all: Vec::new(),
                slots: vec![None; setup.size],
                watched: Vec::new(),
            },
            sockets_due: None,
            ready: Vec::new(),
            has_lent_board: false,
        })
    }

    #[cold]
    fn check_sockets(&mut self) -> bool {
        for slot in std::mem::take(&mut self.local.postponed) {
            self.links.watch(slot).connect(&mut self.local);
        }
        let mut ready = std::mem::take(&mut self.ready);
        self.local.poller.check(&mut ready).expect("the poller is open");
        if ready.iter().any(|ready| ready.token == LISTENER) {
            self.accept_all();
        }
        let moved = !ready.is_empty();
        for ready in ready.drain(..).filter(|ready| ready.token != LISTENER) {
            let Token { slot, is_outgoing } = Token::decode(ready.token);
            self.links.watch(slot).check_connection(is_outgoing, &self.local);
        }
        self.ready = ready;
        moved
    }

    #[cold]
    fn accept_all(&mut self) {
        loop {
            match self.listener.next_accepted(&self.local.key, &self.local.poller) {
                Ok(None) => return,
                Ok(Some(accepted)) => {
                    if let Some(slot) = self.links.slot_of(accepted.hello.rank as Rank) {
                        self.links.watch(slot).accept(accepted, &mut self.local);
                    }
                }
                Err(cause) => {
                    for slot in 0..self.links.all.len() {
                        self.links.watch(slot).fail_unless_accepted(&cause, &self.local);
                    }
                    return;
                }
            }
        }
    }
}

impl Transport for Shm {
    fn packs(&self) -> bool {
        true
    }

    fn profile(&self) -> Profile {
        let mut profile = Profile::new("shm");
        (profile.paced, profile.is_memory) = (false, true);
        // Eager saves about 1 us, which is a quarter of the time at this size and little beyond.
        profile.eager_limit = 64 << 10;
        // Two dozen small messages share a fence, and the reader starts on them early.
        profile.batch = 512;
        // Twice the largest ring, so that grants stay ahead of the copying.
        profile.max_window = 1 << 20;
        // Reads of 64 KiB take half as long again as these, and longer ones gain under a tenth.
        profile.max_piece = 512 << 10;
        profile
    }

    fn address(&self) -> Vec<u8> {
        self.listener.name.to_vec()
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        let refuse = |cause: String| Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        let slot = self.links.all.len();
        let Ok(listener) = address.try_into() else {
            return refuse(format!("rank {peer} has a malformed shared-memory address"));
        };
        if slot == SLOTS {
            return refuse(format!(
                "shared memory reaches at most {SLOTS} peers on a host; choose a socket transport"
            ));
        }
        let Some(place @ None) = self.links.slots.get_mut(peer) else {
            return refuse(format!("rank {peer} is outside the job, or was added twice"));
        };
        *place = Some(slot as u16);
        self.links.all.push(ShmLink::new(peer, slot, listener));
        self.local.peers += 1;
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.links.to(peer).send_priority(parts, &mut self.local)
    }

    fn pack_priority(&mut self, peer: Rank, payload: &mut Gapped<'_>) {
        self.links.to(peer).pack_priority(payload);
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.links.to(peer).send_bulk(source, &mut self.local);
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        self.links.to(peer).loans().sinks.push_back(sink);
    }

    fn expose(&mut self, peer: Rank, source: Source) -> Result<RemoteKey, Source> {
        let link = self.links.to(peer);
        if source.len() >= SHORTEST_READ && link.open(&mut self.local) {
            Ok(link.loans().expose(source))
        } else {
            Err(source)
        }
    }

    fn withdraw(&mut self, peer: Rank, key: RemoteKey) {
        self.links.to(peer).loans().withdraw(key);
    }

    fn can_read(&mut self, peer: Rank) -> bool {
        self.links.to(peer).can_read()
    }

    fn should_read(&mut self, peer: Rank, len: usize) -> bool {
        // What fits the ring is too short to time, and reading it needs nothing of its sender.
        let fits_ring = len <= ChannelLayout::for_peers(self.local.peers).bulk().capacity;
        let link = self.links.to(peer);
        (fits_ring || link.prefers_reading()) && link.can_read()
    }

    fn board(&mut self) -> Option<Foreign<u8>> {
        let file = &self.local.doorbell_file;
        let is_first = !std::mem::replace(&mut self.has_lent_board, true);
        is_first.then(|| Segment::lend(file, BOARD_START, BOARD_BYTES).ok())?
    }

    fn read_board(&mut self, peer: Rank, offset: usize, into: &mut [u8]) -> io::Result<()> {
        self.links.to(peer).read_board(offset, into)
    }

    fn read(&mut self, peer: Rank, key: RemoteKey, offset: u64, sink: Sink) {
        self.links.to(peer).loans().queue_read(key, offset, sink);
    }

    fn flush(&mut self, _now: Instant, inbox: &mut dyn Inbox) {
        for &slot in &self.links.watched {
            self.links.all[slot].flush(inbox);
        }
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        // A peer can set any bit, not only its own.
        self.doorbell.answer(|slot| {
            if slot < self.links.all.len() {
                self.links.watch(slot);
            }
        });
        let mut moved = false;
        if self.sockets_due.is_none_or(|due| due <= now) {
            self.sockets_due = Some(now + SOCKET_INTERVAL);
            moved = self.check_sockets();
        }
        for index in 0..self.links.watched.len() {
            let slot = self.links.watched[index];
            if self.links.all[slot].may_miss_last_bytes() {
                self.accept_all();
            }
            let link = &mut self.links.all[slot];
            let was_busy = link.poll(now, &mut self.local, inbox);
            link.idle_polls =
                link.idle_polls.map(|idle| if was_busy { 0 } else { idle.saturating_add(1) });
            moved |= was_busy;
        }
        if self.links.watched.len() > ALWAYS_WATCHED {
            self.links.unwatch_idle(IDLE_POLLS);
        }
        moved
    }

    fn fence(&mut self, peer: Rank) {
        self.links.to(peer).fence(&self.local);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.local.poller.as_fd())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.links.unwatch_idle(0);
        self.sockets_due = None;
        if !self.links.watched.is_empty() || !self.doorbell.sleep() {
            return Some(now);
        }
        (!self.local.postponed.is_empty()).then(|| now + RETRY)
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        // Peers must stop trusting their reads before the exposed memory is freed.
        self.links.all.iter_mut().for_each(|link| link.fence(&self.local));
    }
}
