//! How numbers are stored in a file: as in memory, as `external32`, or as the program converts them.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use super::null::without_file;
use crate::external;
use crate::prelude::*;

type Convert<N> =
    unsafe extern "C" fn(Address, MPI_Datatype, N, *mut c_void, MPI_Offset, usize) -> c_int;
type Measure = unsafe extern "C" fn(MPI_Datatype, *mut MPI_Aint, usize) -> c_int;
/// Takes a buffer, its datatype, a count of basic elements, their stored bytes and the first's index.
type Conversion =
    Box<dyn Fn(Address, MPI_Datatype, usize, &mut [u8], usize) -> Result + Send + Sync>;

static REGISTERED: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub enum Representation {
    Native,
    /// The same under another name.
    Internal,
    External32,
    Registered(Arc<Registered>),
}

pub struct Registered {
    name: String,
    /// With none, the bytes move as they are.
    read: Option<Conversion>,
    write: Option<Conversion>,
    measure: Measure,
    state: usize,
}

impl Representation {
    pub fn named(name: &str) -> Result<Self> {
        let mut own = [Self::Native, Self::Internal, Self::External32].into_iter();
        // MPICH takes these in capitals too.
        let found = own.find(|own| own.name().eq_ignore_ascii_case(name)).or_else(|| {
            lock(&REGISTERED).iter().find(|it| it.name == name).cloned().map(Self::Registered)
        });
        let Some(found) = found else {
            fail!(MPI_ERR_UNSUPPORTED_DATAREP, "no representation has the name {name:?}");
        };
        Ok(found)
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Native => "native",
            Self::Internal => "internal",
            Self::External32 => "external32",
            Self::Registered(registered) => &registered.name,
        }
    }

    pub fn is_native(&self) -> bool {
        matches!(self, Self::Native | Self::Internal)
    }

    /// The bytes that a basic type has in the file, given those that it has in memory.
    fn size(&self, basic: MPI_Datatype, size: usize) -> Result<usize> {
        match self {
            Self::Native | Self::Internal => Ok(size),
            Self::External32 => Ok(external::size(basic, size)),
            Self::Registered(registered) => registered.size(basic),
        }
    }

    /// A datatype as it lies in the file.
    pub fn stored(&self, datatype: &Ref<Datatype>) -> Result<Ref<Datatype>> {
        match self.is_native() {
            true => Ok(datatype.clone()),
            false => datatype.with_sizes(&|basic, size| self.size(basic, size)),
        }
    }

    /// The bytes that a buffer has in the file.
    pub fn len(&self, buffer: &View) -> Result<usize> {
        Ok(if self.is_native() { buffer.len() } else { self.prefix(buffer, usize::MAX)?.stored })
    }

    /// A buffer's whole basic elements within so many stored bytes.
    fn prefix(&self, buffer: &View, room: usize) -> Result<Prefix> {
        let (mut prefix, mut is_full) = (Prefix::default(), false);
        buffer.datatype().map().for_each_basic(buffer.count(), &mut |basic, size, count| {
            let stored = self.size(basic, size)?;
            let taken = if is_full { 0 } else { count.min((room - prefix.stored) / stored) };
            is_full |= taken < count;
            prefix.elements += taken;
            prefix.native += taken * size;
            prefix.stored += taken * stored;
            Ok(())
        })?;
        Ok(prefix)
    }

    /// Fills all of `stored`, which has the buffer's [`Self::len`].
    pub fn encode(&self, buffer: &View, stored: &mut [u8]) -> Result {
        match self {
            Self::External32 => external::encode(buffer, stored),
            Self::Registered(it) if it.write.is_some() => self.convert(&it.write, buffer, stored),
            _ => buffer.pack_into(unconverted(stored, buffer.len())?),
        }
    }

    /// Takes what there is of a buffer. Returns how many bytes that is in memory.
    pub fn decode(&self, stored: &mut [u8], buffer: &View) -> Result<usize> {
        let prefix = self.prefix(buffer, stored.len())?;
        let stored = &mut stored[..prefix.stored];
        match self {
            Self::External32 => external::decode(stored, buffer),
            Self::Registered(it) if it.read.is_some() => self.convert(&it.read, buffer, stored),
            _ => buffer.unpack(unconverted(stored, prefix.native)?),
        }?;
        Ok(prefix.native)
    }

    /// Calls the program for at most a gibibyte at a time, so that the count fits an `int`.
    fn convert(&self, call: &Option<Conversion>, buffer: &View, stored: &mut [u8]) -> Result {
        let (call, mut done) = (call.as_ref().expect("there is a function"), Prefix::default());
        // The program may have freed its own handle since the access began.
        buffer.datatype().with_handle(|handle| {
            while done.stored < stored.len() {
                let next = self.prefix(buffer, stored.len().min(done.stored + MOST_BYTES))?;
                let part = &mut stored[done.stored..next.stored];
                call(buffer.address(), handle, next.elements - done.elements, part, done.elements)?;
                done = next;
            }
            Ok(())
        })
    }
}

const MOST_BYTES: usize = 1 << 30;

#[derive(Default)]
struct Prefix {
    elements: usize,
    native: usize,
    stored: usize,
}

fn unconverted(stored: &mut [u8], native: usize) -> Result<&mut [u8]> {
    if stored.len() != native {
        fail!(MPI_ERR_CONVERSION, "with MPI_CONVERSION_FN_NULL, types must keep their sizes");
    }
    Ok(stored)
}

impl Registered {
    fn size(&self, basic: MPI_Datatype) -> Result<usize> {
        let mut extent = 0;
        // SAFETY: the program gave this function for this purpose.
        let code = unsafe { (self.measure)(basic, &mut extent, self.state) };
        match usize::try_from(extent) {
            Ok(size @ 1..=MOST_BYTES) if code == MPI_SUCCESS => Ok(size),
            _ => fail!(
                MPI_ERR_CONVERSION,
                "the program's extent function gave {extent}, and returned {code}"
            ),
        }
    }
}

fn conversion<N: Integer>(function: Convert<N>, state: usize) -> Conversion {
    Box::new(move |buffer, datatype, count, stored, first| {
        let (count, stored, first) = (int(count)?, stored.as_mut_ptr().cast(), int(first)?);
        // SAFETY: the program gave this function for this purpose, and has said how long the
        // stored elements are.
        match unsafe { function(buffer, datatype, count, stored, first, state) } {
            MPI_SUCCESS => Ok(()),
            code => fail!(MPI_ERR_CONVERSION, "the program's conversion function returned {code}"),
        }
    })
}

export!(
    #[large]
    fn MPI_Register_datarep(
        name: Ptr<c_char>,
        read: Option<Convert<Count>>,
        write: Option<Convert<Count>>,
        measure: Option<Measure>,
        state: usize,
    ) -> Result {
        without_file(|| {
            let name = name.text()?;
            let Some(measure) = measure else { fail!(MPI_ERR_ARG, "the extent function is null") };
            if !(1..MPI_MAX_DATAREP_STRING as usize).contains(&name.len()) {
                fail!(MPI_ERR_ARG, "a name has from 1 to {} bytes", MPI_MAX_DATAREP_STRING - 1);
            } else if Representation::named(&name).is_ok() {
                fail!(MPI_ERR_DUP_DATAREP, "the representation {name:?} exists already");
            }
            let [read, write] = [read, write].map(|it| Some(conversion(it?, state)));
            lock(&REGISTERED).push(Registered { name, read, write, measure, state }.into());
            Ok(())
        })
    }
);
