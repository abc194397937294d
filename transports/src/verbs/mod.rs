//! RDMA over RoCE v2, through libibverbs.
//!
//! A link is two reliable-connected queue pairs between the two ranks' home ports, one for each lane,
//! and opens on first use. All links share one completion queue.
//!
//! - The priority lane is sends: inline, or copied through registered slots.
//! - A large message is registered where it lies, and the receiver's NICs read it, over every pair of
//!   ports that works.
//! - The bulk lane is sends too. It carries what is too short to register, or doesn't fit the limit
//!   on locked memory.
//!
//! Peers prove the job's key when a link opens. After that nothing is encrypted or authenticated.

mod address;
mod arrivals;
mod completions;
mod connect;
mod device;
mod event_timer;
mod exposures;
mod frames;
mod homes;
mod lane;
mod library;
mod link;
mod locked;
mod open;
mod pair;
mod path;
mod pins;
mod port;
mod reads;
mod relay;
mod side;
mod sizes;
mod slots;
mod state;
mod survey;
mod sys;
mod task;
mod trial;
mod workers;

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use rankwire_runtime::Rank;
use rankwire_runtime::os::{Poller, Ready};
use rankwire_runtime::transport::{Inbox, Nic, Profile, RemoteKey, Sink, Source, Transport};
use slab::Slab;

use crate::tcp::Tcp;
use address::{Address, PortInfo};
use arrivals::Read;
use completions::Completions;
use connect::Mail;
use event_timer::EventTimer;
use exposures::Exposure;
use link::VerbsLink;
use pair::AckTimeout;
use pins::Pins;
pub use port::Options;
use sizes::Sizes;
use slots::{SharedQueue, Slots};
use state::State;
use sys::ibv_wc;
use task::Task;
pub use trial::Trial;
use workers::{Mailbox, Workers};

const PRIORITY: usize = 0;
const BULK: usize = 1;

// What a descriptor in the poller is.
const WORK: u64 = 0;
const STRIPES: u64 = 1;
const EVENTS: u64 = 2;
const SIDE: u64 = 3;

/// The RDMA transport.
pub struct Verbs {
    /// Dropped first, so that the NIC stops before its buffers go.
    links: Box<[Option<Box<VerbsLink>>]>,
    /// The home port's queue, and then those of the others.
    ports: Vec<Arc<Completions>>,
    shared: Option<Arc<SharedQueue>>,
    slots: Slots,
    pins: Arc<Pins>,
    sizes: Sizes,
    /// What links have not taken of those.
    left: Sizes,
    /// Why not every peer can have a link.
    shortage: Option<String>,
    may_use_sockets: bool,
    timeout: AckTimeout,

    rank: Rank,
    /// Each rank's ports. None for one that was never added.
    endpoints: Box<[Box<[PortInfo]>]>,
    /// The peer and lane of each queue pair on the home port.
    pairs: HashMap<u32, (Rank, usize)>,
    workers: Arc<Workers>,
    mailbox: Arc<Mailbox<Mail>>,

    side: Tcp,
    is_side_due: bool,
    side_alarm: Option<Instant>,
    /// How many links need it at every poll.
    side_watchers: usize,
    /// When links are to be flushed, and if their side channel has broken, fail.
    closing: VecDeque<(Instant, Rank, Option<io::Error>)>,

    exposures: Slab<Exposure>,
    serial: u32,
    /// Exposures whose notes wait for their pins.
    unnoted: Vec<usize>,
    /// Withdrawn exposures, for the next flush to hand back.
    released: Vec<(Rank, Source)>,
    /// Peers with something to do at the next flush, when there are slots, and when a pin settles.
    due: Vec<Rank>,
    starved: Vec<Rank>,
    await_pins: Vec<Rank>,
    /// The tasks on stripes. Without any, only the home port is polled.
    striped_tasks: usize,
    /// One of the other ports' channels has an event that must be read.
    have_stripes_rung: bool,

