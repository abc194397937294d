//! Blocking on several requests, and a library's use of the world.

use std::time::{Duration, Instant};

use rankwire::testing::Ranks;
use rankwire::{wait_all, wait_any, wait_any_timeout};

use crate::everywhere;

#[test]
fn waits_return_what_has_ended_and_leave_the_rest_running() {
    everywhere(2, |world| {
        let (peer, patience, start) = (1 - world.rank(), Duration::from_millis(30), Instant::now());
        let mut receives = Vec::from_iter((0..3).map(|tag| world.recv::<u32>(peer, tag)));
        assert!(
            receives[0].wait_timeout(patience).is_none()
                && wait_any_timeout(&mut receives, patience).is_none()
        );
        assert!(start.elapsed() >= 2 * patience);
        world.barrier().wait()?;
        world.send_slice(peer, 1, &[1_u32])?;
        let (index, message) = wait_any(&mut receives).unwrap();
        assert_eq!((index, message?.data), (1, vec![1]));
        world.barrier().wait()?;
        wait_all([2, 0].map(|tag| world.send(peer, tag, vec![tag])))?;
        assert!(wait_all(receives)?.into_iter().map(|message| message.data).eq([[0], [2]]));
        assert!(wait_any::<()>(&mut Vec::new()).is_none());
        world.shutdown().wait()
    });
}

#[test]
fn a_library_finds_the_world_and_cannot_end_its_host() {
    Ranks::new(2).observe(
        |world| {
            let library = rankwire::world().unwrap().duplicate().wait()?;
            library.split_by_host().wait()?.shutdown().wait()?;
            library.shutdown().wait()?;
            let last = world.duplicate().wait()?;
            drop(world);
            assert!(rankwire::world().is_none());
            last.clone().shutdown().wait()?;
            assert_eq!(last.barrier().wait().unwrap_err().kind(), rankwire::ErrorKind::Closed);
            Ok::<_, rankwire::Error>(())
        },
        |endings| {
            endings.iter().for_each(|ending| assert!(ending.success(), "{}", ending.stderr()))
        },
    );
}
