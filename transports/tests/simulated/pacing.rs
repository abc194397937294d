//! The window on links that the test cluster can't offer. Virtual time makes these exact.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rankwire_runtime::{Communicator, Source};
use rankwire_transports::sim::{Clock, Conditions, Incident, Simulation};

use crate::MS;

const MIB: usize = 1 << 20;
const GIGABIT: u64 = 125_000_000;
const US: Duration = Duration::from_micros(1);

fn link(bandwidth: u64, delay: Duration) -> Conditions {
    let mut conditions = Conditions::gigabit();
    (conditions.bandwidth, conditions.delay, conditions.bulk_buffer) = (bandwidth, delay, 64 * MIB);
    conditions
}

fn send_stream(world: &Communicator, to: usize, count: usize, len: usize) {
    let data: Arc<[u8]> = vec![1; len].into();
    (0..count).for_each(|_| drop(world.send(to, 0, data.clone())));
}

/// Returns the bytes a second of the second half.
async fn receive_stream(
    world: &Communicator,
    clock: &Clock,
    from: usize,
    count: usize,
    len: usize,
) -> f64 {
    let post = |buffer| world.recv_into(from, 0, buffer);
    let mut posted: VecDeque<_> = (0..count.min(4)).map(|_| post(vec![0_u8; len])).collect();
    let mut half_time = Duration::ZERO;
    for received in 1..=count {
        let buffer = posted.pop_front().unwrap().await.unwrap().data;
        if received + posted.len() < count {
            posted.push_back(post(buffer));
        }
        if received == count / 2 {
            half_time = clock.now();
        }
    }
    (count / 2 * len) as f64 / (clock.now() - half_time).as_secs_f64()
}

/// The longest round trip but for the first three, which meet what was granted before the second arrived.
async fn ping(
    world: &Communicator,
    clock: &Clock,
    to: usize,
    count: usize,
    period: Duration,
) -> Duration {
    let mut times = Vec::new();
    for _ in 0..count {
        clock.sleep(period).await;
        let sent = clock.now();
        world.send(to, 1, vec![0_u64]).await.unwrap();
        world.recv::<u64>(to, 1).await.unwrap();
        times.push(clock.now() - sent);
    }
    times.into_iter().skip(3).max().unwrap()
}

async fn echo(world: &Communicator, count: usize) {
    for _ in 0..count {
        let ping = world.recv::<u64>(Source::Any, 1).await.unwrap();
        world.send(ping.status.source, 1, ping.data).await.unwrap();
    }
}

fn stream_rate(simulation: Simulation, count: usize, len: usize) -> f64 {
    let outcome = simulation.run(async |world, clock| {
        if world.rank() == 1 {
            return receive_stream(&world, &clock, 0, count, len).await;
        }
        send_stream(&world, 1, count, len);
        0.0
    });
    outcome.results[1].unwrap()
}

#[test]
fn a_stream_fills_slow_fast_and_long_links() {
    for (bandwidth, delay, count) in [
        (GIGABIT / 10, 20 * US, 2),
        (GIGABIT, 20 * US, 4),
        (100 * GIGABIT, 5 * US, 60),
        (GIGABIT, 5 * MS, 16),
        (10 * GIGABIT, MS, 32),
    ] {
        let rate =
            stream_rate(Simulation::new(1, 2).conditions(link(bandwidth, delay)), count, 8 * MIB);
        assert!(rate > 0.9 * bandwidth as f64, "{rate:.3e} B/s of {bandwidth} with {delay:?}");
    }
}

#[test]
fn a_stream_is_not_starved_by_someone_elses_queue() {
    let background = Incident::Background { host: 1, window: 512 << 10 };
    let rate = stream_rate(Simulation::new(1, 2).at(Duration::ZERO, background), 8, 4 * MIB);
    assert!(rate > 0.15 * GIGABIT as f64, "{rate:.3e} B/s");
}

#[test]
fn small_messages_pass_a_stream_to_the_same_rank_or_to_another() {
    for (echoer, period, pings, bound) in
        [(1, MS, 100, 400 * US), (2, MS, 100, 400 * US), (1, 20 * MS, 6, 2 * MS)]
    {
        let outcome = Simulation::new(1, 3).run(async |world, clock| match world.rank() {
            0 => {
                send_stream(&world, 1, 1, 24 * MIB);
                ping(&world, &clock, echoer, pings, period).await
            }
            rank => {
                let stream = (rank == 1).then(|| world.recv::<u8>(0, 0));
                echo(&world, if rank == echoer { pings } else { 0 }).await;
                if let Some(stream) = stream {
                    stream.await.unwrap();
                }
                clock.now()
            }
        });
        let (slowest, stream_time) = (outcome.results[0].unwrap(), outcome.results[1].unwrap());
        assert!(slowest < bound, "{slowest:?} to rank {echoer} every {period:?}");
        assert!(
            stream_time.as_secs_f64() < 1.05 * (24 * MIB) as f64 / GIGABIT as f64,
            "{stream_time:?}"
        );
    }
}

