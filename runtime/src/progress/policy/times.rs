//! How long callers poll, hold the lease and keep other tasks waiting.

use std::time::Duration;

use crate::progress::handover::LEASE;

/// How long a caller polls in vain before it sleeps. Sleeping then adds about 1% to its wait.
pub const SPIN: Duration = Duration::from_micros(1500);
/// After this it yields between polls. A local round trip is shorter.
pub const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(40);
/// A yield that takes this long shows that someone else computes on this core. A sleeper would have
/// been woken ahead of them, so for a while callers sleep instead of yielding.
pub const SLOW_YIELD: Duration = Duration::from_micros(500);
/// The longest that a future polls before it lets other tasks run.
pub const SLICE: Duration = Duration::from_micros(25);
/// The same beside large transfers, where each slice costs two renewals and one write takes 130 us.
pub const LONG_SLICE: Duration = Duration::from_micros(300);
/// The lease beside large transfers, where one system call can outlast [`LEASE`].
pub const LONG_LEASE: Duration = Duration::from_millis(2);
/// The lease while nothing needs the engine. It outlasts most stretches of computing, so the thread
/// sleeps through them: its wake-ups cost LAMMPS and GROMACS a tenth of their speed.
pub const IDLE_LEASE: Duration = Duration::from_millis(8);
/// The lease where ranks outnumber cores. Callers there are off their core for longer than
/// [`LEASE`] all the time, and each would wake its thread to wait in the same queue.
const SHARED_CORE_LEASE: Duration = Duration::from_millis(4);

/// Worked out once, since scaling a duration costs as much as an idle poll.
pub(super) struct Times {
    /// If not, ranks outnumber cores.
    pub has_own_core: bool,
    pub spin: Duration,
    pub lease: Duration,
    pub half_lease: Duration,
    pub quarter_lease: Duration,
    pub yield_after: Duration,
}

impl Times {
    pub fn new(has_own_core: bool, is_rationed: bool) -> Self {
        let lease = if has_own_core { LEASE } else { SHARED_CORE_LEASE };
        Self {
            has_own_core,
            // A quota leaves cores idle, so yielding returns at once and saves none of it.
            spin: if is_rationed { SPIN_WITHOUT_YIELDING } else { SPIN },
            lease,
            half_lease: lease / 2,
            quarter_lease: lease / 4,
            yield_after: if has_own_core { SPIN_WITHOUT_YIELDING } else { Duration::ZERO },
        }
    }
}
