//! Looking at a message before choosing its buffer, with no other task able to take it meanwhile.

use std::fmt;
use std::sync::Arc;

use super::point_to_point::{Filter, found_nothing, status, target};
use super::staging::Regions;
use super::{Communicator, Message, Request, Source, Status, TagFilter};
use crate::base::{Group, Rank, RecvData, Region, Result};
use crate::tagged::Wanted;

/// A message that no other receive or probe can see. Dropping the claim offers it to them again.
#[must_use = "dropping a claim gives its message back"]
pub struct Claim {
    communicator: Communicator,
    hideout: Arc<Group>,
    peer: Rank,
    status: Status,
}

impl Communicator {
    /// Like [`try_probe`](Self::try_probe), and reserves the message that it finds.
    pub fn try_claim(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Claim>> {
        let filter = Filter(source.into(), tag.into());
        let found = self.shared().test(
            |engine| {
                engine.protocol.port.membership.check_open()?;
                engine.protocol.receiver().set_aside(self.wanted(filter)?)
            },
            found_nothing,
        );
        Ok(found.map_err(|fault| fault.during("try_claim"))?.map(|(delivery, hideout)| Claim {
            communicator: self.clone(),
            hideout,
            peer: delivery.peer,
            status: status(self.group(), &Some(delivery), 1),
        }))
    }
}

impl Claim {
    /// Describes the message. Its length is in bytes.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Like [`Communicator::recv_into`], for this message.
    pub fn recv_into<B: RecvData + 'static>(self, buffer: B) -> Request<Message<B>> {
        let post = |lent: Regions| {
            self.communicator.shared().call_moving(lent.len(), |engine| {
                engine.protocol.port.membership.check_open()?;
                engine.protocol.receiver().receive(self.wanted(), target::<B>(lent))
            })
        };
        let into = |output| Regions {
            input: Region::EMPTY,
            output,
            staged_input: None,
            staged_output: None,
        };
        self.communicator.receive_owned(buffer, |output| post(into(output)), post)
    }

    fn wanted(&self) -> Wanted<'_> {
        Wanted { group: &self.hideout, peer: Some(self.peer), tag: Some(self.status.tag) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.communicator
            .shared()
            .call(|engine| engine.protocol.receiver().put_back(self.wanted()));
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claim").field(&self.status).finish()
    }
}
