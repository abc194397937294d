//! The *side channel*: a TCP link beside each RDMA one. It proves the job's key, carries the queue
//! pairs' numbers, and breaks when the peer's process ends. Where the pairs can't be opened, it
//! carries the whole link.

use std::io::{self, IoSlice};
use std::mem;
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Sink, Source, Transport};

use super::address::{decode, encode};
use super::frames::{Frame, LONGEST_FRAME, PIECE};
use super::link::LINGER;
use super::state::State;
use super::task::Task;
use super::{BULK, Verbs};

/// What a transport reported.
pub(super) enum Report {
    Bytes(Vec<u8>),
    Writable,
    Sent(Source),
    Received(Sink),
    Failed(io::Error),
}

#[derive(Default)]
pub(super) struct Reports(pub Vec<(Rank, Report)>);

impl Inbox for Reports {
    fn priority(&mut self, peer: Rank, bytes: &[u8]) {
        self.0.push((peer, Report::Bytes(bytes.into())));
    }

    fn writable(&mut self, peer: Rank) {
        self.0.push((peer, Report::Writable));
    }

    fn sent(&mut self, peer: Rank, source: Source) {
        self.0.push((peer, Report::Sent(source)));
    }

    fn received(&mut self, peer: Rank, sink: Sink) {
        self.0.push((peer, Report::Received(sink)));
    }

    fn failed(&mut self, peer: Rank, cause: io::Error) {
        self.0.push((peer, Report::Failed(cause)));
    }
}

impl Verbs {
    pub(super) fn say(&mut self, peer: Rank, frame: Frame, payload: &[u8]) {
        if peer == self.rank {
            // Its pairs are connected to themselves.
            let result = self.on_frame(peer, frame, payload, &mut Reports::default());
            return self.check(peer, result);
        }
        let head = encode(&frame);
        let len = ((head.len() + payload.len()) as u32).to_le_bytes();
        let unsent = &mut self.link(peer).unsent;
        [&len, &*head, payload].into_iter().for_each(|part| unsent.extend(part));
        self.write_side(peer);
    }

    fn write_side(&mut self, peer: Rank) {
        let Some(link) = self.links[peer].as_mut().filter(|it| it.is_alive()) else { return };
        let (front, back) = link.unsent.as_slices();
        if !front.is_empty() {
            let taken = self.side.send_priority(peer, &[front, back].map(IoSlice::new));
            link.unsent.drain(..taken);
            self.is_side_due = true;
        }
    }

    /// Takes bytes of the priority lane until the socket is full.
    pub(super) fn send_on_side(&mut self, peer: Rank, parts: &[IoSlice<'_>]) -> usize {
        let mut taken = 0;
        for piece in parts.iter().flat_map(|part| part.chunks(PIECE)) {
            if self.link(peer).unsent.len() > PIECE {
                break;
            }
            self.say(peer, Frame::Priority, piece);
            taken += piece.len();
        }
        taken
    }

    fn read_side(&mut self, peer: Rank, bytes: &[u8], inbox: &mut dyn Inbox) -> io::Result<()> {
        let mut heard = mem::take(&mut self.link(peer).heard);
        heard.extend(bytes);
        let mut rest = &heard[..];
        while let Some((&len, after)) = rest.split_first_chunk()
            && self.link(peer).is_alive()
        {
            let len = u32::from_le_bytes(len) as usize;
            if len > LONGEST_FRAME {
                return Err(io::Error::other("it sent too long a frame on the side channel"));
            }
            let Some((whole, after)) = after.split_at_checked(len) else { break };
            let (frame, payload) = decode(whole)?;
            self.on_frame(peer, frame, payload, inbox)?;
            rest = after;
        }
        heard.drain(..heard.len() - rest.len());
        self.link(peer).heard = heard;
        Ok(())
    }

    fn on_frame(
        &mut self,
        peer: Rank,
        frame: Frame,
        payload: &[u8],
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        match frame {
            Frame::Hello(path, hello) => self.on_greeting(peer, path, Some(hello)),
            Frame::Ready(path) => self.on_greeting(peer, path, None),
            Frame::Refuse(path) => self.on_refusal(peer, path, payload),
            Frame::Priority if matches!(self.link(peer).state, State::OnSockets) => {
                inbox.priority(peer, payload);
                Ok(())
            }
            Frame::Priority => Err(io::Error::other("it sent a message on the side channel")),
            Frame::Ask(question) => self.on_question(peer, question, payload),
            Frame::Answer => self.on_answer(peer, payload, inbox),
        }
    }

    /// Continues the side channel, and leaves it so that its descriptor tells of anything new.
    pub(super) fn serve_side(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        let mut reports = Reports::default();
        self.side.poll(now, &mut reports);
        self.is_side_due = false;
        for (peer, report) in reports.0 {
            let link = self.link(peer);
            match report {
                Report::Bytes(bytes) if link.is_alive() => {
                    let result = self.read_side(peer, &bytes, inbox);
                    self.check(peer, result);
                }
                Report::Bytes(_) => {}
                Report::Writable => {
                    self.write_side(peer);
                    self.make_due(peer);
                }
                Report::Sent(source) if link.is_alive() => inbox.sent(peer, source),
                Report::Received(sink) if link.is_alive() => inbox.received(peer, sink),
                // These are kept until the engine fences the peer.
                Report::Sent(source) => self.queue(peer, BULK, Task::Stream(source)),
                Report::Received(sink) => self.expect_bulk(peer, sink),
                Report::Failed(cause) => self.closing.push_back((now + LINGER, peer, Some(cause))),
            }
        }
        self.side_alarm = self.side.prepare_sleep(now);
        self.is_side_due |= self.side_alarm.is_some_and(|alarm| alarm <= now);
    }
}
