//! Stretches of a buffer on loan to a transport.
//!
//! A span can't be cloned, and its transfer does not end until it comes back. So a transport can
//! delay an operation, but never reach memory that was returned to the user. Where the memory would
//! go all the same, because the transport panics or the engine is dropped, the process aborts.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Piece, Region};
use crate::base::cuda::Direction;

const WRONG_SPAN: &str = "a transport must hand back the source or sink that it was given";

/// Bytes to send. They stay in place and unchanged until the source is handed back.
#[derive(Debug)]
pub struct Source(Span);

/// A place for arriving bytes. It stays in place until the sink is handed back.
#[derive(Debug)]
pub struct Sink(Span, bool, Option<Region>);

impl Sink {
    /// Whether its bytes come with no grant. The sender then waits for nothing, so a transport may
    /// let a sleeper sleep on until later sinks are full too.
    pub fn is_ungranted(&self) -> bool {
        self.1
    }

    pub(crate) fn ungranted(self) -> Self {
        Self(self.0, true, None)
    }

    pub(crate) fn within(self, message: Region) -> Self {
        Self(self.0, self.1, Some(message))
    }

    /// Where its whole message goes, if that is one stretch. Its pieces are asked for in order.
    #[doc(hidden)]
    pub fn message(&self) -> Option<*const [u8]> {
        self.2.map(Region::as_ptr)
    }
}

/// For transports that [pack](crate::transport::Transport::packs), whose spans may show no bytes.
#[doc(hidden)]
impl Source {
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Copies from byte `at` on, unless it shows its bytes.
    ///
    /// # Safety
    /// `into` is valid for writes.
    pub unsafe fn pack(&self, at: usize, into: NonNull<[u8]>) -> bool {
        // SAFETY: the caller's promise.
        self.0
            .piece
            .as_ref()
            .is_some_and(|piece| unsafe { piece.copy_in_place(Direction::Out, at, into) })
    }
}

#[doc(hidden)]
impl Sink {
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The mirror of [`Source::pack`].
    ///
    /// # Safety
    /// `from` is valid for reads.
    pub unsafe fn unpack(&mut self, at: usize, from: NonNull<[u8]>) -> bool {
        // SAFETY: the caller's promise.
        self.0
            .piece
            .as_ref()
            .is_some_and(|piece| unsafe { piece.copy_in_place(Direction::In, at, from) })
    }
}

#[derive(Debug)]
struct Span {
    region: Region,
    ticket: Option<Ticket>,
    _owned: Vec<u8>,
    /// Holds the region, for a staged transfer.
    piece: Option<Box<Piece>>,
}

/// Says whose a span is, and which transfer it belongs to.
#[derive(Debug)]
struct Ticket {
    lender: Arc<()>,
    transfer: usize,
}

impl Span {
    #[inline]
    fn size(&self) -> usize {
        self.piece.as_ref().map_or(self.region.len(), |piece| piece.len())
    }

    fn owning(mut bytes: Vec<u8>) -> Self {
        // SAFETY: the vector lives beside the region, and is only ever dropped.
        let region = unsafe { Region::writing(&mut bytes) };
        Self { region, ticket: None, _owned: bytes, piece: None }
    }
}

/// Makes spans and takes them back. It panics at one that it did not make, since the transport
/// could then still hold the real one.
#[derive(Default)]
pub(crate) struct Lender(Arc<()>);

impl Lender {
    pub fn source(&self, region: Region, transfer: usize) -> Source {
        Source(self.span(region, transfer))
    }

    pub fn sink(&self, region: Region, transfer: usize) -> Sink {
        Sink(self.span(region, transfer), false, None)
    }

    pub fn staged_source(&self, mut piece: Piece, transfer: usize) -> Source {
        let span = self.span(piece.region(), transfer);
        Source(Span { piece: Some(Box::new(piece)), ..span })
    }

    pub fn staged_sink(&self, piece: Piece, transfer: usize) -> Sink {
        Sink(self.staged_source(piece, transfer).0, false, None)
    }

    fn span(&self, region: Region, transfer: usize) -> Span {
        Span { region, ticket: self.ticket(transfer), _owned: Vec::new(), piece: None }
    }

    /// A source that holds a copy of the bytes.
    pub fn copy(&self, bytes: &[u8], transfer: usize) -> Source {
        Source(Span { ticket: self.ticket(transfer), ..Span::owning(bytes.to_vec()) })
    }

    /// Offers a source to `take`, which may refuse by returning that very source.
    pub fn offer<T>(
        &self,
        region: Region,
        transfer: usize,
        take: impl FnOnce(Source) -> Result<T, Source>,
    ) -> Option<T> {
        let check = |refused| assert!(self.redeem_source(refused) == transfer, "{WRONG_SPAN}");
        take(self.source(region, transfer)).map_err(check).ok()
    }

    /// Ends the loan and returns the transfer.
    pub fn redeem_source(&self, source: Source) -> usize {
        self.redeem(source.0)
    }

    /// Ends the loan and returns the transfer.
    pub fn redeem_sink(&self, sink: Sink) -> usize {
        self.redeem(sink.0)
    }

    /// The same, with the piece of a staged sink.
    pub fn redeem_staged_sink(&self, mut sink: Sink) -> (usize, Option<Box<Piece>>) {
        let piece = sink.0.piece.take();
        (self.redeem(sink.0), piece)
    }

    /// Whether any of its spans still exists.
    pub fn has_spans_out(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_none()
    }

    fn ticket(&self, transfer: usize) -> Option<Ticket> {
        Some(Ticket { lender: self.0.clone(), transfer })
    }

    fn redeem(&self, span: Span) -> usize {
        span.ticket
            .filter(|ticket| Arc::ptr_eq(&ticket.lender, &self.0))
            .expect(WRONG_SPAN)
            .transfer
    }
}

/// For testing a transport without an engine.
impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Span::owning(bytes))
    }
}

/// For testing a transport without an engine.
impl From<Vec<u8>> for Sink {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Span::owning(bytes), false, None)
    }
}

impl Deref for Source {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.region.bytes()
    }
}

impl Deref for Sink {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.region.bytes()
    }
}

impl DerefMut for Sink {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.region.bytes_mut()
    }
}
