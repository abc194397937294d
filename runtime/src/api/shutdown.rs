//! Leaving the job in good order.

use super::{Communicator, Request};

impl Communicator {
    /// Ends this rank's part in the job, for all communicators and clones.
    ///
    /// It finishes what has been started, and completes when every rank has shut down, left or died.
    /// It fails if a rank has died and no [`agree`](Self::agree) or [`shrink`](Self::shrink) has
    /// left it out since, if an operation failed after its request was dropped, or if a peer never
    /// called a collective that this rank did. Messages that this rank never received are discarded,
    /// with one warning.
    ///
    /// A rank that ends without this call still delivers what it has sent, but learns of no failure.
    /// In `select!`, the shutdown goes on.
    pub fn shutdown(self) -> Request<()> {
        self.start("shutdown", |engine| Ok(Some(engine.protocol.shutdown())), |_, _| Ok(()))
    }
}
