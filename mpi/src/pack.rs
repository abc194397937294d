//! Packing by hand. The packed form is the one that messages have: the bytes, without gaps.

use crate::prelude::*;

/// Visits the next `len` bytes of a packed buffer, and moves its position past them.
pub fn advance<N: Integer>(
    buffer: Address,
    size: N,
    position: Ptr<N>,
    len: usize,
    visit: impl FnOnce(View) -> Result,
) -> Result {
    let (start, size) = (length(position.get()?)?, length(size)?);
    if start.saturating_add(len) > size {
        fail!(MPI_ERR_TRUNCATE, "{len} bytes from position {start} pass the buffer's {size}");
    }
    visit(View::new(buffer, size as i64, MPI_PACKED)?.part(start as i64, len)?)?;
    position.set(int(start + len)?)
}

export!(
    #[large]
    fn MPI_Pack(
        input: Address,
        count: Count,
        datatype: MPI_Datatype,
        output: Address,
        size: Count,
        position: Ptr<Count>,
        _comm: MPI_Comm,
    ) -> Result {
        let input = View::new(input, count, datatype)?;
        advance(output, size, position, input.len(), |packed| {
            let mut room = packed.room::<u8>()?;
            input.pack_into(&mut room)?;
            packed.settle(&room)
        })
    }

    #[large]
    fn MPI_Unpack(
        input: Address,
        size: Count,
        position: Ptr<Count>,
        output: Address,
        count: Count,
        datatype: MPI_Datatype,
        _comm: MPI_Comm,
    ) -> Result {
        let output = View::new(output, count, datatype)?;
        advance(input, size, position, output.len(), |packed| output.unpack(&packed.bytes()?))
    }

    #[large]
    fn MPI_Pack_size(
        count: Count,
        datatype: MPI_Datatype,
        _comm: MPI_Comm,
        size: Ptr<Count>,
    ) -> Result {
        size.set(int(length(count)?.saturating_mul(datatype::get(datatype)?.size()))?)
    }
);
