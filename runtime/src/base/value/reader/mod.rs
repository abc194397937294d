//! Serde's deserializer. A type gets what it asks for only if the message holds the same value.

mod access;
mod quick;

use std::ptr;

use minicbor::Decoder;
use minicbor::data::{IanaTag, Type};
use serde::de::value::SeqDeserializer;
use serde::de::{Deserializer, Error as _, Expected, Unexpected, Visitor};

use super::heading::{Heading, Sort};
use super::{Error, FIRST_HEADING, IS_HUMAN_READABLE, Result, SKIPPED, SOME};
use crate::base::{ErrorKind, Fault};
use access::{Elements, Entries, Fields, Variant, Wanted};

/// Deeper than this, the stack is watched, and no memory is reserved on a length's word.
const SHALLOW: usize = 32;
/// The stack that must be left for one more level.
const SPARE_STACK: usize = 128 << 10;
/// And for each level that serde may be buffering: it walks its buffer later, with no check.
const STACK_PER_BUFFERED: usize = 4 << 10;
/// Stands in where the system doesn't tell how much stack is left.
const MAX_BLIND_DEPTH: usize = 128;

pub(super) struct Reader<'de> {
    cbor: Decoder<'de>,
    headings: &'de [Heading<'de>],
    /// For each heading, the last list of a struct's fields that was found to equal its own.
    equals: Vec<Option<&'static [&'static str]>>,
    depth: usize,
    /// How many of those levels are read by a type that takes anything.
    buffered: usize,
}

