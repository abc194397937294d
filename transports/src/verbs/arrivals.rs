//! Taking in completions and the device's events, and explaining failures.

use std::io;
use std::time::Instant;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;
use rdma_mummy_sys::{ibv_wc, ibv_wc_status};

use super::device::Event;
use super::lane::LaneSender;
use super::slots::{Slot, Slots};
use super::{EVENTS, PRIORITY, SIDE, State, Verbs};

impl Verbs {
    /// Returns whether there were any.
    #[inline(always)]
    pub(super) fn take_completions(&mut self, inbox: &mut dyn Inbox) -> bool {
        if self.slots.receive_into_read().is_err() {
            self.fail_all();
        }
        self.completions.poll(&mut self.completed);
        let count = self.completed.len();
        for index in 0..count {
            let completion = self.completed[index];
            match Slots::filled(completion.wr_id) {
                Some(slot) => {
                    if completion.status == ibv_wc_status::IBV_WC_SUCCESS {
                        self.deliver(&completion, &slot, inbox);
                    } else if let Some(&(peer, _)) = self.pairs.get(&completion.qp_num) {
                        self.fail(peer, completion.status);
                    }
                    self.slots.note_read(slot);
                }
                None => self.on_sent(completion.wr_id, completion.status, inbox),
            }
        }
        self.completed.clear();
        count > 0
    }

    #[inline(always)]
    fn deliver(&mut self, completion: &ibv_wc, slot: &Slot, inbox: &mut dyn Inbox) {
        let Some(&(peer, lane)) = self.pairs.get(&completion.qp_num) else { return };
        let Some(link) = &mut self.links[peer] else { return };
        let bytes = self.slots.bytes(slot).get(..completion.byte_len as usize).unwrap_or(&[]);
        match link.state {
            State::Reported | State::Fenced => return,
            _ if lane == PRIORITY => return inbox.priority(peer, bytes),
            _ => {}
        }
        if link.sinks.fill(bytes, |sink| inbox.received(peer, sink)) < bytes.len() {
            self.check(peer, Err(io::Error::other("it sent bulk that nobody asked for")));
        }
    }

    #[inline(never)]
    fn on_sent(&mut self, request: u64, status: u32, inbox: &mut dyn Inbox) {
        let (lane, number) = LaneSender::of_request(request);
        let (peer, lane) = (lane as usize / 2, lane as usize % 2);
        if status != ibv_wc_status::IBV_WC_SUCCESS {
            self.fail(peer, status);
        }
        let Some(link) = &mut self.links[peer] else { return };
        let is_sound = matches!(link.state, State::Open);
        link.lanes[lane].complete(number, is_sound, &mut self.slots, |task| {
            task.hand_back(peer, inbox);
        });
        if link.owes_writable || link.lanes[lane].has_unposted() {
            self.make_due(peer);
        }
        while let Some(peer) = self.starved.pop() {
            self.make_due(peer);
        }
    }

    /// Checks the side channel and the device's events. Returns whether it found anything.
    #[inline(never)]
    pub(super) fn check_events(&mut self, now: Instant) -> bool {
        self.ready.clear();
        self.poller.check(&mut self.ready).expect("the poller's descriptor is open");
        let [side, events] =
            [SIDE, EVENTS].map(|token| self.ready.iter().any(|ready| ready.token == token));
        self.is_side_due |= side;
        while let Some(event) = events.then(|| self.device.next_event()).flatten() {
            match event {
                Event::PairFailed(number) => {
                    if let Some(&(peer, _)) = self.pairs.get(&number) {
                        let cause = "its queue pair failed, as it does when the peer reaches \
                                     for memory that is no longer registered";
                        self.check(peer, Err(io::Error::other(cause)));
                    }
                }
                Event::Fatal => self.fail_all(),
                Event::Harmless => {}
            }
        }
        self.event_timer.note_check(now, side || events);
        side || events
    }

    /// Fails the links whose side channel broke a while ago.
    pub(super) fn fail_closed_links(&mut self, now: Instant) {
        while self.closing.front().is_some_and(|&(at, ..)| at <= now) {
            let (_, peer, cause) = self.closing.pop_front().expect("it was just seen");
            self.check(peer, Err(cause));
        }
    }

    #[cold]
    fn fail(&mut self, peer: Rank, status: u32) {
        if !self.links[peer].as_ref().is_some_and(|link| link.is_alive()) {
            return;
        }
        let words = self.device.describe(status);
        let cause = match status {
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR => self.unreachable(peer, &words),
            ibv_wc_status::IBV_WC_REM_ACCESS_ERR => io::Error::other(format!(
                "it no longer serves the memory that was asked for ({words})"
            )),
            _ => io::Error::other(format!("an RDMA request failed ({words}); see `dmesg`")),
        };
        self.check(peer, Err(cause));
    }

    #[cold]
    pub(super) fn fail_all(&mut self) {
        let device = self.device.choice.port.device.clone();
        for peer in 0..self.links.len() {
            if self.links[peer].is_some() {
                let cause = format!("the device {device} has failed or was removed; see `dmesg`");
                self.check(peer, Err(io::Error::other(cause)));
            }
        }
    }

    #[cold]
    pub(super) fn unreachable(&self, peer: Rank, words: &str) -> io::Error {
        let choice = &self.device.choice;
        io::Error::other(match self.endpoints[peer].filter(|_| self.device.is_port_up()) {
            None => choice.port.down(),
            Some(theirs) => format!(
                "{} doesn't answer RDMA from {} on {} ({words}); if its host is up, check that \
                 the network carries UDP port 4791 and an MTU of {}, or set RANKWIRE_VERBS_DEVICE, \
                 RANKWIRE_VERBS_GID or RANKWIRE_VERBS_MTU",
                theirs.gid.to_canonical(),
                choice.gid.address.to_canonical(),
                choice.port.device,
                choice.mtu.min(theirs.mtu).bytes(),
            ),
        })
    }
}
