//! One read or write, of any of MPI's kinds.
//!
//! A rank whose arguments are wrong still takes part in a collective, with no bytes.

use std::sync::Arc;

use rankwire::__files::{self, Aggregation, Lock, Placement, agree};
use rankwire::{Communicator, Foreign, RecvData};

use super::background::Finish;
use super::state::File;
use super::view::FileView;
use crate::prelude::*;
use crate::request::Completion;

/// A shorter independent access ends in the call that starts it. Copying this much takes as long as
/// waking a thread.
const BACKGROUND_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// Where in the view an access starts, and who takes part.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    At(MPI_Offset),
    AtAll(MPI_Offset),
    Individual,
    All,
    Shared,
    Ordered,
}

/// The program's address, count and datatype.
pub struct Buffer<N>(pub Address, pub N, pub MPI_Datatype);

pub struct Transfer {
    access: Access,
    data: Result<(Data, Placement)>,
}

struct Access {
    disk: Arc<__files::File>,
    /// For a collective.
    wire: Option<Communicator>,
    aggregation: Aggregation,
    is_atomic: bool,
    direction: Direction,
}

struct Data {
    view: Arc<FileView>,
    buffer: View,
    /// In the file.
    len: usize,
    /// The buffer in the file's representation, unless that is the memory's.
    converted: Option<Vec<u8>>,
}

impl Data {
    fn new(
        file: &File,
        direction: Direction,
        kind: Kind,
        Buffer(address, count, datatype): Buffer<impl Integer>,
    ) -> Result<Self> {
        let (view, mut buffer) = (file.view(), View::new(address, count, datatype)?);
        if direction == Direction::Write {
            file.check_writable()?;
        } else if file.has_mode(MPI_MODE_WRONLY) {
            fail!(MPI_ERR_ACCESS, "{} is open only for writing", file.disk.path().display());
        }
        if !matches!(kind, Kind::Shared | Kind::Ordered) {
            file.check_seekable()?;
        }
        if view.is_empty() {
            buffer = buffer.part(0, 0)?;
        }
        let (len, unit) = (view.representation.len(&buffer)?, view.unit as usize);
        if !len.is_multiple_of(unit) {
            fail!(MPI_ERR_IO, "{len} bytes are no whole number of the view's etypes of {unit}");
        }
        let mut converted = None;
        if !view.representation.is_native() {
            let Ok(room) = bytemuck::try_zeroed_vec(len) else {
                fail!(MPI_ERR_NO_MEM, "there is no room to convert {len} bytes");
            };
            let room = converted.insert(room);
            if direction == Direction::Write {
                view.representation.encode(&buffer, room)?;
            }
        }
        Ok(Self { view, buffer, len, converted })
    }

    /// Returns the bytes of the buffer that `done` bytes of the file stand for.
    fn finish(self, direction: Direction, done: usize) -> Result<usize> {
        match (direction, self.converted) {
            (Direction::Write, _) => Ok(self.buffer.len()),
            (Direction::Read, None) => Ok(done),
            (Direction::Read, Some(mut stored)) => {
                self.view.representation.decode(&mut stored[..done], &self.buffer)
            }
        }
    }
}

/// Returns where an access of `len` bytes starts, and moves its pointer past it.
fn claim(file: &File, kind: Kind, len: i64) -> Result<i64> {
    match kind {
        Kind::At(offset) | Kind::AtAll(offset) => file.view().position(0, offset),
        Kind::Individual | Kind::All => {
            let position = &mut file.state().position;
            Ok(std::mem::replace(position, position.saturating_add(len)))
        }
        Kind::Shared => file.shared_pointer.advance(len),
        Kind::Ordered => {
            let (start, lens) = file.shared_pointer.meet(file.wire(), len)?;
            let sum = |lens: &[i64]| lens.iter().copied().fold(0, i64::saturating_add);
            file.shared_pointer.shift(sum(&lens));
            Ok(start.saturating_add(sum(&lens[..file.comm.wire.rank()])))
        }
    }
}

