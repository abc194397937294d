//! Which ports a rank uses, and how their packets are marked.

use std::collections::BTreeSet;

use rankwire::{Communicator, Result};

use crate::support::{
    Fabric, LENS, exchange, fabric, on_stand_in_hosts, over_stand_in, pattern, transports,
    wait_until,
};

const LARGE: usize = 4 << 20;

/// The hosts `a` and `b`, with a device on each of two networks.
fn two_rails(prepare: impl FnOnce(&Fabric)) -> Fabric {
    let a = ["a a0 connectx 10.1.0.1", "a a1 connectx 10.1.1.1"];
    // This host lists them the other way round.
    let b = ["b b1 connectx 10.1.1.2", "b b0 connectx 10.1.0.2"];
    fabric(&[a, b].concat(), prepare)
}

fn place_near(fabric: &Fabric, devices: &[&str]) {
    for device in devices {
        let every_cpu = ["ffffffff"; 32].join(",");
        fabric.write(&format!("class/infiniband/{device}/device/local_cpus"), &every_cpu);
    }
}

fn bytes_read(fabric: &Fabric, device: &str) -> usize {
    let reads = fabric.calls("read");
    reads.iter().filter(|call| call.device == device).map(|call| call.numbers[0]).sum()
}

/// The devices that read a message which is too short for stripes.
fn homes(world: &Communicator, fabric: &Fabric) -> Result<Vec<String>> {
    exchange(world, 0, &[100_000])?;
    world.barrier().wait()?;
    let devices = BTreeSet::from_iter(fabric.calls("read").into_iter().map(|call| call.device));
    world.barrier().wait().map(|()| Vec::from_iter(devices))
}

/// Exchanges large messages until both hosts' second rails have carried some.
fn open_stripes(world: &Communicator, fabric: &Fabric) {
    let is_used = |device| bytes_read(fabric, device) > LARGE / 4;
    wait_until(|| {
        exchange(world, 0, &[LARGE]).unwrap();
        let all = ["a0", "a1", "b0", "b1"].into_iter().all(is_used);
        world.allreduce_scalar(all, rankwire::op::And).unwrap()
    });
}

#[test]
fn each_rank_makes_its_home_on_the_port_nearest_to_it() {
    let fabric = two_rails(|fabric| {
        fabric.set("routed");
        place_near(fabric, &["a1", "b0"]);
    });
    on_stand_in_hosts(&fabric, &["a", "b"], &[], |world| {
        assert_eq!(homes(world, &fabric)?, ["a1", "b0"]);
        Ok(())
    });
}

#[test]
fn a_hosts_ranks_take_turns_among_ports_that_are_equally_near() {
    let fabric = two_rails(|fabric| fabric.set("routed"));
    on_stand_in_hosts(&fabric, &["a", "a", "b", "b"], &[], |world| {
        assert_eq!(homes(world, &fabric)?, ["a0", "a1", "b0", "b1"]);
        Ok(())
    });
}

#[test]
fn where_rails_do_not_reach_each_other_ranks_share_one_and_stripe_over_both() {
    let fabric = two_rails(|fabric| place_near(fabric, &["a1", "b0"]));
    on_stand_in_hosts(&fabric, &["a", "b"], &[], |world| {
        assert_eq!(homes(world, &fabric)?, ["a0", "b0"]);
        open_stripes(world, &fabric);
        let own = [["a0", "a1"], ["b0", "b1"]][world.rank()];
        let before = own.map(|device| bytes_read(&fabric, device));
        exchange(world, 1, &[LARGE + 1])?;
        let shares = [0, 1].map(|rail| bytes_read(&fabric, own[rail]) - before[rail]);
        assert!(shares[0] + shares[1] == LARGE + 1 && shares[0].abs_diff(shares[1]) < LARGE / 10);
        exchange(world, 2, &LENS)
    });
}

#[test]
fn a_port_that_is_dead_at_the_start_is_left_out_though_it_is_the_nearest() {
    let fabric = two_rails(|fabric| {
        place_near(fabric, &["a1", "b1"]);
        fabric.set("cut-a1");
    });
    on_stand_in_hosts(&fabric, &["a", "b"], &[], |world| {
        assert_eq!(transports(world)[1 - world.rank()], "verbs");
        exchange(world, 0, &[LARGE; 3])?;
        assert_eq!(bytes_read(&fabric, "a1") + bytes_read(&fabric, "b1"), 0);
        Ok(())
    });
}

