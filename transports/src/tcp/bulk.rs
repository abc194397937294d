//! The bulk lane's stream: each source is one record, or one on each rail that it is striped over.
//!
//! A record is a header and then its bytes. The header is their length u32 and their offset in the
//! stream u64, little-endian and padded to [`HEADER`]. An empty record is padding. Each connection's
//! records are in the stream's order, so the earliest missing byte is always next on one of them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::{Deref, Range};

use bytes::{Buf, BufMut};
use rankwire_runtime::os::set_low_water;
use rankwire_runtime::transport::{Sink, Source};
use socket2::Socket;

use super::socket::{self, TURN_BYTES};

/// The padding moves the payload within the kernel's pages. A large allocation starts 16 bytes into
/// its page and the kernel's buffers start at zero, and AMD's Zen 3 copies between addresses that
/// are under 32 bytes apart, modulo a page, at 0.7 GB/s instead of 16.
const HEADER: usize = 128;
/// Short records share a system call and an offload packet.
const RECORDS_PER_WRITE: usize = 16;
/// What an empty record takes of a turn, so that an endless run of them holds nobody up.
const PADDING_COST: usize = 8 << 10;
/// Above this, wake-ups are rare enough, and copying should overlap the arrival.
const MAX_LOW_WATER: usize = 128 << 10;

/// A link's sources or sinks, laid end to end. They are moved in any order, and come back in their own.
pub(super) struct Spans<T> {
    queue: VecDeque<Span<T>>,
    end: u64,
}

struct Span<T> {
    start: u64,
    /// How many of its bytes have yet to be moved.
    left: usize,
    bytes: T,
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), end: 0 }
    }
}

impl<T: Deref<Target = [u8]>> Spans<T> {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, bytes: T) {
        let start = self.end;
        self.end += bytes.len() as u64;
        self.queue.push_back(Span { start, left: bytes.len(), bytes });
    }

    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = T> {
        self.queue.drain(..).map(|span| span.bytes)
    }

    /// The index of the span that holds this offset, and the place in it.
    fn find(&self, offset: u64) -> Option<(usize, usize)> {
        let index = self.queue.partition_point(|span| span.start <= offset).checked_sub(1)?;
        (offset < self.end).then(|| (index, (offset - self.queue[index].start) as usize))
    }

    /// The bytes from `offset` to the end of their span, or none.
    pub fn rest(&self, offset: u64) -> &[u8] {
        self.find(offset).map_or(&[], |(index, at)| &self.queue[index].bytes[at..])
    }

    /// Counts bytes of the span at `offset` as moved, and passes on the spans that are complete.
    fn settle(&mut self, offset: u64, count: usize, mut done: impl FnMut(T)) -> io::Result<()> {
        let span = self.find(offset).map(|(index, _)| &mut self.queue[index]);
        span.filter(|span| span.left >= count).ok_or_else(repeated)?.left -= count;
        let complete = self.queue.iter().take_while(|span| span.left == 0).count();
        self.queue.drain(..complete).for_each(|span| done(span.bytes));
        Ok(())
    }
}

impl Spans<Sink> {
    /// How many bytes may collect on a lone rail before a sender would wait for this rank.
    fn may_collect(&self) -> usize {
        let mut total = 0;
        for span in &self.queue {
            total += span.left;
            if !span.bytes.is_ungranted() || total >= MAX_LOW_WATER {
                break;
            }
        }
        total
    }
}

fn repeated() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it sent the same bulk twice")
}

/// One connection's output.
#[derive(Default)]
pub(super) struct Writer {
    /// Each lies within one source.
    pub records: VecDeque<Range<u64>>,
    /// How much of the first has been written.
    written: usize,
    /// What is left to write of an empty record.
    padding: usize,
}

impl Writer {
    /// About how many bytes it has yet to write.
    pub fn unwritten(&self) -> u64 {
        let total: u64 = self.records.iter().map(|record| record.end - record.start).sum();
        total.saturating_sub(self.written as u64)
    }

    /// Writes an empty record, unless others are waiting.
    pub fn pad(&mut self, to: &Socket) -> io::Result<()> {
        if self.records.is_empty() && self.padding == 0 {
            self.padding = HEADER;
        }
        self.finish_padding(to)
    }

    fn finish_padding(&mut self, to: &Socket) -> io::Result<()> {
        if self.padding > 0 {
            self.padding -= socket::write(to, &[IoSlice::new(&[0; HEADER][..self.padding])])?;
        }
        Ok(())
    }

