//! What these tests share.

use rankwire::testing::Ranks;
use rankwire::{Communicator, Result};
pub use rankwire_test_support::pattern;

pub fn over_verbs(ranks: usize) -> Ranks {
    Ranks::new(ranks).transport("verbs")
}

/// Every rank sends each other one message of each length.
pub fn exchange(world: &Communicator, salt: usize, lens: &[usize]) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    for (distance, &len) in (1..size).flat_map(|by| lens.iter().map(move |len| (by, len))) {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let mut theirs = vec![0; len];
        world.send_recv_slice(to, 0, &pattern(salt + rank, len), from, 0, &mut theirs)?;
        assert!(theirs == pattern(salt + from, len), "{len} bytes from rank {from}");
    }
    Ok(())
}

/// A line of this process's status.
pub fn status(field: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().into()
}

/// Each rank's process, once all links are open.
pub fn processes(world: &Communicator) -> Result<Vec<u32>> {
    exchange(world, 0, &[1])?;
    Ok(world.allgather(vec![std::process::id()], vec![0; world.size()]).wait()?.1)
}
