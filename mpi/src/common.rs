//! What communicators, windows and datatypes all have: a name, attributes, hints and an error
//! handler.

use std::sync::Mutex;

use crate::attribute::Attributes;
use crate::handler::Handler;
use crate::hints::Hints;
use crate::prelude::*;

/// The bits of a handle that give its kind. They equal the kind's null handle.
pub const KIND: c_int = 0x3c00_0000;

pub struct Common {
    pub attributes: Attributes,
    pub handler: Mutex<Handler>,
    pub hints: Hints,
    name: Mutex<Vec<u8>>,
}

impl Common {
    pub fn named(name: &str) -> Self {
        let (handler, name) = (Mutex::new(Handler::FATAL), Mutex::new(name.into()));
        Self { attributes: Attributes::default(), handler, hints: Hints::default(), name }
    }

    /// For an object made from this one, which inherits only its error handler.
    pub fn child(&self) -> Self {
        Self { handler: Mutex::new(*lock(&self.handler)), ..Self::default() }
    }
}

impl Default for Common {
    fn default() -> Self {
        Self::named("")
    }
}

/// Visits a window, a datatype or a communicator.
pub fn with_common<R>(object: c_int, visit: impl FnOnce(&Common) -> Result<R>) -> Result<R> {
    match object & KIND {
        kind if kind == MPI_WIN_NULL.0 => visit(&window::get(MPI_Win(object))?.common),
        kind if kind == MPI_DATATYPE_NULL.0 => visit(&datatype::get(MPI_Datatype(object))?.common),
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