    /// Returns whether it stopped because the socket is full.
    pub fn write(
        &mut self,
        to: &Socket,
        sources: &mut Spans<Source>,
        mut sent: impl FnMut(Source),
    ) -> io::Result<bool> {
        if self.records.is_empty() {
            return Ok(false);
        }
        self.finish_padding(to)?;
        if self.padding > 0 {
            return Ok(true);
        }
        let len = |record: &Range<u64>| (record.end - record.start) as usize;
        let mut headers = [[0; HEADER]; RECORDS_PER_WRITE];
        let mut parts = [IoSlice::new(&[]); 2 * RECORDS_PER_WRITE];
        let (mut skip, mut offered) = (self.written, 0);
        for ((record, header), pair) in
            self.records.iter().zip(&mut headers).zip(parts.chunks_mut(2))
        {
            let mut fields = &mut header[..];
            fields.put_u32_le(len(record).try_into().map_err(io::Error::other)?);
            fields.put_u64_le(record.start);
            let payload = &sources.rest(record.start)[..len(record)];
            for (part, bytes) in pair.iter_mut().zip([&header[..], payload]) {
                let unwritten = &bytes[skip.min(bytes.len())..];
                skip -= bytes.len() - unwritten.len();
                *part = IoSlice::new(&unwritten[..unwritten.len().min(TURN_BYTES - offered)]);
                offered += part.len();
            }
        }
        let count = socket::write(to, &parts[..2 * self.records.len().min(RECORDS_PER_WRITE)])?;
        self.written += count;
        while let Some(record) = self.records.front().filter(|it| self.written >= HEADER + len(it))
        {
            self.written -= HEADER + len(record);
            sources.settle(record.start, len(record), &mut sent)?;
            self.records.pop_front();
        }
        Ok(count < offered)
    }
}

/// One connection's input.
pub(super) struct Reader {
    header: [u8; HEADER],
    header_filled: usize,
    /// Where the record's next byte belongs.
    offset: u64,
    record_left: usize,
    low_water: usize,
}

impl Default for Reader {
    fn default() -> Self {
        Self { header: [0; HEADER], header_filled: 0, offset: 0, record_left: 0, low_water: 1 }
    }
}

impl Reader {
    /// Whether what comes next may have a sink.
    pub fn can_read(&self, sinks: &Spans<Sink>) -> bool {
        !sinks.is_empty() && (self.record_left == 0 || self.offset < sinks.end)
    }

    /// Has the socket wake a sleeper once for each grant or run of pushes, and a polling caller for
    /// every byte. On one of several rails, only a header tells how much will come.
    pub fn set_low_water(
        &mut self,
        socket: &Socket,
        sinks: &Spans<Sink>,
        (sleeping, is_striped): (bool, bool),
    ) -> io::Result<()> {
        if sinks.is_empty() {
            return Ok(());
        }
        let wanted = match (sleeping, is_striped) {
            (false, _) => 1,
            (true, false) => sinks.may_collect(),
            (true, true) => self.record_left.min(sinks.rest(self.offset).len()),
        };
        let wanted = wanted.clamp(1, MAX_LOW_WATER);
        if std::mem::replace(&mut self.low_water, wanted) == wanted {
            return Ok(());
        }
        set_low_water(socket, wanted)
    }

    /// Returns whether a record has ended, and no other begun.
    pub fn read(
        &mut self,
        from: &Socket,
        sinks: &mut Spans<Sink>,
        mut received: impl FnMut(Sink),
    ) -> io::Result<bool> {
        let (mut budget, mut has_ended) = (TURN_BYTES, false);
        while budget > 0 && self.can_read(sinks) {
            if self.record_left == 0 {
                self.header_filled += socket::read(from, &mut self.header[self.header_filled..])?;
                if self.header_filled < HEADER {
                    break;
                }
                let mut fields = &self.header[..];
                (self.header_filled, self.record_left) = (0, fields.get_u32_le() as usize);
                self.offset = fields.get_u64_le();
                if self.record_left == 0 {
                    budget = budget.saturating_sub(PADDING_COST);
                }
                continue;
            }
            let (index, at) = sinks.find(self.offset).ok_or_else(repeated)?;
            let unfilled = &mut sinks.queue[index].bytes[at..];
            let wanted = unfilled.len().min(self.record_left).min(budget);
            let count = socket::read(from, &mut unfilled[..wanted])?;
            sinks.settle(self.offset, count, &mut received)?;
            self.offset += count as u64;
            self.record_left -= count;
            budget -= count;
            has_ended = self.record_left == 0;
            if count < wanted {
                break;
            }
        }
        Ok(has_ended)
    }
}
