//! Reading and writing open connections, a bounded amount at a time.

use std::io::{self, IoSlice};

use rankwire_runtime::Rank;
use rankwire_runtime::os::{Interest, Ready};
use rankwire_runtime::transport::Inbox;

use super::connection::Connection;
use super::link::{Rail, TcpLink};
use super::socket::{self, TURN_BYTES};
use super::{End, Lane, Tcp, Token, kernel};

impl Tcp {
    pub(super) fn serve(
        &mut self,
        peer: Rank,
        lane: Lane,
        ready: Ready,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        match lane {
            _ if !ready.read && !ready.broken => {}
            Lane::Priority => {
                self.read_priority(peer, inbox)?;
                self.note_readable(peer)?;
            }
            Lane::Bulk(rail) if self.read_bulk(peer, rail, inbox)? => {}
            Lane::Bulk(_) if ready.broken => return Err(io::ErrorKind::ConnectionReset.into()),
            // Whatever it is must wait for a sink, without waking us meanwhile.
            Lane::Bulk(_) => self.watch(peer, lane, |interest| interest.read = false)?,
        }
        if ready.write { self.serve_output(peer, lane, inbox) } else { Ok(()) }
    }

    /// Continues once a connection has room.
    pub(super) fn serve_output(
        &mut self,
        peer: Rank,
        lane: Lane,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        if let Lane::Bulk(rail) = lane {
            return self.write_bulk(peer, rail, inbox);
        }
        if std::mem::take(&mut self.link(peer).owes_writable) {
            inbox.writable(peer);
        }
        self.watch(peer, lane, |interest| interest.write = false)
    }

    #[inline]
    pub(super) fn write_priority(
        &mut self,
        peer: Rank,
        parts: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        let written = match &self.link(peer).priority.connection {
            Connection::Open { socket, .. } => socket::write(socket, parts)?,
            _ => 0,
        };
        self.repairs.watch(peer, Lane::Priority, End::Sending);
        if written < parts.iter().map(|part| part.len()).sum() {
            self.end_busy_poll();
            self.link(peer).owes_writable = true;
            self.ensure_dialled(peer, Lane::Priority)?;
            self.watch(peer, Lane::Priority, |interest| interest.write = true)?;
        }
        Ok(written)
    }

    /// Returns whether anything had arrived.
    #[inline]
    pub(super) fn read_priority(&mut self, peer: Rank, inbox: &mut dyn Inbox) -> io::Result<bool> {
        let Some(socket) = self.links[peer].as_ref().and_then(|it| it.priority.connection.socket())
        else {
            return Ok(false);
        };
        let mut total = 0;
        while total < TURN_BYTES {
            let (count, room) = match inbox.priority_target(peer) {
                Some(target) if target.len() >= self.buffer.len() / 4 => {
                    let (count, room) = (socket::read(socket, target)?, target.len());
                    inbox.priority_filled(peer, count);
                    // The receive is complete, and its caller should not wait for one more read.
                    (count, room + 1)
                }
                _ => {
                    let count = socket::read(socket, &mut self.buffer)?;
                    if count > 0 {
                        inbox.priority(peer, &self.buffer[..count]);
                    }
                    (count, self.buffer.len())
                }
            };
            total += count;
            if count < room {
                break;
            }
        }
        if total > 0 && inbox.priority_target(peer).is_some() {
            self.repairs.watch(peer, Lane::Priority, End::Receiving);
        }
        Ok(total > 0)
    }

    /// Returns false if there is no sink to read into.
    fn read_bulk(&mut self, peer: Rank, rail: u8, inbox: &mut dyn Inbox) -> io::Result<bool> {
        let Some(link) = self.links[peer].as_deref_mut() else { return Ok(false) };
        let (is_striped, TcpLink { rails, sinks, .. }) = (link.is_striped(), link);
        let Rail { bulk, reader, .. } = &mut rails[usize::from(rail)];
        let Some(socket) = bulk.connection.socket().filter(|_| reader.can_read(sinks)) else {
            return Ok(false);
        };
        let has_ended = reader.read(socket, sinks, |sink| {
            self.spans -= 1;
            inbox.received(peer, sink);
        })?;
        if has_ended && is_striped {
            kernel::ack_now(socket);
        }
        reader.set_low_water(socket, sinks, (self.woken, is_striped)).map(|()| true)
    }

    /// Gives new sources to the rails, and serves each of those.
    pub(super) fn move_bulk(&mut self, peer: Rank, inbox: &mut dyn Inbox) -> io::Result<()> {
        let link = self.link(peer);
        link.deal();
        (0..link.rails.len() as u8).try_for_each(|rail| self.write_bulk(peer, rail, inbox))
    }

    /// Also opens the connection, and watches it, as the sources and sinks require.
    fn write_bulk(&mut self, peer: Rank, rail: u8, inbox: &mut dyn Inbox) -> io::Result<()> {
        let Some(link) = self.links[peer].as_deref_mut() else { return Ok(()) };
        let (is_striped, TcpLink { rails, sources, sinks, .. }) = (link.is_striped(), link);
        let (Rail { bulk, reader, writer, .. }, lane) =
            (&mut rails[usize::from(rail)], Lane::Bulk(rail));
        let Some(socket) = bulk.connection.socket() else { return self.ensure_dialled(peer, lane) };
        if !writer.records.is_empty() {
            self.repairs.watch(peer, lane, End::Sending);
        }
        let write = writer.write(socket, sources, |source| {
            self.spans -= 1;
            inbox.sent(peer, source);
        })?;
        if !write && !writer.records.is_empty() && !self.unfinished.contains(&peer) {
            self.unfinished.push(peer);
        }
        reader.set_low_water(socket, sinks, (self.woken || self.sleeping, is_striped))?;
        let read = reader.can_read(sinks);
        self.watch(peer, lane, |interest| {
            *interest = Interest { read: interest.read || read, write }
        })
    }

    fn watch(
        &mut self,
        peer: Rank,
        lane: Lane,
        change: impl FnOnce(&mut Interest),
    ) -> io::Result<()> {
        let connection = self.links[peer].as_mut().map(|link| &mut link.channel(lane).connection);
        let Some(Connection::Open { socket, interest }) = connection else { return Ok(()) };
        let before = *interest;
        change(interest);
        if *interest == before {
            return Ok(());
        }
        self.poller.modify(socket, Token::Peer(peer, lane).pack(), *interest)
    }
}
