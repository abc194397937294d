//! The encoding of serde values, which describes itself so that no value is read as another.
//!
//! A message is one item of CBOR (RFC 8949). The usual mappings of serde to CBOR lose nested options
//! and repeat every field's name, so this one has tags of its own:
//!
//! | serde | CBOR |
//! |---|---|
//! | a number, `bool`, string, bytes, sequence, tuple or map | the same, with a definite length |
//! | `char`; a newtype struct | a string; its content |
//! | `()` or a unit struct; `None`; `Some` | undefined; null; [`SOME`] on its content |
//! | a struct | its [heading]'s tag on an array of its fields, with [`SKIPPED`] for those left out |
//! | a variant | its heading's tag on its content: `()`, one value, a tuple or a struct |
//! | a message that has headings | [`HEADED`] on an array of the headings and the value |

mod heading;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::fmt;

use minicbor::data::Tag;
use minicbor::{Decoder, Encoder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{ErrorKind, Fault};
use heading::Heading;
use reader::Reader;
use writer::Writer;

const SOME: Tag = Tag::new(0);
const HEADED: Tag = Tag::new(1);
/// The tag of the first heading. CBOR's own 2 and 3 mark integers of over 64 bits.
const FIRST_HEADING: u64 = 4;
/// A simple value that CBOR leaves unassigned.
const SKIPPED: u8 = 0;
/// Serde buffers untagged, tagged and flattened types, and its buffer always asks for the readable
/// form. A writer can't tell which parts will be buffered.
const IS_HUMAN_READABLE: bool = true;

pub(crate) fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, Fault> {
    let mut writer = Writer::new();
    let bytes = value.serialize(&mut writer).and_then(|()| {
        let (mut bytes, headings) = writer.finish();
        if !headings.is_empty() {
            let mut start = Encoder::new(Vec::new());
            start.tag(HEADED)?.array(2)?.encode(headings)?;
            bytes.splice(..0, start.into_writer());
        }
        Ok(bytes)
    });
    bytes.map_err(|cause| Fault::invalid(format_args!("the value can't be encoded: {cause}")))
}

pub(crate) fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, Fault> {
    read(bytes).map_err(|Error(fault)| {
        let name = std::any::type_name::<V>();
        Fault::new(fault.kind, format_args!("the message can't be read as {name}: {}", fault.cause))
    })
}

fn read<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    let mut cbor = Decoder::new(bytes);
    let mut after = cbor.clone();
    let mut headings = Vec::<Heading<'_>>::new();
    if after.tag().is_ok_and(|tag| tag == HEADED) && after.array()? == Some(2) {
        headings = after.decode()?;
        cbor = after;
    }
    let mut reader = Reader::new(cbor, &headings);
    let value = V::deserialize(&mut reader)?;
    match reader.bytes_left() {
        0 => Ok(value),
        left => Err(Error::corrupt(format_args!("{left} bytes are left over"))),
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in the form that serde wants.
#[derive(Debug)]
struct Error(Fault);

impl Error {
    fn corrupt(cause: impl fmt::Display) -> Self {
        Self(Fault::new(ErrorKind::Corrupt, cause))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)
    }
}

impl std::error::Error for Error {}

impl serde::ser::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(Fault::invalid(cause))
    }
}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self(Fault::new(ErrorKind::WrongType, cause))
    }
}

impl<E: fmt::Display> From<minicbor::encode::Error<E>> for Error {
    #[cold]
    fn from(cause: minicbor::encode::Error<E>) -> Self {
        Self(Fault::invalid(cause))
    }
}

impl From<minicbor::decode::Error> for Error {
    #[cold]
    fn from(cause: minicbor::decode::Error) -> Self {
        Self::corrupt(cause)
    }
}
