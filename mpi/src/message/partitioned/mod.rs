//! Partitioned messages. They travel on the private communicator, so no plain receive can take one.
//!
//! The sender groups its partitions into *pieces*, each of which is one message with a tag of its own, and leaves
//! once it is ready. A header tells the receiver of the pieces. Headers are sent and received as the requests are
//! made, which pairs those in order.

mod receive;
mod send;

use rankwire::{Rank, Tag};

use super::send::checked_tag;
use crate::prelude::*;

const MOST_PIECES: usize = 1 << 10;

/// The communicator's id and the tag, the first piece's tag, the pieces, the bytes of one, and of all.
type Header = [u64; 6];

/// What the two ends have alike.
struct End {
    comm: Ref<Comm>,
    /// The peer's rank in the communicator, and in the job. Nothing for `MPI_PROC_NULL`.
    peer: Option<(Rank, Rank)>,
    tag: Tag,
    view: View,
    partitions: usize,
    /// The elements of one partition.
    count: usize,
}

impl End {
    fn new(
        (buffer, partitions, count, datatype): (Address, c_int, MPI_Count, MPI_Datatype),
        peer: c_int,
        tag: c_int,
        comm: MPI_Comm,
    ) -> Result<Self> {
        let (comm, partitions, count) =
            (communicator::any(comm)?, length(partitions)?, length(count)?);
        let view =
            View::of(buffer, partitions.saturating_mul(count), datatype::committed(datatype)?)?;
        let peer = (peer != MPI_PROC_NULL).then(|| comm.peer(peer)).transpose()?;
        let peer = peer.map(|peer| (peer, comm.wire.world_rank(peer)));
        Ok(Self { comm, peer, tag: checked_tag(tag)?, view, partitions, count })
    }

    fn name(&self) -> [u64; 2] {
        [self.comm.wire.id(), self.tag.into()]
    }

    fn header_tag(&self) -> Tag {
        communicator::tag_for(("partitioned", self.name()))
    }

    fn partition_len(&self) -> usize {
        self.count * self.view.datatype().size()
    }

    /// So many partitions from the first.
    fn part(&self, first: usize, partitions: usize) -> Result<View> {
        self.view.part((first * self.count) as i64, partitions * self.count)
    }

    fn partition(&self, index: c_int) -> Result<usize> {
        match usize::try_from(index) {
            Ok(index) if index < self.partitions => Ok(index),
            _ => fail!(MPI_ERR_ARG, "there is no partition {index} among {}", self.partitions),
        }
    }
}
