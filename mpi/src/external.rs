//! `external32`, the representation that is the same on every machine, and packing into it.
//!
//! Numbers are big-endian, with no padding. A `long` has four bytes, a `wchar_t` two, and a
//! `long double` is an IEEE quadruple.

use std::ffi::c_long;

use crate::pack::advance;
use crate::prelude::*;

#[derive(Clone, Copy)]
enum Format {
    /// Numbers of this many bytes, whose order is all that changes.
    Reordered(usize),
    Long,
    UnsignedLong,
    WideChar,
    /// 80 bits in 16 bytes, with the significand's leading one stored.
    X87,
}

impl Format {
    fn of(basic: MPI_Datatype, size: usize) -> Self {
        match basic {
            MPI_LONG => Self::Long,
            MPI_UNSIGNED_LONG => Self::UnsignedLong,
            MPI_WCHAR => Self::WideChar,
            MPI_LONG_DOUBLE | MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX => {
                if cfg!(target_arch = "x86_64") { Self::X87 } else { Self::Reordered(16) }
            }
            MPI_COMPLEX
            | MPI_DOUBLE_COMPLEX
            | MPI_COMPLEX4
            | MPI_COMPLEX8
            | MPI_COMPLEX16
            | MPI_COMPLEX32
            | MPI_C_COMPLEX
            | MPI_C_DOUBLE_COMPLEX
            | MPI_CXX_FLOAT_COMPLEX
            | MPI_CXX_DOUBLE_COMPLEX => Self::Reordered(size / 2),
            _ => Self::Reordered(size),
        }
    }

    fn encode(self, from: &[u8], to: &mut [u8]) -> Result {
        let fits = match self {
            Self::Reordered(size) => reorder(size, from, to),
            Self::Long => each(from, to, |it| {
                Some(i32::try_from(c_long::from_ne_bytes(it)).ok()?.to_be_bytes())
            }),
            Self::UnsignedLong => {
                each(from, to, |it| Some(u32::try_from(u64::from_ne_bytes(it)).ok()?.to_be_bytes()))
            }
            Self::WideChar => {
                each(from, to, |it| Some(u16::try_from(u32::from_ne_bytes(it)).ok()?.to_be_bytes()))
            }
            Self::X87 => {
                each(from, to, |it| Some(quadruple(u128::from_le_bytes(it)).to_be_bytes()))
            }
        };
        if !fits {
            let what = if let Self::WideChar = self { "a wchar_t 2" } else { "a long 4" };
            fail!(
                MPI_ERR_CONVERSION,
                "a value is too large for external32, which gives {what} bytes"
            );
        }
        Ok(())
    }

    fn decode(self, from: &[u8], to: &mut [u8]) {
        match self {
            Self::Reordered(size) => reorder(size, from, to),
            Self::Long => {
                each(from, to, |it| Some(c_long::from(i32::from_be_bytes(it)).to_ne_bytes()))
            }
            Self::UnsignedLong => {
                each(from, to, |it| Some(u64::from(u32::from_be_bytes(it)).to_ne_bytes()))
            }
            Self::WideChar => {
                each(from, to, |it| Some(u32::from(u16::from_be_bytes(it)).to_ne_bytes()))
            }
            Self::X87 => each(from, to, |it| Some(x87(u128::from_be_bytes(it)).to_le_bytes())),
        };
    }
}

/// Converts every number. Returns whether all had a value.
#[inline]
fn each<const FROM: usize, const TO: usize>(
    from: &[u8],
    to: &mut [u8],
    convert: impl Fn([u8; FROM]) -> Option<[u8; TO]>,
) -> bool {
    let mut pairs = from.as_chunks().0.iter().zip(to.as_chunks_mut().0);
    pairs.all(|(&from, to)| convert(from).map(|value| *to = value).is_some())
}

fn reorder(size: usize, from: &[u8], to: &mut [u8]) -> bool {
    match size {
        2 => each(from, to, |it| Some(u16::from_ne_bytes(it).to_be_bytes())),
        4 => each(from, to, |it| Some(u32::from_ne_bytes(it).to_be_bytes())),
        8 => each(from, to, |it| Some(u64::from_ne_bytes(it).to_be_bytes())),
        16 => each(from, to, |it| Some(u128::from_ne_bytes(it).to_be_bytes())),
        _ => each(from, to, Some::<[u8; 1]>),
    }
}

/// The bits of a quadruple's fraction, and those that the x87 has no room for.
const FRACTION: u32 = 112;
const EXCESS: u32 = FRACTION - 63;
const EXPONENT: u128 = 0x7fff;

