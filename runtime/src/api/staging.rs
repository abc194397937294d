//! Turning users' buffers into memory that the engine can use, and back.
#![allow(unsafe_code)]

use std::sync::Arc;

use crate::base::{
    Element, ErrorKind, Fault, Memory, Region, Staged, StagedLoan, pack_all, unpack_all,
};
use crate::request::Outcome;

/// A staged message up to this long is packed as it is sent, and so may go eagerly.
pub(super) const LONGEST_PACKED: usize = 64 << 10;

/// What an operation reads and what it writes.
#[derive(Clone, Copy)]
pub(crate) struct Regions {
    pub input: Region,
    pub output: Region,
    /// In place of those, and only with [`Output::Streamed`].
    pub staged_input: Option<StagedLoan>,
    pub staged_output: Option<StagedLoan>,
}

impl Regions {
    #[inline]
    pub(super) fn len(&self) -> usize {
        let staged = |loan: Option<StagedLoan>| loan.map_or(0, |staged| staged.len());
        self.input.len()
            + self.output.len()
            + staged(self.staged_input)
            + staged(self.staged_output)
    }
}

/// What an operation does with its output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    Overwritten,
    /// It looks at what was there, or leaves some of it.
    Kept,
    /// Overwritten by a message. Staged memory of either side then needs no copy of the whole.
    Streamed,
}

/// What stands in for memory that is not a slice of plain elements. Boxed, so that requests for
/// those stay small.
#[derive(Default)]
pub(super) struct Staging(Option<Box<Sides>>);

#[derive(Default)]
struct Sides {
    input: Side,
    output: Side,
}

#[derive(Default)]
struct Side {
    packed: Vec<u8>,
    staged: Option<Arc<Staged>>,
    is_streamed: bool,
}

impl Side {
    fn whole(staged: Staged, is_read: bool) -> Result<Self, Fault> {
        staged.check()?;
        let packed = if is_read { staged.to_vec(staged.len())? } else { vec![0; staged.len()] };
        Ok(Self { packed, staged: Some(Arc::new(staged)), is_streamed: false })
    }

    fn streamed(staged: Staged) -> Result<Self, Fault> {
        staged.check().map(|()| Self {
            packed: Vec::new(),
            staged: Some(Arc::new(staged)),
            is_streamed: true,
        })
    }
}

impl Staging {
    /// # Safety
    /// Both sides and the staging are left alone until the operation has ended.
    #[inline(always)]
    pub unsafe fn lend<S: Element, R: Element>(
        input: Memory<&[S]>,
        output: Memory<&mut [R]>,
        how: Output,
    ) -> (Self, Result<Regions, Fault>) {
        if let (Memory::Slice(_), Memory::Slice(_), Some(read), Some(written)) =
            (&input, &output, S::PLAIN, R::PLAIN)
        {
            let (Memory::Slice(input), Memory::Slice(output)) = (input, output) else {
                unreachable!()
            };
            // SAFETY: the caller's promise.
            let (input, output) = unsafe {
                (Region::reading(read.bytes(input)), Region::writing(written.bytes_mut(output)))
            };
            return (
                Self(None),
                Ok(Regions { input, output, staged_input: None, staged_output: None }),
            );
        }
        let mut sides = Box::<Sides>::default();
        // SAFETY: the caller's promise.
        let regions = unsafe { sides.lend(input, output, how) };
        (Self(Some(sides)), regions)
    }

    /// Unpacks what an operation has written. `output` is what was lent.
    #[inline(always)]
    pub fn settle<'a, R: Element>(
        self,
        output: impl FnOnce() -> Memory<&'a mut [R]>,
        outcome: Outcome,
    ) -> Outcome {
        match self.0 {
            None => outcome,
            Some(sides) => sides.output.settle(output, outcome),
        }
    }
}

impl Sides {
    /// # Safety
    /// As for [`Staging::lend`].
    unsafe fn lend<S: Element, R: Element>(
        &mut self,
        input: Memory<&[S]>,
        output: Memory<&mut [R]>,
        how: Output,
    ) -> Result<Regions, Fault> {
        let packed = |packed| Side { packed, ..Side::default() };
        let (mut read, mut written) = (None, None);
        let is_streamed = how == Output::Streamed;
        match (input, S::PLAIN) {
            (Memory::Slice(slice), Some(plain)) => read = Some(plain.bytes(slice)),
            (Memory::Slice(slice), None) => self.input = packed(pack_all(slice)),
            (Memory::Staged(staged), _) if is_streamed && staged.len() > LONGEST_PACKED => {
                self.input = Side::streamed(staged)?
            }
            (Memory::Staged(staged), _) => {
                self.input = packed(staged.check().and_then(|()| staged.to_vec(staged.len()))?)
            }
        }
        match (output, R::PLAIN) {
            (Memory::Slice(slice), Some(plain)) => written = Some(plain.bytes_mut(slice)),
            (Memory::Slice(slice), None) if how == Output::Kept => {
                self.output = packed(pack_all(slice))
            }
            (Memory::Slice(slice), None) => self.output = packed(vec![0; slice.len() * R::SIZE]),
            (Memory::Staged(staged), _) if is_streamed => self.output = Side::streamed(staged)?,
            (Memory::Staged(staged), _) => self.output = Side::whole(staged, how == Output::Kept)?,
        }
        // SAFETY: the caller's promise, and moving a vector or an `Arc` leaves its contents in place.
        unsafe {
            let loan = |side: &Side| {
                side.staged.as_deref().filter(|_| side.is_streamed).map(|it| StagedLoan::new(it))
            };
            let (staged_input, staged_output) = (loan(&self.input), loan(&self.output));
            let input = Region::reading(read.unwrap_or(&self.input.packed));
            let output = Region::writing(written.unwrap_or(&mut self.output.packed));
            Ok(Regions { input, output, staged_input, staged_output })
        }
    }
}

impl Side {
    fn settle<'a, R: Element>(
        self,
        output: impl FnOnce() -> Memory<&'a mut [R]>,
        outcome: Outcome,
    ) -> Outcome {
        let mut delivery = outcome?;
        let written = delivery.as_ref().map_or(usize::MAX, |delivery| delivery.bytes);
        let written = &self.packed[..written.min(self.packed.len())];
        if let Some(staged) = &self.staged {
            // A message that came whole has a block, and may be too long for a buffer that truncates.
            let block = delivery.as_mut().and_then(|delivery| delivery.block.as_mut());
            let packed = block.map_or(written, |block| block.bytes());
            staged.unpack(&packed[..packed.len().min(staged.len())])?;
        } else if R::PLAIN.is_none()
            && let Memory::Slice(output) = output()
        {
            for (place, element) in output.iter_mut().zip(unpack_all(written)) {
                *place = element.map_err(corrupt::<R>)?;
            }
        }
        Ok(delivery)
    }
}

#[cold]
pub(crate) fn corrupt<T>(index: usize) -> Fault {
    let name = std::any::type_name::<T>();
    Fault::new(
        ErrorKind::Corrupt,
        format_args!("element {index} of the message is not a valid {name}"),
    )
}
