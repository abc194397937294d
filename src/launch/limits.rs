//! A job's limits: its timeout, and whether a death ends it.

use std::time::Duration;

use super::Job;

/// The status of a job that ran out of time, as with `timeout(1)`.
pub(super) const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    pub keep_going: bool,
    pub timeout: Option<Duration>,
}

impl Job {
    /// Lets the other ranks run on when one dies, so that they can
    /// [`shrink`](crate::Communicator::shrink). Each death is printed as it happens. It fails the
    /// job only if no later `agree` or `shrink` leaves that rank out.
    pub fn keep_going(mut self, keep_going: bool) -> Self {
        self.limits.keep_going = keep_going;
        self
    }

    /// Ends the job this long after its ranks start, with status 124. First it prints what each
    /// rank is waiting for, as it does whenever this process gets `SIGUSR1`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = Some(timeout);
        self
    }
}
