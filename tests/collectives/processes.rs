//! A sample in real processes: the blocking forms, the progress thread, and memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout as Allocation, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use rankwire::op::{Custom, Max, Sum};
use rankwire::testing::Ranks;
use rankwire::{Communicator, ErrorKind, Layout, Neighbours, Plan, Result};

use crate::serial::{Case, Op, Trial, all_cases};

struct Counting;

static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);
thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(layout: Allocation) {
    ALLOCATIONS.set(ALLOCATIONS.get() + 1);
    LIVE_BYTES.fetch_add(layout.size() as isize, Relaxed);
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Allocation) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Allocation) -> *mut u8 {
        count(layout);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Allocation) {
        LIVE_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[test]
fn every_collective_equals_the_serial_result_on_every_transport() {
    for transport in rankwire_test_support::transports() {
        Ranks::new(3).transport(transport).run(|world| -> Result<()> {
            for (case, len) in all_cases().into_iter().flat_map(|case| [(case, 5), (case, 20_011)])
            {
                let mut trial = Trial::new(&world, case, 1, len);
                let mut output = trial.blank_output();
                trial.plan.run(&trial.input, &mut output)?;
                trial.plan.run_in_place(&mut trial.in_place.0)?;
                assert!(
                    output == trial.expected && trial.in_place.0 == trial.in_place.1,
                    "{case:?}"
                );
            }
            Ok(())
        });
    }
}

#[rankwire::test(ranks = 3)]
fn the_blocking_forms_fill_their_slices(world: Communicator) -> Result<()> {
    let (rank, me, steps) = (world.rank(), world.rank() as u32, Layout::from_counts([0, 1, 2]));
    let check = |expected: [&[u32]; 3], call: &dyn Fn(&mut [u32]) -> Result<()>| {
        let mut output = vec![me + 90; expected[rank].len()];
        call(&mut output).map(|()| assert_eq!(output, expected[rank]))
    };
    check([&[91]; 3], &|out| world.broadcast_slice(1, out))?;
    check([&[], &[], &[6]], &|out| world.reduce_slice(2, &[me + 1], out, Sum))?;
    check([&[2]; 3], &|out| world.allreduce_slice(&[me], out, Max))?;
    check([&[1], &[3], &[6]], &|out| world.scan_slice(&[me + 1], out, Sum))?;
    check([&[0], &[1], &[3]], &|out| world.exclusive_scan_slice(&[me + 1], out, Sum))?;
    check([&[3], &[6], &[9]], &|out| world.reduce_scatter_slice(&[me, 2, 3], out, Sum))?;
    check([&[], &[3], &[6, 9]], &|out| world.reduce_scatterv_slice(&[me, 2, 3], &steps, out, Sum))?;
    check([&[0, 1, 2], &[], &[]], &|out| world.gather_slice(0, &[me], out))?;
    check([&[], &[1, 2, 2], &[]], &|out| world.gatherv_slice(1, &vec![me; rank], out, &steps))?;
    check([&[2], &[5], &[6]], &|out| world.scatter_slice(2, &[me, 5, 6], out))?;
    check([&[], &[1], &[5, 6]], &|out| world.scatterv_slice(1, &[me, 5, 6], &steps, out))?;
    check([&[0, 1, 2]; 3], &|out| world.allgather_slice(&[me], out))?;
    check([&[1, 2, 2]; 3], &|out| world.allgatherv_slice(&vec![me; rank], out, &steps))?;
    check([&[0, 1, 2], &[7; 3], &[8; 3]], &|out| world.alltoall_slice(&[me, 7, 8], out))?;
    check([&[], &[0, 1, 2], &[7, 8, 7, 8, 7, 8]], &|out| {
        world.alltoallv_slice(&[me, 7, 8], &steps, out, &Layout::from_counts([rank; 3]))
    })?;
    let (ring, one) =
        (Neighbours::new([(rank + 2) % 3], [(rank + 1) % 3]), Layout::from_counts([1]));
    check([&[2], &[0], &[1]], &|out| world.exchange_slice(&ring, &[me], &one, out, &one))?;
    assert_eq!(world.allreduce_scalar([me, 1], Sum)?, [3, 3]);
    Ok(())
}

#[rankwire::test(ranks = 4)]
fn a_collective_with_a_closure_advances_while_a_rank_stays_away(world: Communicator) -> Result<()> {
    let trial = Trial::new(&world, Case::Allreduce(Op::Compose), 0, 100_000);
    let (finished, (raised, flag)) = (world.duplicate().wait()?, mpsc::channel());
    let request = trial.plan.start_in_place(trial.in_place.0.clone());
    if world.rank() == 1 {
        // This thread blocks outside the library until the closure below has run, which takes the
        // others' operands, which they give only after the first collective has ended for them.
        let raise = Custom::new(move |a: u8, _| {
            raised.send(()).unwrap();
            a
        });
        let reduce = finished.reduce(1, vec![0], raise);
        flag.recv().unwrap();
        reduce.wait()?;
        assert!(request.wait()? == trial.expected);
    } else {
        assert!(request.wait()? == trial.expected);
        finished.reduce(1, vec![0], Custom::new(|a: u8, _| a)).wait()?;
    }
    Ok(())
}

#[rankwire::test(ranks = 2, timeout = "120s")]
fn offsets_may_pass_2_to_the_31(world: Communicator) -> Result<()> {
    // Zeroed pages that are never touched cost nothing.
    const LEN: usize = 200_000;
    let layout = Layout::from_ranges([1 << 32, 1 << 31].map(|start| start - 5..start - 5 + LEN));
    let mut buffer = vec![0_u8; (1 << 32) + LEN];
    let holds = |buffer: &[u8], values: [u8; 2]| {
        layout.iter().zip(values).all(|(range, value)| buffer[range.clone()] == [value; LEN])
    };
    let own = world.rank() as u8 + 1;
    for (name, plan) in Plan::allgatherv(&world, &layout).with_each_algorithm() {
        layout.iter().for_each(|range| buffer[range.clone()].fill(own));
        plan.run_in_place(&mut buffer)?;
        assert!(holds(&buffer, [1, 2]), "{name}");
    }
    Plan::alltoallv(&world, &layout, &layout).run_in_place(&mut buffer)?;
    assert!(holds(&buffer, [own; 2]));
    let mut sum = vec![0; LEN];
    world.reduce_scatterv_slice(&buffer, &layout, &mut sum, Sum)?;
    assert!(sum == [3; LEN]);
    Ok(())
}

#[rankwire::test(ranks = 2)]
fn a_scalar_is_reduced_without_allocating(world: Communicator) -> Result<()> {
    // A rank allocates if it has to sleep, or to hold a message that comes before the call.
    let mut fewest = usize::MAX;
    for _ in 0..2000 {
        let before = ALLOCATIONS.get();
        assert_eq!(world.allreduce_scalar(1.5, Sum)?, 3.0);
        fewest = fewest.min(ALLOCATIONS.get() - before);
    }
    assert_eq!(fewest, 0);
    Ok(())
}

#[rankwire::test(ranks = 2, timeout = "120s")]
fn making_communicators_in_a_loop_leaks_nothing(world: Communicator) -> Result<()> {
    let live_after = |rounds| -> Result<isize> {
        for _ in 0..rounds {
            let split = world.duplicate().wait()?.split(Some(0), 0).wait()?.unwrap();
            split.send_slice(1 - split.rank(), 0, &[0_u8; 100])?;
            split.split_by_host().wait()?.barrier().wait()?;
        }
        Ok(LIVE_BYTES.load(Relaxed))
    };
    let (before, after) = (live_after(100)?, live_after(500)?);
    assert!(after - before < 4000, "500 rounds kept {} bytes", after - before);
    Ok(())
}

#[test]
fn a_rank_that_returns_early_is_named_by_all_that_wait_in_a_collective() {
    Ranks::new(5).deadline(Duration::from_secs(60)).observe(
        |world| -> Result<()> {
            if world.rank() != 3 {
                let error = world.allreduce_scalar(1, Sum).unwrap_err();
                assert_eq!((error.kind(), error.peer()), (ErrorKind::PeerLeft, Some(3)), "{error}");
            }
            Ok(())
        },
        |endings| {
            endings.iter().for_each(|ending| assert!(ending.success(), "{}", ending.stderr()))
        },
    );
}

#[test]
fn a_setting_forces_an_algorithm_where_it_can_run() {
    let forced = "broadcast=chain,allreduce=ring";
    Ranks::new(4).env("RANKWIRE_ALGORITHM", forced).run(|world| -> Result<()> {
        assert_eq!(world.broadcast(0, vec![world.rank() + 7]).wait()?, [7]);
        let peers = world.counters().peers.into_iter();
        let sent_to = peers.filter(|(_, peer)| peer.priority.messages_sent > 0);
        let next = Some(world.rank() + 1).filter(|&next| next < 4);
        assert_eq!(Vec::from_iter(sent_to.map(|(rank, _)| rank)), Vec::from_iter(next));

        // A ring would take these operands out of order.
        let trial = Trial::new(&world, Case::Allreduce(Op::Compose), 0, 19);
        let (_, output) = trial.plan.start(trial.input.clone(), trial.blank_output()).wait()?;
        assert_eq!(output, trial.expected);
        Ok(())
    });
}
