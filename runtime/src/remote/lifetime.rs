//! How long a rank's part of a window lives: until every rank, itself included, has released it.
//!
//! A rank releases a window when its handle is gone and its accesses have ended. One that leaves the
//! job or dies has released them all.

use std::sync::Arc;

use super::nic::NicSupport;
use super::part::Part;
use super::{Attached, Rma};
use crate::base::{Fault, Group, Map, Rank};
use crate::request::{Callback, OpId, Started};
use crate::wire::{Frame, RemoteFrame, Violation, WindowId};

pub(super) struct Exposed {
    pub part: Box<dyn Part>,
    /// What stands in for the part, in a dynamic window.
    pub attached: Option<Attached>,
    group: Arc<Group>,
    /// The peers that have not released it.
    pub users: Map<Rank, ()>,
    /// The handle, and each of this rank's accesses that is under way.
    pub holds: usize,
    /// The owners that this rank has written to since they were flushed, with the latest write.
    pub unflushed: Map<Rank, u64>,
    closing: Option<OpId>,
}

impl Exposed {
    /// Nothing if the access is refused.
    #[inline]
    pub fn find(
        &mut self,
        origin: Rank,
        start: usize,
        len: usize,
    ) -> Result<Option<&mut [u8]>, Violation> {
        if let Some(attached) = &mut self.attached {
            return Ok(attached.find(origin, start, len));
        }
        let bytes = self.part.bytes().get_mut(start..).and_then(|rest| rest.get_mut(..len));
        bytes.map(Some).ok_or("an access outside a window")
    }
}

impl super::Remote {
    /// Makes the window a dynamic one, if it was not.
    pub fn attached(&mut self, window: WindowId) -> Option<&mut Attached> {
        Some(self.windows.get_mut(&window)?.attached.get_or_insert_default())
    }

    /// If windows are being closed, the peers that have yet to release them.
    pub fn closing_awaits(&self) -> Option<impl Iterator<Item = Rank>> {
        let closing = self.windows.values().filter(|exposed| exposed.closing.is_some());
        closing.clone().next()?;
        Some(closing.flat_map(|exposed| exposed.users.keys().copied()))
    }
}

impl Rma<'_> {
    /// Starts serving a part, ahead of the collective that tells the other ranks of it.
    pub fn expose(
        &mut self,
        (window, group): (WindowId, &Arc<Group>),
        part: Box<dyn Part>,
        offer: &NicSupport,
    ) -> Result<WindowId, Fault> {
        self.port.membership.check_open()?;
        if self.remote.windows.contains_key(&window) {
            return Err(Fault::invalid(
                "two threads are making windows on one communicator at once",
            ));
        }
        self.remote.has_nic |= !offer.routes.is_empty();
        let active = group.peers().iter().filter(|&&peer| self.port.membership.is_active(peer));
        let exposed = Exposed {
            part,
            attached: None,
            group: group.clone(),
            users: active.map(|&peer| (peer, ())).collect(),
            holds: 1,
            unflushed: Map::default(),
            closing: None,
        };
        self.remote.windows.insert(window, exposed);
        Ok(window)
    }

    /// Gives up a window that could not be made. Other ranks may never have heard of it.
    pub fn withdraw_window(&mut self, window: WindowId) {
        self.drop_hold(window);
        self.remote.windows.remove(&window);
    }

    /// Drops the handle's hold. Returns an operation that ends with the part, unless that is gone.
    pub fn close_window(&mut self, window: WindowId, group: &Group) -> Started {
        let Some(exposed) = self.remote.windows.get_mut(&window) else {
            return self.port.membership.loss_in(group).map_or(Ok(None), Err);
        };
        let op = *exposed.closing.insert(self.port.operations.start());
        self.drop_hold(window);
        Ok(Some(op))
    }

    #[inline]
    pub fn drop_hold(&mut self, window: WindowId) {
        let Some(exposed) = self.remote.windows.get_mut(&window) else { return };
        exposed.holds -= 1;
        if exposed.holds > 0 {
            return;
        }
        // A goodbye says the same, and so does the control channel.
        if self.port.membership.is_active(self.port.rank) {
            let (group, own) = (exposed.group.clone(), self.port.rank);
            for &peer in group.peers().iter().filter(|&&peer| peer != own) {
                self.port.tell(peer, Frame::Remote(RemoteFrame::Release { window }));
            }
        }
        self.remove_user(window, self.port.rank);
    }

    pub(super) fn remove_user(&mut self, window: WindowId, peer: Rank) {
        let Some(exposed) = self.remote.windows.get_mut(&window) else { return };
        exposed.users.remove(&peer);
        if !exposed.users.is_empty() {
            return;
        }
        let Some(Exposed { mut part, group, closing, .. }) = self.remote.windows.remove(&window)
        else {
            return;
        };
        part.send_home();
        self.port.operations.callbacks.push(Callback::Release(Box::new(part)));
        if let Some(op) = closing {
            self.port.part_ended(op, self.port.membership.loss_in(&group).map_or(Ok(()), Err));
        }
    }
}
