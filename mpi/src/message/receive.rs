//! Receiving.

use rankwire::{Source, TagFilter, Truncating};

use super::send::checked_tag;
use crate::prelude::*;
use crate::request::{Completion, Room};
use crate::view;

/// Which messages a receive or a probe accepts.
#[derive(Clone)]
pub struct Filter {
    pub comm: Ref<Comm>,
    /// None for `MPI_PROC_NULL`.
    pub source: Option<Source>,
    pub tag: TagFilter,
}

impl Filter {
    #[inline(always)]
    pub fn new(source: c_int, tag: c_int, comm: MPI_Comm) -> Result<Self> {
        let comm = communicator::any(comm)?;
        let source = match source {
            MPI_PROC_NULL => None,
            MPI_ANY_SOURCE => Some(Source::Any),
            rank => Some(comm.peer(rank)?.into()),
        };
        let tag = if tag == MPI_ANY_TAG { TagFilter::Any } else { checked_tag(tag)?.into() };
        Ok(Self { comm, source, tag })
    }

    #[inline]
    pub fn start(&self, view: View) -> Result<Operation> {
        let Some(source) = self.source else { return Ok(Operation::ended(of_nobody())) };
        let wire = &self.comm.wire;
        Ok(match view.is_direct() {
            true => Operation::receive(wire.recv_into(source, self.tag, room(&view)?)),
            false => Operation::receive_scattered(
                wire.recv_into(source, self.tag, view.scattered()),
                view.len(),
            ),
        })
    }

    #[inline]
    pub fn run(&self, view: &View) -> Result<Completion> {
        let Some(source) = self.source else { return Ok(of_nobody()) };
        if !view.is_direct() {
            return Ok(self.start(view.clone())?.complete());
        }
        let mut room = view.room()?;
        let status = self.comm.wire.recv_truncating_slice(source, self.tag, &mut room)?;
        Ok(Completion::of_status(status, room.len()))
    }
}

pub fn of_nobody() -> Completion {
    Completion { status: MPI_Status::OF_PROC_NULL, result: Ok(()) }
}

/// The view must be direct.
#[inline]
pub fn room(view: &View) -> Result<Room> {
    view.room().map(Truncating)
}

export!(
    #[large]
    fn MPI_Recv(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let filter = Filter::new(source, tag, comm)?;
        let (Some(source), Some(mut room)) = (filter.source, view::plain(buffer, count, datatype))
        else {
            return filter.run(&View::new(buffer, count, datatype)?)?.report(status);
        };
        let found = filter.comm.wire.recv_truncating_slice(source, filter.tag, &mut room)?;
        Completion::of_status(found, room.len()).report(status)
    }

    #[large]
    fn MPI_Irecv(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let filter = Filter::new(source, tag, comm)?;
        let (Some(source), Some(room)) = (filter.source, view::plain(buffer, count, datatype))
        else {
            let operation = filter.start(View::new(buffer, count, datatype)?)?;
            return request.set(request::start(&filter.comm, operation)?);
        };
        let started = filter.comm.wire.recv_into(source, filter.tag, Truncating(room));
        request.set(request::insert(filter.comm, Operation::receive(started))?)
    }

    #[large]
    fn MPI_Recv_init(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let (filter, view) = (Filter::new(source, tag, comm)?, View::new(buffer, count, datatype)?);
        request.set(request::persistent(&filter.comm.clone(), move || filter.start(view.clone()))?)
    }
);
