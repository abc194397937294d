//! The eight bytes that name an element type on the wire.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::const_xxh32::xxh32;

/// Identifies an element type, the same in every process and every build.
// Built-in types are an index into `NAMES`. Others are `hash << 32 | size << 8 | 0xff`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ElementType(u64);

const NAMES: [&str; 21] = [
    "u8",
    "i8",
    "u16",
    "i16",
    "u32",
    "i32",
    "u64",
    "i64",
    "u128",
    "i128",
    "usize",
    "isize",
    "f32",
    "f64",
    "Complex<f32>",
    "Complex<f64>",
    "bool",
    "char",
    "a serde value",
    "f16",
    "bf16",
];
const COMPOSITE: u64 = 0xff;
const SIZE_MASK: u64 = 0xff_ffff;

impl ElementType {
    pub(crate) const BYTES: Self = Self(0);
    pub(crate) const VALUE: Self = Self::builtin(18);

    pub(super) const fn builtin(index: usize) -> Self {
        assert!(index < NAMES.len());
        Self(index as u64)
    }

    /// Identifies a composite type by its name, its packed size and the types of its fields.
    pub const fn named(name: &str, size: usize, fields: &[ElementType]) -> Self {
        let mut hash = xxh32(name.as_bytes(), 0);
        let mut index = 0;
        while index < fields.len() {
            hash = xxh32(&fields[index].0.to_le_bytes(), hash);
            index += 1;
        }
        Self((hash as u64) << 32 | (size as u64 & SIZE_MASK) << 8 | COMPOSITE)
    }

    #[inline(always)]
    pub(crate) fn is_composite(self) -> bool {
        self.0 > COMPOSITE
    }

    /// Built-in types fit in a byte.
    #[inline]
    pub(crate) fn to_byte(self) -> Option<u8> {
        self.0.try_into().ok()
    }

    #[inline]
    pub(crate) fn from_byte(byte: u8) -> Self {
        Self(byte.into())
    }

    /// A length for an error's text, in elements unless they have no one size or don't fill it.
    pub(crate) fn amount(self, bytes: u64) -> String {
        const WORD: u64 = size_of::<usize>() as u64;
        const SIZES: [u64; NAMES.len()] =
            [1, 1, 2, 2, 4, 4, 8, 8, 16, 16, WORD, WORD, 4, 8, 8, 16, 1, 4, 0, 2, 2];
        let size = SIZES.get(self.0 as usize).copied().unwrap_or(self.0 >> 8 & SIZE_MASK);
        match bytes.checked_rem(size) {
            Some(0) if bytes == size => format!("1 element of {self}"),
            Some(0) => format!("{} elements of {self}", bytes / size),
            _ => format!("{bytes} bytes of {self}"),
        }
    }

    /// Whether a message of one type may be received as the other.
    pub(crate) fn matches(self, other: Self) -> bool {
        self == other || self == Self::BYTES || other == Self::BYTES
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.0 >> 8 & SIZE_MASK;
        match (NAMES.get(self.0 as usize), self.name()) {
            (Some(name), _) => f.write_str(name),
            (None, Some(name)) => f.write_str(&name),
            (None, None) => write!(f, "another type of {size} bytes"),
        }
    }
}
