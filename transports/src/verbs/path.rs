//! The ways between two ranks: one pair of ports each.
//!
//! The *home* path joins the two home ports, and has both lanes. A *stripe* joins two other ports,
//! and only reads.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::address::PortInfo;
use super::lane::LaneSender;
use super::pair::Pair;
use super::pins::Charge;

/// What one end tells the other of its queue pairs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Hello {
    /// The priority lane's, then the bulk lane's. A stripe has only the first.
    pub numbers: [u32; 2],
    /// The two ends' sum numbers the first packets.
    pub random: u32,
    /// The sends that each of the other end's lanes may have unread.
    pub credit: u16,
}

#[derive(Default)]
pub(super) enum Stage {
    #[default]
    Unused,
    /// A worker makes the pairs.
    Making,
    /// They wait for the peer's hello.
    Made(Vec<Pair>),
    /// A worker has them.
    Connecting,
    /// They wait for the peer's to be.
    Connected,
    /// A stripe has yet to show that it carries packets.
    Probing,
    Open,
    /// It could not be opened.
    LeftOut,
}

#[derive(Default)]
pub(super) struct Path {
    /// Indexes into the two ranks' ports.
    pub ours: usize,
    pub theirs: usize,
    /// The slower port's.
    pub speed: u16,
    pub stage: Stage,
    /// They are kept to the end, since destroying a pair can take its completions along, and their
    /// slots with them.
    pub lanes: Vec<LaneSender>,
    pub said: Hello,
    pub heard: Option<Hello>,
    pub is_peer_ready: bool,
    /// For a stripe's queues.
    pub charge: Option<Charge>,
}

/// The home path and then the stripes, which both ends work out alike. Ports with the closest
/// addresses are paired first, and equals in their order.
pub(super) fn between(ours: &[PortInfo], theirs: &[PortInfo], is_lower: bool) -> Vec<Path> {
    let mut pairs: Vec<_> =
        (1..ours.len()).flat_map(|one| (1..theirs.len()).map(move |other| (one, other))).collect();
    pairs.sort_by_key(|&(one, other)| {
        let order = if is_lower { (one, other) } else { (other, one) };
        (Reverse(ours[one].closeness(&theirs[other])), order)
    });
    let mut paths = Vec::<Path>::new();
    for (one, other) in [(0, 0)].into_iter().chain(pairs) {
        if paths.iter().all(|path| path.ours != one && path.theirs != other) {
            let speed = ours[one].speed.min(theirs[other].speed).max(1);
            paths.push(Path { ours: one, theirs: other, speed, ..Path::default() });
        }
    }
    paths
}
