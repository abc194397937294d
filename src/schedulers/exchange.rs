//! Arranging a meeting over whatever lets ranks swap a few bytes: PMI, PMIx or an allgather.
//!
//! There are two rounds, and every rank takes part in both whatever has gone wrong, so that none is
//! left waiting. In the first, rank 0 hears whether all share its host. In the second it says where
//! it listens, with a random token.

use std::error::Error;
use std::io;
use std::net::{IpAddr, TcpListener};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::bootstrap::{self, Bytes32, Location, Meeting};
use super::{LOOPBACK, Scheduler};
use crate::system::limits::check_size;
use crate::system::network;
use crate::{Rank, Settings};

/// The most that a rank shares in a round. In hex and with its command, it fits PMI's 1024-byte line.
const BLOCK: usize = 384;

/// At 17 bytes each, these fill a block beside the rest of a [`Notice`].
const MOST_ADDRESSES: usize = 16;

/// Leaves room for the bytes that encode an error's length.
const LONGEST_REASON: usize = BLOCK - 8;

pub(super) trait Exchange {
    /// Offers at most [`BLOCK`] bytes, or none, and returns once every rank has made this call.
    fn share(&mut self, round: u8, bytes: Option<&[u8]>) -> io::Result<()>;

    /// What a rank offered in the latest round. It may be padded.
    fn read(&mut self, round: u8, rank: Rank) -> io::Result<Vec<u8>>;
}

#[derive(Serialize, Deserialize)]
struct Notice {
    token: Bytes32,
    stack: Bytes32,
    port: u16,
    addresses: Vec<IpAddr>,
}

/// `settings` is an error if this rank can't start.
pub(super) fn arrange(
    exchange: &mut impl Exchange,
    rank: Rank,
    size: usize,
    settings: Result<&Settings, &io::Error>,
) -> io::Result<Meeting> {
    check_place(rank, size)?;
    let stack = bootstrap::network_stack();
    exchange.share(1, Some(&encode(settings.map(|_| &stack))))?;
    if let (0, Ok(settings)) = (rank, settings) {
        let opened = open(exchange, size, stack, settings);
        exchange.share(2, Some(&encode(opened.as_ref().map(|(notice, _)| notice))))?;
        let (Notice { token, .. }, listener) = opened?;
        return Ok(Meeting {
            rank,
            size,
            location: Location::Listening(listener),
            token: token.into(),
        });
    }
    let own_failure = settings.err().filter(|_| rank == 0).map(|error| {
        encode::<Notice>(Err(&io::Error::other(format!("rank 0 could not start: {error}"))))
    });
    exchange.share(2, own_failure.as_deref())?;
    settings.map_err(|error| io::Error::other(error.to_string()))?;

    let Notice { token, stack: theirs, port, mut addresses } =
        decode(0, &exchange.read(2, 0)?)?.map_err(io::Error::other)?;
    if theirs == stack {
        addresses = vec![LOOPBACK.into()];
    } else {
        // An address that this host has too, such as a container bridge's, most likely leads back here.
        let own = network::own()?;
        addresses.sort_by_key(|ip| own.contains(ip));
    }
    let location = Location::Among(addresses.into_iter().map(|ip| (ip, port).into()).collect());
    Ok(Meeting { rank, size, location, token: token.into() })
}

pub(super) fn check_place(rank: Rank, size: usize) -> io::Result<()> {
    check_size(size)?;
    if rank >= size {
        return Err(io::Error::other(format!("a job of {size} ranks has no rank {rank}")));
    }
    Ok(())
}

/// Rank 0's work between the rounds.
fn open(
    exchange: &mut impl Exchange,
    size: usize,
    stack: Bytes32,
    settings: &Settings,
) -> io::Result<(Notice, TcpListener)> {
    let mut one_host = true;
    for rank in 1..size {
        let theirs: Bytes32 = decode(rank, &exchange.read(1, rank)?)?
            .map_err(|reason| io::Error::other(format!("rank {rank} could not start: {reason}")))?;
        one_host &= theirs == stack;
    }
    let mut addresses =
        if one_host { Vec::new() } else { network::offered(&settings.interface, &[])? };
    addresses.truncate(MOST_ADDRESSES);
    let ip = if one_host { LOOPBACK.into() } else { network::wildcard(&addresses) };
    let listener = network::listen(ip, &settings.ports)
        .map_err(|error| io::Error::other(format!("rank 0 {error}")))?;
    let port = listener.local_addr()?.port();
    Ok((Notice { token: bootstrap::random()?, stack, port, addresses }, listener))
}

