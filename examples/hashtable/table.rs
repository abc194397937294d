//! The table: a window of slots, each of which is a key and then its value.
//!
//! A slot is claimed once, by swapping a key for its zero, and then filled. So a reader may find a
//! value that is partly still zeros, but nothing else can be right.

use std::array::from_fn;

use rankwire::{Communicator, Rank, Result, Window};

const SLOT: usize = 8;

pub enum Found {
    Hit,
    Empty,
    /// By another key, or by this one whose value is still on its way.
    Taken,
    Wrong,
}

pub struct Table {
    window: Window<u64>,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    rank: Rank,
    ranks: usize,
    slots: usize,
}

impl Table {
    pub fn new(world: &Communicator, slots: usize) -> Result<Self> {
        let shape = Shape { rank: world.rank(), ranks: world.size(), slots };
        Ok(Self { window: world.window(vec![0; slots * SLOT]).wait()?, shape })
    }

    pub fn owner(&self, key: u64) -> Rank {
        self.shape.place(key).0
    }

    pub fn probe(&self, key: u64) -> Result<Found> {
        let ((owner, offset), mut slot) = (self.shape.place(key), [0; SLOT]);
        self.window.get_slice(owner, offset, &mut slot)?;
        let (holder, whole) = (slot[0], entry(slot[0]));
        let is_in_place = self.shape.place(holder) == (owner, offset);
        let is_sound = slot.iter().zip(whole).all(|(&found, right)| found == right || found == 0);
        Ok(match holder {
            0 => Found::Empty,
            _ if !(is_in_place && is_sound) => Found::Wrong,
            _ if holder == key && slot == whole => Found::Hit,
            _ => Found::Taken,
        })
    }

    /// Returns false if another rank was quicker.
    pub fn store(&self, key: u64, spoil: bool) -> Result<bool> {
        let (owner, offset) = self.shape.place(key);
        let is_ours = self.window.compare_and_swap(owner, offset, 0, key).wait()? == 0;
        if is_ours {
            let mut entry = entry(key);
            entry[3] ^= u64::from(spoil);
            self.window.put_slice(owner, offset + 1, &entry[1..])?;
        }
        Ok(is_ours)
    }

    /// Once all ranks have finished, counts this rank's entries, and those that are not whole.
    pub fn audit(self) -> Result<(u64, u64)> {
        let (mut entries, mut broken) = (0, 0);
        for (index, slot) in self.window.close().wait()?.chunks_exact(SLOT).enumerate() {
            if slot != [0; SLOT] {
                let is_in_place = self.shape.place(slot[0]) == (self.shape.rank, index * SLOT);
                entries += 1;
                broken += u64::from(!is_in_place || slot != entry(slot[0]));
            }
        }
        Ok((entries, broken))
    }
}

impl Shape {
    /// A key's owner, and the offset of its slot.
    fn place(self, key: u64) -> (Rank, usize) {
        let slot = (mix(key) % (self.ranks * self.slots) as u64) as usize;
        (slot / self.slots, slot % self.slots * SLOT)
    }
}

/// The key and its value, which any rank can work out again in order to verify it.
fn entry(key: u64) -> [u64; SLOT] {
    from_fn(|word| if word == 0 { key } else { mix(key ^ (word as u64) << 56) })
}

pub fn mix(seed: u64) -> u64 {
    fastrand::Rng::with_seed(seed).u64(..)
}
