//! How often memory is registered, for how long, and on which thread.

use rankwire::{Buffer, Communicator, Result};

use crate::support::{Fabric, LENS, exchange, fabric, over_stand_in, pattern, wait_until};

const RELAXED_ORDERING: usize = 1 << 20;
const REMOTE_WRITE: usize = 2;

/// Runs two ranks whose link is open. `body` is also given the registrations made until then.
fn run(switches: &[&str], body: impl FnOnce(&Communicator, &Fabric, usize) -> Result<()>) {
    let set = |fabric: &Fabric| switches.iter().for_each(|switch| fabric.set(switch));
    let fabric = fabric(&["* nic connectx 10.1.0.1"], set);
    over_stand_in(2, &fabric).run(|world| {
        world.barrier().wait()?;
        let before = fabric.calls("register").len();
        world.barrier().wait()?;
        body(&world, &fabric, before)
    });
}

/// The lengths that were registered since, once both ranks are here.
fn lens_since(world: &Communicator, fabric: &Fabric, before: usize) -> Result<Vec<usize>> {
    world.barrier().wait()?;
    let lens = fabric.calls("register")[before..].iter().map(|call| call.numbers[0]).collect();
    world.barrier().wait().map(|()| lens)
}

fn ended(fabric: &Fabric, len: usize) -> usize {
    fabric.calls("deregister").iter().filter(|call| call.numbers[0] == len).count()
}

#[test]
fn a_thousand_sends_from_one_buffer_to_another_register_once_at_each_end() {
    const LEN: usize = 128 << 10;
    run(&[], |world, fabric, before| {
        let mut buffer = Buffer::<u32>::zeroed(LEN / 4);
        for round in 0..1000 {
            if world.rank() == 0 {
                buffer.fill(round);
                buffer = world.send(1, 0, buffer).wait()?;
            } else {
                world.recv_slice(0, 0, &mut buffer)?;
                assert_eq!([buffer[0], buffer[LEN / 4 - 1]], [round; 2]);
            }
        }
        assert_eq!(lens_since(world, fabric, before)?, [LEN; 2]);
        assert_eq!(
            fabric.calls("read").iter().map(|call| call.numbers[0]).sum::<usize>(),
            1000 * LEN
        );
        Ok(())
    });
}

#[test]
fn a_buffers_registration_serves_its_parts_and_ends_when_it_is_freed() {
    // Too long for the pool.
    const LEN: usize = 65 << 20;
    run(&[], |world, fabric, before| {
        let (mut buffer, other) = (Buffer::<u8>::zeroed(LEN), 1 - world.rank());
        for (own, theirs) in buffer.chunks_exact_mut(20 << 20).map(|it| it.split_at_mut(10 << 20)) {
            own[..100_000].fill(1);
            world.send_recv_slice(other, 0, &own[..100_000], other, 0, &mut theirs[..100_000])?;
            assert!(theirs[..100_000] == [1; 100_000]);
        }
        assert_eq!((ended(fabric, LEN), lens_since(world, fabric, before)?), (0, vec![LEN; 2]));
        drop(buffer);
        wait_until(|| ended(fabric, LEN) == 2);
        Ok(())
    });
}

#[test]
fn other_memory_is_registered_once_for_each_message_while_small_messages_pass() {
    const LEN: usize = 16 << 20;
    run(&["slow-pins"], |world, fabric, before| {
        let other = 1 - world.rank();
        let sent = (other == 1).then(|| world.send(1, 1, pattern(0, LEN)));
        let received = (other == 0).then(|| world.recv_into(0, 1, vec![0_u8; LEN]));
        wait_until(|| fabric.calls("register").len() == before + 2);
        world.send_recv_slice(other, 0, &[1_u8], other, 0, &mut [0_u8])?;
        world.barrier().wait()?;
        if world.rank() == 0 {
            fabric.clear("slow-pins");
        }
        sent.map(|it| it.wait()).transpose()?;
        assert!(received.is_none_or(|it| it.wait().unwrap().data == pattern(0, LEN)));
        assert_eq!(lens_since(world, fabric, before)?, [LEN; 2]);
        wait_until(|| ended(fabric, LEN) == 2);
        let calls = fabric.calls("register").into_iter().chain(fabric.calls("deregister"));
        assert!(calls.filter(|it| it.numbers[0] == LEN).all(|it| it.thread == "rankwire-rdma"));
        Ok(())
    });
}

