//! Opening paths. Workers make and connect the queue pairs, so the engine never waits for that.
//!
//! For each path, each end says *hello* on the side channel when it has made its pairs, and *ready*
//! when it has connected them. An end that can't do either *refuses* instead. So both ends open the
//! path, or both leave it out.

use std::sync::Arc;
use std::{io, mem};

use rankwire_runtime::Rank;

use super::frames::Frame;
use super::lane::{LaneSender, LaneSetup};
use super::link::VerbsLink;
use super::pair::{Pair, Receives, Remote};
use super::path::{self, Hello, Stage};
use super::sizes::{STRIPE_BYTES, STRIPE_DEPTH};
use super::slots::Batch;
use super::state::State;
use super::task::Task;
use super::{BULK, Verbs};

const PACKET_NUMBERS: u32 = 1 << 24;
/// The low bits of a lane's id number it within its link.
const LANE_BITS: u32 = 5;

/// What a worker has done. The numbers are a peer and one of its paths.
pub(super) enum Mail {
    Made(Rank, usize, io::Result<(Vec<Pair>, Option<Batch>)>),
    Connected(Rank, usize, io::Result<Vec<Pair>>),
    Pinned,
}

/// The peer, path and lane that an id names.
#[inline]
pub(super) fn lane_of(id: u32) -> (Rank, usize, usize) {
    let (peer, index) = ((id >> LANE_BITS) as Rank, id as usize % (1 << LANE_BITS));
    if index < 2 { (peer, 0, index) } else { (peer, index - 1, 0) }
}

