//! How long a part is served, and what happens when its owner goes.

use std::time::Duration;

use rankwire::testing::Ranks;
use rankwire::{Communicator, ErrorKind, Result};
use rustix::process::{Signal, getpid, kill_process};

use crate::{everywhere, memory, pattern};

const LEN: usize = 3 << 20;

#[test]
fn a_rank_that_dropped_its_window_or_is_in_shutdown_still_serves() {
    everywhere(3, |world| {
        let window = world.window(pattern(world.rank(), LEN)).wait()?;
        match world.rank() {
            1 => {
                drop(window);
                return world.send_sync_slice::<u8>(0, 0, &[]);
            }
            2 => return world.shutdown().wait(),
            _ => {}
        }
        world.probe(1, 0).wait()?;
        assert_eq!(world.recv::<u8>(2, 0).wait().unwrap_err().kind(), ErrorKind::PeerLeft);
        std::thread::sleep(Duration::from_millis(50));
        for owner in [1, 2] {
            assert!(window.get(owner, 0, vec![0; LEN]).wait()? == pattern(owner, LEN));
            window.put(owner, 0, pattern(9, LEN)).wait()?;
            assert_eq!(window.get(owner, 0, vec![0; 8]).wait()?, pattern(9, 8));
        }
        world.recv::<u8>(1, 0).wait().map(drop)
    });
}

#[test]
fn closing_returns_every_write_even_of_dropped_requests() {
    everywhere(2, |world| {
        let (window, other) = (world.window(vec![0_u8; LEN + 8]).wait()?, 1 - world.rank());
        drop(window.put(other, 8, pattern(other, LEN)));
        drop(window.put(other, 0, vec![5; 8]));
        assert!(window.close().wait()? == [vec![5; 8], pattern(world.rank(), LEN)].concat());
        Ok(())
    });
}

#[rankwire::test(ranks = 2)]
fn a_part_of_a_buffer_is_served_in_place_and_rejoins(world: Communicator) -> Result<()> {
    let mut whole = rankwire::Buffer::<u8>::zeroed(8);
    let window = world.window(whole.split_off(5)).wait()?;
    window.put_slice(1 - world.rank(), 1, &[7, 8])?;
    whole.join(window.close().wait()?).unwrap();
    assert_eq!(*whole, [0, 0, 0, 0, 0, 0, 7, 8]);
    Ok(())
}

/// Rank 1 ends, without `shutdown`, while rank 0 keeps every sort of access under way.
fn outlive_the_owner(world: Communicator, end: fn(), kind: ErrorKind) -> Result<()> {
    let window = world.window(vec![world.rank() as u64; LEN / 8]).wait()?;
    if world.rank() == 1 {
        while window.fetch_add(1, 0, 0).wait()? < 4 {
            std::thread::sleep(Duration::from_millis(1));
        }
        end();
        return Ok(());
    }
    let error = loop {
        let large = [window.get(1, 8, vec![0; 100_000]), window.put(1, 8, vec![1; 300_000])];
        let ended = large.map(|request| request.wait().map(drop));
        let small = window.fetch_add(1, 0, 1).wait().map(drop);
        if let Some(error) = ended.into_iter().chain([small]).find_map(Result::err) {
            break error;
        }
    };
    while window.get_slice(1, 0, &mut [0]).is_ok() {}
    let later =
        [window.put(1, 0, vec![1]).wait().unwrap_err(), window.flush_all().wait().unwrap_err()];
    for error in later.into_iter().chain([error]) {
        assert_eq!((error.kind(), error.peer()), (kind, Some(1)), "{error}");
        assert!(error.to_string().contains(&format!("rank 1 ({})", world.host(1))), "{error}");
    }
    let part = match window.close().wait() {
        Ok(part) if kind == ErrorKind::PeerLeft => part,
        closed => closed.unwrap_err().into_buffer().unwrap(),
    };
    assert!(part == [0; LEN / 8]);
    Ok(())
}

#[test]
fn an_owner_that_dies_or_departs_fails_accesses_by_name() {
    let ends: [(fn(), _); 3] = [
        (|| kill_process(getpid(), Signal::KILL).unwrap(), ErrorKind::PeerDied),
        (|| std::process::exit(0), ErrorKind::PeerLeft),
        (|| (), ErrorKind::PeerLeft),
    ];
    for transport in rankwire_test_support::transports() {
        for (end, kind) in ends {
            Ranks::new(2).transport(transport).observe(
                |world| outlive_the_owner(world, end, kind),
                |endings| {
                    assert!(endings[0].success(), "{}", endings[0].stderr());
                    let signal = (kind == ErrorKind::PeerDied).then_some(Signal::KILL.as_raw());
                    assert_eq!(endings[1].signal(), signal, "{}", endings[1].stderr());
                },
            );
        }
    }
}

#[rankwire::test(ranks = 3)]
fn windows_made_and_freed_in_a_loop_leak_nothing(world: Communicator) -> Result<()> {
    let before = memory("VmHWM");
    for round in 0..900 {
        let made = world.window(vec![1_u8; 256 << 10]);
        // Each rank lets go in another way, the first before the window exists.
        match (round + world.rank()) % 3 {
            0 => drop(made),
            1 => drop(made.wait()?.put(round % 3, 0, vec![1; 10_000])),
            _ => assert_eq!(made.wait()?.close().wait()?[0], 1),
        }
    }
    assert!(memory("VmHWM") < before + (24 << 20), "225 MiB of windows were made");
    Ok(())
}
