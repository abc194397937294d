//! Each way to send and to receive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use rankwire::{Buffer, Communicator, Complex, Element, Result, Source, TagFilter};

use crate::{LARGE, everywhere, pattern};

#[test]
fn messages_on_both_sides_of_every_limit_arrive_intact() {
    everywhere(2, |world| {
        let limits = [4 << 10, 20 << 10, 64 << 10, 256 << 10, 4 << 20];
        for len in [0, 1].into_iter().chain(limits.into_iter().flat_map(|at| at - 1..=at + 1)) {
            if world.rank() == 0 {
                world.send_slice(1, 0, &pattern(len, len))?;
                assert!(world.recv::<u8>(1, 1).wait()?.data == pattern(len, len), "{len} bytes");
            } else {
                let mut room = vec![9_u8; len + 1];
                assert_eq!((world.recv_slice(0, 0, &mut room)?.len, room.pop()), (len, Some(9)));
                world.send(0, 1, room).wait()?;
            }
        }
        Ok(())
    });
}

#[test]
fn wildcards_keep_each_senders_order_across_sizes() {
    everywhere(3, |world| {
        let len = |tag: u32| if tag.is_multiple_of(3) { LARGE } else { 8 };
        if world.rank() > 0 {
            let sends: Vec<_> =
                (0..12).map(|tag| world.send(0, tag, vec![tag as u8; len(tag)])).collect();
            return sends.into_iter().try_for_each(|send| send.wait().map(drop));
        }
        let mut next = [0; 3];
        for _ in 0..24 {
            let message = world.recv::<u8>(Source::Any, TagFilter::Any).wait()?;
            let tag = &mut next[message.status.source];
            assert_eq!(message.status.tag, *tag);
            assert!(message.data == vec![*tag as u8; len(*tag)]);
            *tag += 1;
        }
        Ok(())
    });
}

#[test]
fn a_ring_of_send_receives_does_not_deadlock() {
    for size in [1, 3] {
        everywhere(size, |world| {
            let (rank, size) = (world.rank(), world.size());
            let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
            let exchange =
                world.send_recv(next, 0, pattern(rank, LARGE), previous, 0, vec![0_u8; LARGE]);
            let (mut own, theirs) = exchange.wait()?;
            assert!(own == pattern(rank, LARGE) && theirs.data == pattern(previous, LARGE));
            let status =
                world.send_recv_slice(previous, 1, &theirs.data, Source::Any, 1, &mut own)?;
            assert!(status.source == next && own == pattern(rank, LARGE));
            Ok(())
        });
    }
}

#[rankwire::test(ranks = 2)]
fn a_synchronous_send_waits_for_its_receive(world: Communicator) -> Result<()> {
    for len in [0, 1] {
        if world.rank() == 0 {
            let mut send = world.send_sync(1, 0, vec![1_u8; len]);
            world.recv::<u8>(1, 1).wait()?;
            assert!(send.test().is_none(), "a probe is no receive");
            world.send_slice::<u8>(1, 2, &[])?;
            send.wait()?;
        } else {
            assert_eq!(world.probe(0, 0).wait()?.len, len);
            world.send_sync_slice::<u8>(0, 1, &[])?;
            world.recv::<u8>(0, 2).wait()?;
            assert_eq!(world.recv::<u8>(0, 0).wait()?.data, vec![1; len]);
        }
    }
    Ok(())
}

#[derive(Element, Clone, Copy, Debug, PartialEq)]
enum Cell<T> {
    Empty,
    Full { mass: T, alive: bool },
}

