//! The sizes of the queues and buffers, fixed at the start from the job's size, the device's limits
//! and the limit on locked memory. Many NICs can't resize a queue.
//!
//! Users' memory gets only what a link to every peer would leave, since only it can be copied.

use super::port::Limits;

/// A slot holds the largest small message with its envelope, and is whole packets at every MTU.
pub(super) const SLOT: usize = 8 << 10;
/// The slots that sends are copied through.
pub(super) const SPARES: usize = 128;
/// The receive buffers that a shared queue starts with.
pub(super) const FIRST_RECEIVES: usize = 16;
/// With 32 MiB of slots, a rank takes 2.7 ms of a 100 Gbit link without polling.
const MOST_RECEIVES: usize = 4095;
/// The sends that a lane may have unread. The most is 20 us of a 100 Gbit link.
const LEAST_CREDIT: usize = 4;
const MOST_CREDIT: usize = 32;
/// A send that only returns credits needs none. It returns half or more, so two can be unread.
const UNCREDITED: usize = 2;
/// The requests in flight on one queue pair.
const DEPTHS: [usize; 3] = [64, 32, 16];
pub(super) const STRIPE_DEPTH: usize = 16;
/// Larger jobs get shorter queues, so that a rank's stay near 16 MiB.
const MOST_REQUESTS: usize = 32 << 10;

// What ConnectX locks, which is the most of the common NICs. Its rings are powers of two.
const REQUEST_BYTES: usize = 512;
const COMPLETION_BYTES: usize = 64;
const PAGE: usize = 4096;
/// For a queue pair that only reads.
pub(super) const STRIPE_BYTES: usize = STRIPE_DEPTH * REQUEST_BYTES + PAGE;

/// Who may want links on a device.
#[derive(Clone, Copy)]
pub(super) struct Crowd {
    pub ranks: usize,
    /// The ranks of this host, and those of them whose lanes are on this rank's port.
    pub on_host: usize,
    pub on_port: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub depth: usize,
    /// How many links may open.
    pub links: usize,
    /// How many of them may have stripes.
    pub striped_links: usize,
    /// The receive buffers that links share out.
    pub receives: usize,
    pub has_shared_queue: bool,
    /// The bytes of users' memory that may be locked.
    pub room: usize,
}

impl Sizes {
    /// Also says why, if a link to every rank would not fit.
    pub fn plan(limits: &Limits, crowd: Crowd, lockable: Option<usize>) -> (Self, Option<String>) {
        let (lockable, links) = (lockable.unwrap_or(usize::MAX / 4), crowd.ranks);
        let has_shared_queue = limits.shared_receives > 0;
        let receives = (lockable / 4 / SLOT)
            .min(FIRST_RECEIVES + links * 2 * (MOST_CREDIT + UNCREDITED))
            .min(if has_shared_queue { limits.shared_receives } else { usize::MAX })
            .clamp(FIRST_RECEIVES, MOST_RECEIVES);
        let spare_pairs = limits.pairs.saturating_sub(crowd.on_port * 2 * links);
        let striped_links =
            (spare_pairs / crowd.on_host).min(links).min(limits.completions / STRIPE_DEPTH);
        let with = |depth, links| {
            let sizes = Self { depth, links, striped_links, receives, has_shared_queue, room: 0 };
            Self { room: lockable.saturating_sub(sizes.locked()), ..sizes }
        };
        let is_ample = |sizes: &Self| {
            2 * links * sizes.depth <= MOST_REQUESTS
                && sizes.completions() <= limits.completions
                && sizes.room >= lockable / 4
        };
        let least = DEPTHS[DEPTHS.len() - 1];
        let ample = DEPTHS.into_iter().map(|depth| with(depth, links)).find(is_ample);
        let whole = ample.unwrap_or(with(least, links));
        let fits = |sizes: &Self| sizes.room > 0 && sizes.completions() <= limits.completions;
        let shortage = if whole.room == 0 {
            format!(
                "locked memory is limited to {} KiB, and links to {links} ranks need {}; raise \
                 `ulimit -l`",
                lockable >> 10,
                whole.locked() >> 10
            )
        } else if !fits(&whole) {
            format!(
                "the device's completion queues hold {}, and links to {links} ranks need {}",
                limits.completions,
                whole.completions()
            )
        } else if crowd.on_port * 2 * links > limits.pairs {
            let (pairs, ranks) = (limits.pairs, crowd.on_port);
            let need = ranks * 2 * links;
            let words =
                format!("the device has {pairs} queue pairs, and its {ranks} ranks need {need}");
            return (whole, Some(words));
        } else {
            return (whole, None);
        };
        let fewer = (1..links).rev().map(|links| with(least, links)).find(fits);
        (fewer.unwrap_or(with(least, 0)), Some(shortage))
    }

