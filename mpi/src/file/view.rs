//! A view: the bytes of a file that a rank sees, as one sequence.

use rankwire::__files::Placement;
use rankwire::__scattered::Rows;

use super::representation::Representation;
use crate::prelude::*;

pub struct FileView {
    pub displacement: i64,
    pub etype: Ref<Datatype>,
    pub filetype: Ref<Datatype>,
    pub representation: Representation,
    /// The filetype as it lies in the file, where it repeats.
    tile: Ref<Datatype>,
    /// The bytes of an etype in the file, which offsets count.
    pub unit: i64,
}

impl FileView {
    /// The one that a file is opened with.
    pub fn of_bytes() -> Result<Self> {
        Self::new(0, MPI_BYTE, MPI_BYTE, Representation::Native)
    }

    pub fn new(
        displacement: i64,
        etype: MPI_Datatype,
        filetype: MPI_Datatype,
        representation: Representation,
    ) -> Result<Self> {
        let (etype, filetype) = (datatype::committed(etype)?, datatype::committed(filetype)?);
        let (unit, tile) =
            (representation.stored(&etype)?.size(), representation.stored(&filetype)?);
        if !tile.size().is_multiple_of(unit) {
            let size = tile.size();
            fail!(
                MPI_ERR_ARG,
                "the filetype's {size} bytes are no whole number of etypes of {unit}"
            );
        }
        Ok(Self { displacement, etype, filetype, representation, tile, unit: unit.max(1) as i64 })
    }

    /// MPI allows only types whose displacements ascend from zero, and overlaps only for reading.
    pub fn check_order(&self, is_writable: bool) -> Result {
        check_order("etype", &*self.representation.stored(&self.etype)?, is_writable)?;
        check_order("filetype", &self.tile, is_writable)
    }

    /// Whether it sees none of the file.
    pub fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// So many etypes after a position, in bytes.
    pub fn position(&self, base: i64, etypes: i64) -> Result<i64> {
        match etypes.checked_mul(self.unit).and_then(|bytes| bytes.checked_add(base)) {
            Some(position @ 0..) => Ok(position),
            _ => fail!(MPI_ERR_ARG, "the offset {etypes} leads outside the file"),
        }
    }

    /// Where `len` of its bytes lie.
    pub fn place(&self, position: i64, len: usize) -> Result<Placement> {
        if len == 0 || self.is_empty() {
            return Ok(Placement::EMPTY);
        }
        let outside = || Error::new(MPI_ERR_ARG, "the access lies outside the offsets of a file");
        let end = position.checked_add(len as i64).filter(|_| position >= 0).ok_or_else(outside)?;
        let tiles = (end as usize).div_ceil(self.tile.size());
        let (span, displacement) = (self.tile.span(tiles), i128::from(self.displacement));
        if displacement + span.start < 0 || displacement + span.end > i64::MAX.into() {
            return Err(outside());
        }
        let mut run = self.tile.run(tiles);
        run.offset += self.displacement as isize;
        Ok(Placement::new(run, position as usize..end as usize))
    }

    /// The offset in the file of one of its bytes.
    pub fn byte_offset(&self, position: i64) -> Result<i64> {
        match self.is_empty() {
            true => Ok(self.displacement),
            false => Ok(self.place(position, 1)?.offset_of(0) as i64),
        }
    }

    /// The position of the first etype that starts after the last byte of a file of this size.
    pub fn end(&self, size: u64) -> Result<i64> {
        let first = self.displacement.saturating_add(self.tile.true_bounds().start as i64);
        let tiles = match usize::try_from(self.tile.extent()) {
            Ok(extent @ 1..) => {
                ((size as i64).saturating_sub(first).max(0) as usize).div_ceil(extent)
            }
            _ => 1,
        };
        let len = tiles.saturating_mul(self.tile.size()).min(isize::MAX as usize);
        Ok(self.place(0, len)?.bytes_before(size).next_multiple_of(self.unit as usize) as i64)
    }
}

fn check_order(name: &str, datatype: &Datatype, is_writable: bool) -> Result {
    let (run, mut start, mut end) = (datatype.run(1), 0, 0);
    let (mut ascends, mut overlaps) = (true, false);
    run.walk(0..run.size(), &mut |Rows { offset, len, count, stride, .. }| {
        ascends &= offset >= start && (count == 1 || stride >= 0);
        overlaps |= offset < end || (count > 1 && stride < len as isize);
        start = offset + (count - 1) as isize * stride;
        end = start + len as isize;
    });
    if !ascends {
        fail!(
            MPI_ERR_IO,
            "the {name} has a displacement that is negative, or less than the one before"
        );
    } else if overlaps && is_writable {
        fail!(MPI_ERR_IO, "the {name} overlaps itself, which needs MPI_MODE_RDONLY");
    }
    Ok(())
}
