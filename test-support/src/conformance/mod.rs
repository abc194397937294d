//! The contract of [`Transport`](rankwire::transport::Transport), as tests that run on any transport.
//!
//! ```ignore
//! use rankwire_test_support::conformance::Subject;
//!
//! rankwire_test_support::conformance!(datagrams, Subject::new(Datagrams::open));
//! ```
//!
//! Each test opens several ranks in its own process, on the loopback address, and drives them as the
//! engine would.

#[doc(hidden)]
pub mod failures;
#[doc(hidden)]
pub mod job;
#[doc(hidden)]
pub mod lanes;
#[doc(hidden)]
pub mod member;
#[doc(hidden)]
pub mod reads;
#[doc(hidden)]
pub mod sleeping;

pub use job::Subject;

/// Defines the module `$name`, with a test of `$subject`, a [`Subject`], for each rule of the contract.
///
/// A last argument `ignore = "why"` marks them all `#[ignore]`.
#[macro_export]
macro_rules! conformance {
    ($name:ident, $subject:expr $(, ignore = $why:literal)? $(,)?) => {
        #[cfg(test)]
        mod $name {
            use super::*;
            $crate::conformance!(@cases $subject, cfg_attr(all(), test $(, ignore = $why)?);
                lanes::the_profile_and_descriptor_are_usable,
                lanes::priority_bytes_arrive_in_order_however_they_are_cut,
                lanes::bulk_arrives_in_order_when_the_ends_cut_it_differently,
                lanes::both_lanes_run_both_ways_at_once,
                lanes::a_short_count_is_followed_by_writable,
                lanes::priority_passes_a_full_bulk_lane,
                lanes::a_peer_that_does_not_poll_holds_up_nobody_else,
                lanes::both_ends_may_start_at_the_same_instant,
                lanes::a_peer_may_send_before_it_is_added,
                lanes::a_flush_is_enough_to_send_on_an_open_link,
                lanes::many_peers_all_reach_each_other,
                sleeping::sleepers_are_woken_for_both_lanes_and_for_room,
                sleeping::an_idle_transport_stays_silent,
                sleeping::work_that_came_before_the_sleep_is_not_missed,
                sleeping::racing_threads_lose_no_wake_up,
                sleeping::calls_may_come_from_threads_that_then_exit,
                failures::a_fence_returns_every_source_and_sink,
                failures::a_fenced_peer_is_not_heard_and_others_are,
                failures::a_vanished_peer_fails_once_after_its_last_bytes,
                failures::a_peer_that_vanished_before_first_use_fails,
                failures::a_wrong_key_harms_nobody,
                failures::a_malformed_address_is_refused,
                reads::exposed_memory_is_read_with_no_work_by_its_owner,
                reads::a_fence_returns_exposures_and_reads,
                reads::a_read_after_the_owners_fence_never_completes_with_other_bytes,
            );
        }
    };
    (@cases $subject:expr, $attribute:meta; $($module:ident::$case:ident,)*) => {
        $(#[$attribute]
        fn $case() {
            $crate::conformance::$module::$case(&$subject);
        })*
    };
}
