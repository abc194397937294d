//! The result of an allgather: every rank's bytes, in rank order.
//!
//! Each entry is a little-endian `u16` length and that many bytes. Neighbours' entries differ in
//! little, so the table travels deflated.

use std::io;

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;

use super::wire::MAX_FRAME;

const HEADER: usize = size_of::<u16>();

/// Deflate's quickest level that searches for matches.
const LEVEL: u8 = 2;

pub(crate) struct Table(Box<dyn AsRef<[u8]>>);

impl Table {
    /// The entries have come in frames, and so are shorter than [`MAX_FRAME`].
    pub fn pack(entries: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for entry in entries {
            bytes.extend_from_slice(&(entry.len() as u16).to_le_bytes());
            bytes.extend_from_slice(&entry);
        }
        compress_to_vec(&bytes, LEVEL)
    }

    /// The most bytes in the table of a job of `size` ranks.
    pub fn limit(size: usize) -> usize {
        size * MAX_FRAME
    }

    pub fn unpack(packed: &[u8], size: usize) -> io::Result<Self> {
        let bytes = decompress_to_vec_with_limit(packed, Self::limit(size));
        Self::new(bytes.map_err(|_| malformed())?, size)
    }

    /// Refuses bytes that are not `size` entries.
    pub fn new(bytes: impl AsRef<[u8]> + 'static, size: usize) -> io::Result<Self> {
        let table = Self(Box::new(bytes));
        let (count, length) = (table.iter())
            .fold((0, 0), |(count, length), entry| (count + 1, length + HEADER + entry.len()));
        if (count, length) == (size, table.as_bytes().len()) { Ok(table) } else { Err(malformed()) }
    }

    pub fn as_bytes(&self) -> &[u8] {
        (*self.0).as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.as_bytes();
        std::iter::from_fn(move || {
            let (header, body) = rest.split_first_chunk()?;
            let entry;
            (entry, rest) = body.split_at_checked(u16::from_le_bytes(*header).into())?;
            Some(entry)
        })
    }

    pub fn to_vecs(&self) -> Vec<Vec<u8>> {
        self.iter().map(<[u8]>::to_vec).collect()
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the table of the ranks' addresses is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_table_of_the_jobs_size_is_taken() {
        let entries = vec![vec![7; 300], vec![], vec![1]];
        let packed = Table::pack(entries.clone().into_iter());
        let table = Table::unpack(&packed, 3).unwrap();
        assert_eq!(table.to_vecs(), entries);
        assert!(Table::unpack(&packed, 2).is_err() && Table::unpack(&packed[1..], 3).is_err());
        for length in 0..table.as_bytes().len() {
            assert!(Table::new(Vec::from(&table.as_bytes()[..length]), 3).is_err());
        }
        let inflated = Table::pack(std::iter::repeat_n(vec![0; 60_000], 3));
        assert!(Table::unpack(&inflated, 3).is_err());
    }
}
