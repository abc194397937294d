//! Windows in the NIC, and their order beside accesses that the owner's engine serves.

use rankwire::op::Sum;
use rankwire::{Communicator, Result};
use rankwire_test_support::Stopped;

use crate::support::{over_verbs, processes};

/// Rank 0 does every sort of access to the last rank, while that does nothing at all.
pub fn use_a_stopped_owner(world: &Communicator) -> Result<()> {
    let owner = world.size() - 1;
    let window = world.window(vec![1_u64; 200_000]).wait()?;
    let process = processes(world)?[owner];
    if world.rank() == 0 {
        let _stopped = Stopped::new(process);
        window.put_slice(owner, 0, &[5])?;
        assert_eq!(window.fetch_add(owner, 0, 2).wait()?, 5);
        assert_eq!(window.compare_and_swap(owner, 0, 7, 3).wait()?, 7);
        window.put_slice(owner, 1, &vec![3; 199_999])?;
        window.flush(owner).wait()?;
        assert!(window.get(owner, 0, vec![0; 200_000]).wait()? == [3; 200_000]);
    }
    let part = window.close().wait()?;
    assert!(part == [if world.rank() == owner { 3 } else { 1 }; 200_000]);
    Ok(())
}

/// All ranks, the owner too, draw tickets from one counter of each width.
pub fn draw_tickets(world: &Communicator) -> Result<()> {
    const ROUNDS: u64 = 100;
    let (wide, narrow) = (world.window(vec![0_u64]).wait()?, world.window(vec![0_u32]).wait()?);
    let mut sums = vec![0; 2];
    for _ in 0..ROUNDS {
        sums[0] += wide.fetch_add(0, 0, 1).wait()?;
        sums[1] += u64::from(narrow.fetch_add(0, 0, 1).wait()?);
    }
    let total = ROUNDS * world.size() as u64;
    assert_eq!(world.allreduce(sums, Sum).wait()?, [total * (total - 1) / 2; 2]);
    Ok(())
}

/// Each rank works on a place of its own at every owner, and waits for nothing in between. Atomics
/// take the NIC on one window and not on the other, whichever way the puts and gets go.
pub fn alternate_the_ways(world: &Communicator) -> Result<()> {
    let wide = world.window(vec![0_u64; 1000 * world.size()]).wait()?;
    let narrow = world.window(vec![0_u32; world.size()]).wait()?;
    let (at, rank) = (1000 * world.rank(), world.rank());
    for owner in 0..world.size() {
        let round = |value: u32| {
            drop((wide.put(owner, at, vec![value.into()]), narrow.put(owner, rank, vec![value])));
            let added = (wide.fetch_add(owner, at, 100), narrow.fetch_add(owner, rank, 100));
            (added, (wide.get(owner, at, vec![0]), narrow.get(owner, rank, vec![0])))
        };
        for (value, (added, got)) in (0..).zip((0..10).map(round).collect::<Vec<_>>()) {
            assert_eq!((added.0.wait()?, added.1.wait()?), (value.into(), value));
            assert_eq!((got.0.wait()?[0], got.1.wait()?[0]), (u64::from(value) + 100, value + 100));
        }
        // A small put has completed at once, so a large get must see it.
        for value in 0..10 {
            wide.put_slice(owner, at, &[value; 512])?;
            assert!(wide.get(owner, at, vec![0; 1000]).wait()?[..512] == [value; 512]);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn accesses_need_nothing_of_the_owners_cpu() {
    over_verbs(2).run(|world| use_a_stopped_owner(&world));
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn small_accesses_keep_their_order_whichever_way_they_take() {
    over_verbs(2).run(|world| alternate_the_ways(&world).and_then(|()| draw_tickets(&world)));
}
