//! Memory that no transport can use as it lies, because it has gaps or is on a device. Its bytes pass
//! through [`Piece`]s.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use super::rows::copy_rows;
use super::run::{Rows, Run};
use super::{Block, Region};
use crate::base::cuda::{Copies, Device, Direction, Export, Lines, PINNED_BLOCK, Pinned};
use crate::base::{ErrorKind, Fault, SMALL};

/// A piece of host memory stays in the L2 cache between its two copies.
const HOST_PIECE: usize = 128 << 10;
/// With its gaps, a longer message seldom stays in the L2 cache.
const LONGEST_CACHED: usize = 64 << 10;
/// What one transfer may have in pieces, in bytes. It covers 160 us of a 100 Gbit link.
pub(crate) const STAGED_BYTES: usize = 2 << 20;

/// Like a [`Region`], it has no lifetime, and is used only while its operation holds the memory.
#[derive(Clone, Debug)]
pub struct Staged {
    address: usize,
    run: Run,
    space: Space,
    /// A borrow may end before its send does, so neither a transport nor a peer is shown the memory.
    is_borrowed: bool,
    _copy: Option<Arc<Vec<u8>>>,
}

#[derive(Clone, Debug)]
pub(super) enum Space {
    Host,
    Device(Device),
    /// Why the device's memory can't be used.
    Refused(Fault),
}

/// Some packed bytes, and the copy to or from them that a device may still be making.
#[derive(Debug)]
pub(crate) struct Piece {
    /// First, since dropping it waits for the device.
    copies: Option<Copies>,
    room: Room,
    offset: usize,
    len: usize,
}

#[derive(Debug)]
enum Room {
    Pageable(Block),
    Pinned(Pinned),
    /// None, since the transport packs into its own memory, or unpacks from it.
    InPlace(Staged),
}

impl Staged {
    /// # Safety
    /// For as long as it or a clone is used, the run's bytes from `address` are initialised memory of
    /// that space, which nothing else writes. If it is unpacked into, nothing else reads them either.
    pub(super) unsafe fn new(address: usize, run: Run, space: Space) -> Self {
        Self { address, run, space, is_borrowed: false, _copy: None }
    }

    /// Other bytes of one contiguous stretch.
    ///
    /// # Panics
    /// If this is not contiguous, or `span`, which bounds the run, lies outside it.
    pub(super) fn narrowed(self, run: Run, span: Range<isize>) -> Self {
        assert!(self.run.is_contiguous() && span.start >= 0 && span.end as usize <= self.len());
        Self { address: self.address.wrapping_add_signed(self.run.offset), run, ..self }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.run.size()
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.run.is_contiguous()
    }

    pub(crate) fn check(&self) -> Result<(), Fault> {
        if let Space::Refused(fault) = &self.space { Err(fault.clone()) } else { Ok(()) }
    }

    pub(crate) fn is_on_device(&self) -> bool {
        !matches!(self.space, Space::Host)
    }

    pub(crate) fn borrowed(self) -> Self {
        Self { is_borrowed: true, ..self }
    }

    pub(crate) fn piece_len(&self) -> usize {
        if self.is_on_device() { PINNED_BLOCK } else { HOST_PIECE }
    }

    /// The first `len` packed bytes.
    pub(crate) fn to_vec(&self, len: usize) -> Result<Vec<u8>, Fault> {
        let no_room = |()| {
            Fault::new(ErrorKind::Limit, format_args!("there is no memory to pack {len} bytes"))
        };
        let mut packed = bytemuck::try_zeroed_vec(len).map_err(no_room)?;
        self.pack(&mut packed).map(|()| packed)
    }

    /// The same bytes in memory of their own.
    pub(crate) fn detached(&self) -> Self {
        let (address, space, _copy) = match self.to_vec(self.len()) {
            Ok(copy) => (copy.as_ptr().expose_provenance(), Space::Host, Some(Arc::new(copy))),
            Err(fault) => (0, Space::Refused(fault), None),
        };
        Self { address, run: Run::bytes(0, self.len()), space, is_borrowed: false, _copy }
    }

    /// Fills `packed` with its first bytes, and waits for that.
    pub(crate) fn pack(&self, packed: &mut [u8]) -> Result<(), Fault> {
        self.pack_from(0, packed)
    }

    /// The same from byte `at` on.
    pub(crate) fn pack_from(&self, at: usize, packed: &mut [u8]) -> Result<(), Fault> {
        if !self.is_on_device() {
            return self.copy(Direction::Out, at, packed.into()).map(drop);
        }
        let (len, step) = (packed.len(), self.piece_len());
        let (mut starts, mut ahead) = ((0..len).step_by(step), VecDeque::new());
        for into in packed.chunks_mut(step) {
            for start in starts.by_ref().take(2 - ahead.len()) {
                ahead.push_back(self.start_packing(at + start, step.min(len - start))?);
            }
            let mut piece = ahead.pop_front().expect("each chunk has a piece");
            piece.wait()?;
            into.copy_from_slice(piece.region().bytes());
        }
        Ok(())
    }

