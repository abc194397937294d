//! What each rank tells all others about its part of a new window, and what they conclude.

use serde::{Deserialize, Serialize};

use crate::api::Communicator;
use crate::base::{Element, ElementType, ErrorKind, Fault, Rank};
use crate::remote::NicSupport;
use crate::transport::RemoteKey;

/// The bytes that a [`Record`] travels in.
pub(super) const RECORD: usize = 40;

#[derive(Serialize, Deserialize)]
struct Record {
    len: usize,
    element: ElementType,
    key: Option<[u8; 16]>,
    is_aligned: bool,
    has_atomics_for_all: bool,
}

/// How this rank reaches one part.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub len: usize,
    /// The key for gets and puts, if they take the NIC.
    pub moves: Option<RemoteKey>,
    /// The same for atomics. It follows from the records alone, so all ranks agree.
    pub atomics: Option<RemoteKey>,
}

pub(super) fn record<T: Element>(len: usize, offer: &NicSupport) -> Vec<u8> {
    let &NicSupport { key, is_aligned, has_atomics_for_all, .. } = offer;
    let record = Record {
        len,
        element: ElementType::of::<T>(),
        key: key.map(|key| key.0),
        is_aligned,
        has_atomics_for_all,
    };
    let mut bytes = vec![0; RECORD];
    postcard::to_slice(&record, &mut bytes).expect("the longest record fits");
    bytes
}

/// Reads all ranks' records, and checks that their parts hold `T`s.
pub(super) fn read<T: Element>(
    communicator: &Communicator,
    records: &[u8],
    own: &NicSupport,
) -> Result<Box<[Entry]>, Fault> {
    let decode = |(rank, bytes): (Rank, &[u8])| {
        let what = match postcard::from_bytes::<Record>(bytes) {
            Ok(record)
                if record.element == ElementType::of::<T>()
                    && record.len <= usize::MAX / size_of::<T>() =>
            {
                return Ok(record);
            }
            Ok(Record { element, .. }) => {
                format!("made its part of {element}, but this rank of {}", ElementType::of::<T>())
            }
            Err(_) => "did not describe its part".into(),
        };
        let cause = format_args!("rank {rank} ({}) {what}", communicator.host(rank));
        Err(Fault::about(Some(communicator.peer(rank)?), ErrorKind::Mismatch, cause))
    };
    let records: Vec<_> =
        records.chunks_exact(RECORD).enumerate().map(decode).collect::<Result<_, _>>()?;
    // A NIC has only atomics of eight bytes.
    let has_atomics = size_of::<T>() == 8
        && own.has_atomics_for_all
        && records.iter().all(|record| record.has_atomics_for_all);
    let entry = |(rank, record): (Rank, &Record)| {
        let key = record.key.map(RemoteKey);
        Entry {
            len: record.len,
            moves: key.filter(|_| own.routes.get(rank) == Some(&true)),
            atomics: key.filter(|_| has_atomics && record.is_aligned),
        }
    };
    Ok(records.iter().enumerate().map(entry).collect())
}
