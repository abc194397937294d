//! The two ends of a channel, each with the connection that it was passed over.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rankwire_runtime::Rank;
use rankwire_runtime::os::{Interest, Poller};
use rankwire_runtime::transport::{BOARD_BYTES, Inbox, JobKey};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};

use super::doorbell::{DOORBELL_BYTES, Doorbell, SLOTS};
use super::layout::{BOARD_START, CLOSED, ChannelLayout, OWN_SEGMENT_BYTES, WANTS_ROOM};
use super::listener::{self, Accepted, Hello, Name};
use super::memory::Memory;
use super::process::{self, Mark, Process};
use super::ring::{Reader, Writer};
use super::segment::Segment;

/// How much of a record is delivered before the inbox is asked for a place to put the rest.
/// Copying a kibibyte and its envelope twice costs less than asking.
const PEEK_BYTES: usize = 1024 + Segment::LINE;

/// What all of a rank's links share.
pub(super) struct Local {
    pub rank: Rank,
    pub key: JobKey,
    pub peers: usize,
    pub poller: Poller,
    pub doorbell_file: OwnedFd,
    pub mark: Box<[u8; 16]>,
    /// Private room for priority bytes, since the inbox must not see them change.
    pub scratch: Box<[u8]>,
    /// The slots of links that the kernel was too busy to open.
    pub postponed: Vec<usize>,
}

/// A connection that the poller watches.
pub(super) struct Connection(OwnedFd);

impl Connection {
    fn watch(socket: OwnedFd, token: u64, poller: &Poller) -> io::Result<Self> {
        poller.add(&socket, token, Interest::READ)?;
        Ok(Self(socket))
    }

    pub fn wake_peer(&self) {
        // A full socket has woken the peer already, and a broken one shows up in the poller.
        let _ = net::send(&self.0, &[0], SendFlags::NOSIGNAL);
    }

    /// Takes in wake-ups. Returns whether the peer is still there.
    pub fn drain(&self) -> bool {
        let outcome = net::recv(&self.0, &mut [0; 64], RecvFlags::empty());
        matches!(outcome, Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR))
    }

    /// Works even while a forked child holds a copy, and may be repeated.
    pub fn hang_up(&self, poller: &Poller) {
        let _ = poller.remove(&self.0);
        let _ = net::shutdown(&self.0, Shutdown::Both);
    }
}

/// Which of a link's connections a token of the poller stands for.
pub(super) struct Token {
    pub slot: usize,
    pub is_outgoing: bool,
}

impl Token {
    fn encode(self) -> u64 {
        self.slot as u64 * 2 + u64::from(self.is_outgoing)
    }

    pub fn decode(token: u64) -> Self {
        Self { slot: (token / 2) as usize, is_outgoing: token % 2 == 1 }
    }
}

pub(super) struct Outgoing {
    pub memory: Segment,
    pub priority: Writer,
    pub bulk: Writer,
    pub connection: Connection,
}

impl Outgoing {
    pub fn open(slot: usize, listener: &Name, local: &Local) -> io::Result<Self> {
        let layout = ChannelLayout::for_peers(local.peers);
        let (memory, file) = Segment::create(layout.bytes(), layout.bytes())?;
        let hello = Hello {
            rank: local.rank as u64,
            slot: slot as u64,
            layout: layout.to_wire(),
            mark: Mark::of(&local.mark),
        };
        let socket = listener::connect(listener)?;
        hello.send(&socket, listener, &local.key, [file.as_fd(), local.doorbell_file.as_fd()])?;
        let token = Token { slot, is_outgoing: true }.encode();
        Ok(Self {
            memory,
            priority: Writer::new(layout.priority()),
            bulk: Writer::new(layout.bulk()),
            connection: Connection::watch(socket, token, &local.poller)?,
        })
    }

    /// From here on the peer discards what it reads of this process, so exposed memory is free.
    pub fn close(&self, poller: &Poller) {
        self.memory.store(CLOSED, 1, Relaxed);
        Segment::fence(SeqCst);
        self.connection.hang_up(poller);
    }
}

