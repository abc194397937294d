//! The simulation's own promises. The engine's are tested with it, elsewhere.

use std::time::Duration;

use rankwire_runtime::{Communicator, ErrorKind, Source};

use super::{Clock, Incident, Simulation};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Every rank sends to every other, and returns the order in which its messages came.
async fn mingle(world: Communicator, clock: Clock) -> Vec<(usize, Duration)> {
    let peers = (0..world.size()).filter(|&peer| peer != world.rank());
    let sends: Vec<_> =
        peers.map(|peer| world.send(peer, 0, vec![0_u8; 9 << (3 * peer)])).collect();
    let mut order = Vec::new();
    for _ in &sends {
        order.push((world.recv::<u8>(Source::Any, 0).await.unwrap().status.source, clock.now()));
    }
    for send in sends {
        send.await.unwrap();
    }
    world.shutdown().await.unwrap();
    order
}

#[test]
fn a_seed_replays_a_whole_job_exactly() {
    let run = |seed| Simulation::new(seed, 6).hosts(|rank| rank / 2).erratic().run(mingle);
    for seed in 0..20 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed), run(seed + 1));
    }
}

#[test]
fn sleep_passes_virtual_time_exactly() {
    let outcome = Simulation::new(0, 3).run(async |world, clock| {
        clock.sleep(Duration::from_secs(world.rank() as u64)).await;
        clock.now().as_millis()
    });
    assert_eq!(outcome.results, [Some(0), Some(1000), Some(2000)]);
    assert_eq!(outcome.elapsed.as_millis(), 2000);
}

#[test]
fn a_killed_rank_has_no_result_and_the_control_channel_tells_the_rest() {
    let simulation = Simulation::new(0, 2).control_delay(2 * MILLISECOND);
    let outcome = simulation
        .at(MILLISECOND, Incident::Kill(1))
        .run(async |world, _| world.recv::<u8>(1 - world.rank(), 0).await.unwrap_err().kind());
    assert_eq!(outcome.results, [Some(ErrorKind::PeerDied), None]);
    assert_eq!(outcome.elapsed.as_millis(), 3);
}

#[test]
fn a_stopped_rank_is_waited_for_only_if_it_will_resume() {
    let program = async |_, clock: Clock| {
        clock.sleep(2 * MILLISECOND).await;
        clock.now().as_millis()
    };
    let stopped = Simulation::new(0, 2).at(MILLISECOND, Incident::Stop(1));
    assert_eq!(stopped.run(program).results, [Some(2), None]);
    let resumed = stopped.at(9 * MILLISECOND, Incident::Resume(1));
    assert_eq!(resumed.run(program).results, [Some(2), Some(9)]);
}

#[test]
#[should_panic(expected = "seed 5 is deadlocked at 0ns; unfinished ranks: [0, 1]")]
fn a_deadlock_names_the_seed_and_the_ranks_despite_background_traffic() {
    let background = Incident::Background { host: 0, window: 1 << 16 };
    let simulation = Simulation::new(5, 2).at(Duration::ZERO, background);
    simulation.run(async |world, _| world.recv::<u8>(1 - world.rank(), 0).await.is_ok());
}

#[test]
#[should_panic(expected = "seed 6 reached its deadline at 1ms; unfinished ranks: [1]")]
fn the_deadline_names_the_seed_and_the_ranks() {
    Simulation::new(6, 2).deadline(MILLISECOND).run(async |world, clock| {
        clock.sleep(2 * MILLISECOND * world.rank() as u32).await;
    });
}

#[test]
fn a_token_goes_round_a_thousand_ranks() {
    let outcome = Simulation::new(0, 1024).run(async |world, _| {
        let (rank, size) = (world.rank(), world.size());
        world.send((rank + 1) % size, 0, vec![rank as u32]).await.unwrap();
        let token = world.recv::<u32>((rank + size - 1) % size, 0).await.unwrap().data[0];
        world.shutdown().await.unwrap();
        token as usize
    });
    assert!(outcome.results.into_iter().eq((0..1024).map(|rank| Some((rank + 1023) % 1024))));
}
