//! The input or the output of a collective, as one run of bytes and the places of its blocks.

use rankwire::{Foreign, Layout};

use super::Buffer;
use crate::prelude::*;

/// A buffer with a count and a displacement, in extents, for each block.
pub(super) type Varying<N> = (Address, Ptr<N>, Ptr<N>, MPI_Datatype);
/// A buffer with a count, a displacement in bytes and a datatype for each block.
pub(super) type Typed<N, D> = (Address, Ptr<N>, Ptr<D>, Ptr<MPI_Datatype>);

pub(super) enum Side {
    Whole(View),
    /// Packed one after another.
    Parts(Vec<View>),
}

impl Side {
    pub const NOTHING: Self = Self::Parts(Vec::new());

    #[inline]
    pub fn one<N: Integer>(buffer: Buffer<N>) -> Result<Self> {
        Self::equal(buffer, 1)
    }

    /// Blocks of `count` elements each, one after another.
    #[inline]
    pub fn equal<N: Integer>((address, count, datatype): Buffer<N>, blocks: usize) -> Result<Self> {
        let total = length(count)?.saturating_mul(blocks);
        Ok(Self::Whole(View::of(address, total, datatype::committed(datatype)?)?))
    }

    pub fn varying<N: Integer>(
        (address, counts, displacements, datatype): Varying<N>,
        blocks: usize,
    ) -> Result<(Self, Layout)> {
        refuse_in_place(address)?;
        let pairs = displacements.slice(blocks)?.iter().zip(counts.slice(blocks)?);
        let blocks = pairs.map(|(&at, &count)| Ok((at.into(), length(count)?)));
        let origin = View::of(address, 0, datatype::committed(datatype)?)?;
        Self::blocks(&origin, &blocks.collect::<Result<Vec<_>>>()?)
    }

    fn blocks(origin: &View, blocks: &[(i64, usize)]) -> Result<(Self, Layout)> {
        let used = || blocks.iter().filter(|&&(_, count)| count > 0);
        let start = used().map(|&(at, _)| at).min().unwrap_or(0);
        let end = used().map(|&(at, count)| at.saturating_add_unsigned(count as u64)).max();
        let span = origin.part(start, end.map_or(0, |end| end.abs_diff(start) as usize))?;
        if !span.is_contiguous() {
            let parts = blocks.iter().map(|&(at, count)| origin.part(at, count));
            return parts.collect::<Result<_>>().map(Self::parts);
        }
        let size = span.datatype().size();
        let ranges = blocks.iter().map(|&(at, count)| {
            let first = if count == 0 { 0 } else { at.abs_diff(start) as usize };
            first * size..(first + count) * size
        });
        Ok((Self::Whole(span), Layout::from_ranges(ranges)))
    }

    pub fn typed<N: Integer, D: Integer>(
        (address, counts, displacements, datatypes): Typed<N, D>,
        blocks: usize,
    ) -> Result<(Self, Layout)> {
        refuse_in_place(address)?;
        let places = displacements.slice(blocks)?.iter().zip(counts.slice(blocks)?);
        let parts = places.zip(datatypes.slice(blocks)?).map(|((&at, &count), &datatype)| {
            View::new(address.offset(at.into() as isize), count, datatype)
        });
        parts.collect::<Result<_>>().map(Self::parts)
    }

    fn parts(parts: Vec<View>) -> (Self, Layout) {
        let layout = Layout::from_counts(parts.iter().map(View::len));
        (Self::Parts(parts), layout)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Whole(view) => view.len(),
            Self::Parts(parts) => parts.iter().map(View::len).sum(),
        }
    }

    /// Its bytes as they are now.
    #[inline]
    pub fn lend(&self) -> Result<Foreign<u8>> {
        let parts = match self {
            Self::Whole(view) => return view.lend(),
            Self::Parts(parts) => parts,
        };
        let mut packed = self.room()?;
        let mut rest = &mut packed[..];
        for part in parts {
            let block;
            (block, rest) = rest.split_at_mut(part.len());
            part.pack_into(block)?;
        }
        Ok(packed)
    }

    /// Room for bytes that will all be written.
    #[inline]
    pub fn room(&self) -> Result<Foreign<u8>> {
        match self {
            Self::Whole(view) => view.room(),
            Self::Parts(_) => Ok(vec![0; self.len()].into()),
        }
    }

    /// Unpacks the buffer that was lent, once it has been written.
    #[inline]
    pub fn settle(&self, mut bytes: &[u8]) -> Result {
        match self {
            Self::Whole(view) => view.settle(bytes),
            Self::Parts(parts) => {
                for part in parts {
                    let block;
                    (block, bytes) = bytes.split_at(part.len());
                    part.unpack(block)?;
                }
                Ok(())
            }
        }
    }
}

/// Checks the bare address, since a view sees only the address plus a displacement.
fn refuse_in_place(address: Address) -> Result {
    if address.is_in_place() {
        fail!(MPI_ERR_BUFFER, "this buffer can't be MPI_IN_PLACE");
    }
    Ok(())
}
