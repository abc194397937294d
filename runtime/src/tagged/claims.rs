//! Setting a message aside, so that only one later receive can take it.
//!
//! It stays among the unexpected messages, and so within their limit, but under a context of its
//! own that no communicator has.

use std::sync::Arc;

use super::{Receiver, Wanted};
use crate::base::{Fault, Group};
use crate::matching::Pattern;
use crate::request::Delivery;

impl Receiver<'_> {
    /// Hides the earliest wanted message. Returns it, and a group in which it is the only one.
    pub fn set_aside(
        &mut self,
        wanted: Wanted<'_>,
    ) -> Result<Option<(Delivery, Arc<Group>)>, Fault> {
        let Some(found) = self.peek(wanted)? else { return Ok(None) };
        let (peer, tag) = (Some(found.peer), Some(found.tag));
        let place = Pattern::new(wanted.group.context, peer, tag);
        let (key, _) = self.queues.unexpected.find(place).expect("it was just seen");
        let arrival = self.queues.unexpected.remove(key);
        // Communicators' contexts count up from zero.
        let context = u64::MAX - self.port.next_order();
        self.queues.unexpected.insert(Pattern::new(context, peer, tag), arrival.order, arrival);
        Ok(Some((found, Arc::new(Group::new(context, 0, [self.port.rank].into())))))
    }

    /// Offers a hidden message to every receive again, unless it has been taken.
    pub fn put_back(&mut self, Wanted { group, peer, tag }: Wanted<'_>) {
        if let Some((key, _)) = self.queues.unexpected.find(Pattern::new(group.context, peer, tag))
        {
            let arrival = self.queues.unexpected.remove(key);
            self.on_arrival(arrival);
        }
    }
}
