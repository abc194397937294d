//! The sending end.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use rankwire::{Foreign, Tag};

use super::{End, Header, MOST_PIECES};
use crate::communicator::{HASHED_TAGS, predefined};
use crate::prelude::*;
use crate::request::{Completion, Effort, Persistent, Rest, Running};

/// Shorter pieces would cost more as messages than leaving early gains.
const SHORTEST_PIECE: usize = 16 << 10;
/// Each request has a channel, which is a tag for each piece.
const CHANNELS: Tag = (rankwire::MAX_TAG - HASHED_TAGS) / MOST_PIECES as Tag;

/// The latest channel, and those in use. They go round, since a freed one's messages may still be on their way.
static TAKEN: Mutex<(Tag, BTreeSet<Tag>)> = Mutex::new((0, BTreeSet::new()));

struct Channel(Tag);

impl Channel {
    fn take() -> Result<Self> {
        let (latest, taken) = &mut *lock(&TAKEN);
        let Some(free) =
            (1..=CHANNELS).map(|step| (*latest + step) % CHANNELS).find(|&it| taken.insert(it))
        else {
            fail!(MPI_ERR_NO_MEM, "{CHANNELS} partitioned sends exist already; free some");
        };
        *latest = free;
        Ok(Self(free))
    }

    fn tag(&self, piece: usize) -> Tag {
        HASHED_TAGS + self.0 * MOST_PIECES as Tag + piece as Tag
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        lock(&TAKEN).1.remove(&self.0);
    }
}

struct Sender {
    end: End,
    channel: Channel,
    /// The partitions in a piece.
    grouped: usize,
    round: Mutex<Round>,
}

#[derive(Default)]
struct Round {
    number: u64,
    /// Empty unless the request is active.
    is_ready: Vec<bool>,
    /// How many partitions each piece waits for, and all of them.
    missing: Vec<usize>,
    unready: usize,
    sends: Vec<Operation>,
    waiter: Option<Waker>,
}

impl Sender {
    fn new(end: End) -> Result<Self> {
        let grouped = SHORTEST_PIECE.div_ceil(end.partition_len().max(1));
        let grouped = grouped.max(end.partitions.div_ceil(MOST_PIECES));
        let channel = Channel::take()?;
        if let Some((_, peer)) = end.peer {
            let ([id, tag], pieces) = (end.name(), end.partitions.div_ceil(grouped) as u64);
            let [piece, all] =
                [grouped * end.partition_len(), end.view.len()].map(|len| len as u64);
            let header: Header = [id, tag, channel.tag(0).into(), pieces, piece, all];
            // A dropped send runs on.
            predefined()?.private.send(peer, end.header_tag(), vec![header]).check().transpose()?;
        }
        Ok(Self { end, channel, grouped, round: Mutex::default() })
    }

    fn piece_partitions(&self, piece: usize) -> usize {
        self.grouped.min(self.end.partitions - piece * self.grouped)
    }

    fn mark_ready(&self, partitions: impl IntoIterator<Item = c_int>) -> Result {
        let mut round = lock(&self.round);
        for index in partitions {
            let index = self.end.partition(index)?;
            match round.is_ready.get_mut(index).map(|is_ready| mem::replace(is_ready, true)) {
                None => fail!(MPI_ERR_REQUEST, "the request has not been started"),
                Some(true) => fail!(MPI_ERR_ARG, "partition {index} is ready already"),
                Some(false) => {}
            }
            let piece = index / self.grouped;
            round.missing[piece] -= 1;
            round.unready -= 1;
            if let (0, Some((_, peer))) = (round.missing[piece], self.end.peer) {
                let part = self.end.part(piece * self.grouped, self.piece_partitions(piece))?;
                let bytes = match round.number {
                    1 => Foreign::from(part.bytes()?.into_owned()),
                    _ => part.lend::<u8>()?,
                };
                let send = predefined()?.private.send(peer, self.channel.tag(piece), bytes);
                round.sends.push(Operation::send(send, MPI_Status::EMPTY));
            }
        }
        if round.unready == 0 {
            round.waiter.take().into_iter().for_each(Waker::wake);
        }
        Ok(())
    }
}

impl Persistent for Sender {
    fn start(self: Arc<Self>) -> Result<Operation> {
        let (mut round, partitions) = (lock(&self.round), self.end.partitions);
        round.number += 1;
        (round.is_ready, round.unready) = (vec![false; partitions], partitions);
        round.missing =
            (0..partitions.div_ceil(self.grouped)).map(|it| self.piece_partitions(it)).collect();
        drop(round);
        Ok(Operation::running(self))
    }
}

impl Running for Arc<Sender> {
    fn advance(&mut self, effort: Effort<'_>) -> Option<Completion> {
        let mut round = lock(&self.round);
        match (round.unready, effort) {
            (0, _) => {}
            // Where another thread could still mark them, a wait polls instead.
            (unready, Effort::Wait) => {
                let why = format_args!("{unready} partitions were never marked with MPI_Pready");
                return Some(Err(Error::new(MPI_ERR_REQUEST, why)).into());
            }
            (_, Effort::Poll(waker)) => {
                round.waiter = Some(waker.clone());
                return None;
            }
            _ => return None,
        }
        // A receiver that started before the header came posts its receives only in a later call on its request.
        // So the first round sends copies, and leaves them to the second to wait for.
        let mut result = Ok(());
        if round.number > 1 {
            round.sends.iter_mut().try_for_each(|send| send.advance(effort).map(drop))?;
            result = round.sends.drain(..).map(Operation::wait).fold(result, Result::and);
        }
        round.is_ready.clear();
        Some(result.into())
    }

    fn rest(&self) -> Rest {
        Rest::Nothing
    }
}

fn mark_ready(request: MPI_Request, partitions: impl IntoIterator<Item = c_int>) -> Result {
    request::with_persistent(request, "from MPI_Psend_init", |sender: &Sender| {
        sender.mark_ready(partitions)
    })
}

export!(
    fn MPI_Psend_init(
        buffer: Address,
        partitions: c_int,
        count: MPI_Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        _hints: MPI_Info,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let end = End::new((buffer, partitions, count, datatype), dest, tag, comm)?;
        request.set(request::persistent(&end.comm.clone(), Sender::new(end)?)?)
    }

    fn MPI_Pready(partition: c_int, request: MPI_Request) -> Result {
        mark_ready(request, [partition])
    }

    fn MPI_Pready_range(first: c_int, last: c_int, request: MPI_Request) -> Result {
        mark_ready(request, first..=last)
    }

    fn MPI_Pready_list(count: c_int, partitions: Ptr<c_int>, request: MPI_Request) -> Result {
        mark_ready(request, partitions.slice(length(count)?)?.iter().copied())
    }
);
