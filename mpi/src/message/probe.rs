//! Probing, and receiving what a matched probe has reserved.

use std::sync::Mutex;

use rankwire::Claim;

use super::receive::{self, Filter};
use crate::prelude::*;
use crate::table::Slots;

static CLAIMS: Mutex<Slots<(Ref<Comm>, Claim)>> = Mutex::new(Slots::new(MPI_MESSAGE_NULL.0));

/// Returns whether there is a message.
fn try_claim(filter: &Filter, message: Ptr<MPI_Message>, status: Ptr<MPI_Status>) -> Result<bool> {
    let Filter { comm, source: Some(source), tag } = filter else {
        message.set(MPI_MESSAGE_NO_PROC)?;
        return status.report(MPI_Status::OF_PROC_NULL).map(|()| true);
    };
    let Some(claim) = comm.wire.try_claim(*source, *tag)? else { return Ok(false) };
    status.report(MPI_Status::of(claim.status()))?;
    message.set(MPI_Message(lock(&CLAIMS).insert((comm.clone(), claim))?)).map(|()| true)
}

fn probe(Filter { comm, source, tag }: &Filter) -> Result<MPI_Status> {
    let Some(source) = source else { return Ok(MPI_Status::OF_PROC_NULL) };
    Ok(MPI_Status::of(comm.wire.probe(*source, *tag).wait()?))
}

fn start(view: View, message: Ptr<MPI_Message>) -> Result<(Ref<Comm>, Operation)> {
    let handle = message.get()?;
    message.set(MPI_MESSAGE_NULL)?;
    if handle == MPI_MESSAGE_NO_PROC {
        return Ok((communicator::get(MPI_COMM_SELF)?, Operation::ended(receive::of_nobody())));
    }
    let claimed = lock(&CLAIMS).remove(handle.0);
    let (comm, claim) =
        claimed.ok_or_else(|| Error::bad_handle(MPI_ERR_REQUEST, "a message", handle.0))?;
    Ok(match view.is_direct() {
        true => (comm, Operation::receive(claim.recv_into(receive::room(&view)?))),
        false => {
            (comm, Operation::receive_scattered(claim.recv_into(view.scattered()), view.len()))
        }
    })
}

export!(
    fn MPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: Ptr<MPI_Status>) -> Result {
        status.report(probe(&Filter::new(source, tag, comm)?)?)
    }

    fn MPI_Iprobe(
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        flag: Ptr<c_int>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let Filter { comm, source, tag } = Filter::new(source, tag, comm)?;
        let found = match source {
            Some(source) => comm.wire.try_probe(source, tag)?.map(MPI_Status::of),
            None => Some(MPI_Status::OF_PROC_NULL),
        };
        flag.set(found.is_some().into())?;
        found.map_or(Ok(()), |found| status.report(found))
    }

    fn MPI_Mprobe(
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        message: Ptr<MPI_Message>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let filter = Filter::new(source, tag, comm)?;
        loop {
            probe(&filter)?;
            // Another thread may have been quicker.
            if try_claim(&filter, message, status)? {
                return Ok(());
            }
        }
    }

    fn MPI_Improbe(
        source: c_int,
        tag: c_int,
        comm: MPI_Comm,
        flag: Ptr<c_int>,
        message: Ptr<MPI_Message>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        flag.set(try_claim(&Filter::new(source, tag, comm)?, message, status)?.into())
    }

    #[large]
    fn MPI_Mrecv(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        message: Ptr<MPI_Message>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let (comm, operation) = start(View::new(buffer, count, datatype)?, message)?;
        operation.complete().report(status).map_err(|error| error.on(&comm))
    }

    #[large]
    fn MPI_Imrecv(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        message: Ptr<MPI_Message>,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let (comm, operation) = start(View::new(buffer, count, datatype)?, message)?;
        request.set(request::start(&comm, operation)?)
    }
);
