//! RDMA over RoCE v2, through libibverbs.
//!
//! A link is two reliable-connected queue pairs, one for each lane, and opens on first use. All
//! links share one receive queue and one completion queue.
//!
//! - The priority lane is sends: inline, or copied through registered slots.
//! - A large message is registered where it lies, and the receiver's NIC reads it.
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
mod lane;
mod library;
mod limits;
mod link;
mod locked;
mod memory;
mod pair;
mod port;
mod slots;
mod trial;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::os::{Interest, Poller, Ready};
use rankwire_runtime::transport::{Inbox, Nic, Profile, RemoteKey, Setup, Sink, Source, Transport};
use rdma_mummy_sys::ibv_wc;
use slab::Slab;

use crate::tcp::Tcp;
use address::{EndpointInfo, RemoteAddress};
use completions::Completions;
use device::Device;
use event_timer::EventTimer;
use lane::Task;
use link::{State, VerbsLink};
use memory::Exposure;
pub use port::Options;
use slots::Slots;
pub use trial::Trial;

const PRIORITY: usize = 0;
const BULK: usize = 1;

// What a descriptor in the poller is.
const COMPLETIONS: u64 = 0;
const EVENTS: u64 = 1;
const SIDE: u64 = 2;

/// The RDMA transport.
pub struct Verbs {
    // Dropped in this order: the pairs before the queues that they use.
    links: Box<[Option<Box<VerbsLink>>]>,
    exposures: Slab<Exposure>,
    slots: Slots,
    completions: Completions,
    device: Arc<Device>,

    rank: Rank,
    patience: Duration,
    endpoints: Box<[Option<EndpointInfo>]>,
    /// The peer and lane of each queue pair.
    pairs: BTreeMap<u32, (Rank, usize)>,
    side: Tcp,
    is_side_due: bool,
    /// How many links are opening.
    opening: usize,
    /// Links whose side channel has broken, and when they fail.
    closing: VecDeque<(Instant, Rank, io::Error)>,
    /// Peers with something to do at the next flush.
    due: Vec<Rank>,
    /// Peers that wait for another link's slots.
    starved: Vec<Rank>,
    /// Withdrawn exposures, for the next flush to hand back.
    released: Vec<(Rank, Source)>,
    /// Taken from the queue, and not yet looked at.
    completed: Vec<ibv_wc>,
    poller: Poller,
    ready: Vec<Ready>,
    event_timer: EventTimer,
    /// Nobody has polled since the last sleep began.
    is_sleeping: bool,
}

impl Verbs {
    /// Opens the best port that the options allow.
    pub fn open(setup: &Setup, options: &Options) -> io::Result<Self> {
        locked::raise_limit();
        let device = Device::open(options, setup.ip, setup.size)?;
        let (slots, completions) = (Slots::new(&device)?, Completions::new(&device, setup.size)?);
        let (side, poller) = (Tcp::open(setup)?, Poller::new()?);
        poller.add(&completions, COMPLETIONS, Interest::READ)?;
        poller.add(device.events(), EVENTS, Interest::READ)?;
        poller.add(side.descriptor().expect("TCP has a descriptor"), SIDE, Interest::READ)?;
        let mut endpoints = vec![None; setup.size];
        endpoints[setup.rank] = Some(EndpointInfo::of(&device));
        tracing::debug!(choice = ?device.choice, "opened an RDMA port");
        Ok(Self {
            links: (0..setup.size).map(|_| None).collect(),
            exposures: Slab::new(),
            slots,
            completions,
            device,
            rank: setup.rank,
            patience: setup.patience,
            endpoints: endpoints.into(),
            pairs: BTreeMap::new(),
            side,
            is_side_due: false,
            opening: 0,
            closing: VecDeque::new(),
            due: Vec::new(),
            starved: Vec::new(),
            released: Vec::new(),
            completed: Vec::new(),
            poller,
            ready: Vec::new(),
            event_timer: EventTimer::new(Instant::now()),
            is_sleeping: false,
        })
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.is_side_due | !self.due.is_empty() | !self.released.is_empty()
    }

    #[inline(never)]
    fn start_output(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        if self.is_side_due {
            self.serve_side(now);
        }
        while let Some(peer) = self.due.pop() {
            self.flush_peer(peer, inbox);
        }
        self.released.drain(..).for_each(|(peer, source)| inbox.sent(peer, source));
    }
}

impl Transport for Verbs {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new("verbs");
        // A burst shares a slot, and the one send that it costs.
        profile.batch = limits::SLOT / 2;
        profile
    }

    fn address(&self) -> Vec<u8> {
        EndpointInfo::of(&self.device).encode(&self.side.address())
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        let (endpoint, side) = EndpointInfo::decode(address)?;
        let [ours, theirs] =
            [self.device.choice.gid.address, endpoint.gid].map(|gid| gid.to_canonical());
        if ours.is_ipv4() != theirs.is_ipv4() {
            return Err(io::Error::other(format!(
                "its RDMA address is {theirs} and ours is {ours}; set RANKWIRE_VERBS_GID so that \
                 both are IPv4, or both IPv6"
            )));
        }
        self.side.add_peer(peer, side)?;
        self.endpoints[peer] = Some(endpoint);
        Ok(())
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        // A lone small message, which needs no gathering and no slot.
        if let ([bytes], Some(link)) = (parts, &mut self.links[peer])
            && let (State::Open, Some(lane)) = (&link.state, link.lanes.get_mut(PRIORITY))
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
        let link = self.link(peer);
        link.sinks.push(sink);
        if !link.is_alive() {
            self.make_due(peer);
        }
    }

    fn expose(&mut self, peer: Rank, source: Source) -> Result<RemoteKey, Source> {
        self.start_exposure(peer, source)
    }

    fn withdraw(&mut self, peer: Rank, key: RemoteKey) {
        self.end_exposure(peer, key);
    }

    fn can_read(&mut self, _: Rank) -> bool {
        true
    }

    fn read(&mut self, peer: Rank, key: RemoteKey, offset: u64, sink: Sink) {
        self.queue(peer, BULK, Task::Fetch(RemoteAddress::of(key).plus(offset), sink));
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
        let was_woken = std::mem::take(&mut self.is_sleeping);
        let mut moved = self.take_completions(inbox);
        if self.opening > 0 || self.event_timer.is_due(now, moved) || (was_woken && !moved) {
            moved |= self.check_events(now);
            self.fail_closed_links(now);
        }
        if self.has_output() {
            self.start_output(now, inbox);
            return true;
        }
        moved
    }

    fn fence(&mut self, peer: Rank) {
        self.links[peer].get_or_insert_with(|| Box::new(VerbsLink::new(State::Fenced)));
        self.set_state(peer, State::Fenced);
        self.hang_up(peer);
        self.end_exposures(peer);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.is_sleeping = true;
        if self.completions.arm().is_err() {
            self.fail_all();
        }
        self.completions.poll(&mut self.completed);
        let is_busy = self.has_output() || !self.completed.is_empty();
        is_busy.then_some(now).or(self.closing.front().map(|&(at, ..)| at))
    }
}