#[test]
fn many_senders_or_many_receivers_build_no_longer_a_queue_than_one() {
    for gathering in [true, false] {
        let outcome = Simulation::new(1, 8).run(async |world, _| {
            let partners = if world.rank() == 0 { 1..8 } else { 0..1 };
            if (world.rank() == 0) != gathering {
                return partners.for_each(|to| send_stream(&world, to, 1, MIB));
            }
            for receive in partners.map(|from| world.recv::<u8>(from, 0)).collect::<Vec<_>>() {
                receive.await.unwrap();
            }
        });
        let deepest = outcome.counters.deepest_nic_queue.max(outcome.counters.deepest_port_queue);
        assert!(deepest < 400 << 10, "{:?}", outcome.counters);
        assert!(outcome.elapsed.as_secs_f64() < 1.05 * (7 * MIB) as f64 / GIGABIT as f64);
    }
}

#[test]
fn a_sender_stopped_in_mid_message_slows_nobody_else() {
    let outcome = Simulation::new(1, 3).at(10 * MS, Incident::Stop(2)).run(async |world, clock| {
        if world.rank() > 0 {
            send_stream(&world, 0, 1, if world.rank() == 1 { 16 * MIB } else { 2 * MIB });
            clock.sleep(20 * MS).await;
            return Duration::ZERO;
        }
        let (running, stopped) = (world.recv::<u8>(1, 0), world.recv::<u8>(2, 0));
        running.await.unwrap();
        let finished = clock.now();
        clock.cause(Incident::Resume(2));
        assert_eq!(stopped.await.unwrap().data, vec![1; 2 * MIB]);
        finished
    });
    let alone = Duration::from_secs_f64((16 * MIB) as f64 / GIGABIT as f64);
    // The shorter message has the link until its sender stops, and silence is noticed in under 6 ms.
    assert!(outcome.results[0].unwrap() < alone + 16 * MS, "{:?}", outcome.results[0]);
}

#[test]
fn a_short_message_overtakes_a_long_one_which_still_advances() {
    let outcome = Simulation::new(1, 2).run(async |world, clock| {
        if world.rank() == 0 {
            drop(world.send(1, 1, vec![0_u8; 2 * MIB]));
            send_stream(&world, 1, 200, 256 << 10);
            return [Duration::ZERO; 2];
        }
        let long = world.recv::<u8>(0, 1);
        let mut short: VecDeque<_> = (0..200).map(|_| world.recv::<u8>(0, 0)).collect();
        short.pop_front().unwrap().await.unwrap();
        let first_short = clock.now();
        long.await.unwrap();
        let times = [first_short, clock.now()];
        for receive in short {
            receive.await.unwrap();
        }
        times
    });
    let [first_short, long] = outcome.results[1].unwrap();
    assert!(first_short < 6 * MS, "{first_short:?}");
    assert!(long < outcome.elapsed / 2, "{long:?} of {:?}", outcome.elapsed);
}

#[test]
fn small_messages_meet_no_longer_a_queue_when_other_ranks_of_their_hosts_stream() {
    // Long enough for the round trip to be measured again, beside the other streams.
    const PINGS: usize = 700;
    const TOTAL: usize = 128 * MIB;
    for streams in [1, 4] {
        let per_host = streams + 1;
        let simulation = Simulation::new(1, 2 * per_host).hosts(|rank| rank / per_host);
        let outcome = simulation.run(async |world, clock| {
            let partner = (world.rank() + per_host) % world.size();
            match (world.rank() % per_host, world.rank() < partner) {
                (0, true) => return ping(&world, &clock, partner, PINGS, MS).await,
                (0, false) => echo(&world, PINGS).await,
                (_, true) => send_stream(&world, partner, 1, TOTAL / streams),
                (_, false) => drop(world.recv::<u8>(partner, 0).await.unwrap()),
            }
            Duration::ZERO
        });
        let slowest = outcome.results[0].unwrap();
        assert!(slowest < 500 * US, "{slowest:?} beside {streams} streams");
        let wire = TOTAL as f64 / GIGABIT as f64;
        assert!(outcome.elapsed.as_secs_f64() < 1.1 * wire, "{:?}", outcome.elapsed);
    }
}

#[test]
fn ranks_that_all_send_to_all_in_the_same_order_do_not_herd() {
    for ranks in [4, 8] {
        let outcome = Simulation::new(1, ranks).run(async |world, _| {
            let others = || (0..ranks).filter(|&other| other != world.rank());
            let receives = Vec::from_iter(others().map(|from| world.recv::<u8>(from, 0)));
            others().for_each(|to| send_stream(&world, to, 1, MIB));
            for receive in receives {
                receive.await.unwrap();
            }
        });
        let wire = ((ranks - 1) * MIB) as f64 / GIGABIT as f64;
        let share = wire / outcome.elapsed.as_secs_f64();
        // Here no socket bounds a NIC's queue, so grants wait longer than on a real link.
        assert!(share > 0.75, "{share} of the wire on {ranks} ranks");
        assert!(outcome.counters.deepest_port_queue < 256 << 10, "{:?}", outcome.counters);
    }
}