pub(super) struct Incoming {
    pub memory: Segment,
    pub priority: Reader,
    pub bulk: Reader,
    pub connection: Connection,
    doorbell: Doorbell<Segment>,
    /// This rank's slot in the peer's doorbell.
    slot: usize,
    process: Process,
}

impl Incoming {
    pub fn accept(slot: usize, accepted: Accepted, poller: &Poller) -> io::Result<Self> {
        let Accepted { hello, socket, files } = accepted;
        let [channel, doorbell] = files?;
        let Some(layout) =
            ChannelLayout::from_wire(hello.layout).filter(|_| hello.slot < SLOTS as u64)
        else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the peer's hello is malformed",
            ));
        };
        let token = Token { slot, is_outgoing: false }.encode();
        Ok(Self {
            memory: Segment::map(&channel, layout.bytes(), layout.bytes())?,
            priority: Reader::new(layout.priority()),
            bulk: Reader::new(layout.bulk()),
            doorbell: Doorbell(Segment::map(&doorbell, OWN_SEGMENT_BYTES, DOORBELL_BYTES)?),
            slot: hello.slot as usize,
            process: Process { id: process::credentials(&socket)?.pid, mark: hello.mark },
            connection: Connection::watch(socket, token, poller)?,
        })
    }

    /// Rings the peer's doorbell. Returns whether the peer is asleep.
    pub fn ring(&self) -> bool {
        self.doorbell.ring(self.slot)
    }

    /// Follows reading from either ring.
    #[inline]
    pub fn notify_room(&mut self) {
        if (self.priority.take_made_room() | self.bulk.take_made_room())
            && WANTS_ROOM.take(&self.memory)
            && self.ring()
        {
            self.connection.wake_peer();
        }
    }

    pub fn is_peer_asleep(&self) -> bool {
        self.doorbell.is_asleep()
    }

    /// Passes on about `budget` bytes of the priority lane at most. Returns whether there were any.
    #[inline]
    pub fn deliver(
        &mut self,
        peer: Rank,
        budget: usize,
        scratch: &mut [u8],
        inbox: &mut dyn Inbox,
    ) -> io::Result<bool> {
        let (mut spent, mut peeked) = (0, false);
        while spent < budget {
            let available = self.priority.available(&self.memory)?;
            if available == 0 {
                break;
            }
            let target = if available > PEEK_BYTES { inbox.priority_target(peer) } else { None };
            let count;
            if let Some(target) = target.filter(|target| !target.is_empty()) {
                count = self.priority.read(&self.memory, target);
                inbox.priority_filled(peer, count);
                peeked = false;
            } else if available > PEEK_BYTES
                && let Some(mut target) = inbox.gapped_target(peer)
            {
                count = self.priority.read_with(&self.memory, target.size(), |offset, len| {
                    self.memory.unpack_gapped(offset, &mut target, len)
                });
                inbox.priority_filled(peer, count);
                peeked = false;
            } else {
                // If a peek brought no target, this is a burst of small messages.
                let most = if peeked { scratch.len() } else { PEEK_BYTES };
                count = self.priority.read(&self.memory, &mut scratch[..most]);
                inbox.priority(peer, &scratch[..count]);
                peeked = count < available;
            }
            spent += count.max(Segment::LINE);
            if count == available && inbox.has_enough() {
                break;
            }
        }
        Ok(spent > 0)
    }

    /// Copies from the peer's own memory.
    pub fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        let outcome = self.process.read(address, into);
        self.check_still_lent().and(outcome)
    }

    pub fn read_board(&mut self, offset: usize, into: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(into.len()) > BOARD_BYTES {
            return Err(io::Error::other("it named bytes beyond its board"));
        }
        self.doorbell.0.map_all()?;
        self.doorbell.0.read(BOARD_START + offset, into);
        self.check_still_lent()
    }

    /// Follows a copy from the peer's memory, which it may have taken back meanwhile.
    fn check_still_lent(&self) -> io::Result<()> {
        Segment::fence(SeqCst);
        match self.memory.load(CLOSED, Relaxed) {
            0 => Ok(()),
            _ => Err(io::Error::other("it has closed the link")),
        }
    }
}
