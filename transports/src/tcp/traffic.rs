//! Reading and writing open connections, a bounded amount at a time.

use std::io::{self, IoSlice};

use rankwire_runtime::Rank;
use rankwire_runtime::os::{Interest, Ready};
use rankwire_runtime::transport::Inbox;

use super::socket::{self, TURN_BYTES};
use super::{Connection, End, Lane, Tcp, TcpLink, Token};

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
            Lane::Bulk if !self.link(peer).reader.sinks.is_empty() => {
                self.read_bulk(peer, inbox)?
            }
            Lane::Bulk if ready.broken => return Err(io::ErrorKind::ConnectionReset.into()),
            // Whatever it is must wait for a sink, without waking us meanwhile.
            Lane::Bulk => self.watch(peer, lane, |interest| interest.read = false)?,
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
        if lane == Lane::Bulk {
            return self.write_bulk(peer, inbox);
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
        let written = match &self.link(peer).connections[Lane::Priority as usize] {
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
        let Some(TcpLink { connections: [Connection::Open { socket, .. }, _], .. }) =
            self.links[peer].as_deref()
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

    fn read_bulk(&mut self, peer: Rank, inbox: &mut dyn Inbox) -> io::Result<()> {
        let Some(TcpLink { connections: [_, Connection::Open { socket, .. }], reader, .. }) =
            self.links[peer].as_deref_mut()
        else {
            return Ok(());
        };
        reader.read(socket, |sink| {
            self.spans -= 1;
            inbox.received(peer, sink);
        })?;
        reader.set_low_water(socket, self.woken)
    }

    /// Also opens the lane, and watches it, as its sources and sinks require.
    pub(super) fn write_bulk(&mut self, peer: Rank, inbox: &mut dyn Inbox) -> io::Result<()> {
        let Some(TcpLink {
            connections: [_, Connection::Open { socket, .. }], reader, writer, ..
        }) = self.links[peer].as_deref_mut()
        else {
            return self.ensure_dialled(peer, Lane::Bulk);
        };
        if !writer.sources.is_empty() {
            self.repairs.watch(peer, Lane::Bulk, End::Sending);
        }
        let write = writer.write(socket, |source| {
            self.spans -= 1;
            inbox.sent(peer, source);
        })?;
        if !write && !writer.sources.is_empty() && !self.unfinished.contains(&peer) {
            self.unfinished.push(peer);
        }
        reader.set_low_water(socket, self.woken || self.sleeping)?;
        let read = !reader.sinks.is_empty();
        self.watch(peer, Lane::Bulk, |interest| {
            *interest = Interest { read: interest.read || read, write }
        })
    }

    fn watch(
        &mut self,
        peer: Rank,
        lane: Lane,
        change: impl FnOnce(&mut Interest),
    ) -> io::Result<()> {
        let connection = self.links[peer].as_mut().map(|link| &mut link.connections[lane as usize]);
        let Some(Connection::Open { socket, interest }) = connection else { return Ok(()) };
        let before = *interest;
        change(interest);
        if *interest == before {
            return Ok(());
        }
        self.poller.modify(socket, Token::Peer(peer, lane).pack(), *interest)
    }
}