impl Transfer {
    pub fn new(
        file: &File,
        direction: Direction,
        kind: Kind,
        buffer: Buffer<impl Integer>,
    ) -> Self {
        let data = Data::new(file, direction, kind, buffer);
        let position = claim(file, kind, data.as_ref().map_or(0, |data| data.len as i64));
        let data = data.and_then(|data| {
            let place = data.view.place(position?, data.len)?;
            Ok((data, place))
        });
        let is_collective = matches!(kind, Kind::AtAll(_) | Kind::All | Kind::Ordered);
        let (wire, state) = (is_collective.then(|| file.comm.wire.clone()), file.state());
        let (aggregation, is_atomic) = (state.aggregation, state.is_atomic);
        Self {
            access: Access { disk: file.disk.clone(), wire, aggregation, is_atomic, direction },
            data,
        }
    }

    pub fn complete(self, file: &File) -> Completion {
        let Self { access, data } = self;
        if access.wire.is_some() {
            file.collective.drain();
        }
        match data {
            Ok((data, place)) => access.run(data, &place)(),
            Err(error) => {
                access.attend();
                Err(error).into()
            }
        }
    }

    /// Wrong arguments fail this call, and all else fails the operation.
    pub fn start(self, file: &File) -> Result<Operation> {
        let (Self { access, data }, wire) = (self, &file.comm.wire);
        match (data, access.wire.is_some()) {
            (Ok((data, place)), false) if data.len < BACKGROUND_BYTES => {
                Ok(Operation::ended(access.run(data, &place)()))
            }
            (Ok((data, place)), is_collective) => {
                let worker = if is_collective { &file.collective } else { &file.independent };
                Ok(worker.start(wire, move || access.run(data, &place)))
            }
            (Err(error), false) => Err(error),
            (Err(error), true) => {
                file.collective.start(wire, move || {
                    access.attend();
                    Box::new(|| Ok(()).into())
                });
                Err(error)
            }
        }
    }
}

impl Access {
    fn run(self, mut data: Data, place: &Placement) -> Finish {
        let done = match &mut data.converted {
            Some(stored) => self.access(place, stored),
            None if data.buffer.is_direct() => {
                data.buffer.room().and_then(|mut room: Foreign<u8>| self.access(place, &mut room))
            }
            None => self.access(place, &mut data.buffer.scattered()),
        };
        let direction = self.direction;
        Box::new(move || match done.and_then(|done| data.finish(direction, done)) {
            Ok(bytes) => Completion { status: MPI_Status::of_bytes(bytes), result: Ok(()) },
            Err(error) => Err(error).into(),
        })
    }

    /// Takes part with no bytes, for a rank that has an error of its own to return.
    fn attend(self) {
        let _ = self.access(&Placement::EMPTY, &mut Vec::new());
    }

    /// Returns how many bytes a read has found.
    fn access(&self, place: &Placement, data: &mut impl RecvData<Element = u8>) -> Result<usize> {
        let Self { disk, aggregation, .. } = self;
        let lock = if self.is_atomic { Lock::Always } else { Lock::WhereNeeded };
        // An aggregator would mix the bytes of ranks that overlap.
        let together = self.wire.as_ref().filter(|_| !self.is_atomic);
        let (name, done) = match (self.direction, together) {
            (Direction::Read, Some(wire)) => {
                return Ok(disk.read_all(wire, place, data, *aggregation)?);
            }
            (Direction::Write, Some(wire)) => {
                return Ok(disk.write_all(wire, place, data, *aggregation).map(|()| 0)?);
            }
            (Direction::Read, None) => ("read", disk.read(place, data, lock)),
            (Direction::Write, None) => ("write", disk.write(place, data, lock).map(|()| 0)),
        };
        Ok(match &self.wire {
            Some(wire) => agree(wire, name, done),
            None => done,
        }?)
    }
}