/// A simple value, or the start of a compound one.
#[derive(Clone, Copy)]
enum Item<'de> {
    Bool(bool),
    Unsigned(u128),
    Negative(i128),
    F32(f32),
    F64(f64),
    Str(&'de str),
    Bytes(&'de [u8]),
    Unit,
    None,
    Some,
    Array(u64),
    Map(u64),
    /// With its heading's place.
    Struct(usize),
    Variant {
        name: &'de str,
        is_unit: bool,
    },
}

impl<'de> Reader<'de> {
    pub fn new(cbor: Decoder<'de>, headings: &'de [Heading<'de>]) -> Self {
        Self { cbor, headings, equals: vec![None; headings.len()], depth: 0, buffered: 0 }
    }

    #[inline]
    pub fn bytes_left(&self) -> usize {
        self.cbor.input().len() - self.cbor.position()
    }

    /// How many of `count` items a collection may make room for. Each takes a byte at least.
    #[inline]
    fn size_hint(&self, count: u64) -> Option<usize> {
        (self.depth <= SHALLOW).then(|| count.min(self.bytes_left() as u64) as usize)
    }

    /// Passes over a field that its sender skipped, if one comes next.
    fn take_skipped(&mut self) -> Result<bool> {
        Ok(self.cbor.datatype()? == Type::Simple
            && self.attempt(|cbor| cbor.simple().ok().filter(|&it| it == SKIPPED)).is_some())
    }

    #[inline]
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Decoder<'de>) -> Option<T>) -> Option<T> {
        quick::attempt(&mut self.cbor, read)
    }

    fn item(&mut self) -> Result<Item<'de>> {
        let cbor = &mut self.cbor;
        Ok(match cbor.datatype()? {
            Type::Bool => Item::Bool(cbor.bool()?),
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => Item::Unsigned(cbor.u64()?.into()),
            Type::I8 | Type::I16 | Type::I32 | Type::I64 | Type::Int => {
                Item::Negative(cbor.i128()?)
            }
            Type::F32 => Item::F32(cbor.f32()?),
            Type::F64 => Item::F64(cbor.f64()?),
            Type::String => Item::Str(cbor.str()?),
            Type::Bytes => Item::Bytes(cbor.bytes()?),
            Type::Undefined => cbor.undefined().map(|()| Item::Unit)?,
            Type::Null => cbor.null().map(|()| Item::None)?,
            Type::Array => Item::Array(cbor.array()?.unwrap_or_default()),
            Type::Map => Item::Map(cbor.map()?.unwrap_or_default()),
            Type::Tag => self.tagged()?,
            other => return Err(Error::corrupt(format_args!("no value is encoded as {other}"))),
        })
    }

    fn tagged(&mut self) -> Result<Item<'de>> {
        let mut whole = self.cbor.clone();
        let tag = self.cbor.tag()?;
        let place = tag.as_u64().wrapping_sub(FIRST_HEADING) as usize;
        let number = match self.headings.get(place) {
            Some(&Heading { name, sort: Sort::Variant { is_unit, .. }, .. }) => {
                return Ok(Item::Variant { name, is_unit });
            }
            Some(Heading { name, fields, .. }) => {
                return match self.cbor.array()? == Some(fields.len() as u64) {
                    true => Ok(Item::Struct(place)),
                    false => Err(Error::corrupt(format_args!("a {name} differs from its heading"))),
                };
            }
            None if tag == SOME => return Ok(Item::Some),
            None if tag == IanaTag::PosBignum => Item::Unsigned(whole.u128()?),
            None if tag == IanaTag::NegBignum => Item::Negative(whole.i128()?),
            None => return Err(Error::corrupt(format_args!("tag {tag} has no heading"))),
        };
        self.cbor = whole;
        Ok(number)
    }

    /// Reads the start of a struct that has exactly these fields in this order, or nothing.
    #[inline(always)]
    fn take_struct(&mut self, fields: &'static [&'static str]) -> bool {
        let start = self.cbor.position();
        let place = quick::tag(&mut self.cbor).unwrap_or(u64::MAX);
        let place = place.wrapping_sub(FIRST_HEADING) as usize;
        let is_known = |known: &Option<&[&str]>| known.is_some_and(|known| ptr::eq(known, fields));
        let is_it = (self.equals.get(place).is_some_and(is_known) || self.compare(place, fields))
            && quick::array(&mut self.cbor) == Some(fields.len() as u64);
        if !is_it {
            self.cbor.set_position(start);
        }
        is_it
    }

    fn compare(&mut self, place: usize, fields: &'static [&'static str]) -> bool {
        let is_whole = |heading: &&Heading<'_>| heading.sort == Sort::Struct { has_skipped: false };
        let is_equal =
            self.headings.get(place).filter(is_whole).is_some_and(|it| it.fields == fields);
        if is_equal {
            self.equals[place] = Some(fields);
        }
        is_equal
    }

    /// Reads what lies one level down.
    #[inline]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= SHALLOW {
            self.check_stack()?;
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    #[cold]
    fn check_stack(&self) -> Result<()> {
        let needed = SPARE_STACK + self.buffered * STACK_PER_BUFFERED;
        if stacker::remaining_stack().map_or(self.depth < MAX_BLIND_DEPTH, |left| left >= needed) {
            return Ok(());
        }
        let cause = format_args!(
            "it nests over {} levels deep; receive it on a thread with a larger stack",
            self.depth
        );
        Err(Error(Fault::new(ErrorKind::Limit, cause)))
    }

    #[inline]
    fn elements<V: Visitor<'de>>(&mut self, len: u64, visitor: V) -> Result<V::Value> {
        self.nested(|reader| Elements::visit(reader, len, visitor))
    }

    /// Visits a struct or a map by its keys.
    fn keyed<V: Visitor<'de>>(&mut self, wanted: Option<Wanted>, visitor: V) -> Result<V::Value> {
        match self.item()? {
            Item::Struct(place) => self
                .nested(|reader| Fields::visit(reader, &reader.headings[place], wanted, visitor)),
            Item::Map(len) => self.nested(|reader| Entries::visit(reader, len, wanted, visitor)),
            Item::Array(len) if wanted.is_some() => self.elements(len, visitor),
            other => Err(self.mismatch(other, &visitor)),
        }
    }

    /// Visits whatever comes, as the type that is nearest to it.
    fn any<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.item()? {
            Item::Bool(value) => visitor.visit_bool(value),
            Item::Unsigned(wide) => match u64::try_from(wide) {
                Ok(value) => visitor.visit_u64(value),
                Err(_) => visitor.visit_u128(wide),
            },
            Item::Negative(wide) => match i64::try_from(wide) {
                Ok(value) => visitor.visit_i64(value),
                Err(_) => visitor.visit_i128(wide),
            },
            Item::F32(value) => visitor.visit_f32(value),
            Item::F64(value) => visitor.visit_f64(value),
            Item::Str(value) => visitor.visit_borrowed_str(value),
            Item::Bytes(value) => visitor.visit_borrowed_bytes(value),
            Item::Unit => visitor.visit_unit(),
            Item::None => visitor.visit_none(),
            Item::Some => self.nested(|reader| visitor.visit_some(reader)),
            Item::Array(len) => self.elements(len, visitor),
            Item::Map(len) => self.nested(|reader| Entries::visit(reader, len, None, visitor)),
            Item::Struct(place) => {
                self.nested(|reader| Fields::visit(reader, &reader.headings[place], None, visitor))
            }
            // These are the forms from which serde's buffer makes an enum.
            Item::Variant { name, is_unit: true } => {
                self.cbor.undefined()?;
                visitor.visit_borrowed_str(name)
            }
            Item::Variant { name, .. } => self.nested(|reader| Fields::one(reader, name, visitor)),
        }
    }

    /// Reads any number that survives the way to an `f64`, and then `narrow`.
    #[cold]
    fn exact<T>(&mut self, narrow: fn(f64) -> Option<T>, expected: &dyn Expected) -> Result<T> {
        let item = self.item()?;
        let fits = |n: u128| n == 0 || n >> n.trailing_zeros() < 1 << f64::MANTISSA_DIGITS;
        let wide = match item {
            Item::F32(value) => Some(value.into()),
            Item::F64(value) => Some(value),
            Item::Unsigned(value) => fits(value).then_some(value as f64),
            Item::Negative(value) => fits(value.unsigned_abs()).then_some(value as f64),
            _ => None,
        };
        wide.and_then(narrow).ok_or_else(|| self.mismatch(item, expected))
    }

    /// The error for the next item, which is not what was asked for.
    #[cold]
    fn refuse(&mut self, expected: &dyn Expected) -> Error {
        self.item().map_or_else(|error| error, |item| self.mismatch(item, expected))
    }

    #[cold]
    fn mismatch(&self, item: Item<'_>, expected: &dyn Expected) -> Error {
        let found = match item {
            Item::Bool(value) => Unexpected::Bool(value).to_string(),
            Item::Unsigned(value) => format!("the integer {value}"),
            Item::Negative(value) => format!("the integer {value}"),
            Item::F32(value) => format!("the f32 {value:?}"),
            Item::F64(value) => format!("the f64 {value:?}"),
            Item::Str(_) => "a string".into(),
            Item::Bytes(_) => "bytes".into(),
            Item::Unit => "()".into(),
            Item::None | Item::Some => "an option".into(),
            Item::Array(len) => format!("a sequence of {len}"),
            Item::Map(_) => "a map".into(),
            Item::Struct(place) => format!("the struct {}", self.headings[place].name),
            Item::Variant { name, .. } => format!("the variant {name}"),
        };
        Error::custom(format_args!("found {found}, expected {expected}"))
    }
}

