//! Regularly spaced elements of a buffer.

use std::ops::{Deref, Range};

use super::data::{Borrowed, Memory, Readable, RecvData, SendData, Writable};
use super::run::Run;

/// Regularly spaced elements of a buffer on the host or on a device, such as a column or a face. They
/// are sent and received with no copy of the whole, and the other end may lay them out in any way.
///
/// ```
/// # use rankwire_runtime::Strided;
/// let (rows, columns) = (4, 10);
/// let last_column = Strided::new(vec![0.0_f64; rows * columns], columns - 1, &[(rows, columns)]);
/// assert_eq!(last_column.into_inner().len(), 40);
/// ```
#[derive(Clone, Debug)]
pub struct Strided<B> {
    buffer: B,
    run: Run,
    span: Range<isize>,
}

impl<B: SendData> Strided<B> {
    /// The elements from `first` on along these axes. Each axis is a length and a stride in elements,
    /// and the last varies fastest. They must be plain: others fail to compile.
    ///
    /// # Panics
    /// If an element lies outside the buffer, the axes cross each other, or the buffer has gaps itself.
    #[track_caller]
    pub fn new(buffer: B, first: usize, axes: &[(usize, usize)]) -> Self {
        let staged = buffer.memory().into_staged();
        assert!(staged.is_contiguous(), "a strided view needs a buffer with no gaps");
        let size = size_of::<B::Element>();
        match Run::within(staged.len() / size, first, axes, size) {
            Ok((run, span)) => Self { buffer, run, span },
            Err(cause) => panic!("{cause}"),
        }
    }
}

impl<B> Strided<B> {
    /// Gives the whole buffer back.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

impl Run {
    /// Checks axes against a buffer of `len` elements. Also returns the bytes that they span.
    pub(crate) fn within(
        len: usize,
        first: usize,
        axes: &[(usize, usize)],
        size: usize,
    ) -> Result<(Self, Range<isize>), String> {
        if axes.iter().any(|&(count, _)| count == 0) {
            return Ok((Self::bytes(0, 0), 0..0));
        }
        let mut by_stride =
            smallvec::SmallVec::<[_; 4]>::from_iter(axes.iter().filter(|axis| axis.0 > 1));
        by_stride.sort_unstable_by_key(|axis| axis.1);
        let mut extent = 1_usize;
        for &(count, stride) in by_stride {
            if stride < extent {
                return Err(format!("the axes {axes:?} cross each other"));
            }
            extent = extent.saturating_add(stride.saturating_mul(count - 1));
        }
        if first.saturating_add(extent) > len {
            return Err(format!(
                "the axes {axes:?} from element {first} pass the end of {len} elements"
            ));
        }
        let span = (first * size) as isize..((first + extent) * size) as isize;
        let axes = axes.iter().map(|&(count, stride)| (count, stride as isize));
        Ok((Self { offset: span.start, ..Self::of_axes(axes, size) }, span))
    }
}

impl<B> Deref for Strided<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.buffer
    }
}

impl<B: SendData> Readable<B::Element> for Strided<B> {
    const STAYS: bool = B::STAYS;

    fn memory(&self) -> Memory<&[B::Element]> {
        Memory::Staged(
            self.buffer.memory().into_staged().narrowed(self.run.clone(), self.span.clone()),
        )
    }
}

impl<B: SendData> SendData for Strided<B> {
    type Element = B::Element;
}

impl<B: RecvData> Writable<B::Element> for Strided<B> {
    fn memory_mut(&mut self) -> Memory<&mut [B::Element]> {
        Memory::Staged(
            self.buffer.memory_mut().into_staged().narrowed(self.run.clone(), self.span.clone()),
        )
    }
}

impl<B: RecvData> RecvData for Strided<B> {}

impl<B: Borrowed> Borrowed for Strided<B> {}