    /// Taken from the queues, and not yet looked at.
    completed: Vec<ibv_wc>,
    read: Vec<Read>,
    ended: Vec<Task>,
    poller: Poller,
    ready: Vec<Ready>,
    event_timer: EventTimer,
    /// Nobody has polled since the last sleep began.
    is_sleeping: bool,
}

impl Verbs {
    #[inline]
    fn has_output(&self) -> bool {
        self.is_side_due | !self.due.is_empty() | !self.released.is_empty()
    }

    #[inline(never)]
    fn start_output(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        if self.is_side_due {
            self.serve_side(now, inbox);
        }
        while let Some(peer) = self.due.pop() {
            self.flush_peer(peer, now, inbox);
        }
        self.released.drain(..).for_each(|(peer, source)| inbox.sent(peer, source));
    }
}

impl Transport for Verbs {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("verbs");
        // A burst shares a slot, and the one send that it costs.
        profile.batch = sizes::SLOT / 2;
        profile
    }

    fn address(&self) -> Vec<u8> {
        let ports = self.endpoints[self.rank].to_vec();
        address::encode(&Address { ports, side: self.side.address() })
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        let Address { ports, side } = Address::decode(address)?;
        let [ours, theirs] =
            [self.endpoints[self.rank][0], ports[0]].map(|port| port.gid.to_canonical());
        if ours.is_ipv4() != theirs.is_ipv4() {
            return Err(io::Error::other(format!(
                "its RDMA address is {theirs} and ours is {ours}; set RANKWIRE_VERBS_GID so that \
                 both are IPv4, or both IPv6"
            )));
        }
        self.side.add_peer(peer, &side)?;
        self.endpoints[peer] = ports.into();
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        // A lone small message, which needs no gathering and no slot.
        if let ([bytes], Some(link)) = (parts, &mut self.links[peer])
            && matches!(link.state, State::Open)
            && let Some(lane) = link.lane(0, PRIORITY)
            && lane.has_room_inline(bytes.len())
        {
            let result = lane.send_inline(bytes);
            self.check(peer, result);
            return bytes.len();
        }
        self.send_gathered(peer, parts)
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.queue(peer, BULK, Task::Stream(source));
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        self.expect_bulk(peer, sink);
    }

    fn expose(&mut self, peer: Rank, source: Source) -> Result<RemoteKey, Source> {
        self.start_exposure(peer, source)
    }

    fn withdraw(&mut self, peer: Rank, key: RemoteKey) {
        self.end_exposure(peer, key);
    }

    fn can_read(&mut self, peer: Rank) -> bool {
        !matches!(self.link(peer).state, State::OnSockets)
    }

    fn read(&mut self, peer: Rank, key: RemoteKey, offset: u64, sink: Sink) {
        self.queue_read(peer, key, offset, sink);
    }

    fn nic(&mut self) -> Option<&mut dyn Nic> {
        Some(self)
    }

    fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        if self.has_output() {
            self.start_output(now, inbox);
        }
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        let was_woken = mem::take(&mut self.is_sleeping);
        let mut moved = self.take_completions(inbox);
        if self.mailbox.has_items() {
            self.read_mail();
            moved = true;
        }
        if self.side_watchers > 0 || self.event_timer.is_due(now, moved) || (was_woken && !moved) {
            moved |= self.check_events(now);
        }
        if self.has_output() {
            self.start_output(now, inbox);
            return true;
        }
        moved
    }

    fn fence(&mut self, peer: Rank) {
        self.links[peer].get_or_insert_with(|| VerbsLink::new(State::Fenced, Vec::new()));
        self.set_state(peer, State::Fenced);
        self.hang_up(peer);
        self.end_exposures(peer);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.is_sleeping = true;
        let with_stripes = mem::take(&mut self.have_stripes_rung) || self.striped_tasks > 0;
        for port in 0..if with_stripes { self.ports.len() } else { 1 } {
            self.ports[port].arm().unwrap_or_else(|_| self.fail_all(port));
        }
        self.poll_ports();
        let is_busy = self.has_output() || !self.completed.is_empty();
        let closing = self.closing.front().map(|&(at, ..)| at);
        is_busy.then_some(now).or(closing.into_iter().chain(self.side_alarm).min())
    }
}
