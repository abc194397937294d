//! For the MPI library only: windows whose memory comes and goes.
#![allow(unsafe_code)]

use super::Window;
use crate::base::Foreign;
use crate::remote::Attached;

impl Window<u8, Foreign<u8>> {
    /// Has offsets mean addresses in attached memory. All parts must be empty, and every rank must have called
    /// this before any makes an access.
    #[doc(hidden)]
    pub fn into_dynamic(mut self) -> Self {
        self.with_attached(|_| true);
        self.entries.iter_mut().for_each(|entry| entry.len = isize::MAX as usize);
        self
    }

    /// Returns false if the bytes overlap others that are attached.
    ///
    /// # Safety
    /// They are writable, and stay so until they are detached or the window has been closed.
    #[doc(hidden)]
    pub unsafe fn attach(&self, start: *mut u8, len: usize) -> bool {
        let start = start.expose_provenance();
        // SAFETY: the caller's promise.
        self.with_attached(|attached| unsafe { attached.attach(start, start + len) })
    }

    /// Returns false if nothing was attached there.
    #[doc(hidden)]
    pub fn detach(&self, start: *mut u8) -> bool {
        self.with_attached(|attached| attached.detach(start.addr()))
    }

    fn with_attached(&self, change: impl FnOnce(&mut Attached) -> bool) -> bool {
        let shared = self.hold.communicator.shared();
        shared.call(|engine| engine.protocol.rma().remote.attached(self.id()).is_some_and(change))
    }
}
