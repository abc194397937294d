//! Opening links, and hearing that a peer has gone.
//!
//! Queue pairs must learn each other's numbers first. These cross the *side channel*: one TCP
//! connection, which proves the job's key and breaks when the peer's process ends. Each end says:
//!
//! | bytes | field |
//! |---|---|
//! | 4 + 4 | its pairs' numbers, little-endian: the priority lane's, then the bulk lane's |
//! | 4 | a random number. The two ends' sum numbers the first packets. |
//! | 1 | anything, once its pairs are connected |
#![allow(unsafe_code)]

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Source, Transport};

use super::lane::LaneSender;
use super::pair::Pair;
use super::{State, Verbs, VerbsLink};

const HELLO: usize = 12;
const READY: usize = HELLO + 1;
const PACKET_NUMBERS: u32 = 1 << 24;
/// The side channel can break before the peer's last packets are in. They get this long.
const LINGER: Duration = Duration::from_millis(20);

/// What a transport reported on its priority lane.
pub(super) enum SideEvent {
    Bytes(Vec<u8>),
    Writable,
    Failed(io::Error),
}

/// The inbox of a transport whose bulk lane is never used.
#[derive(Default)]
pub(super) struct SideInbox(pub Vec<(Rank, SideEvent)>);

impl Inbox for SideInbox {
    fn priority(&mut self, peer: Rank, bytes: &[u8]) {
        self.0.push((peer, SideEvent::Bytes(bytes.into())));
    }

    fn writable(&mut self, peer: Rank) {
        self.0.push((peer, SideEvent::Writable));
    }

    fn sent(&mut self, _: Rank, _: Source) {}

    fn received(&mut self, _: Rank, _: Sink) {}

    fn failed(&mut self, peer: Rank, cause: io::Error) {
        self.0.push((peer, SideEvent::Failed(cause)));
    }
}

impl Verbs {
    /// The peer's link, which starts to open if it is new.
    #[inline]
    pub(super) fn link(&mut self, peer: Rank) -> &mut VerbsLink {
        if self.links[peer].is_none() {
            self.start_link(peer);
        }
        self.links[peer].as_mut().expect("it was just made")
    }

    #[cold]
    fn start_link(&mut self, peer: Rank) {
        self.links[peer] = Some(Box::new(VerbsLink::new(State::Opening)));
        self.opening += 1;
        let result = self.start_handshake(peer);
        self.check(peer, result);
    }

    fn start_handshake(&mut self, peer: Rank) -> io::Result<()> {
        self.completions.admit_link()?;
        let mut hello = Vec::new();
        for lane in 0..2 {
            // SAFETY: the links are dropped before the queues.
            let pair = unsafe { Pair::new(&self.device, &self.completions, &self.slots)? };
            hello.extend(pair.number.to_le_bytes());
            self.pairs.insert(pair.number, (peer, lane));
            self.link(peer).lanes.push(LaneSender::new(pair, (2 * peer + lane) as u32));
        }
        let random = fastrand::u32(..);
        hello.extend(random.to_le_bytes());
        self.link(peer).greeting.random = random;
        if peer == self.rank {
            // Its pairs are connected to themselves.
            hello.push(0);
            return self.read_greeting(peer, &hello);
        }
        self.send_greeting(peer, &hello);
        Ok(())
    }

    fn send_greeting(&mut self, peer: Rank, bytes: &[u8]) {
        let Some(link) = self.links[peer].as_mut().filter(|_| peer != self.rank) else { return };
        let unsent = &mut link.greeting.unsent;
        unsent.extend(bytes);
        if !unsent.is_empty() {
            unsent.drain(..self.side.send_priority(peer, &[IoSlice::new(unsent)]));
            self.is_side_due = true;
        }
    }

    fn read_greeting(&mut self, peer: Rank, bytes: &[u8]) -> io::Result<()> {
        let link = self.link(peer);
        let before = link.greeting.heard.len();
        if !matches!(link.state, State::Opening) || before + bytes.len() > READY {
            return Err(io::Error::other("it sent more than a greeting on the side channel"));
        }
        link.greeting.heard.extend(bytes);
        let after = link.greeting.heard.len();
        if before < HELLO && after >= HELLO {
            self.connect(peer)?;
            self.send_greeting(peer, &[0]);
        }
        if after == READY {
            self.set_state(peer, State::Open);
        }
        Ok(())
    }

    fn connect(&mut self, peer: Rank) -> io::Result<()> {
        let endpoint = self.endpoints[peer].ok_or_else(|| io::Error::other("it has no address"))?;
        let (classes, patience) = (self.device.choice.traffic_classes, self.patience);
        let VerbsLink { greeting, lanes, .. } = self.link(peer);
        let word = |index: usize| u32::from_le_bytes(greeting.heard.as_chunks().0[index]);
        let first = word(2).wrapping_add(greeting.random) % PACKET_NUMBERS;
        let connected = lanes.iter_mut().enumerate().try_for_each(|(index, lane)| {
            lane.pair.connect(&endpoint, word(index), first, classes[index], patience)
        });
        connected.map_err(|cause| self.unreachable(peer, &cause.to_string()))
    }

    /// Continues the side channel, and leaves it so that its descriptor tells of anything new.
    pub(super) fn serve_side(&mut self, now: Instant) {
        let mut inbox = SideInbox::default();
        self.side.poll(now, &mut inbox);
        self.is_side_due = false;
        for (peer, event) in inbox.0 {
            match event {
                SideEvent::Bytes(bytes) => {
                    let result = self.read_greeting(peer, &bytes);
                    self.check(peer, result);
                }
                SideEvent::Writable => self.send_greeting(peer, &[]),
                SideEvent::Failed(cause) => self.closing.push_back((now + LINGER, peer, cause)),
            }
        }
        self.is_side_due |= self.side.prepare_sleep(now).is_some();
    }
}
