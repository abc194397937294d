//! Sending, in MPI's four modes. A ready send is a standard one.

use rankwire::{Foreign, Rank, Request, Tag};

use super::buffered;
use crate::prelude::*;
use crate::view;

/// Standard sends up to this size are copied if they can't leave at once, as programs expect.
pub const LONGEST_COPIED: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Mode {
    Standard,
    Synchronous,
    Buffered,
}

/// A send whose arguments have been checked.
pub struct Outgoing {
    pub comm: Ref<Comm>,
    pub view: View,
    /// None for `MPI_PROC_NULL`.
    pub dest: Option<Rank>,
    pub tag: Tag,
}

/// Starts a standard send of a short and plain buffer, which is the commonest. Anything else, and
/// any mistake, is left to an [`Outgoing`].
#[inline(always)]
fn send_plain(
    bytes: Option<Foreign<u8>>,
    dest: c_int,
    tag: c_int,
    comm: &Comm,
) -> Option<Request<()>> {
    let bytes = bytes.filter(|bytes| bytes.len() <= LONGEST_COPIED)?;
    let dest = Rank::try_from(dest).ok().filter(|&dest| dest < comm.peers)?;
    Some(comm.wire.send_copy(dest, tag.try_into().ok()?, &bytes))
}

#[inline]
pub fn checked_tag(tag: c_int) -> Result<Tag> {
    Tag::try_from(tag).map_err(|_| Error::new(MPI_ERR_TAG, format_args!("tag {tag} is negative")))
}

impl Outgoing {
    #[inline]
    pub fn new(view: View, dest: c_int, tag: c_int, comm: MPI_Comm) -> Result<Self> {
        let comm = communicator::any(comm)?;
        let dest = if dest == MPI_PROC_NULL { None } else { Some(comm.peer(dest)?) };
        Ok(Self { comm, view, dest, tag: checked_tag(tag)? })
    }

    #[inline]
    pub fn start(&self, mode: Mode) -> Result<Operation> {
        let Self { comm, view, dest: Some(dest), tag } = self else { return Ok(Operation::done()) };
        let (wire, dest, tag) = (&comm.wire, *dest, *tag);
        let lent = match mode {
            Mode::Standard if view.len() <= LONGEST_COPIED => {
                let held = self.copy(dest)?;
                return Ok(
                    held.map_or_else(Operation::done, |it| Operation::send(it, MPI_Status::EMPTY))
                );
            }
            Mode::Buffered => {
                buffered::check_room(comm, view.len())?;
                // A dropped send runs on.
                return self.copy(dest).map(|_| Operation::done());
            }
            Mode::Standard if !view.is_direct() => {
                return Ok(Operation::send(
                    wire.send(dest, tag, view.scattered()),
                    MPI_Status::EMPTY,
                ));
            }
            Mode::Synchronous if !view.is_direct() => {
                return Ok(Operation::send(
                    wire.send_sync(dest, tag, view.scattered()),
                    MPI_Status::EMPTY,
                ));
            }
            Mode::Standard => wire.send(dest, tag, view.lend::<u8>()?),
            Mode::Synchronous => wire.send_sync(dest, tag, view.lend::<u8>()?),
        };
        Ok(Operation::send(lent, MPI_Status::EMPTY))
    }

    /// Starts a send that no longer needs the program's buffer. Returns it if it is held back.
    #[inline]
    pub fn copy(&self, dest: Rank) -> Result<Option<Request<()>>> {
        let Self { comm, view, tag, .. } = self;
        if !view.is_direct() && comm.wire.send_at_once(dest, *tag, &view.scattered()) {
            return Ok(None);
        }
        let mut request = comm.wire.send_copy(dest, *tag, &view.bytes()?);
        match request.check() {
            Some(sent) => Ok(sent.map(|()| None)?),
            None => Ok(Some(request)),
        }
    }

    #[inline]
    fn run(&self, mode: Mode) -> Result {
        self.start(mode)?.wait()
    }

    #[inline]
    fn post(&self, mode: Mode, request: Ptr<MPI_Request>) -> Result {
        request.set(request::start(&self.comm, self.start(mode)?)?)
    }

    fn keep(self, mode: Mode, request: Ptr<MPI_Request>) -> Result {
        request.set(request::persistent(&self.comm.clone(), move || self.start(mode))?)
    }
}

export!(
    #[large]
    fn MPI_Send(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
    ) -> Result {
        let bytes = view::plain(buffer, count, datatype);
        if let Some(sent) = send_plain(bytes, dest, tag, &*communicator::any(comm)?) {
            return Ok(sent.wait()?);
        }
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.run(Mode::Standard)
    }

    #[large]
    fn MPI_Isend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let (bytes, on) = (view::plain(buffer, count, datatype), communicator::any(comm)?);
        if let Some(mut sent) = send_plain(bytes, dest, tag, &on) {
            return request.set(match sent.check().transpose()? {
                Some(()) => request::DONE,
                None => request::insert(on, Operation::send(sent, MPI_Status::EMPTY))?,
            });
        }
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.post(Mode::Standard, request)
    }

    #[large]
    fn MPI_Send_init(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.keep(Mode::Standard, request)
    }

    #[large]
    fn MPI_Rsend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.run(Mode::Standard)
    }

    #[large]
    fn MPI_Irsend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.post(Mode::Standard, request)
    }

    #[large]
    fn MPI_Rsend_init(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.keep(Mode::Standard, request)
    }

    #[large]
    fn MPI_Ssend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.run(Mode::Synchronous)
    }

    #[large]
    fn MPI_Issend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.post(Mode::Synchronous, request)
    }

    #[large]
    fn MPI_Ssend_init(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.keep(Mode::Synchronous, request)
    }

    #[large]
    fn MPI_Bsend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.run(Mode::Buffered)
    }

    #[large]
    fn MPI_Ibsend(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.post(Mode::Buffered, request)
    }

    #[large]
    fn MPI_Bsend_init(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let view = View::new(buffer, count, datatype)?;
        Outgoing::new(view, dest, tag, comm)?.keep(Mode::Buffered, request)
    }
);
