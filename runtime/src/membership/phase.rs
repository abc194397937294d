//! How far this rank is on its own way out.

use super::Membership;
use crate::base::{ErrorKind, Fault};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    Open,
    Finishing,
    SayingGoodbye,
    Leaving,
    Done,
    /// The control channel has been told, so the process may end.
    Reported,
}

impl Membership {
    pub fn begin_leaving(&mut self) {
        (self.phase, self.has_trouble) = (Phase::Finishing, true);
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    #[inline(always)]
    pub fn check_open(&self) -> Result<(), Fault> {
        if self.is_open() { Ok(()) } else { Err(closed()) }
    }

    pub fn is_done(&self) -> bool {
        self.phase >= Phase::Done
    }

    /// False for a rank that is leaving without `shutdown`, which peers could otherwise keep for ever.
    pub fn serves_large_accesses(&self) -> bool {
        self.phase < Phase::SayingGoodbye || (self.is_shutting_down && !self.is_done())
    }
}

#[cold]
pub(crate) fn closed() -> Fault {
    Fault::new(ErrorKind::Closed, "this rank has shut down")
}