macro_rules! primitives {
    ($($method:ident $read:ident $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.attempt(|cbor| cbor.$read().ok()) {
                Some(value) => visitor.$visit(value),
                None => Err(self.refuse(&visitor)),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    primitives! {
        deserialize_bool bool visit_bool,
        deserialize_u8 u8 visit_u8,
        deserialize_u16 u16 visit_u16,
        deserialize_u32 u32 visit_u32,
        deserialize_u64 u64 visit_u64,
        deserialize_u128 u128 visit_u128,
        deserialize_i8 i8 visit_i8,
        deserialize_i16 i16 visit_i16,
        deserialize_i32 i32 visit_i32,
        deserialize_i64 i64 visit_i64,
        deserialize_i128 i128 visit_i128,
        deserialize_str str visit_borrowed_str,
        deserialize_string str visit_borrowed_str,
    }

    fn is_human_readable(&self) -> bool {
        IS_HUMAN_READABLE
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.buffered += 1;
        let result = self.any(visitor);
        self.buffered -= 1;
        result
    }

    #[inline]
    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let narrow = |wide| Some(wide as f32).filter(|&it| f64::from(it) == wide || it.is_nan());
        let value = quick::f32(&mut self.cbor);
        let value =
            value.map_or_else(|| self.exact(narrow, &"a number that f32 holds exactly"), Ok);
        visitor.visit_f32(value?)
    }

    #[inline]
    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let value = quick::f64(&mut self.cbor);
        let value = value.map_or_else(|| self.exact(Some, &"a number that f64 holds exactly"), Ok);
        visitor.visit_f64(value?)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.attempt(|cbor| cbor.str().ok()?.parse().ok()) {
            Some(value) => visitor.visit_char(value),
            None => Err(self.refuse(&visitor)),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.item()? {
            Item::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Item::Str(text) => visitor.visit_borrowed_bytes(text.as_bytes()),
            Item::Array(len) => self.elements(len, visitor),
            other => Err(self.mismatch(other, &visitor)),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if quick::null(&mut self.cbor) {
            return visitor.visit_none();
        }
        match self.attempt(|cbor| quick::tag(cbor).filter(|&tag| tag == SOME.as_u64())) {
            Some(_) => self.nested(|reader| visitor.visit_some(reader)),
            None => Err(self.refuse(&visitor)),
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.attempt(|cbor| cbor.undefined().ok()) {
            Some(()) => visitor.visit_unit(),
            None => Err(self.refuse(&visitor)),
        }
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.nested(|reader| visitor.visit_newtype_struct(reader))
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(len) = quick::array(&mut self.cbor) {
            return self.elements(len, visitor);
        }
        match self.item()? {
            Item::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            other => Err(self.mismatch(other, &visitor)),
        }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        match quick::array(&mut self.cbor) {
            Some(len) => self.elements(len, visitor),
            None => Err(self.refuse(&visitor)),
        }
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        // A field that was skipped leaves no mark here, so the next would take its place.
        match self.attempt(|cbor| quick::array(cbor).filter(|&found| found == len as u64)) {
            Some(len) => self.elements(len, visitor),
            None => Err(self.refuse(&visitor)),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.keyed(None, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.take_struct(fields) {
            true => self.elements(fields.len() as u64, visitor),
            false => self.keyed(Some(Wanted { name, fields }), visitor),
        }
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        of: &'static str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        let headings = self.headings;
        let found = self.attempt(|cbor| {
            let place = quick::tag(cbor)?.wrapping_sub(FIRST_HEADING);
            let Heading { name, sort, .. } = *headings.get(place as usize)?;
            if let Sort::Variant { index, .. } = sort { Some((name, index)) } else { None }
        });
        let Some((name, index)) = found else { return Err(self.refuse(&visitor)) };
        self.nested(|reader| visitor.visit_enum(Variant { reader, of, name, index }))
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.cbor.skip()?;
        visitor.visit_unit()
    }
}
