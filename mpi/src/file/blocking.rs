//! The reads and writes that block.

use super::handle::with;
use super::transfer::Direction::{self, Read, Write};
use super::transfer::{Buffer, Kind, Transfer};
use crate::prelude::*;

fn access(
    file: MPI_File,
    direction: Direction,
    kind: Kind,
    buffer: Buffer<impl Integer>,
    status: Ptr<MPI_Status>,
) -> Result {
    with(file, |file| Transfer::new(file, direction, kind, buffer).complete(file).report(status))
}

export!(
    #[large]
    fn MPI_File_read(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Read, Kind::Individual, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_write(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Write, Kind::Individual, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_read_at(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Read, Kind::At(offset), Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_write_at(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Write, Kind::At(offset), Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_read_all(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Read, Kind::All, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_write_all(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Write, Kind::All, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_read_at_all(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Read, Kind::AtAll(offset), Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_write_at_all(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Write, Kind::AtAll(offset), Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_read_shared(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Read, Kind::Shared, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_write_shared(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Write, Kind::Shared, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_read_ordered(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Read, Kind::Ordered, Buffer(buffer, count, datatype), status)
    }

    #[large]
    fn MPI_File_write_ordered(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
        status: Ptr<MPI_Status>,
    ) -> Result {
        access(file, Write, Kind::Ordered, Buffer(buffer, count, datatype), status)
    }
);