    /// The credit of each lane of a new link, and the receive buffers that the link brings. It takes
    /// them from `left`. Late links get less, since most ranks talk to few.
    pub fn share(&self, left: &mut usize, links_left: usize) -> (usize, usize) {
        let fair = *left / (2 * links_left.clamp(1, 8));
        let credit = fair.saturating_sub(UNCREDITED).clamp(LEAST_CREDIT, MOST_CREDIT);
        let (wanted, had) = (2 * (credit + UNCREDITED), *left);
        *left = had.saturating_sub(wanted);
        (credit, if self.has_shared_queue { wanted.min(had) } else { wanted })
    }

    fn most_receives(&self) -> usize {
        let own = if self.has_shared_queue { 0 } else { 2 * (LEAST_CREDIT + UNCREDITED) };
        self.receives + self.links * own
    }

    /// One for every request that could be posted, since an overrun is fatal.
    pub fn completions(&self) -> usize {
        self.most_receives() + self.links * 2 * self.depth
    }

    /// What the completion queue of each further port locks.
    pub fn stripe_queue_bytes(&self) -> usize {
        (self.striped_links * STRIPE_DEPTH + 1).next_power_of_two() * COMPLETION_BYTES
    }

    fn locked(&self) -> usize {
        let rings =
            (self.completions() + 1).next_power_of_two() + self.receives.next_power_of_two();
        let pair = self.depth * REQUEST_BYTES + PAGE;
        (SPARES + self.most_receives()) * SLOT + rings * COMPLETION_BYTES + self.links * 2 * pair
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(pairs: usize, ranks: usize, on_port: usize, mib: Option<usize>) -> (Sizes, String) {
        let limits =
            Limits { pairs, completions: 1 << 20, shared_receives: 32767, ..Limits::default() };
        let crowd = Crowd { ranks, on_host: on_port, on_port };
        let (sizes, shortage) = Sizes::plan(&limits, crowd, mib.map(|mib| mib << 20));
        (sizes, shortage.unwrap_or_default())
    }

    #[test]
    fn a_job_that_does_not_fit_is_told_what_is_short() {
        assert_eq!(plan(131_072, 512, 128, None).1, "");
        assert!(plan(131_072, 640, 128, None).1.contains("131072 queue pairs"));
        assert_eq!(plan(131_072, 190, 1, Some(8)).1, "");
        let (sizes, shortage) = plan(131_072, 512, 1, Some(8));
        assert!(shortage.contains("ulimit -l") && (128..512).contains(&sizes.links), "{sizes:?}");
        assert!(plan(1 << 20, 40_000, 1, None).1.contains("completion queues"));
    }

    #[test]
    fn the_first_links_credits_all_have_buffers_behind_them() {
        let (sizes, _) = plan(131_072, 300, 1, None);
        let mut left = sizes.receives - FIRST_RECEIVES;
        for link in 0..64 {
            let (credit, buffers) = sizes.share(&mut left, 300 - link);
            assert_eq!(buffers, 2 * (credit + UNCREDITED));
        }
    }
}
