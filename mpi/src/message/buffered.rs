//! `MPI_Bsend`'s buffers. The engine makes its own copies, so these only set a limit, and are always flushed.

use std::sync::LazyLock;

use crate::common::session::{self, SESSIONS};
use crate::prelude::*;

/// Holds what the program gave to `MPI_Buffer_attach`.
static PROCESS: LazyLock<Common> = LazyLock::new(Common::default);

fn room(owner: &Common) -> Option<usize> {
    lock(&owner.buffer)
        .map(|(at, size)| if at.get() == MPI_BUFFER_AUTOMATIC { usize::MAX } else { size })
}

/// Refuses a message that no buffer which it may use could hold.
pub fn check_room(comm: &Comm, len: usize) -> Result {
    let of_sessions = || SESSIONS.all().iter().filter_map(|session| room(&session.common)).max();
    let room = room(&comm.common).or_else(|| room(&PROCESS).max(of_sessions())).unwrap_or(0);
    if len > room {
        fail!(MPI_ERR_BUFFER, "the message has {len} bytes, and MPI_Buffer_attach gave {room}");
    }
    Ok(())
}

fn attach(owner: &Common, buffer: Address, size: impl Integer) -> Result {
    let mut attached = lock(&owner.buffer);
    if attached.is_some() {
        fail!(MPI_ERR_BUFFER, "a buffer is attached already");
    }
    *attached =
        Some((buffer, if buffer.get() == MPI_BUFFER_AUTOMATIC { 0 } else { length(size)? }));
    Ok(())
}

fn detach(owner: &Common, buffer: Ptr<usize>, size: Ptr<impl Integer>) -> Result {
    let attached = lock(&owner.buffer).take();
    buffer.set(attached.map_or(0, |(address, _)| address.get()))?;
    size.set(int(attached.map_or(0, |(_, size)| size))?)
}

export!(
    #[large]
    fn MPI_Buffer_attach(buffer: Address, size: Count) -> Result {
        attach(&PROCESS, buffer, size)
    }

    #[large]
    fn MPI_Buffer_detach(buffer: Ptr<usize>, size: Ptr<Count>) -> Result {
        detach(&PROCESS, buffer, size)
    }

    fn MPI_Buffer_flush() -> Result {
        Ok(())
    }

    fn MPI_Buffer_iflush(request: Ptr<MPI_Request>) -> Result {
        request.set(request::DONE)
    }

    #[large]
    fn MPI_Comm_attach_buffer(comm: MPI_Comm, buffer: Address, size: Count) -> Result {
        attach(&communicator::any(comm)?.common, buffer, size)
    }

    #[large]
    fn MPI_Comm_detach_buffer(comm: MPI_Comm, buffer: Ptr<usize>, size: Ptr<Count>) -> Result {
        detach(&communicator::any(comm)?.common, buffer, size)
    }

    fn MPI_Comm_flush_buffer(comm: MPI_Comm) -> Result {
        communicator::any(comm).map(drop)
    }

    fn MPI_Comm_iflush_buffer(comm: MPI_Comm, request: Ptr<MPI_Request>) -> Result {
        communicator::any(comm).and_then(|_| request.set(request::DONE))
    }

    #[large]
    fn MPI_Session_attach_buffer(session: MPI_Session, buffer: Address, size: Count) -> Result {
        attach(&session::get(session)?.common, buffer, size)
    }

    #[large]
    fn MPI_Session_detach_buffer(
        session: MPI_Session,
        buffer: Ptr<usize>,
        size: Ptr<Count>,
    ) -> Result {
        detach(&session::get(session)?.common, buffer, size)
    }

    fn MPI_Session_flush_buffer(session: MPI_Session) -> Result {
        session::get(session).map(drop)
    }

    fn MPI_Session_iflush_buffer(session: MPI_Session, request: Ptr<MPI_Request>) -> Result {
        session::get(session).and_then(|_| request.set(request::DONE))
    }
);
