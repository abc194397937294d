//! Accesses that a NIC does, with no work by the owner.
//!
//! Each access takes one of two *ways*: the NIC, or frames that the owner's engine serves. A get or
//! a put takes the NIC if that is how its owner is reached anyway. A NIC's atomics race with a
//! CPU's, so those on one part all take the same way, the owner's own and its neighbours' too.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::origin::{Action, Order};
use super::part::{Elements, Part};
use super::{Rma, Work};
use crate::base::{Group, Rank, RecvBuffer};
use crate::transport::{Access, Registrar, RemoteKey, TransportTable};
use crate::wire::WindowId;

/// Long enough to hide its registration, and four in flight fit a small limit on locked memory.
pub(super) const NIC_CHUNK: usize = 1 << 20;

/// What this rank's NIC can do for a new window.
#[derive(Default)]
pub(crate) struct NicSupport {
    /// Of this rank's part, if that is registered.
    pub key: Option<RemoteKey>,
    pub is_aligned: bool,
    pub has_atomics_for_all: bool,
    /// For each rank of the group, whether the NIC is how it is reached.
    pub routes: Vec<bool>,
}

/// An access, or a chunk of one, that the NIC has.
pub(super) struct Posted {
    owner: Rank,
    window: WindowId,
    /// None for a small put, which has completed for its caller and only holds its window.
    access: Option<usize>,
    /// None for a chunk.
    credits: Option<usize>,
}

impl NicSupport {
    /// With a registrar, if some rank of the group is reached through the NIC.
    pub fn of(
        transports: &mut TransportTable,
        group: &Group,
    ) -> (Self, Option<Arc<dyn Registrar>>) {
        let Some(route) = transports.nic_route() else { return Default::default() };
        let routes: Vec<_> =
            group.peers().iter().map(|&peer| transports.route(peer) == route).collect();
        let Some(nic) = transports.nic() else { return Default::default() };
        let has_atomics_for_all = group.peers().iter().all(|&peer| nic.has_atomics_for(peer));
        let registrar = routes.contains(&true).then(|| nic.registrar());
        (Self { has_atomics_for_all, routes, ..Self::default() }, registrar)
    }

    /// Not under the engine's lock, since it pins every page.
    pub fn register<B: RecvBuffer>(&mut self, registrar: &dyn Registrar, part: &mut Elements<B>) {
        let bytes = part.bytes();
        self.is_aligned = bytes.as_ptr().cast::<u64>().is_aligned();
        // SAFETY: a part's elements are plain, and stay in place for as long as its registration.
        let registered = (!bytes.is_empty()).then(|| unsafe { registrar.register(bytes) });
        (self.key, part.registration) = registered.flatten().unzip();
    }
}

impl Rma<'_> {
    /// Hands an order to the NIC with the next advance. A small one has credits.
    pub(super) fn post(
        &mut self,
        (owner, key): (Rank, RemoteKey),
        access: Option<usize>,
        order: Order,
        credits: Option<usize>,
    ) {
        let Order { action, at, memory, .. } = order;
        let is_copied = matches!(action, Action::Put) && credits.is_some();
        if is_copied && let Some(exposed) = self.remote.windows.get_mut(&at.window) {
            exposed.holds += 1;
        }
        let access = access.filter(|_| !is_copied);
        let number =
            self.remote.posted.insert(Posted { owner, window: at.window, access, credits });
        let lender = &self.remote.lender;
        let what = match action {
            Action::Get => Access::Get(lender.sink(memory, number)),
            Action::Put if is_copied => Access::Put(lender.copy(memory.bytes(), number)),
            Action::Put => Access::Put(lender.source(memory, number)),
            Action::Update(..) => unreachable!("an update has no key"),
            Action::Atomic(atomic) => Access::Atomic(atomic, lender.sink(memory, number)),
        };
        self.remote.work.push_back(Work::Post { owner, key, offset: at.offset, what, number });
    }

    pub fn on_accessed(&mut self, number: usize, returned: Access) {
        let lent_as = match returned {
            Access::Get(sink) | Access::Atomic(_, sink) => self.remote.lender.redeem_sink(sink),
            Access::Put(source) => self.remote.lender.redeem_source(source),
        };
        assert!(lent_as == number, "a transport must hand back an access under its own number");
        let Posted { owner, window, access, credits } = self.remote.posted.remove(number);
        let gone = self.port.membership.gone(owner);
        match (&gone, credits) {
            (Some(_), _) => {}
            (None, Some(credits)) => self.on_landed(owner, credits),
            (None, None) => {
                self.queues(owner).chunks_in_flight -= 1;
                self.remote.work.push_back(Work::StartChunks(owner));
            }
        }
        match access {
            Some(access) => self.end_part(access, owner, gone.map_or(Ok(()), Err)),
            None => self.drop_hold(window),
        }
    }
}