fn lane_id(peer: Rank, path: usize, lane: usize) -> u32 {
    (peer as u32) << LANE_BITS | (if path == 0 { lane } else { path + 1 }) as u32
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
        let (ours, theirs) = (&self.endpoints[self.rank], &self.endpoints[peer]);
        let mut paths = Vec::new();
        if !theirs.is_empty() {
            paths = path::between(ours, theirs, self.rank < peer);
            paths.truncate(if peer == self.rank { 1 } else { usize::MAX });
        }
        self.links[peer] = Some(VerbsLink::new(State::Opening, paths));
        self.side_watchers += 1;
        if self.endpoints[peer].is_empty() {
            return self.break_link(peer, io::Error::other("it has no address"));
        }
        if self.left.links == 0 {
            let cause = self.shortage.clone().unwrap_or_else(|| "there is no room for it".into());
            return self.refuse(peer, 0, io::Error::other(cause));
        }
        // Only a trial sends to itself.
        let (credit, buffers) = match peer == self.rank {
            true => self.sizes.share(&mut 0, 1),
            false => self.sizes.share(&mut self.left.receives, self.left.links),
        };
        self.left.links -= 1;
        self.link(peer).paths[0].said.credit = credit as u16;
        let receives = self.shared.clone().map_or(Receives::Own(buffers / 2), Receives::Shared);
        self.make(peer, 0, vec![receives; 2], self.sizes.depth, buffers);
    }

    /// Starts the stripes of an open link, unless they have been.
    pub(super) fn start_stripes(&mut self, peer: Rank) {
        let link = self.link(peer);
        let is_new = link.paths.get(1).is_some_and(|path| matches!(path.stage, Stage::Unused));
        if !is_new || !matches!(link.state, State::Open) {
            return;
        }
        let (count, has_room) = (link.paths.len(), self.left.striped_links > 0);
        self.left.striped_links -= usize::from(has_room);
        for path in 1..count {
            match has_room.then(|| self.pins.charge(STRIPE_BYTES)).flatten() {
                Some(charge) => {
                    self.link(peer).paths[path].charge = Some(charge);
                    self.make(peer, path, vec![Receives::Own(1)], STRIPE_DEPTH, 0);
                }
                None => self.refuse(peer, path, io::Error::other("there is no room for it")),
            }
        }
    }

    fn make(&mut self, peer: Rank, path: usize, lanes: Vec<Receives>, depth: usize, slots: usize) {
        let this = &mut self.link(peer).paths[path];
        this.stage = Stage::Making;
        let port = this.ours;
        let (completions, mailbox) = (self.ports[port].clone(), self.mailbox.clone());
        self.workers.run(move || {
            let pairs = lanes.into_iter().map(|receives| Pair::new(&completions, receives, depth));
            let made = pairs.collect::<io::Result<_>>().and_then(|pairs| {
                let batch = (slots > 0).then(|| Batch::new(&completions.device, slots));
                Ok((pairs, batch.transpose()?))
            });
            mailbox.post(Mail::Made(peer, path, made));
        });
    }

    #[inline(never)]
    pub(super) fn read_mail(&mut self) {
        for mail in self.mailbox.take() {
            let (peer, path, result) = match mail {
                Mail::Made(peer, path, made) => {
                    (peer, path, made.and_then(|made| self.on_made(peer, path, made)))
                }
                Mail::Connected(peer, path, Ok(pairs)) => {
                    self.on_connected(peer, path, pairs);
                    continue;
                }
                Mail::Connected(peer, path, Err(cause)) => {
                    (peer, path, Err(self.unreachable(peer, path, &cause.to_string())))
                }
                Mail::Pinned => {
                    self.send_notes();
                    mem::take(&mut self.await_pins).into_iter().for_each(|it| self.make_due(it));
                    continue;
                }
            };
            result.unwrap_or_else(|cause| self.refuse(peer, path, cause));
        }
    }

    fn is_opening(&mut self, peer: Rank, path: usize) -> bool {
        let link = self.link(peer);
        link.is_alive() && !matches!(link.paths[path].stage, Stage::LeftOut)
    }

    fn on_made(
        &mut self,
        peer: Rank,
        path: usize,
        (pairs, batch): (Vec<Pair>, Option<Batch>),
    ) -> io::Result<()> {
        let buffers = batch.map(|batch| self.slots.add(batch)).unwrap_or_default();
        for (slot, pair) in buffers.into_iter().zip(pairs.iter().cycle()) {
            pair.receive_into(slot, &self.slots)?;
        }
        if !self.is_opening(peer, path) {
            self.discard(pairs);
            return Ok(());
        }
        let this = &mut self.link(peer).paths[path];
        this.said.numbers.iter_mut().zip(&pairs).for_each(|(number, pair)| *number = pair.number);
        (this.said.random, this.stage) = (fastrand::u32(..), Stage::Made(pairs));
        let hello = this.said;
        self.say(peer, Frame::Hello(path, hello), &[]);
        self.advance(peer, path);
        Ok(())
    }

    fn on_connected(&mut self, peer: Rank, path: usize, pairs: Vec<Pair>) {
        if !self.is_opening(peer, path) {
            return self.discard(pairs);
        }
        let Some(link) = &mut self.links[peer] else { return };
        let this = &mut link.paths[path];
        for (lane, pair) in pairs.into_iter().enumerate() {
            if path == 0 {
                self.pairs.insert(pair.number, (peer, lane));
            }
            let setup = LaneSetup {
                id: lane_id(peer, path, lane),
                port: this.ours,
                max_message: self.ports[this.ours].device.choice.port.max_message,
                depth: if path == 0 { self.sizes.depth } else { STRIPE_DEPTH },
                credit: this.heard.unwrap_or_default().credit,
                given: this.said.credit,
            };
            this.lanes.push(LaneSender::new(pair, setup));
        }
        this.stage = Stage::Connected;
        self.say(peer, Frame::Ready(path), &[]);
        self.advance(peer, path);
    }

    /// Takes the peer's hello, or with none its word that it is ready.
    pub(super) fn on_greeting(
        &mut self,
        peer: Rank,
        path: usize,
        hello: Option<Hello>,
    ) -> io::Result<()> {
        if path > 0 {
            self.start_stripes(peer);
        }
        let this = self.link(peer).paths.get_mut(path);
        let this = this.filter(|it| !it.is_peer_ready && it.heard.is_some() != hello.is_some());
        let this = this.ok_or_else(|| io::Error::other("it greeted out of turn"))?;
        (this.heard, this.is_peer_ready) = (this.heard.or(hello), hello.is_none());
        self.advance(peer, path);
        Ok(())
    }

    /// Takes the next step that both ends are ready for.
    fn advance(&mut self, peer: Rank, path: usize) {
        let Some(link) = self.links[peer].as_mut().filter(|link| link.is_alive()) else { return };
        let this = &mut link.paths[path];
        match (&mut this.stage, this.heard) {
            (Stage::Made(pairs), Some(heard)) => {
                let pairs = mem::take(pairs);
                this.stage = Stage::Connecting;
                let first_packet = heard.random.wrapping_add(this.said.random) % PACKET_NUMBERS;
                let port = self.endpoints[peer][this.theirs];
                let classes = self.ports[this.ours].device.choice.classes;
                let (timeout, mailbox) = (self.timeout, Arc::clone(&self.mailbox));
                self.workers.run(move || {
                    let connected = pairs.iter().enumerate().try_for_each(|(lane, pair)| {
                        let remote = Remote { port, number: heard.numbers[lane], first_packet };
                        pair.connect(remote, classes[if path == 0 { lane } else { BULK }], timeout)
                    });
                    mailbox.post(Mail::Connected(peer, path, connected.map(|()| pairs)));
                });
            }
            (Stage::Connected, _) if this.is_peer_ready && path == 0 => {
                this.stage = Stage::Open;
                self.open_as(peer, State::Open);
                if self.link(peer).wants_stripes {
                    self.start_stripes(peer);
                }
            }
            (Stage::Connected, _) if this.is_peer_ready => {
                this.stage = Stage::Probing;
                this.lanes[0].queue(Task::Probe);
                self.striped_tasks += 1;
                self.make_due(peer);
            }
            _ => {}
        }
    }

    fn refuse(&mut self, peer: Rank, path: usize, cause: io::Error) {
        if self.is_opening(peer, path) {
            if peer != self.rank {
                self.say(peer, Frame::Refuse(path), cause.to_string().as_bytes());
            }
            self.leave_out(peer, path, cause);
        }
    }

    pub(super) fn on_refusal(&mut self, peer: Rank, path: usize, words: &[u8]) -> io::Result<()> {
        if self.link(peer).paths.get(path).is_none_or(|this| this.is_peer_ready) {
            return Err(io::Error::other("it refused out of turn"));
        }
        if path > 0 {
            self.start_stripes(peer);
        }
        if self.is_opening(peer, path) {
            let words = String::from_utf8_lossy(words);
            self.leave_out(peer, path, io::Error::other(format!("at its end, {words}")));
        }
        Ok(())
    }

    /// Goes on without a path that never carried anything, if that is allowed.
    pub(super) fn leave_out(&mut self, peer: Rank, path: usize, cause: io::Error) {
        if let Stage::Made(pairs) =
            mem::replace(&mut self.link(peer).paths[path].stage, Stage::LeftOut)
        {
            self.discard(pairs);
        }
        if path > 0 {
            tracing::warn!(peer, %cause, "leaving out one of the RDMA ports");
        } else if self.may_use_sockets && peer != self.rank {
            tracing::warn!(peer, %cause, "cannot open an RDMA link; using TCP");
            self.open_as(peer, State::OnSockets);
        } else {
            self.break_link(peer, cause);
        }
    }

    fn discard(&self, pairs: Vec<Pair>) {
        self.workers.run(move || drop(pairs));
    }
}
