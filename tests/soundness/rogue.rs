//! TCP behind a transport that keeps what it is lent, and two ranks in one process to use it.

use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rankwire::transport::{Inbox, JobKey, Profile, RemoteKey, Setup, Sink, Source, Transport};
use rankwire::{Communicator, Rank};
use rankwire_runtime::node::{Config, Node, Peer, Tuning};
use rankwire_runtime::transport::{Access, Nic, Registrar};
use rankwire_transports::tcp::Tcp;

const KEY: RemoteKey = RemoteKey([0; 16]);

#[derive(Clone, Copy, PartialEq)]
pub enum Trick {
    KeepsSink,
    PanicsWithSink,
    KeepsSource,
    PanicsWithSource,
    RefusesWithAnotherSource,
    ReturnsAnotherAccess,
    PanicsWhenPolled,
}

/// What the transport has kept, where the program can reach it.
#[derive(Default)]
pub struct Kept {
    pub sinks: Vec<Sink>,
    pub sources: Vec<Source>,
    accesses: Vec<Access>,
    /// Sinks that the next poll hands back.
    pub returned: Vec<Sink>,
}

struct Rogue {
    tcp: Tcp,
    trick: Trick,
    kept: Arc<Mutex<Kept>>,
    unanswered: Option<usize>,
}

/// Rank 0 plays the trick. Rank 1 is plain TCP, unless its window needs a key.
pub fn configs(trick: Trick) -> ([Config; 2], Arc<Mutex<Kept>>) {
    let setup = |rank| Setup::new(rank, 2, JobKey::new([7; 32]), Ipv4Addr::LOCALHOST.into());
    let [mut tcp, mut honest] = [0, 1].map(|rank| Tcp::open(&setup(rank)).unwrap());
    tcp.add_peer(1, &honest.address()).unwrap();
    honest.add_peer(0, &tcp.address()).unwrap();
    let kept = Arc::<Mutex<Kept>>::default();
    let config = |rank, transport: Box<dyn Transport>| Config {
        rank,
        peers: vec![Peer { host: "here".into(), transport: 0 }; 2],
        transports: vec![transport],
        tuning: Tuning::default(),
        planning: Default::default(),
    };
    let rogue = Rogue { tcp, trick, kept: kept.clone(), unanswered: None };
    let other: Box<dyn Transport> = match trick {
        Trick::ReturnsAnotherAccess => {
            Box::new(Rogue { tcp: honest, trick, kept: Arc::default(), unanswered: None })
        }
        _ => Box::new(honest),
    };
    ([config(0, Box::new(rogue)), config(1, other)], kept)
}

pub fn start(config: Config) -> (Node, Communicator) {
    Node::start(config, Box::new(drop)).unwrap()
}

impl Transport for Rogue {
    fn profile(&self) -> Profile {
        self.tcp.profile()
    }

    fn address(&self) -> Vec<u8> {
        self.tcp.address()
    }

    fn add_peer(&mut self, peer: Rank, address: &[u8]) -> io::Result<()> {
        self.tcp.add_peer(peer, address)
    }

    fn send_priority(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        self.tcp.send_priority(peer, parts)
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.tcp.send_bulk(peer, source);
    }

    fn recv_bulk(&mut self, _: Rank, sink: Sink) {
        self.kept.lock().unwrap().sinks.push(sink);
        assert!(self.trick != Trick::PanicsWithSink, "the transport gives up");
    }

    fn expose(&mut self, _: Rank, source: Source) -> Result<RemoteKey, Source> {
        let copy = source.to_vec();
        self.kept.lock().unwrap().sources.push(source);
        match self.trick {
            Trick::PanicsWithSource => panic!("the transport gives up"),
            Trick::RefusesWithAnotherSource => Err(copy.into()),
            _ => Ok(KEY),
        }
    }

    fn nic(&mut self) -> Option<&mut dyn Nic> {
        (self.trick == Trick::ReturnsAnotherAccess).then_some(self)
    }

    fn flush(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        if let Some(number) = self.unanswered.take() {
            inbox.accessed(number, Access::Get(vec![0; 8].into()));
        }
        self.tcp.flush(now, inbox);
    }

    fn poll(&mut self, now: Instant, inbox: &mut dyn Inbox) -> bool {
        let is_struck = self.trick == Trick::PanicsWhenPolled && std::thread::panicking();
        assert!(!is_struck, "the transport gives up");
        self.kept.lock().unwrap().returned.drain(..).for_each(|sink| inbox.received(1, sink));
        self.tcp.poll(now, inbox)
    }

    fn fence(&mut self, peer: Rank) {
        self.tcp.fence(peer);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.tcp.descriptor()
    }

    fn prepare_sleep(&mut self, now: Instant) -> Option<Instant> {
        self.tcp.prepare_sleep(now)
    }
}

impl Nic for Rogue {
    fn has_atomics_for(&self, _: Rank) -> bool {
        false
    }

    fn registrar(&self) -> Arc<dyn Registrar> {
        Arc::new(OneKey)
    }

    fn access(&mut self, _: Rank, _: RemoteKey, _: u64, access: Access, number: usize) {
        self.kept.lock().unwrap().accesses.push(access);
        self.unanswered = Some(number);
    }
}

struct OneKey;

impl Registrar for OneKey {
    // The trait declares it so. Its body is safe code.
    #[allow(unsafe_code)]
    unsafe fn register(&self, _: *mut [u8]) -> Option<(RemoteKey, Box<dyn Send>)> {
        Some((KEY, Box::new(())))
    }
}
