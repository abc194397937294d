//! Serde's serializer.

use std::convert::Infallible;
use std::ops::Range;

use minicbor::Encoder;
use minicbor::encode::Write;
use serde::{Serialize, Serializer, ser};

use super::heading::{Heading, Headings, Sort};
use super::{Error, IS_HUMAN_READABLE, Result, SKIPPED, SOME};

/// Room for a struct's tag and length, which are known only at its end. Most take a byte each.
const STRUCT_START: [u8; 2] = [0; 2];

type Cbor = Encoder<Output>;

/// The crate's own writer to a vector is not inlined, which makes encoding three times slower.
#[derive(Default)]
struct Output(Vec<u8>);

impl Write for Output {
    type Error = Infallible;

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

pub(super) struct Writer {
    cbor: Cbor,
    headings: Headings,
    /// The fields so far of the structs that are open, outermost first.
    fields: Vec<&'static str>,
}

/// An open sequence or map. Its length is corrected at the end if it was unknown or misstated.
pub(super) struct Items<'a> {
    writer: &'a mut Writer,
    start: Range<usize>,
    stated: u64,
    count: u64,
}

/// An open struct.
pub(super) struct Fields<'a> {
    writer: &'a mut Writer,
    name: &'static str,
    start: usize,
    first_field: usize,
    has_skipped: bool,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            cbor: Encoder::new(Output::default()),
            headings: Headings::default(),
            fields: Vec::new(),
        }
    }

    pub fn finish(self) -> (Vec<u8>, Vec<Heading<'static>>) {
        (self.cbor.into_writer().0, self.headings.into_list())
    }

    #[inline]
    fn position(&self) -> usize {
        self.cbor.writer().0.len()
    }

    #[inline(always)]
    fn variant(&mut self, name: &'static str, index: u32, is_unit: bool) -> Result<&mut Self> {
        self.cbor.tag(self.headings.find(name, Sort::Variant { index, is_unit }, &[]).0)?;
        Ok(self)
    }

    #[inline]
    fn open(&mut self, len: Option<usize>, start: Start) -> Result<Items<'_>> {
        let (from, stated) = (self.position(), len.unwrap_or(0) as u64);
        start(&mut self.cbor, stated)?;
        Ok(Items { start: from..self.position(), writer: self, stated, count: 0 })
    }

    #[cold]
    fn replace(
        &mut self,
        old: Range<usize>,
        write: impl FnOnce(&mut Cbor) -> Result<()>,
    ) -> Result<()> {
        let mut new = Encoder::new(Output::default());
        write(&mut new)?;
        self.cbor.writer_mut().0.splice(old, new.into_writer().0);
        Ok(())
    }
}

/// Starts an array or a map of this length.
type Start = fn(&mut Cbor, u64) -> Result<()>;

#[inline]
fn array(cbor: &mut Cbor, len: u64) -> Result<()> {
    Ok(cbor.array(len).map(drop)?)
}

#[inline]
fn map(cbor: &mut Cbor, len: u64) -> Result<()> {
    Ok(cbor.map(len).map(drop)?)
}

macro_rules! primitives {
    ($($method:ident $write:ident $type:ty,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            Ok(self.cbor.$write(value).map(drop)?)
        }
    )*};
}

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Items<'a>;
    type SerializeTuple = Items<'a>;
    type SerializeTupleStruct = Items<'a>;
    type SerializeTupleVariant = Items<'a>;
    type SerializeMap = Items<'a>;
    type SerializeStruct = Fields<'a>;
    type SerializeStructVariant = Fields<'a>;

    primitives! {
        serialize_bool bool bool,
        serialize_u8 u8 u8,
        serialize_u16 u16 u16,
        serialize_u32 u32 u32,
        serialize_u64 u64 u64,
        serialize_u128 u128 u128,
        serialize_i8 i8 i8,
        serialize_i16 i16 i16,
        serialize_i32 i32 i32,
        serialize_i64 i64 i64,
        serialize_i128 i128 i128,
        serialize_f32 f32 f32,
        serialize_f64 f64 f64,
        serialize_str str &str,
        serialize_bytes bytes &[u8],
    }

    fn is_human_readable(&self) -> bool {
        IS_HUMAN_READABLE
    }

    #[inline]
    fn serialize_char(self, value: char) -> Result<()> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        Ok(self.cbor.null().map(drop)?)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.cbor.tag(SOME)?;
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        Ok(self.cbor.undefined().map(drop)?)
    }

    #[inline]
    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<()> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Items<'a>> {
        self.open(len, array)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Items<'a>> {
        self.open(Some(len), array)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Items<'a>> {
        self.open(Some(len), array)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Items<'a>> {
        self.open(len, map)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Fields<'a>> {
        let (start, first_field) = (self.position(), self.fields.len());
        self.cbor.writer_mut().0.extend_from_slice(&STRUCT_START);
        Ok(Fields { writer: self, name, start, first_field, has_skipped: false })
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, variant: &'static str) -> Result<()> {
        self.variant(variant, index, true)?.serialize_unit()
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<()> {
        value.serialize(self.variant(variant, index, false)?)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Items<'a>> {
        self.variant(variant, index, false)?.serialize_tuple(len)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Fields<'a>> {
        self.variant(variant, index, false)?.serialize_struct(name, len)
    }
}

impl Items<'_> {
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        self.count += 1;
        item.serialize(&mut *self.writer)
    }

    #[inline]
    fn close(self, start: Start) -> Result<()> {
        let count = self.count;
        match count == self.stated {
            true => Ok(()),
            false => self.writer.replace(self.start, move |cbor| start(cbor, count)),
        }
    }
}

macro_rules! sequences {
    ($($trait:ident $add:ident,)*) => {$(
        impl ser::$trait for Items<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $add<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                self.add(item)
            }

            #[inline]
            fn end(self) -> Result<()> {
                self.close(array)
            }
        }
    )*};
}

sequences! {
    SerializeSeq serialize_element,
    SerializeTuple serialize_element,
    SerializeTupleStruct serialize_field,
    SerializeTupleVariant serialize_field,
}

impl ser::SerializeMap for Items<'_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.add(key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        value.serialize(&mut *self.writer)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.close(map)
    }
}

impl Fields<'_> {
    #[inline(always)]
    fn close(self) -> Result<()> {
        let Self { writer, name, start, first_field, has_skipped } = self;
        let fields = &writer.fields[first_field..];
        let (tag, short_start) = writer.headings.find(name, Sort::Struct { has_skipped }, fields);
        let (len, room) = (fields.len() as u64, start..start + STRUCT_START.len());
        writer.fields.truncate(first_field);
        match short_start {
            Some(bytes) => writer.cbor.writer_mut().0[room].copy_from_slice(&bytes),
            None => writer.replace(room, move |cbor| array(cbor.tag(tag)?, len))?,
        }
        Ok(())
    }
}

macro_rules! structs {
    ($($trait:ident),*) => {$(
        impl ser::$trait for Fields<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn serialize_field<T: Serialize + ?Sized>(
                &mut self,
                name: &'static str,
                value: &T,
            ) -> Result<()> {
                self.writer.fields.push(name);
                value.serialize(&mut *self.writer)
            }

            /// It keeps its place, or each choice of fields would need a heading.
            #[inline]
            fn skip_field(&mut self, name: &'static str) -> Result<()> {
                self.writer.fields.push(name);
                self.has_skipped = true;
                Ok(self.writer.cbor.simple(SKIPPED).map(drop)?)
            }

            #[inline(always)]
            fn end(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);
