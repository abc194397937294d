//! The contract of the `Transport` trait, checked on every transport. Each joins by one line.

mod failures;
mod job;
mod lanes;
mod member;
#[cfg(all(target_os = "linux", feature = "verbs"))]
mod rdma;
mod reads;
mod simulated;
mod sleeping;

use job::Subject;
use rankwire_transports as transports;

macro_rules! conformance {
    ($name:ident, $subject:expr $(, ignore = $why:literal)?) => {
        mod $name {
            use super::*;
            conformance!(@cases $subject, cfg_attr(all(), test $(, ignore = $why)?);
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
            $module::$case(&$subject);
        })*
    };
}

conformance!(sim, Subject::simulated(|_| transports::sim::Conditions::gigabit(), 1));
conformance!(sim_erratic, Subject::simulated(transports::sim::Conditions::erratic, 4).reading());
#[cfg(target_os = "linux")]
conformance!(shm, Subject::real(transports::shm::Shm::open).reading());
#[cfg(target_os = "linux")]
conformance!(udp, Subject::real(transports::udp::Udp::open).blind_to_vanishing());
#[cfg(target_os = "linux")]
conformance!(udp_plain, Subject::real(transports::udp::Udp::open_plain).blind_to_vanishing());
#[cfg(target_os = "linux")]
conformance!(quic, Subject::real(transports::quic::Quic::open).blind_to_vanishing());
conformance!(tcp, Subject::real(transports::tcp::Tcp::open));
#[cfg(all(target_os = "linux", feature = "verbs"))]
conformance!(verbs, rdma::subject(), ignore = "needs RDMA; .ci/soft-roce-tests runs it");
