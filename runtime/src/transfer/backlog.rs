//! Users' sends that can't go eagerly, and the memory that they take at the sender.
//!
//! Such a send is announced, and is then *held*: it completes when its receiver fetches it, which
//! keeps a producer to its consumer's pace. A send is *kept* once nobody waits for it, because its
//! request was dropped or because it has completed on a copy. Copies are made only within an
//! allowance, which the engine raises when it finds a deadlock. Past the hard limits, sends are refused.

use std::collections::BTreeMap;

use super::outbound::{Custody, Outbound};
use super::{Mode, Outgoing, PeerTransfers, Port};
use crate::base::{Block, ErrorKind, Fault, Rank};
use crate::request::{OpId, Operations, Owner, Subject};
use crate::transport::TransportTable;
use crate::wire::{self, Frame, Violation};

/// The longest send that may be [`Mode::Buffered`]. MPICH stops buffering at 8 KiB on shared memory,
/// and below 32 KiB on TCP.
pub(crate) const LONGEST_BUFFERED: usize = 64 << 10;
/// The allowance of buffered sends. In a job of up to 64 ranks it is 2 MiB, which holds one of the
/// longest for each of a cell's 26 neighbours.
const ALLOWED_CREDITS: usize = 2;
/// The most messages within that allowance. Each costs several eager ones' time, so a stream of tiny
/// ones is quicker if it waits for its credits.
const ALLOWED_MESSAGES: usize = 64;
/// About what the sender spends on a kept message beside its payload.
const OVERHEAD: usize = 256;

/// The users' messages that are announced to one peer.
#[derive(Default)]
pub(super) struct Backlog {
    announced: usize,
    /// The transfers of those that a copy could complete, oldest first.
    held: BTreeMap<u64, usize>,
    last_held: u64,
    kept: usize,
    kept_bytes: usize,
    /// The allowance that deadlocks have shown to be needed.
    needed: usize,
    /// Whether the engine has been told of the held sends.
    is_watched: bool,
}

impl Backlog {
    fn allows_copy(&self, len: usize, mode: Mode, credit: usize) -> bool {
        let is_allowed = mode == Mode::Buffered && self.kept < ALLOWED_MESSAGES;
        let standing = if is_allowed { ALLOWED_CREDITS * credit } else { 0 };
        self.kept_bytes + len + (self.kept + 1) * OVERHEAD <= standing + self.needed
    }
}

impl Port {
    /// Sends a user's message that could not go eagerly. Unless that completes it, `op` is called
    /// for the operation that its end is reported to.
    pub fn send_announced(
        &mut self,
        transports: &mut TransportTable,
        message: &Outgoing,
        op: impl FnOnce(&mut Operations) -> OpId,
    ) -> Option<OpId> {
        let (Outgoing { peer, context, mode, .. }, len) = (*message, message.payload.len());
        let is_deferred = self.is_deferred(message);
        if is_deferred && self.membership.has_just_left(peer, self.now) {
            self.note_unreceived_by(peer);
            return None;
        }
        let credit = self.links.credit;
        let completes = is_deferred
            && self.membership.welcomes(peer, context)
            && self.peers.get(peer).backlog.allows_copy(len, mode, credit);
        let copy = self.check_backlog(peer, context).and_then(|()| {
            (completes || mode == Mode::Buffered)
                .then(|| copy_of(message.payload.bytes()))
                .transpose()
        });
        let op = (!completes || copy.is_err()).then(|| op(&mut self.operations));
        let owner = op.map_or(Owner::Nobody, Owner::Send);
        match copy {
            Ok(copy) => self.add_to_backlog(transports, message, owner, copy),
            Err(fault) => self.transfer_ended(owner, Err(fault)),
        }
        op
    }

    fn add_to_backlog(
        &mut self,
        transports: &mut TransportTable,
        message: &Outgoing,
        owner: Owner,
        mut copy: Option<Block>,
    ) {
        let payload = copy.as_mut().map_or(message.payload, Block::region);
        let Some(transfer) = self.announce(transports, &Outgoing { payload, ..*message }, owner)
        else {
            return;
        };
        let outbound = &mut self.outbound[transfer];
        (outbound.copy, outbound.custody) = (copy, Some(Custody::Lent));
        let backlog = &mut self.peers.get(message.peer).backlog;
        backlog.announced += 1;
        let Owner::Send(op) = owner else { return self.keep_send(transfer) };
        self.operations.set_subject(op, Subject::Send(transfer));
        if outbound.is_deferred {
            backlog.last_held += 1;
            backlog.held.insert(backlog.last_held, transfer);
            outbound.custody = Some(Custody::Held(backlog.last_held));
            if !std::mem::replace(&mut backlog.is_watched, true) {
                self.ended.new_holders.push(message.peer);
            }
        }
    }

