//! Counts messages on their links, and shows them to the observer if it is on.
//!
//! Both ends count the same frames in the same order, so a message has one number at both.

use std::collections::BTreeMap;

use super::Port;
use crate::base::Rank;
use crate::observe::{Batch, Call, Passage, PeerCounters};
use crate::transport::TransportTable;
use crate::wire::{Envelope, Frame, Label, RemoteFrame};

/// The message that a frame carries or announces, if any. Its number is not known here.
#[inline]
fn message(peer: Rank, frame: &Frame<'_>) -> Option<Passage> {
    let (bytes, bulk, label) = match *frame {
        Frame::Eager(Envelope { len, label, .. }) => (len, false, Some(label)),
        Frame::Rts { envelope: Envelope { len, label, .. }, .. }
        | Frame::Push(Envelope { len, label, .. })
        | Frame::OnBoard { envelope: Envelope { len, label, .. }, .. } => (len, true, Some(label)),
        Frame::Remote(RemoteFrame::Put { bytes, .. } | RemoteFrame::Answer { bytes }) => {
            (bytes.len() as u64, false, None)
        }
        Frame::Remote(RemoteFrame::Get { .. } | RemoteFrame::Atomic { .. }) => (0, false, None),
        _ => return None,
    };
    let tag = if let Some(Label::Tagged { tag, .. }) = label { Some(tag) } else { None };
    Some(Passage { peer, number: 0, bytes, bulk, tag })
}

/// Whether a message comes of a call. Collectives and answers go on without one.
fn is_programs_own(frame: &Frame<'_>, passage: Passage) -> bool {
    use RemoteFrame::{Atomic, Get, Put};
    passage.tag.is_some() || matches!(frame, Frame::Remote(Put { .. } | Get { .. } | Atomic { .. }))
}

impl Port {
    /// Takes any frame but an eager one, whose sender has the link at hand and counts it.
    #[inline]
    pub fn count_sent(&mut self, peer: Rank, frame: &Frame<'_>) {
        if let Some(passage) = message(peer, frame) {
            if self.observer.is_on() && is_programs_own(frame, passage) {
                self.observer.note_call(Call::Send);
            }
            self.count_passage(passage);
        }
    }

    /// Counts the answer to a get, whose frame borrows the window.
    #[inline]
    pub fn count_answer(&mut self, peer: Rank, len: usize) {
        self.count_passage(Passage { peer, number: 0, bytes: len as u64, bulk: false, tag: None });
    }

    #[inline]
    fn count_passage(&mut self, passage: Passage) {
        self.links.get(passage.peer).counters.count_sent(passage.bulk, passage.bytes);
        if self.observer.is_on() {
            self.show_passage(passage);
        }
    }

    /// Likewise for a frame that has arrived, before it is acted on.
    #[inline]
    pub fn count_received(&mut self, peer: Rank, frame: &Frame<'_>) {
        if let Some(Passage { bulk, bytes, .. }) = message(peer, frame) {
            self.links.get(peer).counters.count_received(bulk, bytes);
        }
        if self.observer.is_on() {
            let is_answer = matches!(
                frame,
                Frame::Grant { .. }
                    | Frame::Fin { .. }
                    | Frame::Remote(RemoteFrame::Answer { .. } | RemoteFrame::ChunkWritten { .. })
            );
            self.show_received(peer, *frame, is_answer);
        }
    }

    #[cold]
    pub(super) fn show_sent(&mut self, peer: Rank, frame: Frame<'_>) {
        if let Some(passage) = message(peer, &frame) {
            if is_programs_own(&frame, passage) {
                self.observer.note_call(Call::Send);
            }
            self.show_passage(passage);
        }
    }

    #[cold]
    fn show_passage(&mut self, passage: Passage) {
        let PeerCounters { priority, bulk, .. } = self.links.get(passage.peer).counters;
        let number = priority.messages_sent + bulk.messages_sent;
        self.observer.sent(Passage { number, ..passage });
    }

    #[cold]
    pub fn show_received(&mut self, peer: Rank, frame: Frame<'_>, was_awaited: bool) {
        // Matching a message can cut its sender off, and the link must not come back.
        let Some(link) = self.links.find(peer) else { return };
        let PeerCounters { priority, bulk, .. } = link.counters;
        let number = priority.messages_received + bulk.messages_received;
        match message(peer, &frame) {
            Some(passage) => self.observer.received(Passage { number, ..passage }, was_awaited),
            None if was_awaited => self.observer.heard(peer),
            None => {}
        }
    }

    /// Keeps the counters of the links that have closed. A fence makes their transports forget.
    #[cold]
    pub fn retire_counters(&mut self, transports: &TransportTable) {
        for (peer, counters) in self.links.closed.drain(..) {
            let retransmits = transports.retransmits(peer);
            self.retired.insert(peer, PeerCounters { retransmits, ..counters });
        }
    }

    pub fn peer_counters(&mut self, transports: &TransportTable) -> BTreeMap<Rank, PeerCounters> {
        self.retire_counters(transports);
        let mut peers = self.retired.clone();
        for (peer, link) in self.links.open() {
            let open =
                || PeerCounters { retransmits: transports.retransmits(peer), ..link.counters };
            peers.entry(peer).or_insert_with(open);
        }
        peers.retain(|_, counters| *counters != PeerCounters::default());
        peers
    }

    /// What the timeline has gained since the last call, if there is one.
    pub fn take_batch(&mut self, transports: &TransportTable) -> Option<Batch> {
        self.retire_counters(transports);
        let mut batch = self.observer.take_batch(self.is_over())?;
        for (peer, row) in &mut batch.rows {
            row.retransmits = match self.retired.get(peer) {
                Some(counters) => counters.retransmits,
                None if self.membership.is_reachable(*peer) => transports.retransmits(*peer),
                None => 0,
            };
        }
        Some(batch)
    }
}
