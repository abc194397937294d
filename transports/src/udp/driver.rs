//! Moves datagrams between the protocol and the two sockets.
//!
//! The priority lane always uses ordinary calls: for one small datagram they are the shortest way.
//! The bulk lane uses the calling thread's io_uring, if it has one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rankwire_runtime::os::{Interest, Poller};
use rankwire_runtime::transport::Setup;

use super::protocol::{GsoBatch, LANES, Lane, Outbox, PAGE, skew};
use super::ring::BUFFERS;
use super::rings::Rings;
use super::routes::Routes;
use super::socket::{MAX_ARRIVAL, Outcome, Socket};

/// Where arrivals lie until they are handled. Its pages are touched only as they are needed.
struct Space(Vec<u8>);

impl Space {
    fn buffers(&mut self) -> &mut [[u8; MAX_ARRIVAL]; BUFFERS] {
        let start = skew(&self.0);
        self.0[start..].as_chunks_mut().0.first_chunk_mut().expect("there is a page to spare")
    }
}

pub struct Driver {
    pub sockets: [Socket; 2],
    outboxes: [Outbox; 2],
    /// Whether the poller also waits for a socket to take output.
    watching_output: [bool; 2],
    poller: Poller,
    pub rings: Rings,
    space: Space,
    outcomes: Vec<Outcome>,
}

impl Driver {
    pub fn open(setup: &Setup, rings: Rings) -> io::Result<Self> {
        let open = |lane| setup.bind(|address| Socket::open(address, lane));
        let sockets = [open(Lane::Priority)?, open(Lane::Bulk)?];
        let poller = Poller::new()?;
        for socket in &sockets {
            poller.add(socket, 0, Interest::READ)?;
        }
        Ok(Self {
            sockets,
            outboxes: Default::default(),
            watching_output: [false; 2],
            poller,
            rings,
            space: Space(vec![0; BUFFERS * MAX_ARRIVAL + PAGE]),
            outcomes: Vec::new(),
        })
    }

    pub fn ports(&self) -> [u16; 2] {
        self.sockets.each_ref().map(|socket| socket.port)
    }

    /// How many bytes can wait in a lane's socket without loss.
    pub fn capacity(&self, lane: Lane) -> usize {
        self.sockets[lane as usize].capacity
    }

    pub fn outbox(&mut self, lane: Lane) -> &mut Outbox {
        &mut self.outboxes[lane as usize]
    }

    /// Whether output is left over that the socket had no room for.
    pub fn is_blocked(&self, lane: Lane) -> bool {
        !self.outboxes[lane as usize].is_empty()
    }

    /// Empties a lane's outbox as far as the socket allows, and says whether anything left.
    pub fn send(&mut self, lane: Lane, routes: &mut Routes) -> bool {
        let (socket, outbox) =
            (&mut self.sockets[lane as usize], &mut self.outboxes[lane as usize]);
        if !socket.segments {
            outbox.split_batches();
        }
        let (total, outcomes) = (outbox.batches().len(), &mut self.outcomes);
        outcomes.clear();
        if lane == Lane::Bulk {
            let address = |batch: &GsoBatch| routes.destination(batch.peer, lane);
            match self.rings.current() {
                Some(ring) => {
                    while outcomes.len() < total && !outcomes.contains(&Outcome::Blocked) {
                        if let Err(error) = ring.send(socket.as_fd(), outbox, address, outcomes) {
                            self.rings.abandon(&error);
                            break;
                        }
                    }
                }
                None => self.rings.note_batches(total),
            }
        }

        let (mut by_ring, mut held_up) = (outcomes.iter().copied(), false);
        outbox.dispatch(|batch, bytes| {
            let outcome = match by_ring.next() {
                Some(outcome) => outcome,
                None if held_up => Outcome::Blocked,
                None if lane == Lane::Priority && routes.send_connected(batch, bytes) => {
                    Outcome::Gone
                }
                None => socket.send(Some(routes.destination(batch.peer, lane)), batch, bytes),
            };
            if outcome == Outcome::Unsegmentable && std::mem::take(&mut socket.segments) {
                tracing::info!("this route can't segment UDP; sending single datagrams");
            }
            held_up |= outcome != Outcome::Gone;
            outcome == Outcome::Gone
        });
        outbox.batches().len() < total
    }

    /// Hands up to `limit` arrivals on the priority socket to `take`, and counts them.
    pub fn receive_priority(&mut self, limit: usize, mut take: impl FnMut(&[u8])) -> usize {
        let (socket, space) =
            (&self.sockets[Lane::Priority as usize], &mut self.space.buffers()[0]);
        (0..limit).map_while(|_| socket.receive(space).map(&mut take)).count()
    }

    /// Hands a few arrivals on the bulk socket to `take`, with whether each bears a congestion mark, and
    /// counts them.
    pub fn receive_bulk(&mut self, mut take: impl FnMut(&[u8], bool)) -> usize {
        let Some(ring) = self.rings.current() else {
            let (socket, space) =
                (&self.sockets[Lane::Bulk as usize], &mut self.space.buffers()[0]);
            let receive = |_| socket.receive_with_mark(space).map(|it| take(it.0, it.1));
            let count = (0..BUFFERS).map_while(receive).count();
            self.rings.note_batches(count);
            return count;
        };
        let socket = self.sockets[Lane::Bulk as usize].as_fd();
        ring.receive(socket, self.space.buffers(), take).unwrap_or_else(|error| {
            self.rings.abandon(&error);
            // Some may have been handed over before the error.
            1
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    /// Makes the descriptor tell of room in the sockets that are blocked, and in no others.
    pub fn watch_output(&mut self) -> io::Result<()> {
        for lane in LANES {
            let write = self.is_blocked(lane);
            if self.watching_output[lane as usize] != write {
                let interest = Interest { read: true, write };
                self.poller.modify(&self.sockets[lane as usize], 0, interest)?;
                self.watching_output[lane as usize] = write;
            }
        }
        Ok(())
    }
}
