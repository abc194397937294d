//! The items that most values are made of, read in line.
//!
//! The crate's decoder costs a call for each, which doubles the time to read a small struct. Each
//! function here reads nothing if the next item is of another sort.

use minicbor::Decoder;

// First bytes, from appendix B of RFC 8949.
const ARRAY: u8 = 0x80;
const TAG: u8 = 0xc0;
const NULL: u8 = 0xf6;
const F32: u8 = 0xfa;
const F64: u8 = 0xfb;
/// A length or a tag below this is added to the first byte.
const SHORT: u8 = 24;

#[inline(always)]
fn fixed<const N: usize>(cbor: &mut Decoder<'_>, first: u8) -> Option<[u8; N]> {
    let (&found, rest) = cbor.input().get(cbor.position()..)?.split_first()?;
    let &bytes = rest.first_chunk().filter(|_| found == first)?;
    cbor.set_position(cbor.position() + 1 + N);
    Some(bytes)
}

#[inline(always)]
fn short(cbor: &mut Decoder<'_>, first: u8) -> Option<u64> {
    let value = cbor.input().get(cbor.position())?.wrapping_sub(first);
    (value < SHORT).then(|| {
        cbor.set_position(cbor.position() + 1);
        value.into()
    })
}

/// Undoes a `read` that finds nothing.
#[inline(always)]
pub(super) fn attempt<'de, T>(
    cbor: &mut Decoder<'de>,
    read: impl FnOnce(&mut Decoder<'de>) -> Option<T>,
) -> Option<T> {
    let start = cbor.position();
    let found = read(cbor);
    if found.is_none() {
        cbor.set_position(start);
    }
    found
}

#[inline]
pub(super) fn null(cbor: &mut Decoder<'_>) -> bool {
    fixed::<0>(cbor, NULL).is_some()
}

#[inline]
pub(super) fn f32(cbor: &mut Decoder<'_>) -> Option<f32> {
    fixed(cbor, F32).map(f32::from_be_bytes)
}

#[inline]
pub(super) fn f64(cbor: &mut Decoder<'_>) -> Option<f64> {
    fixed(cbor, F64).map(f64::from_be_bytes)
}

#[inline]
pub(super) fn array(cbor: &mut Decoder<'_>) -> Option<u64> {
    short(cbor, ARRAY).or_else(|| attempt(cbor, |cbor| cbor.array().ok()?))
}

#[inline]
pub(super) fn tag(cbor: &mut Decoder<'_>) -> Option<u64> {
    short(cbor, TAG).or_else(|| attempt(cbor, |cbor| Some(cbor.tag().ok()?.as_u64())))
}