    /// Says why the message must not be sent. Once one has passed a limit, none follows it, so that
    /// the receiver never sees a gap.
    fn check_backlog(&mut self, peer: Rank, context: u64) -> Result<(), Fault> {
        if let Some(fault) = self.membership.refusal(peer, context) {
            return Err(fault);
        }
        let Backlog { announced, kept, kept_bytes, .. } = self.peers.get(peer).backlog;
        let excess = if announced >= self.tuning.max_unexpected {
            format!("{announced} messages; receive sooner, or raise RANKWIRE_MAX_UNEXPECTED")
        } else if kept > 1 && kept_bytes > self.tuning.max_buffered {
            format!("{kept_bytes} bytes; receive sooner, or raise RANKWIRE_MAX_BUFFERED")
        } else {
            return Ok(());
        };
        let (sender, receiver) = (self.membership.name(self.rank), self.membership.name(peer));
        let cause = format!("{sender} has flooded {receiver}, which has yet to receive {excess}");
        self.tell(peer, Frame::Flooded { cause: wire::clip(&cause) });
        let fault = Fault::about(Some(peer), ErrorKind::Limit, cause);
        self.membership.note_flooded(peer, fault.clone());
        Err(fault)
    }

    /// Counts a send that nobody waits for any more.
    pub fn keep_send(&mut self, transfer: usize) {
        self.change_custody(transfer, Some(Custody::Kept));
    }

    /// Notes that a send's payload is in use, and so can't be replaced by a copy.
    pub(super) fn stop_holding(&mut self, transfer: usize) {
        if let Some(Custody::Held(_)) = self.outbound[transfer].custody {
            self.change_custody(transfer, Some(Custody::Lent));
        }
    }

    /// With no custody, the message leaves the backlog.
    pub(super) fn change_custody(&mut self, transfer: usize, new: Option<Custody>) {
        let outbound = &mut self.outbound[transfer];
        let Some(old) = outbound.custody else { return };
        outbound.custody = new;
        let Some(state) = self.peers.find_mut(outbound.peer) else { return };
        let (backlog, len) = (&mut state.backlog, outbound.len());
        match old {
            Custody::Lent => {}
            Custody::Held(key) => _ = backlog.held.remove(&key),
            Custody::Kept => {
                backlog.kept -= 1;
                backlog.kept_bytes -= len;
            }
        }
        backlog.announced -= usize::from(new.is_none());
        if new == Some(Custody::Kept) {
            backlog.kept += 1;
            backlog.kept_bytes += len;
        }
    }

    /// Changes when the oldest held send ends. After `None`, the next one is reported anew.
    pub fn oldest_held(&mut self, peer: Rank) -> Option<u64> {
        let backlog = &mut self.peers.find_mut(peer)?.backlog;
        backlog.is_watched = !backlog.held.is_empty();
        backlog.held.first_key_value().map(|(&key, _)| key)
    }

    /// Raises the allowance to `needed`, and completes held sends on copies as far as it goes.
    pub fn release_held_sends(&mut self, peer: Rank, needed: usize) {
        let credit = self.links.credit;
        while let Some(PeerTransfers { backlog, .. }) = self.peers.find_mut(peer) {
            backlog.needed = backlog.needed.max(needed);
            let Some((_, &transfer)) = backlog.held.first_key_value() else { return };
            let outbound = &mut self.outbound[transfer];
            if !backlog.allows_copy(outbound.len(), outbound.mode, credit) {
                return;
            }
            if outbound.copy.is_none() {
                let Ok(copy) = copy_of(outbound.bytes()) else { return };
                outbound.replace_payload(copy);
            }
            let owner = std::mem::replace(&mut outbound.owner, Owner::Nobody);
            self.keep_send(transfer);
            self.transfer_ended(owner, Ok(()));
        }
    }

    /// Ends deferred sends by packing their payloads together, which the first one's transfer then
    /// carries.
    pub fn on_batch(&mut self, peer: Rank, transfers: &[u8]) -> Result<(), Violation> {
        const UNFIT: &str = "a batch of messages that can't be batched";
        let (transfers, []) = transfers.as_chunks() else { return Err(UNFIT) };
        let transfers = transfers.iter().map(|&id| u32::from_le_bytes(id) as usize);
        let mut total = 0;
        for transfer in transfers.clone() {
            let outbound: &mut Outbound = self.named_transfer(peer, transfer as u64)?;
            // Clearing the mark also finds a transfer that is named twice.
            if !std::mem::take(&mut outbound.is_deferred) || outbound.is_granted() {
                return Err(UNFIT);
            }
            total += outbound.len();
        }
        let carrier =
            transfers.clone().next().filter(|_| total <= self.links.credit).ok_or(UNFIT)?;
        let mut packed = Block::zeroed(total, 1).ok_or("a batch that memory can't hold")?;
        let mut rest = packed.bytes();
        for transfer in transfers.clone() {
            let payload = self.outbound[transfer].bytes();
            let place;
            (place, rest) = rest.split_at_mut(payload.len());
            place.copy_from_slice(payload);
        }
        self.change_custody(carrier, None);
        let outbound = &mut self.outbound[carrier];
        self.bulk_bytes += total - outbound.len();
        outbound.replace_payload(packed);
        outbound.address = None;
        let owner = std::mem::replace(&mut outbound.owner, Owner::Nobody);
        self.transfer_ended(owner, Ok(()));
        transfers.skip(1).for_each(|transfer| self.settle_outbound(transfer, Ok(())));
        Ok(())
    }
}

fn copy_of(bytes: &[u8]) -> Result<Block, Fault> {
    let no_room = || Fault::new(ErrorKind::Limit, "there is no memory for a copy of the message");
    let mut copy = Block::zeroed(bytes.len(), 1).ok_or_else(no_room)?;
    copy.bytes().copy_from_slice(bytes);
    Ok(copy)
}
