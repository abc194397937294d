//! Encodes a batch of announcements.
//!
//! When a job ends, every rank hears twice of every other. As single frames that is 250 MiB at 4096
//! ranks, so a long run of them is sent as two sets.

use rankwire_runtime::recovery::RankSet;

use crate::control::wire::{Down, frame};

/// From here on, the sets of the largest job are shorter than the frames.
const LONG_RUN: usize = 150;

pub(super) fn encode(announcements: &[Down]) -> Vec<u8> {
    let is_departure = |it: &Down| matches!(it, Down::Leaving(_) | Down::Done(_));
    let mut bytes = Vec::new();
    for run in announcements.chunk_by(|a, b| is_departure(a) && is_departure(b)) {
        if run.len() < LONG_RUN {
            bytes.extend(run.iter().flat_map(frame));
            continue;
        }
        let (mut leaving, mut done) = (RankSet::default(), RankSet::default());
        for announcement in run {
            match *announcement {
                Down::Leaving(rank) => leaving.insert(rank),
                Down::Done(rank) => done.insert(rank),
                _ => {}
            }
        }
        bytes.extend(frame(&Down::Departures { leaving, done }));
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::wire::{Decoder, MAX_FRAME};

    #[test]
    fn a_long_run_of_departures_becomes_one_frame_and_passes_no_death() {
        let both = (0..4000).flat_map(|rank| [Down::Leaving(rank), Down::Done(rank)]);
        let rest = [Down::Dead(4001, "was killed".into()), Down::Done(4000), Down::Leaving(4002)];
        let all = Vec::from_iter(both.chain([Down::Leaving(4000)]).chain(rest.clone()));
        let (bytes, mut decoder) = (encode(&all), Decoder::new(MAX_FRAME));
        assert!(bytes.len() < 1100);
        decoder.push(&bytes);
        let decoded = Vec::<Down>::from_iter(std::iter::from_fn(|| decoder.pop().unwrap()));
        let (leaving, done) = ((0..=4000).collect(), (0..4000).collect());
        assert_eq!(decoded, [&[Down::Departures { leaving, done }][..], &rest].concat());
    }
}