#[test]
fn a_window_is_registered_once_in_strict_order_while_small_messages_pass() {
    const LEN: usize = 2 << 20;
    run(&["slow-pins"], |world, fabric, before| {
        let (beside, other) = (world.duplicate().wait()?, 1 - world.rank());
        let window = std::thread::scope(|scope| {
            let window = scope.spawn(|| world.window(vec![0_u8; LEN]).wait());
            wait_until(|| fabric.calls("register").len() == before + 2);
            beside.barrier().wait()?;
            if world.rank() == 0 {
                fabric.clear("slow-pins");
            }
            window.join().unwrap()
        })?;
        let data = Buffer::from(&*pattern(0, 1 << 16));
        (0..100).try_for_each(|_| window.put_slice(other, 0, &data))?;
        assert!(window.close().wait()?[..1 << 16] == *data);
        assert_eq!(lens_since(world, fabric, before)?, [LEN, LEN, 1 << 16, 1 << 16]);
        assert_eq!(ended(fabric, LEN), 2);
        let is_right = |access| (access & REMOTE_WRITE == 0) != (access & RELAXED_ORDERING == 0);
        assert!(fabric.calls("register").iter().all(|call| is_right(call.numbers[1])));
        Ok(())
    });
}

#[test]
fn memory_that_the_kernel_will_not_pin_is_copied() {
    run(&["no-pins-nic"], |world, _, _| {
        exchange(world, 0, &LENS)?;
        let (own, other) = (Buffer::from(&*pattern(0, 3 << 20)), 1 - world.rank());
        let mut theirs = Buffer::<u8>::zeroed(3 << 20);
        world.send_recv_slice(other, 0, &own, other, 0, &mut theirs)?;
        assert!(*own == *theirs);
        Ok(())
    });
}

#[test]
fn where_fork_withholds_pinned_pages_none_is_shared_with_other_data() {
    const LEN: usize = 256 << 10;
    run(&["old-kernel"], |world, fabric, before| {
        exchange(world, 0, &[100_001, 300_001])?;
        assert!(lens_since(world, fabric, before)?.is_empty());
        let (mut memory, other) = (vec![1_u8; 3 * LEN], 1 - world.rank());
        let start = memory.as_ptr().align_offset(64 << 10);
        let (own, theirs) = memory[start..][..2 * LEN].split_at_mut(LEN);
        world.send_recv_slice(other, 0, own, other, 0, theirs)?;
        assert_eq!(lens_since(world, fabric, before)?, [LEN; 4]);
        Ok(())
    });
}

#[test]
fn kept_registrations_make_way_for_new_ones_within_the_limit_on_locked_memory() {
    const LEN: usize = 1 << 20;
    let fabric = fabric(&["* nic connectx 10.1.0.1"], |_| ());
    if Fabric::inherited().is_some() {
        crate::faults::limit_locked_memory(6 << 20);
    }
    over_stand_in(2, &fabric).run(|world| -> Result<()> {
        let mut buffers = Vec::from_iter((0..10).map(|_| Buffer::<u8>::zeroed(LEN)));
        for buffer in &mut buffers {
            match world.rank() {
                0 => world.send_slice(1, 0, buffer)?,
                _ => _ = world.recv_slice(0, 0, buffer)?,
            }
        }
        world.barrier().wait()?;
        let direct = fabric.calls("read").into_iter().filter(|call| call.numbers[0] > 8 << 10);
        assert!(direct.map(|call| call.numbers[0]).sum::<usize>() > 9 * LEN);
        assert!(ended(&fabric, LEN) >= 10);
        Ok(())
    });
}