/// Both have a sign and the same exponent, so no value is rounded.
fn quadruple(x87: u128) -> u128 {
    (x87 >> 64 & 0xffff) << FRACTION | (x87 & i64::MAX as u128) << EXCESS
}

/// Rounds to the nearest, and to even on a tie. A carry runs into the exponent, as it should.
fn x87(quadruple: u128) -> u128 {
    let (sign, magnitude) = (quadruple >> 127, quadruple & i128::MAX as u128);
    let rounded = match magnitude > EXPONENT << FRACTION {
        // A NaN stays one, whichever bits are cut.
        true => magnitude >> EXCESS | 1 << 62,
        false => (magnitude + (1 << (EXCESS - 1)) - 1 + (magnitude >> EXCESS & 1)) >> EXCESS,
    };
    let exponent = rounded >> 63;
    sign << 79 | exponent << 64 | u128::from(exponent != 0) << 63 | rounded & i64::MAX as u128
}

/// The bytes of a basic type, given those that it has in memory.
pub fn size(basic: MPI_Datatype, size: usize) -> usize {
    match Format::of(basic, size) {
        Format::Long | Format::UnsignedLong => 4,
        Format::WideChar => 2,
        Format::Reordered(_) | Format::X87 => size,
    }
}

fn len(datatype: &Datatype, count: usize) -> Result<usize> {
    let mut len = 0;
    datatype.map().for_each_basic(1, &mut |basic, native, count| {
        len += size(basic, native) * count;
        Ok(())
    })?;
    Ok(len.saturating_mul(count))
}

/// `stored` has room for exactly the buffer.
pub fn encode(buffer: &View, mut stored: &mut [u8]) -> Result {
    let packed = buffer.bytes()?;
    let mut rest = &packed[..];
    buffer.datatype().map().for_each_basic(buffer.count(), &mut |basic, native, count| {
        let from = rest.split_off(..count * native).expect("the signature fills the buffer");
        let to = stored.split_off_mut(..count * size(basic, native)).expect("there is room");
        Format::of(basic, native).encode(from, to)
    })
}

/// Overwrites as many of the buffer's first basic elements as `stored` holds.
pub fn decode(mut stored: &[u8], buffer: &View) -> Result {
    let (mut packed, mut filled) = (buffer.room::<u8>()?, 0);
    buffer.datatype().map().for_each_basic(buffer.count(), &mut |basic, native, count| {
        let count = count.min(stored.len() / size(basic, native));
        let from = stored.split_off(..count * size(basic, native)).expect("it holds that many");
        Format::of(basic, native).decode(from, &mut packed[filled..][..count * native]);
        filled += count * native;
        Ok(())
    })?;
    buffer.settle(&packed[..filled])
}

fn check(representation: Ptr<c_char>) -> Result {
    match representation.text()? {
        name if name.eq_ignore_ascii_case("external32") => Ok(()),
        name => fail!(MPI_ERR_UNSUPPORTED_DATAREP, "only external32 can be packed, not {name:?}"),
    }
}

// Sizes and positions are an `MPI_Aint` in one form and an `MPI_Count` in the other.
export!(
    #[large]
    fn MPI_Pack_external(
        representation: Ptr<c_char>,
        input: Address,
        count: Count,
        datatype: MPI_Datatype,
        output: Address,
        size: i64,
        position: Ptr<i64>,
    ) -> Result {
        check(representation)?;
        let input = View::new(input, count, datatype)?;
        advance(output, size, position, len(input.datatype(), input.count())?, |packed| {
            let mut room = packed.room::<u8>()?;
            encode(&input, &mut room)?;
            packed.settle(&room)
        })
    }

    #[large]
    fn MPI_Unpack_external(
        representation: Ptr<c_char>,
        input: Address,
        size: i64,
        position: Ptr<i64>,
        output: Address,
        count: Count,
        datatype: MPI_Datatype,
    ) -> Result {
        check(representation)?;
        let output = View::new(output, count, datatype)?;
        let len = len(output.datatype(), output.count())?;
        advance(input, size, position, len, |packed| decode(&packed.bytes()?, &output))
    }

    #[large]
    fn MPI_Pack_external_size(
        representation: Ptr<c_char>,
        count: Count,
        datatype: MPI_Datatype,
        size: Ptr<i64>,
    ) -> Result {
        check(representation)?;
        size.set(int(len(&*datatype::get(datatype)?, length(count)?)?)?)
    }
);
