//! The receiving end. Its partitions need not be the sender's.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rankwire::{Foreign, Message, Tag, Truncating};

use super::{End, Header};
use crate::communicator::predefined;
use crate::message::receive::of_nobody;
use crate::prelude::*;
use crate::request::{Completion, Effort, Held, Persistent, Rest, Room, Running};

struct Receiver {
    end: End,
    round: Mutex<Round>,
}

#[derive(Default)]
struct Round {
    coming: Option<Held<Message<Vec<Header>>>>,
    cut: Option<Cut>,
    is_active: bool,
    /// Empty until the receives are posted.
    pieces: Vec<Piece>,
    /// For a buffer with gaps, or on a device.
    is_unpacked: Vec<bool>,
}

/// How the sender cuts its bytes.
#[derive(Clone, Copy)]
struct Cut {
    first_tag: Tag,
    pieces: usize,
    piece_len: usize,
    len: usize,
}

enum Piece {
    Coming(Held<Message<Room>>),
    Here(Room),
}

impl Receiver {
    /// Posts this round's receives, if it has not and the header has come.
    fn post(&self, round: &mut Round, effort: Effort<'_>) -> Result<Option<Cut>> {
        let Self { end: end @ End { view, .. }, .. } = self;
        if let Some(arrived) = round.coming.as_mut().and_then(|header| header.advance(effort)) {
            round.coming = None;
            round.cut = match arrived?.data[..] {
                [[id, tag, first_tag, pieces, piece_len, len]] if [id, tag] == end.name() => {
                    let [pieces, piece_len, len] = [pieces, piece_len, len].map(|it| it as usize);
                    Some(Cut { first_tag: first_tag as Tag, pieces, piece_len, len })
                }
                _ => None,
            };
        }
        let (Some(cut), Some((_, peer))) = (round.cut, end.peer) else {
            if round.coming.is_none() {
                fail!(MPI_ERR_OTHER, "the request was not paired with a partitioned send");
            }
            return Ok(None);
        };
        for piece in round.pieces.len()..cut.pieces.min(super::MOST_PIECES) {
            let [start, stop] = [piece, piece + 1]
                .map(|at| at.saturating_mul(cut.piece_len).min(cut.len).min(view.len()));
            let room = match view.is_direct() {
                true => {
                    let at =
                        view.address().offset(view.datatype().true_bounds().start + start as isize);
                    View::new(at, (stop - start) as i64, MPI_BYTE)?.room()?
                }
                false => Foreign::from(vec![0; stop - start]),
            };
            let receive = predefined()?.private.recv_into(
                peer,
                cut.first_tag.wrapping_add(piece as Tag),
                Truncating(room),
            );
            round.pieces.push(Piece::Coming(Held::new(receive)));
        }
        Ok(Some(cut))
    }

    /// Returns whether these partitions are in place.
    fn collect(
        &self,
        round: &mut Round,
        partitions: Range<usize>,
        effort: Effort<'_>,
    ) -> Result<bool> {
        let Some(cut) = self.post(round, effort)? else { return Ok(false) };
        let bytes = |partition: usize| (partition * self.end.partition_len()).min(cut.len);
        let (piece_len, all) = (cut.piece_len.max(1), round.pieces.len());
        let first = (bytes(partitions.start) / piece_len).min(all);
        let is_last = partitions.end == self.end.partitions;
        let last = if is_last { all } else { bytes(partitions.end).div_ceil(piece_len).min(all) };
        for piece in &mut round.pieces[first..last] {
            if let Piece::Coming(receive) = piece {
                let Some(arrived) = receive.advance(effort) else { return Ok(false) };
                *piece = Piece::Here(arrived?.data);
            }
        }
        for partition in partitions.filter(|_| !self.end.view.is_direct()) {
            if !std::mem::replace(&mut round.is_unpacked[partition], true) {
                let packed = round.gather(bytes(partition)..bytes(partition + 1), piece_len);
                self.end.part(partition, 1)?.unpack(&packed)?;
            }
        }
        Ok(true)
    }

    /// A failure ends the round, and cancels its receives.
    fn has_arrived(
        &self,
        round: &mut Round,
        partitions: Range<usize>,
        effort: Effort<'_>,
    ) -> Result<bool> {
        self.collect(round, partitions, effort).inspect_err(|_| *round = Round::default())
    }
}

impl Round {
    fn gather(&self, bytes: Range<usize>, piece_len: usize) -> Vec<u8> {
        let mut packed = Vec::with_capacity(bytes.len());
        while let at = bytes.start + packed.len()
            && let Some(Piece::Here(piece)) = self.pieces.get(at / piece_len)
            && let Some(rest @ [_, ..]) =
                piece.get(at % piece_len..piece.len().min(at % piece_len + bytes.end - at))
        {
            packed.extend_from_slice(rest);
        }
        packed
    }
}

/// A header that comes later must not go to the next request.
impl Drop for Receiver {
    fn drop(&mut self) {
        if let Some(header) = lock(&self.round).coming.take().and_then(Held::into_request) {
            request::adopt(Operation::new(header, |_| Ok(())));
        }
    }
}

impl Persistent for Receiver {
    fn start(self: Arc<Self>) -> Result<Operation> {
        if self.end.peer.is_none() {
            return Ok(Operation::ended(of_nobody()));
        }
        let mut round = lock(&self.round);
        round.is_active = true;
        round.is_unpacked =
            vec![false; if self.end.view.is_direct() { 0 } else { self.end.partitions }];
        self.post(&mut round, Effort::Check)?;
        drop(round);
        Ok(Operation::running(self))
    }
}

impl Running for Arc<Receiver> {
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion> {
        let mut round = lock(&self.round);
        match self.has_arrived(&mut round, 0..self.end.partitions, effort) {
            Ok(true) => {}
            Ok(false) => return None,
            Err(error) => return Some(Err(error).into()),
        }
        round.is_active = false;
        round.pieces.clear();
        let (len, room) = (round.cut?.len, self.end.view.len());
        let status =
            MPI_Status::new(self.end.peer?.0 as c_int, self.end.tag as c_int, len.min(room));
        let why = format_args!("the partitioned send has {len} bytes, and the buffer holds {room}");
        let result = if len > room { Err(Error::new(MPI_ERR_TRUNCATE, why)) } else { Ok(()) };
        Some(Completion { status, result })
    }

    fn rest(&self) -> Rest {
        Rest::Nothing
    }
}

export!(
    fn MPI_Precv_init(
        buffer: Address,
        partitions: c_int,
        count: MPI_Count,
        datatype: MPI_Datatype,
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        _hints: MPI_Info,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let (end, private) = (
            End::new((buffer, partitions, count, datatype), source, tag, comm)?,
            &predefined()?.private,
        );
        let coming = end.peer.map(|(_, peer)| Held::new(private.recv(peer, end.header_tag())));
        let round = Round { coming, ..Round::default() }.into();
        request.set(request::persistent(&end.comm.clone(), Receiver { end, round })?)
    }

    fn MPI_Parrived(request: MPI_Request, partition: c_int, flag: Ptr<c_int>) -> Result {
        if request == MPI_REQUEST_NULL {
            return flag.set(1);
        }
        request::with_persistent(request, "from MPI_Precv_init", |receiver: &Receiver| {
            let (index, mut round) = (receiver.end.partition(partition)?, lock(&receiver.round));
            flag.set(
                (!round.is_active
                    || receiver.has_arrived(&mut round, index..index + 1, Effort::Test)?)
                .into(),
            )
        })
    }
);
