//! Which of a link's connections is meant.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lane {
    Priority,
    /// On this rail.
    Bulk(u8),
}

impl Lane {
    pub fn to_byte(self) -> u8 {
        match self {
            Self::Priority => 0,
            Self::Bulk(rail) => rail + 1,
        }
    }

    pub fn from_byte(byte: u8) -> Self {
        byte.checked_sub(1).map_or(Self::Priority, Self::Bulk)
    }
}
