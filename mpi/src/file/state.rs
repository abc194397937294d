//! An open file.

use std::sync::{Arc, Mutex, MutexGuard};

use rankwire::__files::{self, Aggregation};
use rankwire::Communicator;
use rankwire::op::Max;

use super::background::Worker;
use super::shared_pointer::SharedPointer;
use super::view::FileView;
use crate::prelude::*;

pub struct File {
    /// Requests hold it for the sake of its error handler, which is the file's.
    pub comm: Ref<Comm>,
    pub disk: Arc<__files::File>,
    pub mode: c_int,
    pub state: Mutex<State>,
    pub shared_pointer: SharedPointer,
    /// An independent access must not queue behind a collective, which waits for other ranks.
    pub independent: Worker,
    pub collective: Worker,
    /// The split collective that has begun.
    pub split: Mutex<Option<Operation>>,
}

pub struct State {
    pub view: Arc<FileView>,
    /// This rank's own pointer, in bytes of the view.
    pub position: i64,
    pub is_atomic: bool,
    pub aggregation: Aggregation,
}

impl File {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn view(&self) -> Arc<FileView> {
        self.state().view.clone()
    }

    /// For a collective. It follows those that have been started.
    pub fn wire(&self) -> &Communicator {
        self.collective.drain();
        &self.comm.wire
    }

    pub fn has_mode(&self, mode: c_int) -> bool {
        self.mode & mode != 0
    }

    pub fn check_writable(&self) -> Result {
        if self.has_mode(MPI_MODE_RDONLY) {
            fail!(MPI_ERR_READ_ONLY, "{} is open only for reading", self.disk.path().display());
        }
        Ok(())
    }

    pub fn check_seekable(&self) -> Result {
        if self.has_mode(MPI_MODE_SEQUENTIAL) {
            fail!(MPI_ERR_UNSUPPORTED_OPERATION, "the file was opened with MPI_MODE_SEQUENTIAL");
        }
        Ok(())
    }
}

/// A collective that fails on all ranks if any has refused its arguments, or their `value`s differ.
pub fn concur<T>(wire: &Communicator, own: Result<T>, what: &str, value: i64) -> Result<T> {
    let class = own.as_ref().err().map_or(MPI_SUCCESS, Error::class);
    let [class, most, least] = wire.allreduce_scalar([class.into(), value, !value], Max)?;
    let own = own?;
    if class != 0 {
        fail!(class as c_int, "another rank's arguments are wrong");
    } else if most != !least {
        fail!(MPI_ERR_NOT_SAME, "the ranks give different {what}, from {} to {most}", !least);
    }
    Ok(own)
}