#[rankwire::test(ranks = 2)]
async fn every_kind_of_buffer_and_element_travels(world: Communicator) -> Result<()> {
    let cells = [Cell::Empty, Cell::Full { mass: 2.5_f64, alive: true }].repeat(20_000);
    let value = BTreeMap::from([("name".to_owned(), vec![Some(1_u8), None])]);
    if world.rank() == 0 {
        world.send(1, 0, Bytes::from_static(&[1, 0, 2, 0])).await?;
        world.send(1, 0, Arc::<[_]>::from([Complex::new(1.0_f32, -1.0)])).await?;
        world.send(1, 0, vec![[1.0_f64, 2.0], [3.0, 4.0]]).await?;
        world.send(1, 0, vec![(true, 'é', Some(3_u16))]).await?;
        world.send_slice(1, 0, &cells)?;
        assert_eq!(world.send(1, 0, cells.clone()).await?, cells);
        world.send_value(1, 0, &value).await?;
        world.send(1, 0, Buffer::from(&[7_i32, 8][..])).await?;
        return Ok(());
    }
    assert_eq!(world.recv::<u16>(0, 0).await?.data, [1, 2], "plain bytes match any type");
    assert_eq!(world.recv::<Complex<f32>>(0, 0).await?.data, [Complex::new(1.0, -1.0)]);
    assert_eq!(world.recv::<f64>(0, 0).await?.data, [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(world.recv::<(bool, char, Option<u16>)>(0, 0).await?.data, [(true, 'é', Some(3))]);
    assert_eq!(world.recv::<Cell<f64>>(0, 0).await?.data, cells);
    assert_eq!(world.recv_into(0, 0, vec![Cell::Empty; cells.len()]).await?.data, cells);
    assert_eq!(world.recv_value::<BTreeMap<_, _>>(0, 0).await?.data, value);
    let mut grid = Buffer::<i32>::zeroed(4);
    let edge = world.recv_into(0, 0, grid.split_off(2));
    grid.fill(1);
    grid.join(edge.await?.data).unwrap();
    assert_eq!(*grid, [1, 1, 7, 8]);
    Ok(())
}

#[test]
fn threads_that_race_with_try_recv_get_each_message_once() {
    const COUNT: u32 = 600;
    everywhere(2, |world| {
        if world.rank() == 0 {
            let len = |index| if index % 50 == 0 { LARGE / 4 } else { 1 };
            (0..COUNT).try_for_each(|index| world.send_slice(1, 0, &vec![index; len(index)]))?;
            (0..4).try_for_each(|_| world.send_slice::<u32>(1, 0, &[]))?;
            return world.barrier().wait();
        }
        let take_until_empty = || {
            let mut taken = Vec::new();
            loop {
                match world
                    .try_recv::<u32>(Source::Any, 0)
                    .unwrap()
                    .map(|claim| claim.wait().unwrap())
                {
                    Some(message) if message.data.is_empty() => return taken,
                    Some(message) => taken.push(message.data[0]),
                    None => thread::sleep(Duration::from_micros(50)),
                }
            }
        };
        let mut taken = thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(take_until_empty))
                .map(|taker| taker.join().unwrap())
                .concat()
        });
        taken.sort_unstable();
        assert_eq!(taken, (0..COUNT).collect::<Vec<_>>());
        assert_eq!(world.try_probe(0, 0)?, None);
        world.barrier().wait()
    });
}

#[test]
fn many_tasks_and_threads_converse_at_once() {
    let len = |round: usize| if round.is_multiple_of(16) { LARGE / 4 } else { round };
    everywhere(2, |world| {
        let other = 1 - world.rank();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
        let tasks = [0, 1, 2, 3, 4, 5].map(|tag| {
            let world = world.clone();
            runtime.spawn(async move {
                for data in (0..100).map(|round| pattern(tag as usize, len(round))) {
                    let (data, echo) = tokio::try_join!(
                        world.send(other, tag, data),
                        world.recv::<u8>(other, tag)
                    )
                    .unwrap();
                    assert!(data == echo.data);
                }
            })
        });
        thread::scope(|scope| {
            for tag in 10..13 {
                let world = &world;
                scope.spawn(move || {
                    for data in (0..100).map(|round| pattern(tag as usize, len(round))) {
                        let mut echo = vec![0_u8; data.len()];
                        world.send_recv_slice(other, tag, &data, other, tag, &mut echo).unwrap();
                        assert!(data == echo);
                    }
                });
            }
        });
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        Ok(())
    });
}
