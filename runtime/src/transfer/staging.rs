//! Transfers to and from memory that has gaps or is on a device, piece by piece.
//!
//! Only granted bytes are packed, so a transfer holds at most [`STAGED_BYTES`], and the wire carries
//! packed bytes whatever the two layouts are. A sender whose device fails still owes the lane its
//! bytes. It tells the receiver, and sends zeros once that is confirmed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Port;
use crate::base::cuda::Export;
use crate::base::{ErrorKind, Fault, Piece, Rank, STAGED_BYTES, Staged};
use crate::request::{OpId, Subject};
use crate::wire::{Frame, Violation};

/// How often a sleeping engine looks at a device's copies. One piece takes about as long.
const COPY_POLL: Duration = Duration::from_micros(25);
/// Opening another process's device memory costs about as much as staging this much.
pub(super) const SHORTEST_EXPORT: usize = 1 << 20;

/// The sender's side of one transfer.
pub(super) struct Packing {
    pub staged: Staged,
    /// The lengths of the pieces that are granted and not begun.
    pub granted: VecDeque<usize>,
    begun: VecDeque<Piece>,
    /// Where the next piece starts.
    offset: usize,
    failure: Option<Fault>,
    is_failure_known: bool,
}

/// The copies of all transfers that a device is making.
#[derive(Default)]
pub(super) struct Copying {
    /// With their inbound transfers.
    pub unpacking: Vec<(usize, Box<Piece>)>,
    pub is_packing: bool,
}

impl Packing {
    pub fn new(staged: Staged) -> Self {
        let (granted, begun) = Default::default();
        Self { staged, granted, begun, offset: 0, failure: None, is_failure_known: false }
    }

    pub fn result(&self) -> Result<(), Fault> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// The next piece if it is ready, given how many the transport has.
    fn next(&mut self, lent: usize, packs: bool) -> Result<Option<Piece>, Fault> {
        if packs
            && !self.staged.is_borrowed()
            && let Some(&len) = self.granted.front()
            && let Some(piece) = self.staged.in_place(self.offset, len)
        {
            self.offset += len;
            self.granted.pop_front();
            return Ok(Some(piece));
        }
        let room = (STAGED_BYTES / self.staged.piece_len()).saturating_sub(lent);
        // The host packs in no time of its own, so nothing is gained by packing ahead.
        let ahead = if self.staged.is_on_device() { room } else { room.min(1) };
        while self.begun.len() < ahead
            && let Some(&len) = self.granted.front()
        {
            self.begun.push_back(self.staged.start_packing(self.offset, len)?);
            self.offset += len;
            self.granted.pop_front();
        }
        let ended = self.begun.front_mut().and_then(Piece::poll).transpose()?;
        Ok(ended.and_then(|()| self.begun.pop_front()))
    }
}

impl Port {
    /// The next piece of a staged transfer, which is `len` long, if it can go now.
    pub(super) fn packed_piece(
        &mut self,
        transfer: usize,
        len: usize,
        packs: bool,
    ) -> Option<Piece> {
        let outbound = &mut self.outbound[transfer];
        let (peer, lent) = (outbound.peer, outbound.lent);
        let packing = outbound.packing.as_deref_mut()?;
        if packing.failure.is_some() {
            let mut zeros =
                (packing.is_failure_known && lent == 0).then(|| packing.staged.piece(0, len))?;
            zeros.region().bytes_mut().fill(0);
            return Some(zeros);
        }
        let piece = packing.next(lent, packs).unwrap_or_else(|fault| {
            (packing.failure, packing.begun) = (Some(fault), VecDeque::new());
            self.links.send(peer, Frame::Spoiled { transfer: transfer as u64 });
            None
        });
        self.copying.is_packing |= !packing.begun.is_empty();
        piece
    }

    pub fn on_spoiled(&mut self, peer: Rank, transfer: u64) {
        let what = "could not read the message from its device";
        for (_, inbound) in
            self.inbound.iter_mut().filter(|(_, it)| it.is_offered_as(peer, transfer))
        {
            inbound.spoiled = Some(self.membership.blame(peer, ErrorKind::Device, what));
        }
        self.links.send(peer, Frame::SpoilKnown { transfer });
    }

    pub fn on_spoil_known(&mut self, peer: Rank, transfer: u64) -> Result<(), Violation> {
        let packing = self.named_transfer(peer, transfer)?.packing.as_deref_mut();
        packing.ok_or("an answer to a failure that was never told")?.is_failure_known = true;
        Ok(())
    }

    /// Notes where the peer's next announced message lies on its device.
    pub fn on_export(&mut self, peer: Rank, handle: &[u8], offset: u64) -> Result<(), Violation> {
        let handle = handle.try_into().map_err(|_| "a device's handle of the wrong length")?;
        self.peers.get(peer).next_export = Some(Box::new(Export { handle, offset }));
        Ok(())
    }

    /// Unpacks a piece that has arrived. It counts as lent until that has ended.
    pub(super) fn unpack(&mut self, transfer: usize, mut piece: Box<Piece>) {
        let inbound = &mut self.inbound[transfer];
        let Some(staged) = inbound.staged.filter(|_| inbound.is_sound()) else { return };
        match staged
            .start_unpacking(&mut piece)
            .map_or_else(|fault| Some(Err(fault)), |()| piece.poll())
        {
            Some(result) => inbound.spoiled = result.err(),
            None => {
                inbound.lent += 1;
                self.copying.unpacking.push((transfer, piece));
            }
        }
    }

    pub(super) fn poll_unpacking(&mut self) {
        let mut index = 0;
        while let Some((transfer, piece)) = self.copying.unpacking.get_mut(index) {
            let (transfer, Some(result)) = (*transfer, piece.poll()) else {
                index += 1;
                continue;
            };
            self.copying.unpacking.remove(index);
            let inbound = &mut self.inbound[transfer];
            inbound.lent -= 1;
            inbound.spoiled = inbound.spoiled.take().or(result.err());
            self.end_inbound_if_free(transfer);
        }
    }

    /// When to look at a device's copies again. They wake nobody.
    pub fn copy_deadline(&self) -> Option<Instant> {
        let Copying { unpacking, is_packing } = &self.copying;
        (!unpacking.is_empty() || (*is_packing && !self.outbound.is_empty()))
            .then(|| self.now + COPY_POLL)
    }

    /// Makes a staged send go on from a copy, so that its memory is free.
    pub fn detach_send(&mut self, op: OpId) {
        let Subject::Send(transfer) = self.operations.subject(op) else { return };
        if let Some(packing) = self.outbound[transfer].packing.as_deref_mut() {
            packing.staged = packing.staged.detached();
            // Dropping the begun pieces waits for the device, and they are packed again.
            for piece in std::mem::take(&mut packing.begun).into_iter().rev() {
                packing.offset -= piece.len();
                packing.granted.push_front(piece.len());
            }
        }
    }
}
