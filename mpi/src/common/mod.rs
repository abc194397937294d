//! What communicators, windows, datatypes and sessions all have: a name, attributes, hints and an
//! error handler.

pub mod attribute;
pub mod hints;
pub mod session;

use std::sync::Mutex;

use crate::error::handler::Handler;
use crate::prelude::*;
use attribute::Attributes;
use hints::Hints;

/// The bits of a handle that give its kind. They equal the kind's null handle.
pub const KIND: c_int = 0x3c00_0000;

pub struct Common {
    pub attributes: Attributes,
    /// What the program has attached for buffered sends. It is never written.
    pub buffer: Mutex<Option<(Address, usize)>>,
    pub handler: Mutex<Handler>,
    pub hints: Hints,
    pub name: Mutex<Vec<u8>>,
}

impl Common {
    pub fn named(name: &str) -> Self {
        let (handler, name) = (Mutex::new(Handler::FATAL), Mutex::new(name.into()));
        let (attributes, buffer, hints) = Default::default();
        Self { attributes, buffer, handler, hints, name }
    }

    /// For an object made from this one, which inherits only its error handler.
    pub fn child(&self) -> Self {
        Self { handler: Mutex::new(*lock(&self.handler)), ..Self::default() }
    }
}

impl Default for Common {
    fn default() -> Self {
        Self::named("")
    }
}
