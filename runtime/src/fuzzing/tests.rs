//! Bad frames get a clear error, and harm nobody else.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{face, fuzz_priority_lane};
use crate::base::{CollectiveId, ElementType, ErrorKind, Tag};
use crate::wire::{Envelope, Evidence, Frame, Kind, Label, Query, Signature};

fn tagged(tag: Tag, len: u64) -> Envelope {
    Envelope { context: 0, len, label: Label::Tagged { tag, element: ElementType::BYTES } }
}

fn query(origin: u32, number: u64) -> Query {
    Query { origin, receiver: 1, number, taken: 0, received: 0, evidence: Evidence::Sure }
}

fn encode(frames: &[Frame<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for frame in frames {
        frame.append_to(&mut bytes);
        if let Frame::Eager(Envelope { len: len @ ..=4096, .. }) = frame {
            bytes.extend(std::iter::repeat_n(7, *len as usize));
        }
    }
    bytes
}

#[test]
fn a_bad_frame_cuts_off_its_sender_and_spares_other_messages() {
    let announce = |envelope| Frame::Rts { envelope, transfer: 0, key: None, is_deferred: false };
    let deferred = |envelope| Frame::Rts { envelope, transfer: 0, key: None, is_deferred: true };
    let cases = [
        (vec![1, 0, 200], "a frame that can't be read"),
        (vec![0, 0], "a frame that can't be read"),
        (vec![255, 255], "an oversized frame"),
        (encode(&[Frame::Eager(tagged(9, 1 << 40))]), "more than its credits allow"),
        (encode(&[Frame::Eager(tagged(9, 4096)); 300]), "more than its credits allow"),
        (encode(&[Frame::Eager(tagged(u32::MAX, 0))]), "a tag out of range"),
        (encode(&[announce(tagged(9, u64::MAX))]), "a length out of range"),
        (encode(&[announce(tagged(9, 1)); 101]), "RANKWIRE_MAX_UNEXPECTED"),
        (encode(&[Frame::Grant { transfer: 5, bytes: 1 }]), "never announced"),
        (encode(&[Frame::Grant { transfer: 0, bytes: 11 }]), "does not fit"),
        (encode(&[Frame::Ack { credits: 1, arrived: 0, eager: 0 }]), "more than it was sent"),
        (encode(&[Frame::Ack { credits: 0, arrived: 1, eager: 0 }]), "more than it was sent"),
        (encode(&[deferred(tagged(9, 1 << 40))]), "could never be eager"),
        (encode(&[Frame::Batch { transfers: &[0; 4] }]), "can't be batched"),
        (encode(&[Frame::Batch { transfers: &[0; 3] }]), "can't be batched"),
        (encode(&[Frame::Batch { transfers: &[] }]), "can't be batched"),
        (encode(&[Frame::Query(query(3, 1))]), "does not exist"),
        (encode(&[Frame::Farewell]), "without a goodbye"),
    ];
    for (bad, cause) in cases {
        let script = [encode(&[Frame::Eager(tagged(1, 3))]), bad].concat();
        let (_node, (world, mut send, mut other)) = face(&script, |world| {
            (world.clone(), world.send_sync(1, 0, vec![0_u8; 10]), world.recv::<u8>(2, 0))
        });
        let error = send.test().expect(cause).unwrap_err();
        assert_eq!(error.peer(), Some(1));
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.into_buffer(), Some(vec![0_u8; 10]));
        assert_eq!(world.recv::<u8>(1, 1).test().unwrap().unwrap().data, [7; 3]);
        assert!(other.test().is_none(), "a receive from another rank goes on");
    }
}

#[test]
fn an_announced_length_alone_allocates_nothing() {
    let script = encode(&[Frame::Rts {
        envelope: tagged(0, 1 << 60),
        transfer: 0,
        key: None,
        is_deferred: false,
    }]);
    let (_node, mut receive) = face(&script, |world| world.recv::<u8>(1, 0));
    let error = receive.test().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(error.to_string().contains("RANKWIRE_MAX_ALLOCATION"), "{error}");
}

