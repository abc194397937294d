//! Distributed arrays in NumPy's `.npy` files.

mod blocks;
mod draft;
mod dtype;
mod header;

use std::ops::Range;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::agreement::agree;
use super::descriptor::{File, Lock};
use super::memory::{Input, Output};
use super::placement::Placement;
use super::two_phase::Aggregation;
use crate::api::Communicator;
use crate::base::{
    Element, ErrorKind, Fault, Memory, RecvData, Result, Run, SendData, pack_all, unpack_all,
};
use blocks::Call;
use draft::Draft;
pub use dtype::Dtype;
use header::Header;

/// # Arrays in files
///
/// These are collectives, and block. All ranks must see the same file system, and give the same path,
/// shape and element type. If one rank fails, all do.
impl Communicator {
    /// Writes a distributed array as a `.npy` file, which `numpy.load` opens.
    ///
    /// `block` has one range of indices for each axis of `shape`, and `data` holds its elements with
    /// the last axis varying fastest. The ranks' blocks must fill the array exactly. Some may be empty.
    ///
    /// A file that is there already is replaced in one step, and only by one that is whole and on the
    /// disk.
    ///
    /// ```
    /// # use rankwire_runtime::{Communicator, Result};
    /// fn save(world: &Communicator, rows: &[f64]) -> Result<()> {
    ///     let own = 100 * world.rank()..100 * (world.rank() + 1);
    ///     world.write_array("field.npy", &[100 * world.size(), 64], &[own, 0..64], rows)
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Io`](ErrorKind::Io) if the system refuses, [`Invalid`](ErrorKind::Invalid) if a rank's
    /// arguments don't fit each other, and [`Mismatch`](ErrorKind::Mismatch) if they don't fit the
    /// other ranks'.
    pub fn write_array<B: SendData<Element: Dtype> + ?Sized>(
        &self,
        path: impl AsRef<Path>,
        shape: &[usize],
        block: &[Range<usize>],
        data: &B,
    ) -> Result<()> {
        let call = Call::new::<B::Element>(path.as_ref(), shape, block, data.element_count());
        let packed;
        let input = match (Input::of(data), data.memory()) {
            (Some(input), _) => input,
            (None, memory) => {
                packed = if let Memory::Slice(slice) = memory { pack_all(slice) } else { vec![] };
                Input::Slice(&packed)
            }
        };
        self.write_npy(path.as_ref(), call, input).map_err(|error| error.renamed(WRITE))
    }

    /// Reads a block of the array in a `.npy` file, whoever wrote it.
    ///
    /// The arguments are those of [`write_array`](Self::write_array), but blocks may overlap and leave
    /// parts out. The file must have this shape and element type, in C's order.
    ///
    /// # Errors
    /// Also [`WrongType`](ErrorKind::WrongType) if the file holds another array, and
    /// [`Corrupt`](ErrorKind::Corrupt) if it is truncated or holds none.
    pub fn read_array<B: RecvData<Element: Dtype> + ?Sized>(
        &self,
        path: impl AsRef<Path>,
        shape: &[usize],
        block: &[Range<usize>],
        data: &mut B,
    ) -> Result<()> {
        let (path, count) = (path.as_ref(), data.element_count());
        let call = Call::new::<B::Element>(path, shape, block, count);
        let read = |output| self.read_npy(path, call, dtype::names::<B::Element>, output);
        if B::Element::PLAIN.is_some() {
            return read(Output::of(data).expect("it is plain")).map_err(|it| it.renamed(READ));
        }
        let mut packed = vec![0; count * B::Element::SIZE];
        read(Output::Slice(&mut packed)).map_err(|error| error.renamed(READ))?;
        let places = if let Memory::Slice(slice) = data.memory_mut() { slice } else { &mut [] };
        let unpacked = places.iter_mut().zip(unpack_all(&packed)).try_for_each(|(place, value)| {
            let invalid = |_| about(path, ErrorKind::Corrupt, "holds a byte that is no bool");
            value.map(|value| *place = value).map_err(invalid)
        });
        agree(self, READ, unpacked.map_err(|fault| fault.during(READ)))
    }

    /// The shape of the array in a `.npy` file.
    pub fn array_shape(&self, path: impl AsRef<Path>) -> Result<Vec<usize>> {
        let opened = self.open_npy(path.as_ref());
        opened.map(|(_, header)| header.shape).map_err(|error| error.renamed("array_shape"))
    }

    fn write_npy(&self, path: &Path, call: Result<Call, Fault>, input: Input<'_>) -> Result<()> {
        let call = self.compare_calls(WRITE, call, |own, all| own.check_tiling(self, all))?;
        let header = header::encode(&call.dtype, &call.shape);
        let (draft, file) = Draft::create(self, WRITE, path)?;
        let place = call.placement(header.len());
        file.write_together(self, WRITE, &place, input, Aggregation::default())?;
        let finish = || {
            if self.rank() == 0 {
                file.write(&first_bytes(header.len()), &header, Lock::WhereNeeded)?;
            }
            file.sync()?;
            file.close()
        };
        agree(self, WRITE, finish())?;
        draft.publish(self, WRITE)
    }

    fn read_npy(
        &self,
        path: &Path,
        call: Result<Call, Fault>,
        is_named_by: fn(&str) -> bool,
        output: Output<'_>,
    ) -> Result<()> {
        let call = self.compare_calls(READ, call, |_, _| Ok(()))?;
        let (file, header) = self.open_npy(path)?;
        let check = || {
            let Header { dtype, shape, .. } = &header;
            let (size, needed) = (file.size()?, header.len as u64 + call.bytes());
            let (kind, what) = if !is_named_by(dtype) {
                (ErrorKind::WrongType, format!("holds the dtype {dtype}, not {}", call.dtype))
            } else if *shape != call.shape {
                (ErrorKind::WrongType, format!("has the shape {shape:?}, not {:?}", call.shape))
            } else if header.is_fortran_order && shape.iter().filter(|&&len| len > 1).count() > 1 {
                let what = "is in Fortran's order; save numpy.ascontiguousarray of it";
                (ErrorKind::WrongType, what.into())
            } else if size < needed {
                (ErrorKind::Corrupt, format!("is truncated: it has {size} of its {needed} bytes"))
            } else {
                return Ok(());
            };
            Err(about(path, kind, &what).during(READ))
        };
        agree(self, READ, check())?;
        let place = call.placement(header.len);
        let read = file.read_together(self, READ, &place, output, Aggregation::default())?;
        agree(self, READ, file.expect_whole(read == place.len()))
    }

    /// Every rank opens the file, and one reads its header.
    fn open_npy(&self, path: &Path) -> Result<(File, Header)> {
        let open = || {
            let file = File::open(path, OFlags::RDONLY, Mode::empty())?;
            let mut start = vec![0; if self.rank() == 0 { header::LONGEST } else { 0 }];
            let read = file.read(&first_bytes(start.len()), &mut start, Lock::WhereNeeded)?;
            start.truncate(Header::decode(&start[..read]).map_or(read, |header| header.len));
            Ok((file, start))
        };
        let (file, start) = agree(self, READ, open())?;
        let header = Header::decode(&self.broadcast_value(0, Some(&start)).wait()?);
        Ok((file, header.map_err(|what| about(path, ErrorKind::Corrupt, &what).during(READ))?))
    }

    /// Checks each rank's arguments alone, and then against the others'.
    fn compare_calls(
        &self,
        name: &'static str,
        own: Result<Call, Fault>,
        check: impl FnOnce(&Call, &[Call]) -> Result<(), Fault>,
    ) -> Result<Call> {
        let own = agree(self, name, own.map_err(|fault| fault.during(name)))?;
        let all = self.allgather_value(&own).wait()?;
        let checked = own.check_alike(&all).and_then(|()| check(&own, &all));
        agree(self, name, checked.map(|()| own).map_err(|fault| fault.during(name)))
    }
}

const WRITE: &str = "write_array";
const READ: &str = "read_array";

fn first_bytes(len: usize) -> Placement {
    Placement::new(Run::bytes(0, len), 0..len)
}

fn about(path: &Path, kind: ErrorKind, what: &str) -> Fault {
    Fault::new(kind, format_args!("{} {what}", path.display()))
}
