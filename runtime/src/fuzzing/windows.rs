//! A peer's frames are checked again here, whatever it should have checked itself.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::face;
use crate::base::{Block, Error, Result};
use crate::remote::{Action, Order};
use crate::wire::{
    Atomic, ChunkLabel, Envelope, Frame, Label, RemoteFrame, WindowAddress, WindowId,
};

const WINDOW: WindowId = WindowId { context: 0, sequence: 0 };
/// This rank's part, in bytes.
const PART: u64 = 1 << 19;
const LARGE: u64 = 5000;

fn at(offset: u64) -> WindowAddress {
    WindowAddress { window: WINDOW, offset }
}

fn announce(label: ChunkLabel, len: u64) -> Frame<'static> {
    let envelope = Envelope { context: 0, len, label: Label::Chunk(label) };
    Frame::Rts { envelope, transfer: 0, key: None, is_deferred: false }
}

/// Lets rank 1 say this to a rank that has a part, and that has a small get, a large get and a
/// large put under way. All must end. Returns why rank 1 was cut off, if it was.
fn hear(frames: &[Frame<'_>]) -> Option<Error> {
    let mut script = Vec::new();
    frames.iter().for_each(|frame| frame.append_to(&mut script));
    let accesses = [(Action::Get, 8), (Action::Get, LARGE), (Action::Put, LARGE)];
    let mut blocks = accesses.map(|(_, len)| Block::zeroed(len as usize, 1).unwrap());
    let (node, (_window, mut receive, accesses)) = face(&script, |world| {
        let window = world.window(vec![0_u64; PART as usize / 8]);
        let started = accesses.into_iter().zip(&mut blocks).map(|((action, _), block)| {
            let order = Order { action, at: at(0), memory: block.region(), nic: None };
            world.start("access", |engine| engine.protocol.rma().access(1, order), |_, _| Ok(()))
        });
        (window, world.recv::<u8>(1, 0), started.collect::<Vec<_>>())
    });
    let cut_off = receive.test().and_then(Result::err);
    node.fail("the script has ended");
    node.progress();
    assert!(accesses.into_iter().all(|mut access| access.test().is_some()));
    cut_off
}

#[test]
fn a_peer_that_reaches_outside_a_window_or_past_its_limits_is_cut_off() {
    use RemoteFrame::{Answer, ChunkRefused, ChunkWritten, Get, GetChunk, Put};
    let one = |frame| vec![Frame::Remote(frame)];
    let add = |offset| one(RemoteFrame::Atomic { at: at(offset), atomic: Atomic::Add(1) });
    let put = |offset| ChunkLabel::Put { at: at(offset), chunk: 0 };
    let eager = Envelope { context: 0, len: 0, label: Label::Chunk(put(0)) };
    let cases = [
        (one(Get { at: at(PART - 7), len: 8 }), "outside a window"),
        (one(Get { at: at(u64::MAX), len: 8 }), "outside a window"),
        (one(Get { at: at(0), len: 4097 }), "oversized"),
        (one(Put { at: at(PART), bytes: &[1] }), "outside a window"),
        (add(PART), "outside a window"),
        (add(4), "not an integer"),
        (one(GetChunk { at: at(PART - 1), len: 5000, chunk: 0 }), "outside a window"),
        (one(GetChunk { at: at(0), len: 300_000, chunk: 0 }), "oversized"),
        (vec![Frame::Remote(GetChunk { at: at(0), len: 5000, chunk: 0 }); 9], "credits"),
        (vec![announce(put(PART - 1), 5000)], "outside a window"),
        (vec![announce(put(0), 1 << 40)], "oversized"),
        (vec![Frame::Eager(eager)], "not announced"),
        (one(Answer { bytes: &[0; 9] }), "fits no access"),
        (vec![Frame::Remote(Answer { bytes: &[0; 8] }); 2], "fits no access"),
        (vec![announce(ChunkLabel::Got { chunk: 0 }, LARGE + 1)], "nobody asked for"),
        (vec![announce(ChunkLabel::Got { chunk: 1 }, LARGE)], "nobody asked for"),
        (one(ChunkWritten { chunk: 0 }), "nobody asked for"),
        (one(ChunkRefused { chunk: 2 }), "nobody asked for"),
    ];
    for (frames, cause) in cases {
        let error = hear(&frames).unwrap_or_else(|| panic!("{frames:?} passed"));
        assert!(error.peer() == Some(1) && error.to_string().contains(cause), "{error}");
    }
    let at_the_limits = [
        one(Get { at: at(PART - 4096), len: 4096 }),
        add(PART - 8),
        one(Answer { bytes: &[0; 8] }),
        vec![announce(put(PART / 2), PART / 2), announce(ChunkLabel::Got { chunk: 0 }, LARGE)],
    ];
    assert!(hear(&at_the_limits.concat()).is_none());
}

fn frame() -> impl Strategy<Value = Frame<'static>> {
    let len = || prop::sample::select(vec![0, 8, 8, LARGE, LARGE, LARGE, PART]);
    let window = || (0..2_u64).prop_map(|sequence| WindowId { context: 0, sequence });
    let place =
        move || (window(), len()).prop_map(|(window, offset)| WindowAddress { window, offset });
    let remote = prop_oneof![
        (place(), 0..9_u32).prop_map(|(at, len)| RemoteFrame::Get { at, len }),
        place().prop_map(|at| RemoteFrame::Put { at, bytes: &[1; 8] }),
        place().prop_map(|at| RemoteFrame::Atomic { at, atomic: Atomic::Add(1) }),
        Just(RemoteFrame::Answer { bytes: &[1; 8] }),
        Just(RemoteFrame::Refusal),
        (place(), len()).prop_map(|(at, len)| RemoteFrame::GetChunk {
            at,
            len: len as u32,
            chunk: 0
        }),
        Just(RemoteFrame::ChunkWritten { chunk: 1 }),
        (0..2_u64).prop_map(|chunk| RemoteFrame::ChunkRefused { chunk }),
        window().prop_map(|window| RemoteFrame::Release { window }),
    ];
    prop_oneof![
        9 => remote.prop_map(Frame::Remote),
        2 => (place(), len()).prop_map(|(at, len)| announce(ChunkLabel::Put { at, chunk: 0 }, len)),
        1 => Just(announce(ChunkLabel::Got { chunk: 0 }, LARGE)),
        1 => (0..2_u64).prop_map(|transfer| Frame::Grant { transfer, bytes: LARGE }),
        1 => (0..2_u64).prop_map(|transfer| Frame::Decline { transfer }),
        1 => (0..2_u64).prop_map(|transfer| Frame::Fin { transfer }),
        1 => Just(Frame::Goodbye { steps_taken: None }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_access_ends_whatever_a_peer_says(frames in prop::collection::vec(frame(), 0..10)) {
        hear(&frames);
    }
}
