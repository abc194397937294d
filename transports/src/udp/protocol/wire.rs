//! The layout of a datagram. All numbers are little-endian.
//!
//! | part | fields | present |
//! |---|---|---|
//! | head | receiver's token u64, sender's rank u32, whole length u16, flags u8 | always |
//! | ack | prefix u64, serial u32, delay in us u16, reorderings u8, count u8, SACK ranges | per lane |
//! | SACK range | start u32, end u32, both counted from the prefix | `count` times |
//! | size echo | the size that arrived u16 | by flag |
//! | data | serial u32, stream offset u64, bytes to the end | by flag |
//! | size probe | padding to the end | by flag |
//!
//! Each datagram states its length. That exposes truncation, and lets a GRO batch
//! be split with no help from the kernel.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{Lane, Nanos};

/// What a datagram of data spends on other things, when it carries no ack.
pub const DATA_OVERHEAD: usize = HEAD + DATA_HEAD;
pub const DATA_HEAD: usize = 12;
const HEAD: usize = 15;

/// Two full acks take 2 x (16 + 8 x 48) = 800 bytes, which leaves room for data at every size.
pub const MAX_SACK_RANGES: usize = 48;

/// Streams end here, so that sums of offsets and lengths can't overflow. 11 years at 100 Gbit/s.
const MAX_OFFSET: u64 = 1 << 62;

const BODY: u8 = 0b11;
const NO_BODY: u8 = 0;
const PRIORITY_DATA: u8 = 1;
const BULK_DATA: u8 = 2;
const SIZE_PROBE: u8 = 3;
const ACK_NOW: u8 = 1 << 2;
const ACK: [u8; 2] = [1 << 3, 1 << 4];
const SIZE_ECHO: u8 = 1 << 5;
/// Some of the bulk that this acks bore a congestion mark.
const MARKED: u8 = 1 << 6;
const UNUSED: u8 = 1 << 7;

/// Numbers a lane's datagrams, and wraps. Bytes that are sent again get a new serial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial(pub u32);

impl Serial {
    pub fn plus(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count as u32))
    }

    /// How far this is ahead of `other`; negative if behind.
    pub fn since(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

/// Who a datagram is from, and the proof that its receiver asks for.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub token: u64,
    pub from: u32,
}

/// The state of one lane at its receiver. Each ack stands alone, so any may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    /// Every byte before this offset has arrived.
    pub prefix: u64,
    /// The datagram that arrived last.
    pub serial: Serial,
    /// How long ago it arrived.
    pub delay: Nanos,
    /// A wrapping count of datagrams that came after a later one.
    pub reorderings: u8,
}

/// An ack as it arrived, with the SACK ranges beyond its prefix.
#[derive(Clone, Copy, Debug)]
pub struct SelectiveAck<'a> {
    pub ack: Ack,
    pub is_marked: bool,
    sack_ranges: &'a [[u8; 8]],
}

impl SelectiveAck<'_> {
    pub fn sack_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.sack_ranges.iter().map(|sack| {
            let both = u64::from_le_bytes(*sack);
            self.ack.prefix + (both & 0xffff_ffff)..self.ack.prefix + (both >> 32)
        })
    }
}

/// Says where a datagram's bytes belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataHeader {
    pub serial: Serial,
    pub offset: u64,
    /// The sender is waiting for the ack.
    pub ack_now: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    None,
    Data(Lane, DataHeader, &'a [u8]),
    SizeProbe(u16),
}

#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    pub from: u32,
    pub reports: [Option<SelectiveAck<'a>>; 2],
    pub size_echo: Option<u16>,
    pub body: Body<'a>,
}

