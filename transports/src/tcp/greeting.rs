//! The first bytes in each direction of a connection.
//!
//! | bytes | field |
//! |---|---|
//! | 4 | the sender's rank, little-endian |
//! | 4 | the receiver's rank |
//! | 1 | the lane: 0 priority, 1 bulk |
//! | 1 | the word: 0 hello, 1 welcome, 2 crossed |
//! | 32 | proof of the job's key over the above |
//!
//! A lane between two ranks opens once in a job's life, so a replayed hello opens nothing.

use std::io;

use rankwire_runtime::Rank;
use rankwire_runtime::transport::Setup;
use socket2::Socket;

use super::{Lane, socket};

const FIELDS: usize = 10;
const LEN: usize = FIELDS + 32;
const PURPOSE: &str = "rankwire tcp greeting 1";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Word {
    Hello,
    Welcome,
    /// Both ends dialled at once, and the lower rank's connection is kept.
    Crossed,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Greeting {
    /// The other end.
    pub peer: Rank,
    pub lane: Lane,
    pub word: Word,
}

impl Greeting {
    /// Returns false if the socket is still connecting.
    pub fn send(self, setup: &Setup, to: &Socket) -> io::Result<bool> {
        let ranks = [setup.rank, self.peer].map(|rank| (rank as u32).to_le_bytes());
        let fields = [ranks.as_flattened(), &[self.lane as u8, self.word as u8]].concat();
        let proof = setup.key.prove(PURPOSE, &fields);
        match socket::write(to, &[&fields[..], &proof].map(io::IoSlice::new))? {
            0 => Ok(false),
            LEN => Ok(true),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }

    fn parse(setup: &Setup, bytes: &[u8; LEN]) -> Option<Self> {
        let (fields, proof) = bytes.split_last_chunk()?;
        let &[a, b, c, d, e, f, g, h, lane, word] = fields else { return None };
        let [peer, to] = [[a, b, c, d], [e, f, g, h]].map(|rank| u32::from_le_bytes(rank) as Rank);
        let lane = *[Lane::Priority, Lane::Bulk].get(usize::from(lane))?;
        let word = *[Word::Hello, Word::Welcome, Word::Crossed].get(usize::from(word))?;
        let genuine = setup.key.verify(PURPOSE, fields, proof);
        (genuine && to == setup.rank && peer < setup.size).then_some(Self { peer, lane, word })
    }
}

/// A greeting that is arriving.
pub(super) struct Partial {
    bytes: [u8; LEN],
    len: usize,
}

impl Partial {
    pub const EMPTY: Self = Self { bytes: [0; LEN], len: 0 };

    /// Returns the greeting once all of it is here.
    pub fn read(&mut self, setup: &Setup, from: &Socket) -> io::Result<Option<Greeting>> {
        self.len += socket::read(from, &mut self.bytes[self.len..])?;
        if self.len < LEN {
            return Ok(None);
        }
        let greeting = Greeting::parse(setup, &self.bytes);
        greeting.map(Some).ok_or_else(|| io::Error::other("it did not prove the job's key"))
    }
}
