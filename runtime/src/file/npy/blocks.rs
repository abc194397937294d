//! One rank's block of an array, and the checks on all ranks' blocks.

use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::dtype::{self, Dtype};
use super::header::MOST_AXES;
use crate::api::Communicator;
use crate::base::{ErrorKind, Fault, Rank, Run};
use crate::file::placement::Placement;

/// What a rank has been called with.
#[derive(Serialize, Deserialize)]
pub(super) struct Call {
    path: Vec<u8>,
    pub dtype: String,
    /// With the axes of the element, and the block likewise.
    pub shape: Vec<usize>,
    block: Vec<Range<usize>>,
    number_size: usize,
}

impl Call {
    /// Checks the arguments against each other. `elements` are those of the buffer.
    pub fn new<T: Dtype>(
        path: &Path,
        shape: &[usize],
        block: &[Range<usize>],
        elements: usize,
    ) -> Result<Self, Fault> {
        let fits = |(range, &len): (&Range<usize>, _)| range.start <= range.end && range.end <= len;
        if block.len() != shape.len() || !block.iter().zip(shape).all(fits) {
            return Err(Fault::invalid(format_args!(
                "the block {block:?} does not lie within the shape {shape:?}"
            )));
        }
        let (mut whole, number_size) = (shape.to_vec(), T::NUMBER.1);
        T::add_axes(&mut whole);
        let bytes = whole.iter().try_fold(number_size, |bytes, &len| bytes.checked_mul(len.max(1)));
        if whole.len() > MOST_AXES || bytes.is_none_or(|bytes| bytes > isize::MAX as usize / 2) {
            return Err(Fault::invalid(format_args!(
                "the shape {whole:?} is too large for a file"
            )));
        }
        if volume(block) != elements {
            return Err(Fault::invalid(format_args!(
                "the block {block:?} has {} elements, but the buffer has {elements}",
                volume(block)
            )));
        }
        let block = block.iter().cloned().chain(whole[shape.len()..].iter().map(|&len| 0..len));
        Ok(Self {
            path: path.as_os_str().as_encoded_bytes().into(),
            dtype: dtype::name::<T>(),
            block: block.collect(),
            shape: whole,
            number_size,
        })
    }

    /// Of the whole array.
    pub fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() * self.number_size) as u64
    }

    /// Where the block lies, in a file whose data begins at `start`.
    pub fn placement(&self, start: usize) -> Placement {
        let (mut axes, mut first, mut stride) = (Vec::new(), 0, 1);
        for (range, len) in self.block.iter().zip(&self.shape).rev() {
            axes.push((range.len(), stride as isize));
            (first, stride) = (first + range.start * stride, stride * len);
        }
        let mut run = Run::of_axes(axes.into_iter().rev(), self.number_size);
        if run.size() == 0 {
            return Placement::EMPTY;
        }
        run.offset += (start + first * self.number_size) as isize;
        let len = run.size();
        Placement::new(run, 0..len)
    }

    /// Whether all ranks mean the same array.
    pub fn check_alike(&self, all: &[Self]) -> Result<(), Fault> {
        let describe = |call: &Self| {
            let path = String::from_utf8_lossy(&call.path);
            format!("{path} with the shape {:?} of {}", call.shape, call.dtype)
        };
        let is_alike = |other: &Self| {
            (&other.path, &other.dtype, &other.shape) == (&self.path, &self.dtype, &self.shape)
                && other.block.len() == self.block.len()
        };
        let Some(rank) = all.iter().position(|other| !is_alike(other)) else { return Ok(()) };
        let (own, its) = (describe(self), describe(&all[rank]));
        Err(Fault::new(
            ErrorKind::Mismatch,
            format_args!("this rank has {own}, but rank {rank} has {its}"),
        ))
    }

    /// Whether this rank's block meets no other. If none does, whether they fill the array.
    pub fn check_tiling(&self, communicator: &Communicator, all: &[Self]) -> Result<(), Fault> {
        let mismatch = |cause| Err(Fault::new(ErrorKind::Mismatch, cause));
        let meets = |a: &Self, b: &Self| {
            a.block.iter().zip(&b.block).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
        };
        let own = communicator.rank();
        if let Some(rank) =
            (0..all.len()).find(|&rank: &Rank| rank != own && meets(self, &all[rank]))
        {
            let (ours, theirs) = (&self.block, &all[rank].block);
            return mismatch(format!(
                "the block {ours:?} of rank {own} overlaps the block {theirs:?} of rank {rank}"
            ));
        }
        let held = all.iter().map(|call| volume(&call.block)).fold(0, usize::saturating_add);
        match self.shape.iter().product::<usize>() {
            whole if held < whole => mismatch(format!(
                "the blocks hold only {held} of the {whole} numbers of the shape {:?}",
                self.shape
            )),
            _ => Ok(()),
        }
    }
}

fn volume(block: &[Range<usize>]) -> usize {
    block.iter().map(ExactSizeIterator::len).fold(1, usize::saturating_mul)
}
