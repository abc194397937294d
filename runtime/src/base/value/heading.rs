//! The names of structs, fields and variants, which a message spells out once.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ptr;

use minicbor::data::{Tag, Type};
use minicbor::encode::write::{Cursor, Write};
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::FIRST_HEADING;
use crate::base::Map;

/// A receiver may copy a name for each byte that refers to it, so its length needs a bound.
const MAX_NAME: usize = 255;
/// Looking through this many headings costs about as much as hashing one.
const SCANNED: usize = 8;

pub(super) struct Heading<'a> {
    /// The struct's or the variant's. The fields of a struct variant go by their enum's.
    pub name: &'a str,
    pub sort: Sort,
    pub fields: Vec<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Sort {
    Struct { has_skipped: bool },
    Variant { index: u32, is_unit: bool },
}

/// The encoded tag and length of a struct, if each takes one byte.
type ShortStart = Option<[u8; 2]>;

/// The headings of a message that is being written. Names are told apart by their addresses, so
/// one that a program holds twice may get two headings.
#[derive(Default)]
pub(super) struct Headings {
    list: Vec<(Heading<'static>, ShortStart)>,
    /// The places of those beyond the scanned ones.
    by_hash: Map<u64, usize>,
}

impl Heading<'_> {
    fn check_names(&self) -> Result<(), String> {
        match self.fields.iter().chain([&self.name]).find(|name| name.len() > MAX_NAME) {
            Some(name) => Err(format!("the name `{name:.20}...` has over {MAX_NAME} bytes")),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn is(&self, name: &str, sort: Sort, fields: &[&str]) -> bool {
        ptr::eq(self.name, name)
            && self.sort == sort
            && self.fields.len() == fields.len()
            && self.fields.iter().zip(fields).all(|(&own, &other)| ptr::eq(own, other))
    }
}

#[inline]
fn tag(place: usize) -> Tag {
    Tag::new(FIRST_HEADING + place as u64)
}

impl Headings {
    /// Adds the heading if it is new.
    #[inline(always)]
    pub fn find(
        &mut self,
        name: &'static str,
        sort: Sort,
        fields: &[&'static str],
    ) -> (Tag, ShortStart) {
        for (place, (heading, short_start)) in self.list.iter().take(SCANNED).enumerate() {
            if heading.is(name, sort, fields) {
                return (tag(place), *short_start);
            }
        }
        let place = self.look_up(name, sort, fields);
        (tag(place), self.list[place].1)
    }

    pub fn into_list(self) -> Vec<Heading<'static>> {
        self.list.into_iter().map(|(heading, _)| heading).collect()
    }

    #[inline(never)]
    fn look_up(&mut self, name: &'static str, sort: Sort, fields: &[&'static str]) -> usize {
        let next = self.list.len();
        if next >= SCANNED {
            let mut hasher = self.by_hash.hasher().build_hasher();
            (name.as_ptr(), sort).hash(&mut hasher);
            fields.iter().for_each(|field| (field.as_ptr(), field.len()).hash(&mut hasher));
            let place = self.by_hash.entry(hasher.finish()).or_insert(next);
            if self.list.get(*place).is_some_and(|(it, _)| it.is(name, sort, fields)) {
                return *place;
            }
            *place = next;
        }
        let mut start = Encoder::new(Cursor::new([0; 2]));
        let fits = start.tag(tag(next)).and_then(|it| it.array(fields.len() as u64)).is_ok();
        let short_start = fits.then(|| start.into_writer().into_inner());
        self.list.push((Heading { name, sort, fields: fields.into() }, short_start));
        next
    }
}

/// `[name, has_skipped, fields]` or `[name, is_unit, index]`.
impl<C> Encode<C> for Heading<'_> {
    fn encode<W: Write>(
        &self,
        cbor: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        self.check_names().map_err(encode::Error::message)?;
        cbor.array(3)?.str(self.name)?;
        match self.sort {
            Sort::Struct { has_skipped } => cbor.bool(has_skipped)?.encode(&self.fields)?.ok(),
            Sort::Variant { index, is_unit } => cbor.bool(is_unit)?.u32(index)?.ok(),
        }
    }
}

impl<'a, C> Decode<'a, C> for Heading<'a> {
    fn decode(cbor: &mut Decoder<'a>, _: &mut C) -> Result<Self, decode::Error> {
        if cbor.array()? != Some(3) {
            return Err(decode::Error::message("a heading does not have three parts"));
        }
        let (name, flag) = (cbor.str()?, cbor.bool()?);
        let (sort, fields) = match cbor.datatype()? {
            Type::Array => (Sort::Struct { has_skipped: flag }, cbor.decode()?),
            _ => (Sort::Variant { index: cbor.u32()?, is_unit: flag }, Vec::new()),
        };
        let heading = Self { name, sort, fields };
        heading.check_names().map_err(decode::Error::message)?;
        Ok(heading)
    }
}
