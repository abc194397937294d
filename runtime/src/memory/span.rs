//! Stretches of a buffer on loan to a transport.
//!
//! A span can't be cloned, and its transfer does not end until it comes back. So a transport can
//! delay an operation, but never reach memory that was returned to the user.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use super::Region;

/// Bytes to send. They stay in place and unchanged until the source is handed back.
#[derive(Debug)]
pub struct Source(Span);

/// A place for arriving bytes. It stays in place until the sink is handed back.
#[derive(Debug)]
pub struct Sink(Span);

#[derive(Debug)]
struct Span {
    region: Region,
    ticket: Option<Ticket>,
    _owned: Vec<u8>,
}

/// Says which transfer a span belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    /// Simulations hold many engines, and one must not settle a transfer with another's span.
    pub engine: u64,
    pub transfer: usize,
}

impl Span {
    fn lent(region: Region, ticket: Ticket) -> Self {
        Self { region, ticket: Some(ticket), _owned: Vec::new() }
    }

    fn owning(mut bytes: Vec<u8>) -> Self {
        // SAFETY: the vector lives beside the region, and is only ever dropped.
        Self { region: unsafe { Region::writing(&mut bytes) }, ticket: None, _owned: bytes }
    }

    fn redeem(self, engine: u64) -> usize {
        let ticket = self.ticket.filter(|ticket| ticket.engine == engine);
        ticket.expect("a transport hands back only the spans that it was given").transfer
    }
}

impl Source {
    pub(crate) fn lent(region: Region, ticket: Ticket) -> Self {
        Self(Span::lent(region, ticket))
    }

    /// Ends the loan and returns the transfer.
    pub(crate) fn redeem(self, engine: u64) -> usize {
        self.0.redeem(engine)
    }
}

impl Sink {
    pub(crate) fn lent(region: Region, ticket: Ticket) -> Self {
        Self(Span::lent(region, ticket))
    }

    /// Ends the loan and returns the transfer.
    pub(crate) fn redeem(self, engine: u64) -> usize {
        self.0.redeem(engine)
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
        Self(Span::owning(bytes))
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
