//! What collectives are planned for. All ranks of a job must hold the same.

use crate::wire::{Algorithm, Kind};

const GIGABIT: u64 = 1_000_000_000;
/// About what one core moves through a socket, in bits a second.
const SOCKET_CEILING: u64 = 32 * GIGABIT;

/// The machine that collectives are planned for, and the user's own choices.
#[derive(Clone, Debug)]
pub struct Planning {
    /// Whether a host's ranks take turns on its cores.
    pub shared_cores: bool,
    /// Of the slowest link between hosts, in bits a second.
    pub link_speed: u64,
    /// Whether RDMA carries all messages between hosts.
    pub is_rdma: bool,
    /// Used in place of the cost model's choices.
    pub forced: ForcedAlgorithms,
}

impl Default for Planning {
    fn default() -> Self {
        let forced = ForcedAlgorithms::default();
        Self { shared_cores: false, link_speed: GIGABIT, is_rdma: false, forced }
    }
}

impl Planning {
    /// The bits a second that a rank can get out of the link.
    pub(super) fn usable_speed(&self) -> u64 {
        if self.is_rdma { self.link_speed } else { self.link_speed.min(SOCKET_CEILING) }
    }

    /// How many times as long a pipeline's pieces are as on a gigabit link. Their best length grows
    /// with the square root of the speed.
    pub(super) fn piece_scale(&self) -> usize {
        (self.usable_speed() / GIGABIT).isqrt().max(1) as usize
    }
}

/// An algorithm for each of some collectives, parsed from `allreduce=ring,alltoall=bruck`.
#[derive(Clone, Debug, Default)]
pub struct ForcedAlgorithms(pub(super) Vec<(Kind, Algorithm)>);

impl ForcedAlgorithms {
    pub(super) fn of(&self, kind: Kind) -> Option<Algorithm> {
        self.0.iter().rfind(|forced| forced.0 == kind).map(|forced| forced.1)
    }
}
