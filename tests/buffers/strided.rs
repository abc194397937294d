use std::sync::Arc;
use std::time::Duration;

use ndarray::{Array, Array3, s};
use rankwire::op::Sum;
use rankwire::testing::Ranks;
use rankwire::{Error, ErrorKind, Strided};
use rankwire_test_support::everywhere;

use crate::{ROWS, growth, numbers};

#[test]
fn either_end_lays_a_message_out_as_it_likes_and_gaps_stay_untouched() {
    everywhere(2, |world| {
        for (rows, peer, is_early) in ROWS.into_iter().flat_map(|rows| {
            [
                (rows, 1 - world.rank(), false),
                (rows, 1 - world.rank(), true),
                (rows, world.rank(), true),
            ]
        }) {
            let expected = Vec::from_iter(
                (0..rows as u64).flat_map(|row| [5 * row + 2, 5 * row + 3, 5 * row + 4]),
            );
            let face = || Strided::new(numbers(5 * rows), 1, &[(rows, 5), (3, 1)]);
            let room = || Strided::new(vec![u64::MAX; 6 * rows + 2], 1, &[(3 * rows + 1, 2)]);
            let post = || {
                (
                    world.recv_into(peer, 0, room()),
                    world.recv_into(peer, 1, room()),
                    world.recv::<u64>(peer, 2),
                )
            };
            let posted = (!is_early).then(post);
            world.barrier().wait()?;
            let sent = (
                world.send(peer, 0, face()),
                world.send(peer, 1, expected.clone()),
                world.send(peer, 2, face()),
            );
            world.barrier().wait()?;
            let (first, second, whole) = posted.unwrap_or_else(post);
            for message in [first.wait()?, second.wait()?] {
                assert_eq!(message.status.len, 3 * rows);
                let spread = expected.iter().flat_map(|&number| [!0, number]).chain([!0, !0]);
                assert!(message.data.into_inner().into_iter().eq(spread));
            }
            assert!(whole.wait()?.data == expected);
            _ = (sent.0.wait()?, sent.1.wait()?, sent.2.wait()?);
        }
        world.shutdown().wait()
    });
}

#[test]
fn a_burst_of_eager_faces_that_overflows_the_ring_arrives_whole() {
    // Rows of 24 bytes are cut by every piece, and the lengths lie around each limit.
    const BURST: [usize; 12] = [44, 45, 170, 171, 341, 342, 2730, 2729, 2730, 1365, 2730, 2731];
    everywhere(2, |world| {
        let peer = 1 - world.rank();
        let face = |array: Vec<u64>, rows| Strided::new(array, 1, &[(rows, 5), (3, 1)]);
        for is_posted in [true, false] {
            let post = || BURST.map(|rows| world.recv_into(peer, 0, face(vec![0; 5 * rows], rows)));
            let posted = is_posted.then(post);
            world.barrier().wait()?;
            let sent = BURST.map(|rows| world.send(peer, 0, face(numbers(5 * rows), rows)));
            world.barrier().wait()?;
            for (receive, rows) in posted.unwrap_or_else(post).into_iter().zip(BURST) {
                let kept = |(at, number)| if (1..4).contains(&(at % 5)) { number } else { 0 };
                let expected = numbers(5 * rows).into_iter().enumerate().map(kept);
                assert!(receive.wait()?.data.into_inner().into_iter().eq(expected), "{rows} rows");
            }
            sent.into_iter().try_for_each(|send| send.wait().map(drop))?;
        }
        world.shutdown().wait()
    });
}

#[test]
fn a_receive_that_is_dropped_while_it_unpacks_passes_its_message_on() {
    const LEN: usize = 8000;
    everywhere(2, |world| {
        let peer = 1 - world.rank();
        for tests in (0..200).map(|round| round % 20) {
            let room = Strided::new(vec![0_u64; 2 * LEN], 0, &[(LEN, 2)]);
            let mut receive = world.recv_into(peer, 0, room);
            world.barrier().wait()?;
            let sent = world.send(peer, 0, numbers(LEN));
            let found = match (0..tests).find_map(|_| receive.test()) {
                Some(message) => message?.data.into_inner().into_iter().step_by(2).collect(),
                None => {
                    drop(receive);
                    world.recv::<u64>(peer, 0).wait()?.data
                }
            };
            assert!(found == numbers(LEN));
            sent.wait()?;
        }
        world.shutdown().wait()
    });
}

