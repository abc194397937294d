//! The matcher against a model that scans plain vectors.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::base::{Rank, Tag};

#[derive(Clone, Debug)]
enum Event {
    Arrive(u64, Rank, Tag),
    Post(u64, Option<Rank>, Option<Tag>),
    Cancel(usize),
    OfferAgain(usize),
}

fn event() -> impl Strategy<Value = Event> {
    use proptest::option::of;
    prop_oneof![
        4 => (0..2u64, 0..3usize, 0..3u32).prop_map(|(c, p, t)| Event::Arrive(c, p, t)),
        4 => (0..2u64, of(0..3usize), of(0..3u32)).prop_map(|(c, p, t)| Event::Post(c, p, t)),
        1 => any::<usize>().prop_map(Event::Cancel),
        1 => any::<usize>().prop_map(Event::OfferAgain),
    ]
}

type Message = (u64, (u64, Rank, Tag));

struct Receive {
    id: u64,
    key: u64,
    wants: (u64, Option<Rank>, Option<Tag>),
}

fn fits(wants: (u64, Option<Rank>, Option<Tag>), (context, peer, tag): (u64, Rank, Tag)) -> bool {
    wants.0 == context && wants.1.is_none_or(|p| p == peer) && wants.2.is_none_or(|t| t == tag)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn matches_in_the_order_of_a_linear_scan(events in prop::collection::vec(event(), 1..300)) {
        // Starts where a 32-bit counter would wrap.
        let start = u64::from(u32::MAX) - 20;
        let mut posted = Posted::default();
        let mut unexpected = Unexpected::default();
        let mut receives = Vec::<Receive>::new();
        let (mut waiting, mut delivered) = (Vec::<Message>::new(), Vec::<Message>::new());

        for (id, event) in (start..).zip(events) {
            let message = match event {
                Event::Arrive(context, peer, tag) => (id, (context, peer, tag)),
                Event::OfferAgain(pick) if !delivered.is_empty() => {
                    delivered.swap_remove(pick % delivered.len())
                }
                Event::Cancel(pick) if !receives.is_empty() => {
                    let receive = receives.remove(pick % receives.len());
                    prop_assert_eq!(posted.remove(receive.key), receive.id);
                    continue;
                }
                Event::Post(context, peer, tag) => {
                    let (wants, pattern) = ((context, peer, tag), Pattern::new(context, peer, tag));
                    let found = unexpected.find(pattern).map(|(key, _)| key);
                    let expected = waiting.iter().position(|message| fits(wants, message.1));
                    let expected = expected.map(|index| waiting.remove(index));
                    prop_assert_eq!(found.map(|key| unexpected.remove(key)), expected.map(|m| m.0));
                    match expected {
                        Some(message) => delivered.push(message),
                        None => receives.push(Receive { id, key: posted.push(pattern, id), wants }),
                    }
                    continue;
                }
                Event::OfferAgain(_) | Event::Cancel(_) => continue,
            };
            let (order, (context, peer, tag)) = message;
            let pattern = Pattern::new(context, Some(peer), Some(tag));
            let expected = receives.iter().position(|receive| fits(receive.wants, message.1));
            prop_assert_eq!(posted.take(pattern), expected.map(|index| receives.remove(index).id));
            if expected.is_some() {
                delivered.push(message);
            } else {
                unexpected.insert(pattern, order, order);
                waiting.push(message);
                waiting.sort_unstable();
            }
        }
        prop_assert_eq!(unexpected.values().count(), waiting.len());
        prop_assert_eq!(posted.iter().count(), receives.len());
    }
}
