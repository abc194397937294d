//! Hands a compound value's parts to a visitor, and refuses to let it drop any.

use std::slice;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error as _, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};
use serde::{Deserialize, forward_to_deserialize_any};

use super::Reader;
use crate::base::value::heading::{Heading, Sort};
use crate::base::value::{Error, Result};

/// The struct that the receiver asks for.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub name: &'static str,
    pub fields: &'static [&'static str],
}

impl Wanted {
    /// Serde would pass over a field that the struct lacks.
    fn check(self, field: &str) -> Result<()> {
        match self.fields.contains(&field) {
            true => Ok(()),
            false => Err(Error::unknown_field(field, self.fields)),
        }
    }
}

#[inline]
fn all_taken<T>(value: T, left: u64) -> Result<T> {
    #[cold]
    fn too_long(left: u64) -> Error {
        Error::custom(format_args!("found {left} more elements than expected"))
    }
    if left == 0 { Ok(value) } else { Err(too_long(left)) }
}

pub(super) struct Elements<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: u64,
}

impl<'a, 'de> Elements<'a, 'de> {
    #[inline]
    pub fn visit<V: Visitor<'de>>(
        reader: &'a mut Reader<'de>,
        len: u64,
        visitor: V,
    ) -> Result<V::Value> {
        let mut elements = Self { reader, left: len };
        all_taken(visitor.visit_seq(&mut elements)?, elements.left)
    }
}

impl<'de> SeqAccess<'de> for Elements<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.reader.size_hint(self.left)
    }
}

pub(super) struct Entries<'a, 'de> {
    keys: Elements<'a, 'de>,
    wanted: Option<Wanted>,
}

impl<'a, 'de> Entries<'a, 'de> {
    pub fn visit<V: Visitor<'de>>(
        reader: &'a mut Reader<'de>,
        len: u64,
        wanted: Option<Wanted>,
        visitor: V,
    ) -> Result<V::Value> {
        let mut entries = Self { keys: Elements { reader, left: len }, wanted };
        all_taken(visitor.visit_map(&mut entries)?, entries.keys.left)
    }
}

impl<'de> MapAccess<'de> for Entries<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(wanted) = self.wanted.filter(|_| self.keys.left > 0) else {
            return self.keys.next_element_seed(seed);
        };
        self.keys.left -= 1;
        let field = <&str>::deserialize(&mut *self.keys.reader)?;
        wanted.check(field)?;
        seed.deserialize(BorrowedStrDeserializer::new(field)).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.keys.reader)
    }

    fn size_hint(&self) -> Option<usize> {
        self.keys.size_hint()
    }
}

/// A struct's fields, by name.
pub(super) struct Fields<'a, 'de> {
    reader: &'a mut Reader<'de>,
    names: slice::Iter<'a, &'de str>,
    may_skip: bool,
    wanted: Option<Wanted>,
}

impl<'de> Fields<'_, 'de> {
    pub fn visit<V: Visitor<'de>>(
        reader: &mut Reader<'de>,
        heading: &Heading<'de>,
        wanted: Option<Wanted>,
        visitor: V,
    ) -> Result<V::Value> {
        // A type may write more than it reads, as with `skip_deserializing` or a struct's `tag`.
        let wanted = wanted.filter(|wanted| wanted.name != heading.name);
        let may_skip = heading.sort == Sort::Struct { has_skipped: true };
        Fields { reader, names: heading.fields.iter(), may_skip, wanted }.run(visitor)
    }

    /// Visits the next value as the only field of a struct.
    pub fn one<V: Visitor<'de>>(
        reader: &mut Reader<'de>,
        name: &'de str,
        visitor: V,
    ) -> Result<V::Value> {
        Fields { reader, names: [name].iter(), may_skip: false, wanted: None }.run(visitor)
    }

    fn run<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        all_taken(visitor.visit_map(&mut self)?, self.names.len() as u64)
    }
}

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        for &name in &mut self.names {
            if !(self.may_skip && self.reader.take_skipped()?) {
                self.wanted.map_or(Ok(()), |wanted| wanted.check(name))?;
                return seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some);
            }
        }
        Ok(None)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.reader)
    }
}

pub(super) struct Variant<'a, 'de> {
    pub reader: &'a mut Reader<'de>,
    /// The receiver's enum.
    pub of: &'static str,
    pub name: &'de str,
    pub index: u32,
}

impl<'de> EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(Identifier(self.name, self.index))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        <()>::deserialize(self.reader)
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.reader)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.reader.deserialize_tuple_struct(self.of, len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.reader.deserialize_struct(self.of, fields, visitor)
    }
}

/// A variant's name, or its index for a type that asks for an integer.
struct Identifier<'de>(&'de str, u32);

macro_rules! as_index {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.visit_u32(self.1)
        }
    )*};
}

impl<'de> Deserializer<'de> for Identifier<'de> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.0)
    }

    as_index!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
