//! TCP connections to each peer that is talked to: one for the priority lane, and one for the bulk lane
//! on each network that the two share.
//!
//! Each connection carries both directions, so that replies carry the acknowledgements. It opens on
//! first use, from either end. Peers prove the job's key when they connect; after that the bytes
//! are neither encrypted nor authenticated.

mod bulk;
mod busy_poll;
mod connect;
mod connection;
mod greeting;
mod kernel;
mod lane;
mod link;
mod rails;
mod redial;
mod repair;
mod silence;
mod socket;
mod stripes;
mod tails;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod traffic;

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::os::{Poller, Ready};
use rankwire_runtime::transport::{Inbox, Profile, Setup, Sink, Source, Transport};

use busy_poll::BusyPoll;
use connect::Listener;
use lane::Lane;
use link::{State, TcpLink};
use rails::Port;
pub use rails::{Interface, MAX_INTERFACES};
use repair::End;

/// While one peer is busy-polled, the poller is checked once in this many polls.
const POLLS_PER_CHECK: u32 = 4;
/// Up to here, a payload takes less time than the round trip of a rendezvous on a fast link. On a
/// slow one, the window refuses it sooner.
const EAGER_LIMIT: usize = 256 << 10;
/// The kernel's cost is mostly per offload packet, and one holds up to 64 KB.
const BATCH: usize = 56 << 10;
/// What is left of a longer eager payload goes straight to its place.
const READ_BUFFER: usize = 20 << 10;

/// What a descriptor in the poller is.
#[derive(Clone, Copy)]
enum Token {
    Listener(usize),
    Pending(usize),
    Peer(Rank, Lane),
}

impl Token {
    const LISTENER: u8 = u8::MAX;
    const PENDING: u8 = u8::MAX - 1;

    fn pack(self) -> u64 {
        let (index, kind) = match self {
            Self::Peer(peer, lane) => (peer, lane.to_byte()),
            Self::Pending(key) => (key, Self::PENDING),
            Self::Listener(index) => (index, Self::LISTENER),
        };
        (index as u64) << 8 | u64::from(kind)
    }

    fn unpack(token: u64) -> Self {
        let index = (token >> 8) as usize;
        match token as u8 {
            Self::LISTENER => Self::Listener(index),
            Self::PENDING => Self::Pending(index),
            lane => Self::Peer(index, Lane::from_byte(lane)),
        }
    }
}

/// The TCP transport.
pub struct Tcp {
    setup: Setup,
    poller: Poller,
    listener: Listener,
    /// Those that it listens on.
    interfaces: Vec<Interface>,
    /// For each, whether the last call through it failed.
    doubted: Vec<bool>,
    /// Empty for a rank that was not added.
    addresses: Box<[Box<[Port]>]>,
    links: Box<[Option<Box<TcpLink>>]>,
    /// Peers with something to do at the next flush.
    pending: Vec<Rank>,
    /// Peers whose bulk had used up its turn, and goes on at the next poll.
    unfinished: Vec<Rank>,
    redials: redial::Redials,
    repairs: repair::Repairs,
    silence: silence::Silence,
    busy_poll: BusyPoll,
    polls: u32,
    /// Nobody has polled since the last sleep began.
    sleeping: bool,
    /// The last poll ended a sleep.
    woken: bool,
    /// The sources and sinks held for all peers.
    spans: usize,
    buffer: Box<[u8]>,
    ready: Vec<Ready>,
}

impl Tcp {
    /// Listens on a free port of the setup's address.
    pub fn open(setup: &Setup) -> io::Result<Self> {
        Self::open_on(setup, &Interface::at(setup.ip), &[])
    }

    /// Listens on `first`, which every peer must reach, and on as many of `others` as it can. Bulk is
    /// striped over those that share a subnet with one of the peer's.
    pub fn open_on(setup: &Setup, first: &Interface, others: &[Interface]) -> io::Result<Self> {
        let poller = Poller::new()?;
        let (mut listener, mut interfaces) = (Listener::default(), vec![first.clone()]);
        listener.listen(setup, first, &poller)?;
        for other in others.iter().take(MAX_INTERFACES - 1) {
            match listener.listen(setup, other, &poller) {
                Ok(()) => interfaces.push(other.clone()),
                Err(error) => tracing::info!(other.name, %error, "an interface is left out"),
            }
        }
        Ok(Self {
            setup: setup.clone(),
            poller,
            listener,
            doubted: vec![false; interfaces.len()],
            interfaces,
            addresses: vec![Box::default(); setup.size].into(),
            links: (0..setup.size).map(|_| None).collect(),
            pending: Vec::new(),
            unfinished: Vec::new(),
            redials: redial::Redials::new(),
            repairs: repair::Repairs::default(),
            silence: silence::Silence::default(),
            busy_poll: BusyPoll::default(),
            polls: 0,
            sleeping: false,
            woken: false,
            spans: 0,
            buffer: vec![0; READ_BUFFER].into(),
            ready: Vec::new(),
        })
    }

