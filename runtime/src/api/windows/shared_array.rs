//! An array that exists once on each host.
//!
//! The lowest rank on a host fills and seals it, and tells the others where it is. It keeps the
//! descriptor open until they have all said whether they could map it.

use std::marker::PhantomData;
use std::ops::Deref;
use std::{fmt, io};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::segment::{self, Address, Segment};
use super::within;
use crate::api::Communicator;
use crate::base::{Element, ElementType, ErrorKind, Fault, Rank, Result};
use crate::remote::plain;

const NAME: &str = "shared_array";

/// Elements that the ranks of one host read in place, from one copy. It derefs to a slice.
///
/// It stays valid whatever becomes of the other ranks, or of the job.
pub struct SharedArray<T> {
    pages: Segment,
    len: usize,
    element: PhantomData<T>,
}

/// What a rank wants, and where the pages are if it made them.
type Offer = (usize, ElementType, Option<Address>);
/// Why a rank has no array.
type Failure = (ErrorKind, String);

impl Communicator {
    /// Makes an array of `len` elements on each host, and blocks until it is filled. This is a
    /// collective, and if it fails on one rank it fails on all.
    ///
    /// Only the lowest rank on each host runs `fill`, which is given zeros. The ranks of a host must
    /// agree on the length and on the element type, which must be plain. They must run as one user,
    /// and see each other in `/proc`.
    pub fn shared_array<T: Element>(
        &self,
        len: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<SharedArray<T>> {
        let own = self.rank();
        let filler = (0..own).find(|&rank| self.host(rank) == self.host(own)).unwrap_or(own);
        let made = (filler == own).then(|| segment::create(plain::<T>(), len, fill));
        let address = made.as_ref().and_then(|made| made.as_ref().ok()).map(|made| made.1);
        let offers = self.tell_all::<Offer>(&(len, ElementType::of::<T>(), address))?;

        let pages = match &made {
            Some(Ok((file, _))) => Segment::map::<T>(file, len).map_err(|e| no_room::<T>(len, &e)),
            Some(Err(cause)) => Err(no_room::<T>(len, cause)),
            None => map_offer::<T>(filler, offers[filler], len),
        };
        let failures = self.tell_all::<Option<Failure>>(&pages.as_ref().err().cloned())?;
        let mut failures = failures.into_iter().zip(0..);
        let first = failures.find_map(|(failure, rank)| Some((failure?, rank)));
        let ((kind, what), rank) = match (first, pages) {
            (None, Ok(pages)) => return Ok(SharedArray { pages, len, element: PhantomData }),
            (None, Err(failure)) => (failure, own),
            (Some(first), _) => first,
        };
        let cause = format_args!("rank {rank} ({}) {what}", self.host(rank));
        Err(Fault::about(Some(self.group().peers()[rank]), kind, cause).during(NAME))
    }

    fn tell_all<V: Serialize + DeserializeOwned + 'static>(&self, value: &V) -> Result<Vec<V>> {
        self.allgather_value(value).wait().map_err(|error| within(NAME, error))
    }
}

fn map_offer<T: Element>(filler: Rank, offer: Offer, len: usize) -> Result<Segment, Failure> {
    let (their_len, element, address) = offer;
    if (their_len, element) != (len, ElementType::of::<T>()) {
        let what = format!(
            "asked for {len} elements of {}, but rank {filler} on its host for {their_len} of {element}",
            ElementType::of::<T>()
        );
        return Err((ErrorKind::Mismatch, what));
    }
    let file = address.ok_or_else(|| io::ErrorKind::NotFound.into()).and_then(segment::open);
    file.and_then(|file| Segment::map::<T>(&file, len)).map_err(|cause| {
        let what = format!(
            "can't map the array of rank {filler}: {cause}; \
             the ranks of a host must run as one user, in one process namespace"
        );
        (ErrorKind::Setup, what)
    })
}

fn no_room<T>(len: usize, cause: &io::Error) -> Failure {
    (ErrorKind::Limit, format!("can't make {len} elements of {} bytes: {cause}", size_of::<T>()))
}

impl<T: Element> Deref for SharedArray<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.pages.elements(plain::<T>(), self.len)
    }
}

impl<T> fmt::Debug for SharedArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedArray").field("len", &self.len).finish_non_exhaustive()
    }
}
