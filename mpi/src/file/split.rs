//! Split collectives, which are non-blocking ones whose request the file keeps.

use super::handle::with;
use super::transfer::Direction::{self, Read, Write};
use super::transfer::{Buffer, Kind, Transfer};
use crate::prelude::*;

fn begin(file: MPI_File, direction: Direction, kind: Kind, buffer: Buffer<impl Integer>) -> Result {
    with(file, |file| {
        if lock(&file.split).is_some() {
            fail!(MPI_ERR_IO, "the file's previous split collective has not been ended");
        }
        let operation = Transfer::new(file, direction, kind, buffer).start(file)?;
        *lock(&file.split) = Some(operation);
        Ok(())
    })
}

fn end(file: MPI_File, status: Ptr<MPI_Status>) -> Result {
    with(file, |file| {
        let Some(operation) = lock(&file.split).take() else {
            fail!(MPI_ERR_IO, "no split collective has begun on the file");
        };
        operation.complete().report(status)
    })
}

export!(
    #[large]
    fn MPI_File_read_all_begin(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        begin(file, Read, Kind::All, Buffer(buffer, count, datatype))
    }

    fn MPI_File_read_all_end(file: MPI_File, _buffer: Address, status: Ptr<MPI_Status>) -> Result {
        end(file, status)
    }

    #[large]
    fn MPI_File_write_all_begin(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        begin(file, Write, Kind::All, Buffer(buffer, count, datatype))
    }

    fn MPI_File_write_all_end(file: MPI_File, _buffer: Address, status: Ptr<MPI_Status>) -> Result {
        end(file, status)
    }

    #[large]
    fn MPI_File_read_at_all_begin(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        begin(file, Read, Kind::AtAll(offset), Buffer(buffer, count, datatype))
    }

    fn MPI_File_read_at_all_end(
        file: MPI_File,
        _buffer: Address,
        status: Ptr<MPI_Status>,
    ) -> Result {
        end(file, status)
    }

    #[large]
    fn MPI_File_write_at_all_begin(
        file: MPI_File,
        offset: MPI_Offset,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        begin(file, Write, Kind::AtAll(offset), Buffer(buffer, count, datatype))
    }

    fn MPI_File_write_at_all_end(
        file: MPI_File,
        _buffer: Address,
        status: Ptr<MPI_Status>,
    ) -> Result {
        end(file, status)
    }

    #[large]
    fn MPI_File_read_ordered_begin(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        begin(file, Read, Kind::Ordered, Buffer(buffer, count, datatype))
    }

    fn MPI_File_read_ordered_end(
        file: MPI_File,
        _buffer: Address,
        status: Ptr<MPI_Status>,
    ) -> Result {
        end(file, status)
    }

    #[large]
    fn MPI_File_write_ordered_begin(
        file: MPI_File,
        buffer: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        begin(file, Write, Kind::Ordered, Buffer(buffer, count, datatype))
    }

    fn MPI_File_write_ordered_end(
        file: MPI_File,
        _buffer: Address,
        status: Ptr<MPI_Status>,
    ) -> Result {
        end(file, status)
    }
);
