//! The calls that work alike on communicators, windows and datatypes.

mod attribute;
pub mod handler;
mod hints;

use crate::common::{KIND, session};
use crate::prelude::*;

/// Visits a window, a datatype, a session or a communicator.
pub fn with_common<R>(object: c_int, visit: impl FnOnce(&Common) -> Result<R>) -> Result<R> {
    match object & KIND {
        kind if kind == MPI_WIN_NULL.0 => visit(&window::get(MPI_Win(object))?.common),
        kind if kind == MPI_DATATYPE_NULL.0 => visit(&datatype::get(MPI_Datatype(object))?.common),
        kind if kind == MPI_SESSION_NULL.0 => visit(&session::get(MPI_Session(object))?.common),
        _ => visit(&*communicator::common(MPI_Comm(object))?),
    }
}

fn set_name(object: c_int, name: Ptr<c_char>) -> Result {
    with_common(object, |common| {
        *lock(&common.name) = name.bytes()?.to_vec();
        Ok(())
    })
}

fn get_name(object: c_int, name: Ptr<c_char>, len: Ptr<c_int>) -> Result {
    // The null handles have names too.
    if object == object & KIND
        && let Some((null, _)) =
            CONSTANTS.iter().find(|constant| constant.1 == object && constant.0.ends_with("_NULL"))
    {
        return len.set(int(name.put_text(null, MPI_MAX_OBJECT_NAME as usize)?)?);
    }
    with_common(object, |common| {
        len.set(int(name.put_text(&*lock(&common.name), MPI_MAX_OBJECT_NAME as usize)?)?)
    })
}

export!(
    fn MPI_Comm_set_name(comm: MPI_Comm, name: Ptr<c_char>) -> Result {
        set_name(comm.0, name)
    }

    fn MPI_Win_set_name(win: MPI_Win, name: Ptr<c_char>) -> Result {
        set_name(win.0, name)
    }

    fn MPI_Type_set_name(datatype: MPI_Datatype, name: Ptr<c_char>) -> Result {
        set_name(datatype.0, name)
    }

    fn MPI_Comm_get_name(comm: MPI_Comm, name: Ptr<c_char>, len: Ptr<c_int>) -> Result {
        get_name(comm.0, name, len)
    }

    fn MPI_Win_get_name(win: MPI_Win, name: Ptr<c_char>, len: Ptr<c_int>) -> Result {
        get_name(win.0, name, len)
    }

    fn MPI_Type_get_name(datatype: MPI_Datatype, name: Ptr<c_char>, len: Ptr<c_int>) -> Result {
        get_name(datatype.0, name, len)
    }
);