    /// Shows its packed bytes from `at` on, [`SMALL`] of them at most. It must be the host's.
    #[inline]
    pub(crate) fn with_packed<R>(&self, at: usize, show: impl FnOnce(&[u8]) -> R) -> R {
        assert!(!self.is_on_device());
        let mut room = MaybeUninit::<[u8; SMALL]>::uninit();
        let start = NonNull::from(&mut room).cast();
        let packed = NonNull::slice_from_raw_parts(start, SMALL.min(self.len() - at));
        self.copy_on_host(Direction::Out, at, packed);
        // SAFETY: a walk visits every byte of its range, so all of these have been written.
        show(unsafe { packed.as_ref() })
    }

    /// Overwrites its first bytes, and waits for that.
    pub(crate) fn unpack(&self, packed: &[u8]) -> Result<(), Fault> {
        self.unpack_from(0, packed)
    }

    /// The same from byte `at` on.
    pub(crate) fn unpack_from(&self, at: usize, packed: &[u8]) -> Result<(), Fault> {
        if !self.is_on_device() {
            return self.copy(Direction::In, at, packed.into()).map(drop);
        }
        let (step, mut last) = (self.piece_len(), None);
        for (from, start) in packed.chunks(step).zip((at..).step_by(step)) {
            let mut piece = self.piece(start, from.len());
            piece.region().fill(from);
            self.start_unpacking(&mut piece)?;
            last.replace(piece).map_or(Ok(()), |mut earlier| earlier.wait())?;
        }
        last.map_or(Ok(()), |mut piece| piece.wait())
    }

    /// Room for some of its bytes.
    pub(crate) fn piece(&self, offset: usize, len: usize) -> Piece {
        let pinned = match &self.space {
            Space::Device(device) if len <= PINNED_BLOCK => device.pinned(),
            _ => None,
        };
        let pageable =
            || Room::Pageable(Block::pooled(len, 1).expect("there is memory for a piece"));
        Piece { copies: None, room: pinned.map_or_else(pageable, Room::Pinned), offset, len }
    }

    /// Some of its bytes as they lie, if they are the host's.
    pub(crate) fn in_place(&self, offset: usize, len: usize) -> Option<Piece> {
        (!self.is_on_device()).then(|| Piece {
            copies: None,
            room: Room::InPlace(self.clone()),
            offset,
            len,
        })
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.is_borrowed
    }

    pub(crate) fn start_packing(&self, offset: usize, len: usize) -> Result<Piece, Fault> {
        let mut piece = self.piece(offset, len);
        piece.copies = self.copy(Direction::Out, offset, piece.bytes().into())?;
        Ok(piece)
    }

    pub(crate) fn start_unpacking(&self, piece: &mut Piece) -> Result<(), Fault> {
        piece.copies = self.copy(Direction::In, piece.offset, piece.bytes().into())?;
        Ok(())
    }

    /// What lets another process of this host copy it, if the driver allows that.
    pub(crate) fn export(&self) -> Option<Export> {
        let Space::Device(device) = &self.space else { return None };
        let address = self.address.wrapping_add_signed(self.run.offset);
        (!self.is_borrowed && self.run.is_contiguous()).then(|| device.export(address))?
    }

    /// Starts overwriting its first bytes with another process's, if the driver allows that. The
    /// piece holds no bytes.
    pub(crate) fn start_importing(&self, export: &Export, len: usize) -> Option<Piece> {
        let Space::Device(device) = &self.space else { return None };
        let (mut copies, from) = device.begin_import(export, len).ok()?;
        self.run.walk_freely(0..len, &mut |rows| {
            let (scattered, packed) = self.ends(rows, from);
            // SAFETY: the constructor's contract, and the import holds `len` bytes.
            unsafe { copies.add(packed, scattered, rows.len, rows.count) }
        });
        let room = Room::Pageable(Block::zeroed(0, 1)?);
        Some(Piece { copies: Some(copies.finish().ok()?), room, offset: 0, len: 0 })
    }

    fn ends(&self, rows: Rows, packed: usize) -> (Lines, Lines) {
        let scattered =
            Lines { start: self.address.wrapping_add_signed(rows.offset), pitch: rows.stride };
        (scattered, Lines { start: packed + rows.at, pitch: rows.pitch as isize })
    }

