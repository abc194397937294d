//! One peer's two lanes: what waits to enter a connection's streams, and where their bytes go.
//!
//! Each end opens two one-way streams, priority first. Bytes are copied in and out, so quinn never
//! holds a source or a sink, and the lanes exist before their connection does.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;

use bytes::Bytes;
use quinn_proto::{Connection, Dir, ReadError, Side, StreamId, WriteError};
use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, Source};

use crate::sinks::SinkQueue;

/// Priority bytes that may wait outside the connection: four eager messages.
const MAX_UNSENT: usize = 256 << 10;

const PRIORITY: u64 = 0;
const BULK: u64 = 1;

fn stream(sender: Side, lane: u64) -> StreamId {
    StreamId::new(sender, Dir::Uni, lane)
}

fn ended() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it ended one of its lanes")
}

#[derive(Default)]
pub struct Lanes {
    unsent: Vec<u8>,
    owes_writable: bool,
    pub sources: VecDeque<Source>,
    /// How much of the first source has been written.
    written: usize,
    pub sinks: SinkQueue,
}

impl Lanes {
    pub fn open(connection: &mut Connection) -> io::Result<()> {
        for urgency in [1, 0] {
            let id = connection.streams().open(Dir::Uni).ok_or_else(ended)?;
            connection.send_stream(id).set_priority(urgency).map_err(|_| ended())?;
        }
        Ok(())
    }

    pub fn has_output(&self) -> bool {
        !(self.unsent.is_empty() && self.sources.is_empty())
    }

    pub fn queue_priority(&mut self, parts: &[IoSlice<'_>]) -> usize {
        let offered: usize = parts.iter().map(|part| part.len()).sum();
        let taken = offered.min(MAX_UNSENT - self.unsent.len());
        self.owes_writable |= taken < offered;
        if self.unsent.is_empty() {
            // With no room to spare, it becomes `Bytes` without a second allocation.
            self.unsent.reserve_exact(taken);
        }
        let end = self.unsent.len() + taken;
        for part in parts {
            self.unsent.extend_from_slice(&part[..part.len().min(end - self.unsent.len())]);
        }
        taken
    }

    /// Returns how many bytes the connection took.
    pub fn write_priority(
        &mut self,
        peer: Rank,
        connection: &mut Connection,
        inbox: &mut dyn Inbox,
    ) -> io::Result<usize> {
        let offered = self.unsent.len();
        if offered == 0 {
            return Ok(0);
        }
        let (id, mut chunks) =
            (stream(connection.side(), PRIORITY), [Bytes::from(mem::take(&mut self.unsent))]);
        let written = connection.send_stream(id).write_chunks(&mut chunks);
        let taken = count(written.map(|written| written.bytes))?;
        if taken < offered {
            let [rest] = chunks;
            self.unsent = rest.into();
        } else if mem::take(&mut self.owes_writable) {
            inbox.writable(peer);
        }
        Ok(taken)
    }

    /// Gives the connection up to `most` bytes, just before it sends them, so that they are still in
    /// the cache. It gets no more than it can send, and priority bytes are not held to that limit.
    pub fn write_bulk(
        &mut self,
        peer: Rank,
        connection: &mut Connection,
        most: usize,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        if self.sources.is_empty() {
            return Ok(());
        }
        connection.set_send_window(connection.congestion_state().window() + most as u64);
        let (id, mut left) = (stream(connection.side(), BULK), most);
        while let Some(source) = self.sources.front().filter(|_| left > 0) {
            let rest = &source[self.written..];
            let taken = count(connection.send_stream(id).write(&rest[..rest.len().min(left)]))?;
            if taken < rest.len() {
                self.written += taken;
                break;
            }
            (self.written, left) = (0, left - taken);
            self.sources.pop_front().into_iter().for_each(|source| inbox.sent(peer, source));
        }
        connection.set_send_window(u64::MAX);
        Ok(())
    }

    /// Passes on all priority bytes that have arrived, and as much bulk as there are sinks for.
    pub fn read(
        &mut self,
        peer: Rank,
        connection: &mut Connection,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        read_lane(connection, PRIORITY, usize::MAX, |bytes| {
            inbox.priority(peer, bytes);
            usize::MAX
        })?;
        read_lane(connection, BULK, self.sinks.unfilled().len(), |bytes| {
            self.sinks.fill(bytes, |sink| inbox.received(peer, sink));
            self.sinks.unfilled().len()
        })
    }

    pub fn hand_back(mut self, peer: Rank, inbox: &mut dyn Inbox) {
        self.sources.into_iter().for_each(|source| inbox.sent(peer, source));
        self.sinks.drain().for_each(|sink| inbox.received(peer, sink));
    }
}

fn count(written: Result<usize, WriteError>) -> io::Result<usize> {
    match written {
        Ok(count) => Ok(count),
        Err(WriteError::Blocked) => Ok(0),
        Err(_) => Err(ended()),
    }
}

/// Gives `take` pieces of at most `room` bytes. It returns the room for the next.
fn read_lane(
    connection: &mut Connection,
    lane: u64,
    mut room: usize,
    mut take: impl FnMut(&[u8]) -> usize,
) -> io::Result<()> {
    if room == 0 {
        return Ok(());
    }
    let mut stream = connection.recv_stream(stream(!connection.side(), lane));
    let mut chunks = stream.read(true).map_err(|_| ended())?;
    while room > 0 {
        match chunks.next(room) {
            Ok(Some(chunk)) => room = take(&chunk.bytes),
            Err(ReadError::Blocked) => break,
            Ok(None) | Err(ReadError::Reset(_)) => return Err(ended()),
        }
    }
    Ok(())
}
