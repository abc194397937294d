//! The peer that a polling caller is in conversation with.
//!
//! Its priority socket leaves the poller and is read directly. That saves the receiver a system
//! call on each message, and the sender's kernel the poller's bookkeeping.

use std::io;

use rankwire_runtime::Rank;
use rankwire_runtime::os::Interest;

use super::{Connection, Lane, Tcp, Token};

/// Reads in a row from one peer that start a conversation. Starting and ending one cost two calls.
const STREAK: u32 = 8;

#[derive(Default)]
pub(super) struct Conversation {
    speaker: Rank,
    streak: u32,
}

impl Conversation {
    #[inline]
    pub fn partner(&self) -> Option<Rank> {
        (self.streak == STREAK).then_some(self.speaker)
    }
}

impl Tcp {
    /// Notes that the poller has brought something from this peer.
    pub(super) fn note_speaker(&mut self, peer: Rank) -> io::Result<()> {
        if self.conversation.speaker != peer {
            self.end_conversation();
            self.conversation.speaker = peer;
        }
        let Some(link) = &self.links[peer] else { return Ok(()) };
        if let Connection::Open { socket, interest: Interest::READ } =
            &link.connections[Lane::Priority as usize]
        {
            self.conversation.streak += 1;
            if self.conversation.streak == STREAK {
                self.poller.remove(socket)?;
            }
        }
        Ok(())
    }

    /// Puts every socket back in the poller.
    #[inline]
    pub(super) fn end_conversation(&mut self) {
        let Some(peer) = std::mem::take(&mut self.conversation).partner() else { return };
        let Some(link) = &self.links[peer] else { return };
        if let Connection::Open { socket, interest } = &link.connections[Lane::Priority as usize] {
            let result =
                self.poller.add(socket, Token::Peer(peer, Lane::Priority).pack(), *interest);
            self.check(peer, result);
        }
    }
}
