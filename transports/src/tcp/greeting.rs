//! The first bytes in each direction of a connection.
//!
//! | bytes | field |
//! |---|---|
//! | 4 | the sender's rank, little-endian |
//! | 4 | the receiver's rank |
//! | 1 | the lane: 0 priority, and bulk on each rail from 1 |
//! | 1 | the kind: 0 hello, 1 welcome, 2 crossed, 3 probe |
//! | 32 | proof of the job's key over the above |
//!
//! Each connection between two ranks opens once in a job's life, so a replayed hello opens nothing.
//!
//! A connection to another host begins with a probe, after filler that makes it a full segment. Filler is
//! a `u16` count, 40 bytes of 0xff, and that many more bytes.

use std::io;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Setup;
use socket2::Socket;

use super::{Lane, socket};

const FIELDS: usize = 10;
const LEN: usize = FIELDS + 32;
const FILLER: u8 = 0xff;
const PURPOSE: &str = "rankwire tcp greeting 1";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Hello,
    Welcome,
    /// Both ends dialled at once, and the lower rank's connection is kept.
    Crossed,
    /// Tests the path's MTU, and is echoed. It commits neither end, so the dialling end may give up early.
    Probe,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Greeting {
    /// The other end.
    pub peer: Rank,
    pub lane: Lane,
    pub kind: Kind,
}

impl Greeting {
    /// Returns false if the socket is still connecting.
    pub fn send(self, setup: &Setup, to: &Socket) -> io::Result<bool> {
        self.send_filled(setup, to, 0)
    }

    /// The same, after enough filler to make `total` bytes.
    pub fn send_filled(self, setup: &Setup, to: &Socket, total: u16) -> io::Result<bool> {
        let mut filler = Vec::new();
        if let Some(count) = total.checked_sub(2 * LEN as u16) {
            filler.extend(count.to_le_bytes());
            filler.resize(LEN + usize::from(count), FILLER);
        }
        let ranks = [setup.rank, self.peer].map(|rank| (rank as u32).to_le_bytes());
        let fields = [ranks.as_flattened(), &[self.lane.to_byte(), self.kind as u8]].concat();
        let proof = setup.key.prove(PURPOSE, &fields);
        match socket::write(to, &[&filler[..], &fields, &proof].map(io::IoSlice::new))? {
            0 => Ok(false),
            count if count == filler.len() + LEN => Ok(true),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    fn parse(setup: &Setup, bytes: &[u8; LEN]) -> Option<Self> {
        let (fields, proof) = bytes.split_last_chunk()?;
        let &[a, b, c, d, e, f, g, h, lane, kind] = fields else { return None };
        let [peer, to] = [[a, b, c, d], [e, f, g, h]].map(|rank| u32::from_le_bytes(rank) as Rank);
        let lane = Lane::from_byte(lane);
        let kind =
            *[Kind::Hello, Kind::Welcome, Kind::Crossed, Kind::Probe].get(usize::from(kind))?;
        let genuine = setup.key.verify(PURPOSE, fields, proof);
        (genuine && to == setup.rank && peer < setup.size).then_some(Self { peer, lane, kind })
    }
}

/// A greeting that is arriving.
pub(super) struct PartialGreeting {
    bytes: [u8; LEN],
    len: usize,
    /// How much filler is still to come, once it has begun.
    filler: Option<usize>,
}

impl PartialGreeting {
    pub const EMPTY: Self = Self { bytes: [0; LEN], len: 0, filler: None };

    /// Returns the greeting once all of it is here.
    pub fn read(&mut self, setup: &Setup, from: &Socket) -> io::Result<Option<Greeting>> {
        while let Some(left @ 1..) = self.filler {
            match socket::read(from, &mut [0; 2048][..left.min(2048)])? {
                0 => return Ok(None),
                count => self.filler = Some(left - count),
            }
        }
        self.len += socket::read(from, &mut self.bytes[self.len..])?;
        if self.len < LEN {
            return Ok(None);
        }
        if let ([low, high, rest @ ..], None) = (self.bytes, self.filler)
            && rest == [FILLER; LEN - 2]
        {
            (self.len, self.filler) = (0, Some(u16::from_le_bytes([low, high]).into()));
            return self.read(setup, from);
        }
        let greeting = Greeting::parse(setup, &self.bytes);
        greeting.map(Some).ok_or_else(|| io::Error::other("it did not prove the job's key"))
    }
}