#[test]
fn a_dropped_receive_passes_its_message_on_and_a_short_one_refuses_it() {
    everywhere(2, |world| {
        for rows in &ROWS[1..] {
            let (peer, rows) = (1 - world.rank(), *rows);
            let room = |rows| Strided::new(vec![0_u64; 2 * rows], 0, &[(rows, 2)]);
            let sent = world.send(peer, 0, numbers(rows));
            assert_eq!(
                world.recv_into(peer, 0, room(rows - 1)).wait().unwrap_err().kind(),
                ErrorKind::TooSmall
            );
            drop(world.recv_into(peer, 0, room(rows)));
            assert!(world.recv::<u64>(peer, 0).wait()?.data == numbers(rows));
            sent.wait()?;
        }
        world.shutdown().wait()
    });
}

#[test]
fn boxes_arcs_arrays_and_ndarrays_are_buffers() {
    Ranks::new(2).run(|world| {
        let peer = 1 - world.rank();
        let sent = (
            world.send(peer, 0, Arc::new(numbers(3))),
            world.send(peer, 0, numbers(3).into_boxed_slice()),
        );
        assert_eq!(world.recv_into(peer, 0, [0_u64; 3]).wait()?.data, [1, 2, 3]);
        assert_eq!(*world.recv_into(peer, 0, Box::<[u64]>::from([0; 3])).wait()?.data, [1, 2, 3]);
        _ = (sent.0.wait()?, sent.1.wait()?);
        assert_eq!(world.allreduce([1_u8, 2], Sum).wait()?, [2, 4]);
        let transposed = Array::from_shape_vec((2, 3), numbers(6)).unwrap().reversed_axes();
        assert_eq!(world.allreduce(transposed.clone(), Sum).wait()?, &transposed * 2);
        let (_, all) = world.allgather(transposed, vec![0; 12]).wait()?;
        assert_eq!(all, [1, 4, 2, 5, 3, 6].repeat(2));
        world.shutdown().wait()
    });
}

#[test]
fn a_scope_lends_faces_of_one_array_while_the_rest_is_written() {
    everywhere(2, |world| {
        let peer = 1 - world.rank();
        for edge in [4, 200] {
            let cell = |rank| move |(x, y, z)| (rank + 2 * (z + 4 * (y + edge * x))) as u32;
            let mut cube = Array3::from_shape_fn((edge, edge, 4), cell(world.rank()));
            let (ghost, face, mut rest) =
                cube.multi_slice_mut((s![.., .., 0], s![..;-1, .., 1], s![.., .., 2..]));
            world.scope(|scope| {
                let received = scope.recv_into(peer, 0, ghost);
                scope.send(peer, 0, face);
                rest.fill(7);
                received.wait().map(|status| assert_eq!(status.len, edge * edge))
            })?;
            assert_eq!(
                cube.slice(s![.., .., 0]),
                Array3::from_shape_fn((edge, edge, 4), cell(peer)).slice(s![..;-1, .., 1])
            );
            assert!(cube.slice(s![.., .., 2..]).iter().all(|&it| it == 7));
        }
        world.shutdown().wait()
    });
}

#[test]
fn a_scope_that_fails_waits_for_no_peer_and_still_sends_what_was_lent() {
    everywhere(2, |world| {
        let peer = 1 - world.rank();
        for rows in ROWS {
            let (mut lent, mut never) = (numbers(rows), [0_u8; 4]);
            let failed: Result<(), Error> = world.scope(|scope| {
                scope.send(peer, 0, &lent[..]);
                scope.recv_into(peer, 9, &mut never[..]);
                world.send_slice(99, 0, &[0_u8])
            });
            assert_eq!(failed.unwrap_err().kind(), ErrorKind::Invalid);
            lent.fill(0);
            world.barrier().wait()?;
            assert!(world.recv::<u64>(peer, 0).wait()?.data == numbers(rows));
        }
        world.shutdown().wait()
    });
}

#[test]
fn a_long_message_needs_no_copy_of_the_whole() {
    everywhere(2, |world| {
        let rows = 1 << 16;
        let face =
            Strided::new(vec![world.rank() as u8 + 1; rows * 1025], 0, &[(rows, 1025), (1024, 1)]);
        let grown = growth(|look| {
            if world.rank() == 0 {
                let mut sent = world.send(1, 0, face);
                while sent.wait_timeout(Duration::from_millis(1)).map(Result::unwrap).is_none() {
                    look()
                }
            } else {
                let mut received = world.recv_into(0, 0, face);
                let face = loop {
                    look();
                    if let Some(message) = received.wait_timeout(Duration::from_millis(1)) {
                        break message.unwrap().data;
                    }
                };
                assert!(
                    face.chunks(1025).all(|row| row[0] == 1 && row[1023] == 1 && row[1024] == 2)
                );
            }
        });
        assert!(grown < 16 << 20, "{grown} bytes");
        world.shutdown().wait()
    });
}

#[test]
#[should_panic(expected = "pass the end of 10 elements")]
fn a_view_past_its_buffer_is_refused() {
    Strided::new(numbers(10), 2, &[(3, 4)]);
}