    /// `packed` is written only on the way out, and must outlive the copies that are returned.
    fn copy(
        &self,
        direction: Direction,
        offset: usize,
        packed: NonNull<[u8]>,
    ) -> Result<Option<Copies>, Fault> {
        self.check()?;
        let Space::Device(device) = &self.space else {
            self.copy_on_host(direction, offset, packed);
            return Ok(None);
        };
        let mut copies = device.begin_copies(direction)?;
        self.walk(direction, offset, packed, |(from, to), rows| {
            // SAFETY: as on the host, and dropping the copies waits for them.
            unsafe { copies.add(from, to, rows.len, rows.count) }
        });
        copies.finish().map(Some)
    }

    fn copy_on_host(&self, direction: Direction, offset: usize, packed: NonNull<[u8]>) {
        let is_cold = self.len() > LONGEST_CACHED;
        self.walk(direction, offset, packed, |ends, rows| {
            // SAFETY: the constructor's contract, and the rows lie within `packed`.
            unsafe { copy_rows(ends, rows, direction, is_cold) }
        });
    }

    /// Visits the rows of a copy, each with where it comes from and where it goes.
    #[inline(always)]
    fn walk(
        &self,
        direction: Direction,
        offset: usize,
        packed: NonNull<[u8]>,
        mut visit: impl FnMut((Lines, Lines), Rows),
    ) {
        let range = offset..offset + packed.len();
        assert!(range.end <= self.len(), "packed bytes lie within their message");
        let packed = packed.as_ptr().expose_provenance();
        self.run.walk_freely(range, &mut |rows| match (self.ends(rows, packed), direction) {
            ((scattered, packed), Direction::Out) => visit((scattered, packed), rows),
            ((scattered, packed), Direction::In) => visit((packed, scattered), rows),
        });
    }
}

impl Piece {
    pub fn len(&self) -> usize {
        self.len
    }

    fn bytes(&mut self) -> &mut [u8] {
        match &mut self.room {
            Room::Pageable(block) => &mut block.bytes()[..self.len],
            Room::Pinned(pinned) => &mut pinned.bytes()[..self.len],
            Room::InPlace(_) => &mut [],
        }
    }

    /// Its bytes, for whoever keeps it. No copy may be under way.
    pub fn region(&mut self) -> Region {
        assert!(self.copies.is_none());
        // SAFETY: moving a piece leaves its bytes in place.
        unsafe { Region::writing(self.bytes()) }
    }

    /// Packs or unpacks from byte `at` on, if it has no room of its own.
    ///
    /// # Safety
    /// `packed` is valid for that.
    pub(super) unsafe fn copy_in_place(
        &self,
        direction: Direction,
        at: usize,
        packed: NonNull<[u8]>,
    ) -> bool {
        let Room::InPlace(staged) = &self.room else { return false };
        assert!(at + packed.len() <= self.len);
        staged.copy(direction, self.offset + at, packed).is_ok()
    }

    /// The result of its copy, once that has ended.
    pub fn poll(&mut self) -> Option<Result<(), Fault>> {
        let result = self.copies.as_mut().map_or(Some(Ok(())), Copies::poll)?;
        self.copies = None;
        Some(result)
    }

    fn wait(&mut self) -> Result<(), Fault> {
        self.copies.take().map_or(Ok(()), Copies::wait)
    }
}

/// What is left of an eager payload in the host's memory with gaps, for a transport that copies between
/// that and its own memory.
#[doc(hidden)]
#[derive(Debug)]
pub struct Gapped<'a> {
    staged: &'a Staged,
    range: Range<usize>,
}

impl<'a> Gapped<'a> {
    pub(crate) fn new(staged: &'a Staged, range: Range<usize>) -> Self {
        assert!(!staged.is_on_device());
        Self { staged, range }
    }

    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// Copies its next bytes out.
    ///
    /// # Safety
    /// `into` is valid for writes.
    pub unsafe fn pack(&mut self, into: NonNull<[u8]>) {
        self.staged.copy_on_host(Direction::Out, self.advance(into.len()), into);
    }

    /// Overwrites its next bytes.
    ///
    /// # Safety
    /// `from` is valid for reads, and this came from an inbox.
    pub unsafe fn unpack(&mut self, from: NonNull<[u8]>) {
        self.staged.copy_on_host(Direction::In, self.advance(from.len()), from);
    }

    fn advance(&mut self, len: usize) -> usize {
        assert!(len <= self.size());
        self.range.start += len;
        self.range.start - len
    }
}

/// A [`Staged`] on loan to the engine for the length of one operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StagedLoan(NonNull<Staged>);

// SAFETY: it is a shared reference, and `Staged` is `Sync`.
unsafe impl Send for StagedLoan {}

impl StagedLoan {
    /// # Safety
    /// It stays in place for as long as the loan is used.
    pub unsafe fn new(staged: &Staged) -> Self {
        Self(staged.into())
    }
}

impl Deref for StagedLoan {
    type Target = Staged;

    fn deref(&self) -> &Staged {
        // SAFETY: the constructor's contract.
        unsafe { self.0.as_ref() }
    }
}
