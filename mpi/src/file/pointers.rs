//! Moving a file's pointers, and asking where they are.

use super::handle::with;
use super::state::{File, concur};
use crate::prelude::*;

/// The position that a seek counts from, unless that is the pointer's own.
fn base(file: &File, whence: c_int) -> Result<Option<i64>> {
    file.check_seekable()?;
    match whence {
        MPI_SEEK_SET => Ok(Some(0)),
        MPI_SEEK_CUR => Ok(None),
        MPI_SEEK_END => file.view().end(file.disk.size()?).map(Some),
        _ => fail!(MPI_ERR_ARG, "{whence} is not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"),
    }
}

fn seek_shared(file: &File, offset: MPI_Offset, whence: c_int) -> Result {
    concur(file.wire(), Ok(()), "starts to seek from", whence.into())?;
    let base = concur(file.wire(), base(file, whence), "offsets", offset)?;
    let (current, bases) = file.shared_pointer.meet(file.wire(), base.unwrap_or(0))?;
    // Each host may know only of its own latest writes.
    let base = base.and(bases.into_iter().max()).unwrap_or(current);
    file.shared_pointer.shift(file.view().position(base, offset)? - current);
    Ok(())
}

export!(
    fn MPI_File_seek(file: MPI_File, offset: MPI_Offset, whence: c_int) -> Result {
        with(file, |file| {
            let (base, mut state) = (base(file, whence)?, file.state());
            state.position = state.view.position(base.unwrap_or(state.position), offset)?;
            Ok(())
        })
    }

    fn MPI_File_seek_shared(file: MPI_File, offset: MPI_Offset, whence: c_int) -> Result {
        with(file, |file| seek_shared(file, offset, whence))
    }

    fn MPI_File_get_position(file: MPI_File, offset: Ptr<MPI_Offset>) -> Result {
        with(file, |file| {
            file.check_seekable()?;
            let state = file.state();
            offset.set(state.position / state.view.unit)
        })
    }

    fn MPI_File_get_position_shared(file: MPI_File, offset: Ptr<MPI_Offset>) -> Result {
        with(file, |file| offset.set(file.shared_pointer.advance(0)? / file.view().unit))
    }
);