#[test]
fn a_burst_of_medium_messages_waits_for_no_round_trip() {
    const COUNT: usize = 26;
    const LEN: usize = 16 << 10;
    let simulation = Simulation::new(1, 2).conditions(link(GIGABIT, 10 * MS));
    let outcome = simulation.run(async |world, clock| {
        if world.rank() == 0 {
            send_stream(&world, 1, COUNT, LEN);
        }
        for _ in 0..COUNT * world.rank() {
            assert_eq!(world.recv::<u8>(0, 0).await.unwrap().data, [1; LEN]);
        }
        clock.now()
    });
    assert!(outcome.results[1].unwrap() < 15 * MS, "{:?}", outcome.results[1]);
}

#[test]
fn eight_senders_at_a_hundred_gigabits_fill_the_link_and_not_a_port_of_two_megabytes() {
    const COUNT: usize = 16;
    let simulation = Simulation::new(1, 9).conditions(link(100 * GIGABIT, 5 * US));
    let outcome = simulation.run(async |world, clock| {
        if world.rank() > 0 {
            send_stream(&world, 0, COUNT, 4 * MIB);
            return 0.0;
        }
        let (mut buffers, mut began) = (vec![vec![0_u8; 4 * MIB]; 8], Duration::ZERO);
        for round in 0..COUNT {
            began = if round == COUNT / 2 { clock.now() } else { began };
            let posted =
                buffers.drain(..).zip(1..).map(|(into, from)| world.recv_into(from, 0, into));
            for receive in posted.collect::<Vec<_>>() {
                buffers.push(receive.await.unwrap().data);
            }
        }
        (COUNT / 2 * 32 * MIB) as f64 / (clock.now() - began).as_secs_f64()
    });
    let rate = outcome.results[0].unwrap();
    assert!(rate > 0.9 * (100 * GIGABIT) as f64, "{rate:.3e} B/s");
    assert!(outcome.counters.deepest_port_queue < 2_000_000, "{:?}", outcome.counters);
}

/// With the buffers that Linux gives a UDP socket by default.
fn stock_datagrams() -> Conditions {
    let mut conditions = Conditions::gigabit();
    let profile = &mut conditions.profile;
    (profile.holds_bulk, profile.max_window, profile.shared_buffer) =
        (false, 186_368, Some(186_368));
    conditions
}

#[test]
fn a_crowds_eager_messages_fit_a_shared_buffer_and_still_fill_the_link() {
    const LEN: usize = 64 << 10;
    const ROUNDS: usize = 4;
    let outcome = Simulation::new(1, 32).conditions(stock_datagrams()).run(async |world, _| {
        for _ in 0..ROUNDS {
            let all = vec![0; if world.rank() == 0 { 32 * LEN } else { 0 }];
            world.gather(0, vec![1_u8; LEN], all).await.unwrap();
            world.barrier().await.unwrap();
        }
    });
    assert!(outcome.counters.priority_bytes < (ROUNDS * 186_368) as u64, "{:?}", outcome.counters);
    let wire = (ROUNDS * 31 * LEN) as f64 / GIGABIT as f64;
    assert!(outcome.elapsed.as_secs_f64() < 1.1 * wire, "{:?}", outcome.elapsed);
}

#[test]
fn regular_partners_in_a_large_job_still_send_eagerly_to_a_shared_buffer() {
    const LEN: usize = 16 << 10;
    let outcome = Simulation::new(1, 32).conditions(stock_datagrams()).run(async |world, _| {
        let partners = [(world.rank() + 1) % 32, (world.rank() + 31) % 32];
        for _ in 0..10 {
            let receives = partners.map(|from| world.recv::<u8>(from, 0));
            partners.into_iter().for_each(|to| send_stream(&world, to, 1, LEN));
            for receive in receives {
                receive.await.unwrap();
            }
        }
    });
    // Only the first of each pair's messages is announced.
    assert_eq!(outcome.counters.bulk_bytes, (32 * 2 * LEN) as u64);
}

#[test]
fn a_send_that_a_shared_buffer_kept_from_being_eager_does_not_wait_for_its_receive() {
    let outcome = Simulation::new(1, 32).conditions(stock_datagrams()).run(async |world, clock| {
        match world.rank() {
            0 => drop(world.send(1, 0, vec![7_u8; 64 << 10]).await.unwrap()),
            1 => {
                clock.sleep(100 * MS).await;
                assert_eq!(world.recv::<u8>(0, 0).await.unwrap().data, [7; 64 << 10]);
            }
            _ => {}
        }
        clock.now()
    });
    assert!(outcome.results[0].unwrap() < 2 * MS, "{:?}", outcome.results[0]);
}
