//! What accesses do, and which are refused.

use std::path::Path;
use std::time::Duration;

use rankwire::op::Sum;
use rankwire::testing::Ranks;
use rankwire::{Communicator, ErrorKind, Result};

use crate::{everywhere, memory, pattern};

/// Around the small limit, a chunk, and all the chunks that may be in flight.
const SIZES: [usize; 9] = [0, 1, 64, 4096, 4097, 70_000, 256 << 10, (1 << 20) + 1, 5_000_003];

#[test]
fn what_is_put_is_got_back_by_every_rank_and_nothing_around_it_changes() {
    everywhere(3, |world| {
        let (rank, size) = (world.rank(), world.size());
        for len in SIZES {
            let window = world.window(vec![7_u8; len + 5 + rank]).wait()?;
            window.put_slice((rank + 1) % size, 3, &pattern(rank, len))?;
            window.flush_all().wait()?;
            world.barrier().wait()?;
            for owner in 0..size {
                let written = pattern((owner + size - 1) % size, len);
                let expected = [vec![7; 3], written, vec![7; 2 + owner]].concat();
                assert!(window.get(owner, 0, vec![0; window.len(owner)]).wait()? == expected);
                let mut middle = vec![0; len];
                window.get_slice(owner, 3, &mut middle)?;
                assert!(middle == expected[3..3 + len], "{len} bytes from rank {owner}");
            }
        }
        Ok(())
    });
}

#[test]
fn accesses_complete_while_the_owner_never_calls_the_library() {
    let folder = tempfile::tempdir().unwrap();
    for transport in rankwire_test_support::transports() {
        let ranks = Ranks::new(2).transport(transport).env("DONE", folder.path().join(transport));
        ranks.run(|world| -> Result<()> {
            let done = std::env::var_os("DONE").unwrap();
            let window = world.window(vec![0_u64; 1 << 19]).wait()?;
            if world.rank() == 0 {
                window.put(1, 1, vec![5; (1 << 19) - 1]).wait()?;
                assert_eq!(window.fetch_add(1, 0, 2).wait()?, 0);
                assert_eq!(window.compare_and_swap(1, 0, 2, 5).wait()?, 2);
                assert!(window.get(1, 0, vec![0; 1 << 19]).wait()? == [5; 1 << 19]);
                std::fs::write(&done, "").unwrap();
            }
            while !Path::new(&done).exists() {
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(())
        });
    }
}

#[test]
fn atomics_from_all_ranks_and_threads_lose_no_update() {
    const ROUNDS: u64 = 100;
    everywhere(3, |world| {
        let window = world.window(vec![0_u64; 2]).wait()?;
        let work = || -> Result<u64> {
            let (mut tickets, mut guess) = (0, 0);
            for _ in 0..ROUNDS {
                tickets += window.fetch_add(1, 0, 1).wait()?;
                loop {
                    match window.compare_and_swap(1, 1, guess, guess + 1).wait()? {
                        found if found == guess => break,
                        found => guess = found,
                    }
                }
            }
            Ok(tickets)
        };
        let tickets = std::thread::scope(|scope| {
            let other = scope.spawn(work);
            Result::<u64>::Ok(work()? + other.join().unwrap()?)
        })?;
        let total = 6 * ROUNDS;
        assert_eq!(world.allreduce(vec![tickets], Sum).wait()?, [total * (total - 1) / 2]);
        assert_eq!(window.get(1, 0, vec![0; 2]).wait()?, [total; 2]);
        Ok(())
    });
}

#[rankwire::test(ranks = 2)]
async fn narrow_and_signed_atomics_wrap_and_leave_their_neighbours(
    world: Communicator,
) -> Result<()> {
    let window = world.window(vec![1, i32::MIN, 1]).await?;
    let other = 1 - world.rank();
    assert_eq!(window.fetch_add(other, 1, -1).await?, i32::MIN);
    assert_eq!(window.compare_and_swap(other, 1, 0, 9).await?, i32::MAX);
    assert_eq!(window.compare_and_swap(other, 1, i32::MAX, -3).await?, i32::MAX);
    assert_eq!(window.close().await?, [1, -3, 1]);
    Ok(())
}

#[test]
fn a_flood_of_small_accesses_keeps_its_order_and_the_owner_stays_small() {
    everywhere(2, |world| {
        let window = world.window(vec![0_u64; 512]).wait()?;
        let before = memory("VmHWM");
        if world.rank() == 0 {
            let round = |value| {
                drop(window.put(1, 0, vec![value; 512]));
                window.get(1, 0, vec![0; 512])
            };
            let gets: Vec<_> = (0..8000).map(round).collect();
            for (value, get) in (0..).zip(gets) {
                assert!(get.wait()? == [value; 512]);
            }
            (0..50_000).try_for_each(|value| window.put_slice(1, 0, &[value]))?;
        }
        let part = window.close().wait()?;
        if world.rank() == 1 {
            assert_eq!(part[..2], [49_999, 7999]);
            assert!(memory("VmHWM") < before + (16 << 20), "64 MB passed through");
        }
        Ok(())
    });
}

#[rankwire::test(ranks = 2)]
async fn an_access_out_of_range_fails_at_the_caller_and_returns_its_buffer(
    world: Communicator,
) -> Result<()> {
    let window = world.window(vec![1_u64; 10 * world.rank()]).await?;
    for (owner, offset, len) in [(0, 0, 1), (1, 10, 1), (1, 5, 6), (1, 11, 0), (1, usize::MAX, 2)] {
        let error = window.put(owner, offset, vec![9; len]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(&format!("which has {}", 10 * owner)), "{error}");
        assert_eq!(error.into_buffer(), Some(vec![9_u64; len]));
        let error = window.get_slice(owner, offset, &mut vec![0; len]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
    assert_eq!(window.fetch_add(1, 10, 1).await.unwrap_err().kind(), ErrorKind::Invalid);
    assert!(window.get(2, 0, vec![]).await.unwrap_err().to_string().contains("no rank 2"));
    assert!(window.flush(2).await.unwrap_err().to_string().contains("no rank 2"));
    assert!(window.get(1, 10, vec![]).await?.is_empty());
    assert_eq!(window.close().await?, vec![1; 10 * world.rank()]);
    Ok(())
}

#[rankwire::test(ranks = 2)]
async fn ranks_that_disagree_on_a_window_get_an_error_and_their_elements(
    world: Communicator,
) -> Result<()> {
    let error = match world.rank() {
        0 => world.window(vec![3_u64]).await.unwrap_err(),
        _ => world.window(vec![3_f64]).await.unwrap_err(),
    };
    let text = error.to_string();
    assert!(text.starts_with("window failed") && text.contains("u64") && text.contains("f64"));
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    assert_eq!(error.into_buffer(), (world.rank() == 0).then(|| vec![3_u64]));

    let error = match world.rank() {
        0 => world.window(vec![3_u64]).await.unwrap_err(),
        _ => world.barrier().await.unwrap_err(),
    };
    assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
    let window = world.window(vec![world.rank()]).await?;
    assert_eq!(window.get(1, 0, vec![0]).await?, [1]);
    Ok(())
}
