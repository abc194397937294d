//! Taking in completions and the devices' events, and explaining failures.

use std::time::Instant;
use std::{io, mem};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Inbox;

use super::connect::lane_of;
use super::device::Event;
use super::lane::LaneSender;
use super::pair::Content;
use super::path::Stage;
use super::slots::{Slot, Slots};
use super::state::State;
use super::sys::{IBV_WC_REM_ACCESS_ERR, IBV_WC_RETRY_EXC_ERR, IBV_WC_SUCCESS, ibv_wc};
use super::{EVENTS, PRIORITY, SIDE, STRIPES, Verbs};

/// A receive buffer that has been read. It is posted again only with the next poll, so that the
/// answer to its message leaves first.
pub(super) struct Read {
    slot: Slot,
    /// The peer and the lane that it came from, unless it came with an error.
    lane: Option<(Rank, usize)>,
    took_credit: bool,
}

impl Verbs {
    #[inline(always)]
    pub(super) fn poll_ports(&mut self) {
        if !self.read.is_empty() {
            self.receive_again();
        }
        self.ports[0].poll(&mut self.completed);
        if self.striped_tasks > 0 {
            self.ports[1..].iter().for_each(|port| port.poll(&mut self.completed));
        }
    }

    /// Returns whether there were any.
    #[inline(always)]
    pub(super) fn take_completions(&mut self, inbox: &mut dyn Inbox) -> bool {
        self.poll_ports();
        let count = self.completed.len();
        for index in 0..count {
            let completion = self.completed[index];
            match Slots::filled(completion.wr_id) {
                Some(slot) => self.on_received(&completion, slot, inbox),
                None => self.on_sent(completion.wr_id, completion.status, inbox),
            }
        }
        self.completed.clear();
        count > 0
    }

    #[inline(never)]
    fn receive_again(&mut self) {
        while let Some(Read { slot, lane, took_credit }) = self.read.pop() {
            let sender = lane.and_then(|(peer, lane)| self.links[peer].as_mut()?.lane(0, lane));
            let result = match (&sender, &self.shared) {
                (Some(sender), _) => sender.pair.receive_into(slot, &self.slots),
                (None, Some(shared)) => shared.receive_into(slot, &self.slots),
                (None, None) => Ok(()),
            };
            let owes_half = sender.filter(|_| took_credit).is_some_and(|sender| {
                sender.owe_credit();
                sender.owes_half()
            });
            match lane {
                Some((peer, _)) if self.shared.is_none() => self.check(peer, result),
                _ => result.unwrap_or_else(|_| self.fail_all(0)),
            }
            if let Some((peer, _)) = lane.filter(|_| owes_half) {
                self.make_due(peer);
            }
        }
    }

    #[inline(always)]
    fn on_received(&mut self, completion: &ibv_wc, slot: Slot, inbox: &mut dyn Inbox) {
        let mut lane = self.pairs.get(&completion.qp_num).copied();
        let (content, credits) = Content::of(completion.imm_data);
        if completion.status != IBV_WC_SUCCESS {
            lane.take().inspect(|&(peer, _)| self.fail(peer, 0, completion.status));
        }
        if let Some((peer, lane)) = lane
            && let Some(link) = &mut self.links[peer]
            && !matches!(link.state, State::Reported | State::Fenced)
        {
            let mut is_due = content == Content::Note;
            if credits > 0
                && let Some(sender) = link.lane(0, lane)
            {
                sender.add_credits(credits);
                is_due |= sender.has_work() | link.owes_writable;
            }
            let bytes = self.slots.bytes(&slot).get(..completion.byte_len as usize).unwrap_or(&[]);
            match content {
                Content::Bytes if lane == PRIORITY => inbox.priority(peer, bytes),
                Content::Bytes => {
                    if link.sinks.fill(bytes, |sink| inbox.received(peer, sink)) < bytes.len() {
                        self.break_link(
                            peer,
                            io::Error::other("it sent bulk that nobody asked for"),
                        );
                    }
                }
                Content::Note => {
                    let result = link.reads.take_note(bytes);
                    self.check(peer, result);
                }
                Content::Credits => {}
            }
            if is_due {
                self.make_due(peer);
            }
        }
        self.read.push(Read { slot, lane, took_credit: content != Content::Credits });
    }