fn encode<T: Serialize>(outcome: Result<&T, &io::Error>) -> Vec<u8> {
    let outcome = outcome.map_err(|error| {
        let mut reason = error.to_string();
        while reason.len() > LONGEST_REASON {
            reason.pop();
        }
        reason
    });
    postcard::to_stdvec(&outcome).expect("plain data always encodes")
}

fn decode<T: DeserializeOwned>(rank: Rank, bytes: &[u8]) -> io::Result<Result<T, String>> {
    postcard::from_bytes(bytes).map_err(|error| {
        io::Error::other(format!(
            "rank {rank} cannot be understood ({error}); run the same build on every host"
        ))
    })
}

/// The program's own allgather.
pub(crate) type Gather<'a> = &'a mut dyn FnMut(&[u8], &mut [u8]) -> Result<(), Box<dyn Error>>;

struct Allgather<'a> {
    gather: Gather<'a>,
    rank: Rank,
    size: usize,
    blocks: Vec<u8>,
}

impl Exchange for Allgather<'_> {
    fn share(&mut self, _: u8, bytes: Option<&[u8]>) -> io::Result<()> {
        let mut own = bytes.unwrap_or_default().to_vec();
        own.resize(BLOCK, 0);
        // No encoding starts with this, so a block that was never filled is noticed.
        self.blocks = vec![u8::MAX; BLOCK * self.size];
        (self.gather)(&own, &mut self.blocks)
            .map_err(|error| io::Error::other(format!("the allgather failed: {error}")))?;
        if self.blocks[BLOCK * self.rank..][..BLOCK] != own {
            return Err(io::Error::other(format!(
                "the allgather did not put rank {0}'s bytes in place {0}",
                self.rank
            )));
        }
        Ok(())
    }

    fn read(&mut self, _: u8, rank: Rank) -> io::Result<Vec<u8>> {
        Ok(self.blocks[BLOCK * rank..][..BLOCK].to_vec())
    }
}

/// Arranges the meeting through the program's allgather, on the calling thread.
pub(crate) fn over_allgather(
    rank: Rank,
    size: usize,
    gather: Gather<'_>,
    settings: Result<&Settings, &io::Error>,
) -> io::Result<Scheduler> {
    let mut exchange = Allgather { gather, rank, size, blocks: Vec::new() };
    arrange(&mut exchange, rank, size, settings).map(Scheduler::Meeting)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn the_longest_notice_and_the_longest_reason_fit_a_block() {
        let addresses = vec![Ipv6Addr::from_bits(u128::MAX).into(); MOST_ADDRESSES];
        let notice = Notice { token: [255; 32], stack: [255; 32], port: u16::MAX, addresses };
        assert!(encode(Ok(&notice)).len() <= BLOCK);
        assert!(encode::<Notice>(Err(&io::Error::other("🦀".repeat(1000)))).len() <= BLOCK);
    }

    #[test]
    fn a_wrong_place_or_a_faulty_allgather_is_refused() {
        let settings = Settings::new();
        let refusal = |rank, size, gather: Gather<'_>| {
            over_allgather(rank, size, gather, Ok(&settings)).unwrap_err().to_string()
        };
        assert!(refusal(2, 2, &mut |_, _| unreachable!()).contains("has no rank 2"));
        assert!(refusal(0, usize::MAX, &mut |_, _| unreachable!()).contains("from 1 to 4096"));
        assert!(refusal(0, 2, &mut |_, _| Err("no route".into())).contains("failed: no route"));
        assert!(refusal(1, 2, &mut |_, _| Ok(())).contains("rank 1's bytes in place 1"));
        let only_own = refusal(0, 2, &mut |own, all| {
            all[..own.len()].copy_from_slice(own);
            Ok(())
        });
        assert!(only_own.contains("rank 1 cannot be understood"), "{only_own}");
    }
}
