//! Sending and receiving in one call.

use rankwire::Foreign;

use super::receive::{Filter, room};
use super::send::{LONGEST_COPIED, Mode, Outgoing};
use crate::prelude::*;
use crate::request::Completion;

/// `into` is none when the message replaces what is sent.
fn start(outgoing: &Outgoing, filter: Filter, into: Option<View>) -> Result<Operation> {
    let replaces = into.is_none();
    let into = into.unwrap_or_else(|| outgoing.view.clone());
    let Some(dest) = outgoing.dest else { return filter.start(into) };
    let (wire, view) = (&outgoing.comm.wire, &outgoing.view);
    if view.len() <= LONGEST_COPIED {
        let held = outgoing.copy(dest)?;
        // The receive may have its message already, and then nothing else would hurry the send.
        let mut receive = filter.start(into)?;
        receive.advance(request::Effort::Test);
        return Ok(match held {
            Some(send) => receive.after(Operation::send(send, MPI_Status::EMPTY)),
            None => receive,
        });
    }
    let bytes = match filter.source {
        Some(_) if replaces => Foreign::from(view.bytes()?.into_owned()),
        Some(_) if view.is_direct() => view.lend::<u8>()?,
        _ => return Ok(filter.start(into)?.after(outgoing.start(Mode::Standard)?)),
    };
    let Some(source) = filter.source.filter(|_| into.is_direct()) else {
        let receive = filter.start(into)?;
        return Ok(
            receive.after(Operation::send(wire.send(dest, outgoing.tag, bytes), MPI_Status::EMPTY))
        );
    };
    let request = wire.send_recv(dest, outgoing.tag, bytes, source, filter.tag, room(&into)?);
    Ok(Operation::with_status(request, |both| {
        Completion::of_receive(both.map(|(_, message)| message))
    }))
}

export!(
    #[large]
    fn MPI_Sendrecv(
        input: Address,
        input_count: Count,
        input_type: MPI_Datatype,
        dest: c_int,
        send_tag: c_int,
        output: Address,
        output_count: Count,
        output_type: MPI_Datatype,
        source: c_int,
        receive_tag: c_int,
        comm: MPI_Comm,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let outgoing =
            Outgoing::new(View::new(input, input_count, input_type)?, dest, send_tag, comm)?;
        let into = View::new(output, output_count, output_type)?;
        let operation = start(&outgoing, Filter::new(source, receive_tag, comm)?, Some(into))?;
        operation.complete().report(status)
    }

    #[large]
    fn MPI_Sendrecv_replace(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        send_tag: c_int,
        source: c_int,
        receive_tag: c_int,
        comm: MPI_Comm,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let outgoing = Outgoing::new(View::new(buffer, count, datatype)?, dest, send_tag, comm)?;
        let operation = start(&outgoing, Filter::new(source, receive_tag, comm)?, None)?;
        operation.complete().report(status)
    }

    #[large]
    fn MPI_Isendrecv(
        input: Address,
        input_count: Count,
        input_type: MPI_Datatype,
        dest: c_int,
        send_tag: c_int,
        output: Address,
        output_count: Count,
        output_type: MPI_Datatype,
        source: c_int,
        receive_tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let outgoing =
            Outgoing::new(View::new(input, input_count, input_type)?, dest, send_tag, comm)?;
        let into = View::new(output, output_count, output_type)?;
        let operation = start(&outgoing, Filter::new(source, receive_tag, comm)?, Some(into))?;
        request.set(request::start(&outgoing.comm, operation)?)
    }

    #[large]
    fn MPI_Isendrecv_replace(
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        dest: c_int,
        send_tag: c_int,
        source: c_int,
        receive_tag: c_int,
        comm: MPI_Comm,
        request: Ptr<MPI_Request>,
    ) -> Result {
        let outgoing = Outgoing::new(View::new(buffer, count, datatype)?, dest, send_tag, comm)?;
        let operation = start(&outgoing, Filter::new(source, receive_tag, comm)?, None)?;
        request.set(request::start(&outgoing.comm, operation)?)
    }
);