/// Takes the first datagram off `bytes`, if it is well formed and bears the token.
pub fn parse<'a>(token: u64, bytes: &mut &'a [u8]) -> Option<Datagram<'a>> {
    let mut head = *bytes;
    if head.try_get_u64_le().ok()? != token {
        return None;
    }
    let from = head.try_get_u32_le().ok()?;
    let length = head.try_get_u16_le().ok()?;
    let flags = head.try_get_u8().ok()?;
    let (whole, next) = bytes.split_at_checked(length.into())?;
    // In a GRO batch, a datagram that was cut short would otherwise take bytes of the next.
    if flags & UNUSED != 0 || !(next.is_empty() || next.starts_with(&token.to_le_bytes())) {
        return None;
    }
    let mut rest = whole.get(HEAD..)?;

    let mut reports = [None; 2];
    for (report, flag) in reports.iter_mut().zip(ACK) {
        if flags & flag != 0 {
            *report = Some(parse_report(
                &mut rest,
                flag == ACK[Lane::Bulk as usize] && flags & MARKED != 0,
            )?);
        }
    }
    let size_echo = if flags & SIZE_ECHO != 0 { Some(rest.try_get_u16_le().ok()?) } else { None };
    let body = match flags & BODY {
        NO_BODY => rest.is_empty().then_some(Body::None)?,
        SIZE_PROBE => Body::SizeProbe(length),
        kind => {
            let lane = if kind == PRIORITY_DATA { Lane::Priority } else { Lane::Bulk };
            let serial = Serial(rest.try_get_u32_le().ok()?);
            let offset = parse_offset(&mut rest)?;
            let header = DataHeader { serial, offset, ack_now: flags & ACK_NOW != 0 };
            (!rest.is_empty()).then_some(Body::Data(lane, header, rest))?
        }
    };
    *bytes = next;
    Some(Datagram { from, reports, size_echo, body })
}

fn parse_offset(bytes: &mut &[u8]) -> Option<u64> {
    bytes.try_get_u64_le().ok().filter(|&offset| offset < MAX_OFFSET)
}

fn parse_report<'a>(bytes: &mut &'a [u8], is_marked: bool) -> Option<SelectiveAck<'a>> {
    let ack = Ack {
        prefix: parse_offset(bytes)?,
        serial: Serial(bytes.try_get_u32_le().ok()?),
        delay: Nanos::from(bytes.try_get_u16_le().ok()?) * 1000,
        reorderings: bytes.try_get_u8().ok()?,
    };
    let count = usize::from(bytes.try_get_u8().ok()?);
    Some(SelectiveAck { ack, is_marked, sack_ranges: bytes.split_off(..count * 8)?.as_chunks().0 })
}

/// Appends one datagram to a buffer. Parts must be added in the order of the layout.
pub struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    start: usize,
    flags: u8,
}

impl<'a> Writer<'a> {
    pub fn new(bytes: &'a mut Vec<u8>, stamp: Stamp) -> Self {
        let start = bytes.len();
        let mut head = [0; HEAD];
        head[..8].copy_from_slice(&stamp.token.to_le_bytes());
        head[8..12].copy_from_slice(&stamp.from.to_le_bytes());
        bytes.extend_from_slice(&head);
        Self { bytes, start, flags: NO_BODY }
    }

    pub fn written(&self) -> usize {
        self.bytes.len() - self.start
    }

    /// The ranges must lie within 4 GiB after the prefix. Only the lowest are sent.
    pub fn ack(&mut self, lane: Lane, ack: Ack, sack_ranges: &[Range<u64>]) {
        let sack_ranges = &sack_ranges[..sack_ranges.len().min(MAX_SACK_RANGES)];
        self.flags |= ACK[lane as usize];
        self.bytes.put_u64_le(ack.prefix);
        self.bytes.put_u32_le(ack.serial.0);
        self.bytes.put_u16_le((ack.delay / 1000).try_into().unwrap_or(u16::MAX));
        self.bytes.extend_from_slice(&[ack.reorderings, sack_ranges.len() as u8]);
        for sack in sack_ranges {
            self.bytes.put_u32_le((sack.start - ack.prefix) as u32);
            self.bytes.put_u32_le((sack.end - ack.prefix) as u32);
        }
    }

    pub fn mark(&mut self) {
        self.flags |= MARKED;
    }

    pub fn size_echo(&mut self, size: u16) {
        self.flags |= SIZE_ECHO;
        self.bytes.put_u16_le(size);
    }

    /// Returns the buffer that the bytes are to be appended to.
    pub fn data(&mut self, lane: Lane, header: DataHeader) -> &mut Vec<u8> {
        self.flags |= if lane == Lane::Priority { PRIORITY_DATA } else { BULK_DATA };
        self.flags |= if header.ack_now { ACK_NOW } else { 0 };
        let mut head = [0; DATA_HEAD];
        head[..4].copy_from_slice(&header.serial.0.to_le_bytes());
        head[4..].copy_from_slice(&header.offset.to_le_bytes());
        self.bytes.extend_from_slice(&head);
        self.bytes
    }

    pub fn size_probe(&mut self, size: usize) {
        self.flags |= SIZE_PROBE;
        self.bytes.resize(self.start + size, 0);
    }

    pub fn finish(self) {
        let [low, high] = (self.written() as u16).to_le_bytes();
        self.bytes[self.start + 12..self.start + HEAD].copy_from_slice(&[low, high, self.flags]);
    }
}
