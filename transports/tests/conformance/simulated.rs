//! The simulated network's own physics, which tests of the engine's pacing rely on.

use std::time::Duration;

use rankwire_test_support::conformance::job::{Job, QUIET};
use rankwire_test_support::conformance::lanes::{expect_bulk, expect_priority, start_bulk};
use rankwire_test_support::pattern;
use rankwire_transports::sim::{Conditions, Network};

const MIB: usize = 1 << 20;
/// A mebibyte at 125 MB/s, with 66 bytes of headers on each 4,096.
const MIB_TIME: Duration = Duration::from_micros(8524);

fn gigabit(hosts: &[usize]) -> (Job, Network) {
    let network = Network::new(0, hosts.to_vec(), Conditions::gigabit());
    (Job::simulated(network.clone(), hosts.len()), network)
}

/// How long a mebibyte for each pair takes, in units of `MIB_TIME`.
fn stream(job: &mut Job, pairs: &[(usize, usize)]) -> f64 {
    let (bytes, start) = (pattern(0, MIB), job.now());
    for &(from, to) in pairs {
        start_bulk(job, from, to, &bytes, MIB);
    }
    pairs.iter().for_each(|&(from, to)| expect_bulk(job, from, to, &bytes));
    (job.now() - start).div_duration_f64(MIB_TIME)
}

#[test]
fn streams_share_a_nic_or_a_port_and_nothing_else() {
    for (hosts, pairs, expected) in [
        ([0, 1, 2, 3], [(0, 1), (2, 3)], 1.0),
        ([0, 1, 2, 3], [(0, 1), (1, 0)], 1.0),
        ([0, 1, 2, 3], [(0, 1), (2, 1)], 2.0),
        ([0, 1, 0, 3], [(0, 1), (2, 3)], 2.0),
        ([0, 1, 2, 1], [(0, 1), (2, 3)], 2.0),
        ([0, 1, 0, 0], [(0, 1), (2, 3)], 1.0),
    ] {
        let time = stream(&mut gigabit(&hosts).0, &pairs);
        assert!((time / expected - 1.0).abs() < 0.02, "{hosts:?} {pairs:?} took {time}");
    }
}

#[test]
fn priority_waits_behind_bulk_that_is_already_in_the_nic() {
    let (mut job, network) = gigabit(&[0, 1]);
    start_bulk(&mut job, 0, 1, &pattern(0, MIB), MIB);
    job.flush();
    job[0].say(1, b"ping");
    expect_priority(&mut job, 0, 1, b"ping");
    assert!(network.elapsed() > MIB_TIME);
    assert!(network.counters().deepest_nic_queue >= MIB);
}

#[test]
fn incast_queues_in_the_port() {
    let (mut job, network) = gigabit(&[0, 1, 2, 3]);
    stream(&mut job, &[(1, 0), (2, 0), (3, 0)]);
    assert!((2 * MIB..3 * MIB).contains(&network.counters().deepest_port_queue));
}

#[test]
fn background_traffic_keeps_a_standing_queue_until_it_ends() {
    let (mut job, network) = gigabit(&[0, 1]);
    for (window, expected) in [(MIB, MIB_TIME), (0, Duration::ZERO)] {
        network.set_background(1, window);
        job.spin_for(QUIET);
        let start = job.now();
        job.link(0, 1);
        assert!((job.now() - start).abs_diff(expected) < Duration::from_micros(100));
    }
}

#[test]
fn a_disconnect_loses_what_is_under_way_and_tells_both_ends() {
    let (mut job, network) = gigabit(&[0, 1]);
    job[0].say(1, b"lost");
    job.flush();
    network.disconnect(0, 1);
    job.sleep_until("both fail", |job| job[0].failures().len() + job[1].failures().len() == 2);
    assert!(job[1].heard(0).priority.is_empty());
}

#[test]
fn a_stopped_rank_hears_nothing_until_it_resumes() {
    let (mut job, network) = gigabit(&[0, 1]);
    network.stop(1);
    job[0].say(1, b"later");
    job.spin_for(QUIET);
    assert!(job[1].heard(0).priority.is_empty());
    network.resume(1);
    expect_priority(&mut job, 0, 1, b"later");
}

#[test]
fn a_seed_replays_exactly_and_another_differs() {
    let run = |seed| {
        let network = Network::new(seed, vec![0, 1, 2], Conditions::erratic(1));
        stream(&mut Job::simulated(network.clone(), 3), &[(0, 1), (2, 1), (1, 0)]);
        (network.elapsed(), network.counters())
    };
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
}