    #[inline(never)]
    fn on_sent(&mut self, request: u64, status: u32, inbox: &mut dyn Inbox) {
        let (id, number) = LaneSender::of_request(request);
        let (peer, path, lane) = lane_of(id);
        if status != IBV_WC_SUCCESS {
            self.fail(peer, path, status);
        }
        let Some(link) = &mut self.links[peer] else { return };
        let (is_sound, this) = (matches!(link.state, State::Open), &mut link.paths[path]);
        this.lanes[lane].complete(number, is_sound, &mut self.slots, &mut self.ended);
        if path > 0 {
            self.striped_tasks -= self.ended.len();
            if matches!(this.stage, Stage::Probing) {
                this.stage = Stage::Open;
            }
        }
        if this.lanes[lane].has_work() || link.owes_writable || !is_sound {
            self.make_due(peer);
        }
        if !self.ended.is_empty() {
            let mut ended = mem::take(&mut self.ended);
            ended.drain(..).for_each(|task| self.hand_back(peer, task, inbox));
            self.ended = ended;
        }
        while let Some(peer) = self.starved.pop() {
            self.make_due(peer);
        }
    }

    /// Checks the side channel, the devices' events and the timers. Returns whether it found anything.
    #[inline(never)]
    pub(super) fn check_events(&mut self, now: Instant) -> bool {
        self.ready.clear();
        self.poller.check(&mut self.ready).expect("the poller's descriptor is open");
        let [side, events, stripes] = [SIDE, EVENTS, STRIPES]
            .map(|token| self.ready.iter().any(|ready| ready.token == token));
        self.is_side_due |= side || self.side_alarm.is_some_and(|alarm| alarm <= now);
        self.have_stripes_rung |= stripes;
        for port in (0..self.ports.len()).filter(|_| events) {
            while let Some(event) = self.ports[port].device.next_event() {
                self.on_event(port, event);
            }
        }
        while self.closing.front().is_some_and(|&(at, ..)| at <= now)
            && let Some((_, peer, cause)) = self.closing.pop_front()
        {
            cause.into_iter().for_each(|cause| self.break_link(peer, cause));
            self.make_due(peer);
        }
        self.event_timer.note_check(now, side || events);
        side || events
    }

    fn on_event(&mut self, port: usize, event: Event) {
        match event {
            // Only the reader uses a stripe, and its read fails.
            Event::PairFailed(number) if port == 0 => {
                if let Some(&(peer, _)) = self.pairs.get(&number) {
                    let cause = "its queue pair failed, as it does when the peer reaches for \
                                 memory that is no longer registered";
                    self.break_link(peer, io::Error::other(cause));
                }
            }
            Event::Fatal => self.fail_all(port),
            _ => {}
        }
    }

    #[cold]
    fn fail(&mut self, peer: Rank, path: usize, status: u32) {
        let Some(link) = self.links[peer].as_ref().filter(|link| link.is_alive()) else { return };
        let (this, words) = (&link.paths[path], self.ports[0].device.describe(status));
        let cause = match status {
            IBV_WC_RETRY_EXC_ERR => self.unreachable(peer, path, &words),
            IBV_WC_REM_ACCESS_ERR => io::Error::other(format!(
                "it no longer serves the memory that was asked for ({words})"
            )),
            _ => io::Error::other(format!(
                "an RDMA request on {} failed ({words}); see `dmesg`",
                self.ports[this.ours].device.choice.port.name()
            )),
        };
        match this.stage {
            Stage::Probing => self.leave_out(peer, path, cause),
            Stage::LeftOut => {}
            _ => self.break_link(peer, cause),
        }
    }

    /// Fails the links that use one of our ports.
    #[cold]
    pub(super) fn fail_all(&mut self, port: usize) {
        let device = self.ports[port].device.choice.port.device.clone();
        for peer in 0..self.links.len() {
            let mut paths = self.links[peer].iter().flat_map(|link| &link.paths);
            if paths.any(|path| path.ours == port && (port == 0 || !path.lanes.is_empty())) {
                let cause = format!("the device {device} has failed or was removed; see `dmesg`");
                self.break_link(peer, io::Error::other(cause));
            }
        }
    }

    #[cold]
    pub(super) fn unreachable(&self, peer: Rank, path: usize, words: &str) -> io::Error {
        let path = &self.links[peer].as_ref().expect("the path has a link").paths[path];
        let (device, theirs) = (&self.ports[path.ours].device, self.endpoints[peer][path.theirs]);
        let choice = &device.choice;
        io::Error::other(match device.is_port_up() {
            false => choice.port.down(),
            true => format!(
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
