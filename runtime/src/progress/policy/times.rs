//! How long callers poll, hold the lease and keep other tasks waiting, on this CPU.

use std::time::Duration;

use crate::progress::handover::LEASE;

/// How long a caller polls in vain before it sleeps. Sleeping then adds about 1% to its wait.
const SPIN: Duration = Duration::from_micros(1500);
/// After this it yields between polls. A local round trip is shorter.
const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(40);
/// A yield that takes this long shows that someone else computes on this core. A sleeper would have
/// been woken ahead of them, so for a while callers sleep instead of yielding.
const SLOW_YIELD: Duration = Duration::from_micros(500);
/// The longest that a future polls before it lets other tasks run.
const SLICE: Duration = Duration::from_micros(25);
/// The same beside large transfers, where each slice costs two renewals and one write takes 130 us.
const LONG_SLICE: Duration = Duration::from_micros(300);
/// The lease beside large transfers, where one system call can outlast [`LEASE`].
const LONG_LEASE: Duration = Duration::from_millis(2);
/// The lease while nothing needs the engine. One round trip in 3,000 then meets a renewal.
const IDLE_LEASE: Duration = Duration::from_millis(2);
/// The lease where ranks outnumber cores. Callers there are off their core for longer than
/// [`LEASE`] all the time, and each would wake its thread to wait in the same queue.
const SHARED_CORE_LEASE: Duration = Duration::from_millis(4);

/// Worked out once, since scaling a duration costs as much as an idle poll.
pub(super) struct Times {
    /// If not, ranks outnumber cores.
    pub has_own_core: bool,
    pub lease: Duration,
    pub half_lease: Duration,
    pub quarter_lease: Duration,
    pub long_lease: Duration,
    pub idle_lease: Duration,
    pub spin: Duration,
    pub crowded_spin: Duration,
    pub yield_after: Duration,
    pub slow_yield: Duration,
    pub slice: Duration,
    pub long_slice: Duration,
}

impl Times {
    pub fn new(has_own_core: bool, slowness: u32) -> Self {
        let lease = if has_own_core { LEASE * slowness } else { SHARED_CORE_LEASE };
        let crowded_spin = SPIN_WITHOUT_YIELDING * slowness;
        Self {
            has_own_core,
            lease,
            half_lease: lease / 2,
            quarter_lease: lease / 4,
            long_lease: LONG_LEASE * slowness,
            idle_lease: lease.max(IDLE_LEASE),
            spin: SPIN * slowness,
            crowded_spin,
            yield_after: if has_own_core { crowded_spin } else { Duration::ZERO },
            slow_yield: SLOW_YIELD * slowness,
            slice: SLICE * slowness,
            long_slice: LONG_SLICE * slowness,
        }
    }
}