/// Frames that parse, with values near those that mean something to the operations under way.
fn frame() -> impl Strategy<Value = Frame<'static>> {
    const BATCHES: &[&[u8]] =
        &[&[1, 0, 0, 0], &[1, 0, 0, 0, 2, 0, 0, 0], &[1, 0, 0, 0, 1, 0, 0, 0]];
    let number = || prop_oneof![8 => 0..3_u64, 4 => Just(4), 2 => 0..120_u64, 1 => Just(u64::MAX)];
    let signature = || {
        let own = Signature::new(Kind::Allreduce, ElementType::BYTES, 4);
        let sum = Signature { operator: Some(crate::wire::Operator::Sum), ..own };
        prop_oneof![4 => Just(sum), 1 => Just(own)]
    };
    let collective = || number().prop_map(|sequence| CollectiveId { context: 0, sequence });
    let envelope = || {
        let step = (number(), number(), 0..2_u32, signature()).prop_map(
            |(len, sequence, index, signature)| Envelope {
                context: 0,
                len,
                label: Label::Step { sequence, index, signature },
            },
        );
        prop_oneof![(0..3_u32, number()).prop_map(|(tag, len)| tagged(tag, len)), step]
    };
    prop_oneof![
        8 => envelope().prop_map(Frame::Eager),
        2 => envelope().prop_map(Frame::Push),
        8 => (envelope(), number(), any::<(Option<[u8; 16]>, bool)>()).prop_map(
            |(envelope, transfer, (key, is_deferred))| {
                Frame::Rts { envelope, transfer, key, is_deferred }
            }
        ),
        2 => (envelope(), number(), any::<u32>())
            .prop_map(|(envelope, transfer, offset)| Frame::OnBoard { envelope, transfer, offset }),
        2 => prop::sample::select(BATCHES).prop_map(|transfers| Frame::Batch { transfers }),
        1 => number().prop_map(|number| Frame::Held { number, evidence: Evidence::Sure }),
        1 => (0..4_u32, number()).prop_map(|(origin, number)| Frame::Query(query(origin, number))),
        1 => Just(Frame::Flooded { cause: "why not" }),
        1 => any::<Option<u64>>().prop_map(|steps_taken| Frame::Goodbye { steps_taken }),
        2 => (0..2_u64, number()).prop_map(|(transfer, bytes)| Frame::Grant { transfer, bytes }),
        1 => number().prop_map(|transfer| Frame::Fin { transfer }),
        1 => number().prop_map(|transfer| Frame::Decline { transfer }),
        1 => (number(), number(), number()).prop_map(|(credits, arrived, eager)| Frame::Ack { credits, arrived, eager }),
        1 => any::<u32>().prop_map(|round_trip_us| Frame::Probe { round_trip_us }),
        1 => any::<bool>().prop_map(|idle| Frame::Echo { idle }),
        1 => Just(Frame::LowLatency),
        1 => Just(Frame::Streaming),
        1 => Just(Frame::Lossy),
        1 => number().prop_map(|offset| Frame::Export { handle: &[0; 64], offset }),
        1 => number().prop_map(|transfer| Frame::Spoiled { transfer }),
        1 => number().prop_map(|transfer| Frame::SpoilKnown { transfer }),
        2 => (collective(), signature(), 0..3_u32).prop_map(|(collective, signature, expects)| {
            Frame::Stalled { collective, signature, expects }
        }),
        1 => (collective(), prop::option::of(signature()))
            .prop_map(|(collective, signature)| Frame::Ended { collective, signature }),
        1 => (collective(), any::<Option<u32>>()).prop_map(|(collective, peer)| {
            Frame::Abort { collective, kind: ErrorKind::Mismatch, peer, cause: "why not" }
        }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_operation_ends_whatever_a_peer_says(
        frames in prop::collection::vec(frame(), 0..12),
        damage in prop::option::weighted(0.2, any::<(usize, u8)>()),
    ) {
        let mut bytes = encode(&frames);
        if let Some((at, value)) = damage.filter(|_| !bytes.is_empty()) {
            let at = at % bytes.len();
            bytes[at] = value;
        }
        fuzz_priority_lane(&bytes);
    }
}
