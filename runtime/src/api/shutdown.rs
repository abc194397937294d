//! Leaving the job in good order.

use super::{Communicator, Request};

impl Communicator {
    /// Ends this rank's part in the job, for all communicators and clones.
    ///
    /// It finishes what has been started, and completes when every rank has shut down, left or died.
    /// It fails if a rank has died and no [`agree`](Self::agree) or [`shrink`](Self::shrink) has
    /// left it out since and its death was not acknowledged,
    /// if an operation failed after its request was dropped, or if a peer never
    /// called a collective that this rank did. Messages that this rank never received are discarded,
    /// with one warning.
    ///
    /// On a [`duplicate`](Self::duplicate), or what was made from one, it only drops this handle, for as
    /// long as the world or another of its descendants is in use. So a library can't end its host.
    ///
    /// A rank that ends without this call still delivers what it has sent, but learns of no failure.
    /// In `select!`, the shutdown goes on.
    pub fn shutdown(self) -> Request<()> {
        let ends_rank = !self.is_guest();
        self.start(
            "shutdown",
            |engine| Ok(ends_rank.then(|| engine.protocol.shutdown())),
            |_, _| Ok(()),
        )
    }
}