    #[inline]
    fn link(&mut self, peer: Rank) -> &mut TcpLink {
        #[cold]
        fn new(
            ours: &[Port],
            theirs: &[Port],
            ranks: [Rank; 2],
            all: &[Interface],
        ) -> Box<TcpLink> {
            let routes = rails::between(ours, theirs, ranks[0] < ranks[1]);
            let home = rails::home(&routes, all, ranks[0]);
            Box::new(TcpLink::new(routes, home))
        }
        let Self { links, listener, addresses, setup, interfaces, .. } = self;
        links[peer].get_or_insert_with(|| {
            new(&listener.ports, &addresses[peer], [setup.rank, peer], interfaces)
        })
    }

    /// Notes a failure for the next flush to report.
    fn check(&mut self, peer: Rank, result: io::Result<()>) {
        if let (Err(cause), state @ State::Good) = (result, &mut self.link(peer).state) {
            *state = State::Broken(cause);
            self.pending.push(peer);
        }
    }

    fn on_ready(&mut self, ready: Ready, inbox: &mut dyn Inbox) {
        match Token::unpack(ready.token) {
            Token::Listener(index) => self.accept(index, inbox),
            Token::Pending(key) => self.read_hello(key, inbox),
            Token::Peer(peer, lane) => {
                let result = match self.link(peer).channel(lane).connection.socket().is_some() {
                    true => self.serve(peer, lane, ready, inbox),
                    false => self.continue_dialling(peer, lane, inbox),
                };
                self.check(peer, result);
            }
        }
    }

    fn flush_peer(&mut self, peer: Rank, inbox: &mut dyn Inbox) {
        match self.link(peer).state {
            State::Good => {
                let result = self.move_bulk(peer, inbox);
                self.check(peer, result);
            }
            State::Broken(_) => {
                while let Ok(true) = self.read_priority(peer, inbox) {}
                self.link(peer).past_retransmits = self.retransmits(peer);
                let silence = self.blame_silence(peer);
                self.hang_up(peer);
                let state = std::mem::replace(&mut self.link(peer).state, State::Reported);
                if let State::Broken(cause) = state {
                    inbox.failed(peer, silence.unwrap_or(cause));
                }
            }
            State::Reported => {}
            State::Fenced => {
                let link = self.link(peer);
                let (sources, sinks) = (link.sources.drain(), link.sinks.drain());
                let spans = sources.len() + sinks.len();
                sources.for_each(|source| inbox.sent(peer, source));
                sinks.for_each(|sink| inbox.received(peer, sink));
                self.spans -= spans;
            }
        }
    }
}

impl Transport for Tcp {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("tcp");
        (profile.eager_limit, profile.batch, profile.holds_bulk) = (EAGER_LIMIT, BATCH, true);
        profile.runs_in_kernel = true;
        profile
    }

    fn address(&self) -> Vec<u8> {
        rails::encode(&self.listener.ports)
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        self.addresses[peer] =
            rails::parse(address).ok_or_else(|| io::Error::other("its address is malformed"))?;
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.write_priority(peer, parts).unwrap_or_else(|cause| {
            self.check(peer, Err(cause));
            0
        })
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.spans += 1;
        self.link(peer).sources.push(source);
        self.pending.push(peer);
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        self.spans += 1;
        self.link(peer).sinks.push(sink);
        for lane in self.link(peer).lanes().skip(1) {
            self.repairs.watch(peer, lane, End::Receiving);
        }
        self.pending.push(peer);
    }

    fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        while let Some(peer) = self.pending.pop() {
            self.flush_peer(peer, inbox);
        }
        self.watch_tails(now, inbox);
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        self.woken = std::mem::take(&mut self.sleeping);
        self.pending.append(&mut self.unfinished);
        if !self.redials.is_empty() {
            self.redial(now);
        }
        let mut moved = !self.pending.is_empty();
        let polled = self.busy_poll.peer();
        if let Some(peer) = polled {
            let read = self.read_priority(peer, inbox);
            moved |= !matches!(read, Ok(false));
            self.check(peer, read.map(drop));
        }
        self.polls = self.polls.wrapping_add(1);
        if polled.is_none() || self.spans > 0 || self.polls.is_multiple_of(POLLS_PER_CHECK) {
            let mut ready = std::mem::take(&mut self.ready);
            self.poller.check(&mut ready).expect("the poller's descriptor is open");
            moved |= !ready.is_empty();
            ready.drain(..).for_each(|ready| self.on_ready(ready, inbox));
            self.ready = ready;
        }
        self.flush(now, inbox);
        if self.repairs.due.is_some_and(|due| due <= now) {
            self.repair_tails(now, inbox);
        }
        moved
    }

    fn retransmits(&self, peer: Rank) -> u64 {
        self.links[peer].as_deref().map_or(0, TcpLink::retransmits)
    }

    fn fence(&mut self, peer: Rank) {
        self.hang_up(peer);
        self.link(peer).state = State::Fenced;
        self.pending.push(peer);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.sleeping = true;
        self.end_busy_poll();
        let is_busy = !self.pending.is_empty() || !self.unfinished.is_empty();
        let timers = self.redials.front().map(|due| due.0).into_iter().chain(self.repairs.due);
        is_busy.then_some(now).or(timers.min())
    }
}
