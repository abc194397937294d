//! The bulk lane's stream: each source is one record, a header and then its bytes.
//!
//! The header is the record's length in four little-endian bytes, padded to [`HEADER`]. An empty record
//! is padding.

use std::collections::VecDeque;
use std::io::{self, IoSlice};

use rankwire_runtime::os::set_low_water;
use rankwire_runtime::transport::{Sink, Source};
use socket2::Socket;

use super::socket::{self, TURN_BYTES};
use crate::sinks::SinkQueue;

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

#[derive(Default)]
pub(super) struct Writer {
    pub sources: VecDeque<Source>,
    /// How much of the first source's record has been written.
    written: usize,
    /// What is left to write of an empty record.
    padding: usize,
}

impl Writer {
    /// Writes an empty record, unless others are waiting.
    pub fn pad(&mut self, to: &Socket) -> io::Result<()> {
        if self.sources.is_empty() && self.padding == 0 {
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
    pub fn write(&mut self, to: &Socket, mut sent: impl FnMut(Source)) -> io::Result<bool> {
        if self.sources.is_empty() {
            return Ok(false);
        }
        self.finish_padding(to)?;
        if self.padding > 0 {
            return Ok(true);
        }
        let mut headers = [[0; HEADER]; RECORDS_PER_WRITE];
        let mut parts = [IoSlice::new(&[]); 2 * RECORDS_PER_WRITE];
        let (mut skip, mut offered) = (self.written, 0);
        for ((source, header), pair) in
            self.sources.iter().zip(&mut headers).zip(parts.chunks_mut(2))
        {
            let len = u32::try_from(source.len()).map_err(io::Error::other)?;
            header[..4].copy_from_slice(&len.to_le_bytes());
            for (part, bytes) in pair.iter_mut().zip([&header[..], source]) {
                let unwritten = &bytes[skip.min(bytes.len())..];
                skip -= bytes.len() - unwritten.len();
                *part = IoSlice::new(&unwritten[..unwritten.len().min(TURN_BYTES - offered)]);
                offered += part.len();
            }
        }
        let count = socket::write(to, &parts[..2 * self.sources.len().min(RECORDS_PER_WRITE)])?;
        self.written += count;
        while let Some(source) = self.sources.front().filter(|s| self.written >= HEADER + s.len()) {
            self.written -= HEADER + source.len();
            sent(self.sources.pop_front().expect("the source that was written"));
        }
        Ok(count < offered)
    }
}

pub(super) struct Reader {
    pub sinks: SinkQueue,
    header: [u8; HEADER],
    header_filled: usize,
    record_left: usize,
    low_water: usize,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            sinks: SinkQueue::default(),
            header: [0; HEADER],
            header_filled: 0,
            record_left: 0,
            low_water: 1,
        }
    }
}

impl Reader {
    /// Has the socket wake a sleeper once for each grant or run of pushes, and a polling caller for every byte.
    pub fn set_low_water(&mut self, socket: &Socket, sleeping: bool) -> io::Result<()> {
        if self.sinks.is_empty() {
            return Ok(());
        }
        let wanted = if sleeping { self.sinks.may_collect(MAX_LOW_WATER) } else { 1 };
        if std::mem::replace(&mut self.low_water, wanted) == wanted {
            return Ok(());
        }
        set_low_water(socket, wanted)
    }

    pub fn read(&mut self, from: &Socket, mut received: impl FnMut(Sink)) -> io::Result<()> {
        let mut budget = TURN_BYTES;
        while budget > 0 && !self.sinks.is_empty() {
            if self.record_left == 0 {
                self.header_filled += socket::read(from, &mut self.header[self.header_filled..])?;
                if self.header_filled < HEADER {
                    break;
                }
                let [a, b, c, d, ..] = self.header;
                (self.header_filled, self.record_left) =
                    (0, u32::from_le_bytes([a, b, c, d]) as usize);
                if self.record_left == 0 {
                    budget = budget.saturating_sub(PADDING_COST);
                    continue;
                }
            }
            let unfilled = self.sinks.unfilled();
            let wanted = unfilled.len().min(self.record_left).min(budget);
            let count = socket::read(from, &mut unfilled[..wanted])?;
            self.record_left -= count;
            budget -= count;
            self.sinks.advance(count).map(&mut received);
            if count < wanted {
                break;
            }
        }
        Ok(())
    }
}
