//! The shared-memory transport between real processes.
#![cfg(target_os = "linux")]

mod faults;
mod footprint;
mod yama;

use rankwire::Communicator;
use rankwire::testing::Ranks;
use rankwire_test_support::pattern;

fn over_shm(ranks: usize) -> Ranks {
    Ranks::new(ranks).transport("shm")
}

/// Passes messages round the ring of ranks, of sizes on both sides of every power of two.
fn pass_every_size(world: &Communicator) {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    assert_eq!(world.transport(next), "shm");
    for len in (0..=23).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]) {
        let mut got = vec![0_u8; len];
        world.send_recv_slice(next, 0, &pattern(len + rank, len), previous, 0, &mut got).unwrap();
        assert!(got == pattern(len + previous, len), "a message of {len} bytes differs");
    }
}

#[test]
fn messages_of_every_size_arrive_intact() {
    over_shm(3).run(|world| pass_every_size(&world));
}

#[test]
fn a_sleeping_rank_is_woken_for_small_and_large_messages() {
    over_shm(2).run(|world| {
        for len in [1, 100_000, 3 << 20] {
            if world.rank() == 0 {
                std::thread::sleep(std::time::Duration::from_millis(50));
                world.send_sync_slice(1, 0, &pattern(len, len)).unwrap();
            } else {
                assert!(world.recv::<u8>(0, 0).wait().unwrap().data == pattern(len, len));
            }
        }
    });
}
