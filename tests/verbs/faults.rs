//! Messages over RDMA: who does the work, and faults that other runtimes have met.
#![allow(unsafe_code)]

use std::process::Command;

use rankwire::Result;
use rankwire_test_support::Stopped;
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::support::{LENS, exchange, over_verbs, pattern, processes, status};

/// The harness runs a test's start in each rank too.
fn is_rank_1() -> bool {
    std::env::var("RANKWIRE_RANK").is_ok_and(|rank| rank == "1")
}

pub fn limit_locked_memory(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
}

fn set_in_rank_1(variable: &str, value: &str) {
    if is_rank_1() {
        // SAFETY: in a rank, this is the only test, and nothing else runs yet.
        unsafe { std::env::set_var(variable, value) };
    }
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_large_message_is_read_from_a_sender_that_is_stopped() {
    over_verbs(2).run(|world| -> Result<()> {
        let sender = processes(&world)?[1];
        if world.rank() == 1 {
            return world.send_slice(0, 0, &pattern(0, 1 << 20));
        }
        world.probe(1, 0).wait()?;
        let _stopped = Stopped::new(sender);
        assert!(world.recv::<u8>(1, 0).wait()?.data == pattern(0, 1 << 20));
        Ok(())
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn ends_with_different_mtus_use_the_smaller() {
    set_in_rank_1("RANKWIRE_VERBS_MTU", "1024");
    over_verbs(2).run(|world| exchange(&world, 0, &LENS));
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn what_does_not_fit_in_locked_memory_is_copied() {
    // Only rank 1 is short of it, so each end falls back by itself.
    if is_rank_1() {
        limit_locked_memory(2100 << 10);
    }
    over_verbs(2).run(|world| -> Result<()> {
        exchange(&world, 0, &[100_000, 2 << 20])?;
        let (window, other) = (world.window(vec![0_u64; 1 << 17]).wait()?, 1 - world.rank());
        window.put_slice(other, 0, &[7; 50_000])?;
        assert_eq!(window.fetch_add(other, 0, 1).wait()?, 7);
        assert!(window.get(other, 1, vec![0; 49_999]).wait()? == [7; 49_999]);
        Ok(())
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_freed_buffer_stays_neither_registered_nor_pinned_and_its_address_may_be_reused() {
    const LEN: usize = 256 << 10;
    over_verbs(2).run(|world| -> Result<()> {
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
        exchange(&world, 0, &[1])?;
        let (pinned, other) = (status("VmPin:"), 1 - world.rank());
        let (mut start, mut flags) = (std::ptr::null_mut(), MapFlags::PRIVATE);
        for round in 0..4 {
            // SAFETY: after the first round, fresh pages replace only those of the round before.
            let bytes = unsafe {
                start = mmap_anonymous(start, 2 * LEN, ProtFlags::READ | ProtFlags::WRITE, flags)
                    .unwrap();
                std::slice::from_raw_parts_mut(start.cast::<u8>(), 2 * LEN)
            };
            flags |= MapFlags::FIXED;
            let (own, theirs) = bytes.split_at_mut(LEN);
            own.copy_from_slice(&pattern(2 * round + world.rank(), LEN));
            world.send_recv_slice(other, 0, own, other, 0, theirs)?;
            assert!(*theirs == pattern(2 * round + other, LEN));
            assert_eq!(status("VmPin:"), pinned);
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn child_processes_disturb_no_registered_memory() {
    over_verbs(2).run(|world| -> Result<()> {
        let (window, other) = (world.window(vec![0_u8; 100_000]).wait()?, 1 - world.rank());
        let send = world.send(other, 1, pattern(world.rank(), 200_000));
        assert!(Command::new("true").status().unwrap().success());
        // SAFETY: the child only waits for its signal.
        let child = unsafe { libc::fork() };
        assert!(child >= 0, "there is no child");
        if child == 0 {
            // SAFETY: as above.
            unsafe { libc::_exit(libc::sleep(60) as i32) };
        }
        // Were these pages shared with the child, writing would move them from under the NIC.
        window.put_slice(world.rank(), 0, &[1; 100_000])?;
        exchange(&world, 0, &LENS)?;
        window.put_slice(other, 0, &pattern(other, 100_000))?;
        assert!(world.recv::<u8>(other, 1).wait()?.data == pattern(other, 200_000));
        assert!(window.close().wait()? == pattern(world.rank(), 100_000));
        // SAFETY: this is our child.
        unsafe { libc::kill(child, libc::SIGKILL) };
        send.wait().map(drop)
    });
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_peer_that_rdma_does_not_reach_fails_with_what_to_check() {
    set_in_rank_1("RANKWIRE_VERBS_DEVICE", "rxe1");
    over_verbs(2).env("RANKWIRE_LIVENESS_TIMEOUT", "3500ms").observe(
        |world| world.barrier().wait(),
        |endings| {
            let said = [endings[0].stderr(), endings[1].stderr()].concat();
            assert!(
                said.contains("doesn't answer RDMA") && said.contains("an MTU of 4096"),
                "{said}"
            );
        },
    );
}
