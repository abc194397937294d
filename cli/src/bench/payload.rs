//! What benchmark messages hold, and how it is checked.
//!
//! The first and last words are a stamp that changes with each round and is checked in each round. The words between
//! never change, and are checked once the timing is over.

use rankwire::Rank;

use super::Result;

pub const WORD: usize = size_of::<u64>();

/// Each word is linear in both fields, so that the sum of payloads is a payload.
#[derive(Clone, Copy)]
pub struct Payload {
    seed: u64,
    copies: u64,
}

impl Payload {
    /// The content of `source`'s buffer number `index`.
    pub fn new(source: Rank, index: usize) -> Payload {
        Payload { seed: ((source << 12) + index + 1) as u64, copies: 1 }
    }

    /// The sum of every rank's first buffer.
    pub fn sum(ranks: usize) -> Payload {
        Payload {
            seed: (0..ranks).map(|source| Payload::new(source, 0).seed).sum(),
            copies: ranks as u64,
        }
    }

    pub fn word(self, index: usize) -> u64 {
        self.seed * 0x1010101 + self.copies * index as u64 * 0x10003
    }

    pub fn words(self, len: usize) -> Vec<u64> {
        (0..len).map(|index| self.word(index)).collect()
    }

    pub fn stamp(self, round: usize, data: &mut [u64]) {
        data[0] = self.word(round);
        data[data.len() - 1] = self.word(round);
    }

    pub fn check_stamp(self, round: usize, data: &[u64]) -> Result<()> {
        if data[0] != self.word(round) || data[data.len() - 1] != self.word(round) {
            return Err(format!("a message had the wrong stamp in round {round}").into());
        }
        Ok(())
    }

    pub fn check_body(self, data: &[u64]) -> Result<()> {
        match (1..data.len() - 1).find(|&index| data[index] != self.word(index)) {
            Some(index) => {
                Err(format!("a message was wrong at word {index} of {}", data.len()).into())
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_word_is_caught() {
        let payload = Payload::new(3, 1);
        let mut sent = payload.words(9);
        payload.stamp(7, &mut sent);
        let check = |data: &[u64]| payload.check_stamp(7, data).and(payload.check_body(data));
        assert!(check(&sent).is_ok());
        for index in 0..sent.len() {
            let mut received = sent.clone();
            received[index] ^= 1;
            assert!(check(&received).is_err(), "word {index}");
        }
    }

    #[test]
    fn a_message_from_another_round_rank_or_buffer_is_caught() {
        let mut sent = [0];
        Payload::new(3, 1).stamp(7, &mut sent);
        assert!(Payload::new(3, 1).check_stamp(8, &sent).is_err());
        assert!(Payload::new(2, 1).check_stamp(7, &sent).is_err());
        assert!(Payload::new(3, 0).check_stamp(7, &sent).is_err());
    }
}
