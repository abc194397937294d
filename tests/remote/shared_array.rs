//! Arrays that the ranks of one host share.

use rankwire::op::Sum;
use rankwire::testing::Ranks;
use rankwire::{Communicator, ErrorKind, Result};
use rustix::process::{Signal, getpid, kill_process};

use crate::memory;

fn descriptors_and_mappings() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let files = std::fs::read_dir("/proc/self/fd").unwrap();
    let targets = files.filter_map(|file| std::fs::read_link(file.unwrap().path()).ok());
    let ours = targets.filter(|target| target.to_string_lossy().contains("rankwire-array"));
    ours.count() + maps.matches("rankwire-array").count()
}

#[rankwire::test(ranks = 3)]
fn one_rank_fills_it_and_all_read_the_same_pages(world: Communicator) -> Result<()> {
    const LEN: usize = 4 << 20;
    let (private, mut fills) = (memory("RssAnon"), 0);
    let array = world.shared_array(LEN, |data: &mut [usize]| {
        fills += 1;
        data.iter_mut().zip(0..).for_each(|(element, index)| *element += index);
    })?;
    assert!(array.iter().copied().eq(0..LEN));
    assert_eq!(world.allreduce(vec![fills], Sum).wait()?, [1]);
    assert!(memory("RssAnon") < private + size_of_val(&*array) / 2, "it has no copy of its own");
    assert_eq!(descriptors_and_mappings(), 1);
    drop(array);
    assert!(world.shared_array::<f32>(0, |_| ())?.is_empty());
    assert_eq!(descriptors_and_mappings(), 0);
    Ok(())
}

#[rankwire::test(ranks = 3)]
fn a_disagreement_or_a_size_beyond_memory_fails_on_every_rank(world: Communicator) -> Result<()> {
    let error = world.shared_array::<u8>(10 + world.rank() / 2, |_| ()).unwrap_err();
    assert_eq!((error.kind(), error.peer()), (ErrorKind::Mismatch, Some(2)), "{error}");
    assert!(error.to_string().contains("11 elements"), "{error}");
    for len in [1 << 50, usize::MAX] {
        let error = world.shared_array::<u64>(len, |_| unreachable!()).unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::Limit, Some(0)), "{error}");
    }
    assert_eq!(*world.shared_array(2, |data| data.fill(4_u8))?, [4, 4]);
    Ok(())
}

#[test]
fn it_outlives_the_rank_that_filled_it() {
    Ranks::new(2).observe(
        |world| -> Result<()> {
            let array = world.shared_array(1 << 20, |data| data.fill(3_u8))?;
            if world.rank() == 0 {
                world.recv::<u8>(1, 0).wait()?;
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            world.send_slice::<u8>(0, 0, &[])?;
            assert_eq!(world.recv::<u8>(0, 0).wait().unwrap_err().kind(), ErrorKind::PeerDied);
            assert!(array.iter().all(|&element| element == 3));
            Ok(())
        },
        |endings| {
            assert_eq!(endings[0].signal(), Some(Signal::KILL.as_raw()), "{}", endings[0].stderr());
            assert!(endings[1].success(), "{}", endings[1].stderr());
        },
    );
}