#[test]
fn a_stripe_that_connects_but_carries_nothing_is_left_out() {
    let devices = ["* near connectx 10.1.0.1", "* far connectx 10.1.1.1"];
    let fabric = fabric(&devices, |fabric| {
        place_near(fabric, &["near"]);
        fabric.set("hung-far");
    });
    over_stand_in(2, &fabric).env("RANKWIRE_VERBS_RETRY_TIMEOUT", "30ms").run(|world| {
        exchange(&world, 0, &[LARGE])?;
        wait_until(|| fabric.calls("lost").len() == 2);
        exchange(&world, 1, &[LARGE; 2]).map(|()| assert_eq!(bytes_read(&fabric, "far"), 0))
    });
}

#[test]
fn a_stripe_that_is_cut_later_fails_with_its_name() {
    let devices = ["* near connectx 10.1.0.1", "* far connectx 10.1.1.1"];
    let fabric = fabric(&devices, |fabric| place_near(fabric, &["near"]));
    over_stand_in(2, &fabric).env("RANKWIRE_VERBS_RETRY_TIMEOUT", "30ms").observe(
        |world| -> Result<()> {
            let message = pattern(0, LARGE);
            loop {
                match world.rank() {
                    0 => world.send_slice(1, 0, &message)?,
                    _ => assert!(world.recv::<u8>(0, 0).wait()?.data == message),
                }
                if bytes_read(&fabric, "far") > 0 {
                    fabric.set("hung-far");
                }
            }
        },
        |endings| {
            let said = endings[1].stderr();
            assert!(said.contains("doesn't answer RDMA from 10.1.1.1 on far"), "{said}");
        },
    );
}

/// The traffic classes and service levels that the lanes are connected with.
fn assert_marks(prepare: impl FnOnce(&Fabric), settings: &[(&str, &str)], marks: &[[usize; 2]]) {
    let fabric = fabric(&["* nic connectx 10.1.0.1"], prepare);
    let job =
        settings.iter().fold(over_stand_in(2, &fabric), |job, (name, value)| job.env(name, value));
    job.run(|world| -> Result<()> {
        world.barrier().wait()?;
        let seen = |kind| BTreeSet::from_iter(fabric.calls(kind).iter().map(|call| call.numbers));
        assert_eq!(Vec::from_iter(seen("connect")), marks);
        assert_eq!(Vec::from_iter(seen("retries")), [[18, 6]], "tries are 1.07 s apart");
        Ok(())
    });
}

#[test]
fn both_lanes_take_the_lossless_class_unless_the_port_or_a_setting_names_another() {
    let of_manager = |fabric: &Fabric| {
        fabric.write("kernel/config/rdma_cm/nic/ports/1/default_roce_tos", "138\n");
    };
    let of_driver = |fabric: &Fabric| {
        of_manager(fabric);
        fabric.write("class/infiniband/nic/tc/1/traffic_class", "Global tclass=160\n");
    };
    assert_marks(|_| (), &[], &[[106, 3]]);
    assert_marks(of_manager, &[], &[[138, 4]]);
    assert_marks(of_driver, &[("RANKWIRE_VERBS_PRIORITY_DSCP", "48")], &[[160, 5], [194, 6]]);
    assert_marks(|_| (), &[("RANKWIRE_VERBS_SERVICE_LEVEL", "0")], &[[106, 0]]);
}

#[test]
fn each_rank_takes_its_interrupts_on_a_cpu_that_it_may_run_on() {
    let fabric = fabric(&["* nic connectx 10.1.0.1"], |_| ());
    over_stand_in(2, &fabric).run(|world| -> Result<()> {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
        let own = cpus.cycle().nth(world.rank()).unwrap() % 63;
        let (_, expected) = world.allgather(vec![own], vec![0; 2]).wait()?;
        let vectors = fabric.calls("completions").into_iter().map(|call| call.numbers[1]);
        assert_eq!(BTreeSet::from_iter(vectors), BTreeSet::from_iter(expected));
        Ok(())
    });
}
