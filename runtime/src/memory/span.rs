//! Stretches of a buffer on loan to a transport.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

/// Bytes to send. They stay in place and unchanged until the source is handed back.
#[derive(Debug)]
pub struct Source(Vec<u8>);

/// A place for arriving bytes. It stays in place until the sink is handed back.
#[derive(Debug)]
pub struct Sink(Vec<u8>);

/// For testing a transport without an engine.
impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

/// For testing a transport without an engine.
impl From<Vec<u8>> for Sink {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

impl Deref for Source {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for Sink {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Sink {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
