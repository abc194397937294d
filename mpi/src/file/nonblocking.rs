//! The reads and writes that give a request.

use super::handle::with;
use super::transfer::Direction::{self, Read, Write};
use super::transfer::{Buffer, Kind, Transfer};
use crate::prelude::*;

fn start(
    file: MPI_File,
    direction: Direction,
    kind: Kind,
    buffer: Buffer<impl Integer>,
    request: Ptr<MPI_Request>,
) -> Result {
    with(file, |file| {
        request.set(MPI_REQUEST_NULL)?;
        let operation = Transfer::new(file, direction, kind, buffer).start(file)?;
        request.set(request::start(&file.comm, operation)?)
    })
}

export!(
    #[large]
    fn MPI_File_iread(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Read, Kind::Individual, Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iwrite(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Write, Kind::Individual, Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iread_at(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Read, Kind::At(offset), Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iwrite_at(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Write, Kind::At(offset), Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iread_all(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Read, Kind::All, Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iwrite_all(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Write, Kind::All, Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iread_at_all(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Read, Kind::AtAll(offset), Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iwrite_at_all(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Write, Kind::AtAll(offset), Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iread_shared(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Read, Kind::Shared, Buffer(buffer, count, datatype), request)
    }

    #[large]
    fn MPI_File_iwrite_shared(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        request: Ptr<MPI_Request>,
    ) -> Result {
        start(file, Write, Kind::Shared, Buffer(buffer, count, datatype), request)
    }
);
