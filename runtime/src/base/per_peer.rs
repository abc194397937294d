//! State for each peer, which costs a word until that peer is first used.

use super::Rank;

pub(crate) struct PerPeer<T>(Box<[Option<Box<T>>]>);

impl<T: Default> PerPeer<T> {
    pub fn new(size: usize) -> Self {
        Self((0..size).map(|_| None).collect())
    }

    #[inline(always)]
    pub fn get(&mut self, peer: Rank) -> &mut T {
        #[cold]
        fn open<T: Default>(place: &mut Option<Box<T>>) -> &mut T {
            place.insert(Box::default())
        }
        match &mut self.0[peer] {
            Some(state) => state,
            place => open(place),
        }
    }

    pub fn find(&self, peer: Rank) -> Option<&T> {
        self.0[peer].as_deref()
    }

    /// Unlike [`Self::get`], it never brings back the state of a peer that was removed.
    #[inline(always)]
    pub fn find_mut(&mut self, peer: Rank) -> Option<&mut T> {
        self.0[peer].as_deref_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        self.0.iter().enumerate().filter_map(|(peer, state)| Some((peer, state.as_deref()?)))
    }

    pub fn remove(&mut self, peer: Rank) -> Option<Box<T>> {
        self.0[peer].take()
    }
}
