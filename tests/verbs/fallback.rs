//! When `auto` uses RDMA, and what it does where a device runs short or a port is silent.

use rankwire::{Communicator, Result};

use crate::support::{
    Fabric, LENS, exchange, fabric, on_stand_in_hosts, over_stand_in, transports, wait_until,
};
use crate::windows::{alternate_the_ways, draw_tickets};

/// One device on each of the hosts `a`, `b` and so on, all on one network.
fn hosts_with(models: &[&str], prepare: impl FnOnce(&Fabric)) -> Fabric {
    let device = |((host, model), index)| format!("{host} {host}0 {model} 10.1.0.{index}");
    fabric(&Vec::from_iter(('a'..).zip(models).zip(1..).map(device)), prepare)
}

fn use_everything(world: &Communicator) -> Result<()> {
    exchange(world, 0, &LENS)?;
    draw_tickets(world)?;
    alternate_the_ways(world)?;
    let (window, next) =
        (world.window(vec![0_u8; 3 << 20]).wait()?, (world.rank() + 1) % world.size());
    window.put_slice(next, 1, &vec![7; 2_500_000])?;
    window.flush(next).wait()?;
    assert!(
        window.get(next, 0, vec![1; 2_500_002]).wait()?
            == [&[0][..], &[7; 2_500_000], &[0]].concat()
    );
    window.close().wait().map(drop)
}

fn assert_others_use(world: &Communicator, transport: &str) {
    let mut others = transports(world);
    others.retain(|name| !["self", "shm"].contains(name));
    assert!(!others.is_empty() && others.iter().all(|&name| name == transport), "{others:?}");
}

#[test]
fn each_makers_nics_are_used_and_work_with_the_others() {
    let fabric = hosts_with(&["connectx", "broadcom", "intel"], |_| ());
    on_stand_in_hosts(&fabric, &["a", "b", "c"], &[], |world| {
        assert_others_use(world, "verbs");
        use_everything(world)
    });
}

#[test]
fn a_host_without_a_device_uses_tcp_beside_hosts_that_use_rdma() {
    let fabric = hosts_with(&["connectx"; 2], |_| ());
    on_stand_in_hosts(&fabric, &["a", "b", "c"], &[], |world| {
        let expected = [["self", "verbs", "tcp"], ["verbs", "self", "tcp"], ["tcp", "tcp", "self"]];
        assert_eq!(transports(world), expected[world.rank()]);
        use_everything(world)
    });
}

#[test]
fn neighbours_share_memory_and_take_the_nic_for_atomics() {
    let fabric = hosts_with(&["connectx"; 2], |_| ());
    on_stand_in_hosts(&fabric, &["a", "a", "b"], &[], |world| {
        assert_others_use(world, "verbs");
        use_everything(world)
    });
}

#[test]
fn a_job_that_needs_more_queue_pairs_than_the_device_has_uses_tcp() {
    let fabric = hosts_with(&["connectx"; 2], |fabric| fabric.set("few-pairs"));
    on_stand_in_hosts(&fabric, &["a", "a", "a", "b"], &[], |world| {
        assert_others_use(world, "tcp");
        exchange(world, 0, &[8])
    });
}

#[test]
fn a_job_that_needs_more_locked_memory_than_a_user_namespace_has_uses_tcp() {
    let fabric = hosts_with(&["connectx"; 2], |_| ());
    // This is room for the trial's two links, and not for the job's eight.
    let confined = ["prlimit", "--memlock=1710000", "unshare", "--map-root-user"];
    on_stand_in_hosts(&fabric, &[["a"; 4], ["b"; 4]].concat(), &confined, |world| {
        assert_others_use(world, "tcp");
        assert!(!fabric.calls("connect").is_empty());
        exchange(world, 0, &[8])
    });
}

#[test]
fn links_that_find_no_queue_pairs_later_carry_messages_and_accesses_on_sockets() {
    let fabric = hosts_with(&["connectx"; 3], |_| ());
    on_stand_in_hosts(&fabric, &["a", "b", "c"], &[], |world| {
        assert_others_use(world, "verbs");
        // Every rank sets it before it opens a link.
        fabric.set("no-pairs-a0");
        let pairs = || fabric.calls("pair").iter().filter(|call| call.device == "a0").count();
        let before = pairs();
        use_everything(world)?;
        assert_eq!(pairs(), before);
        Ok(())
    });
}

#[test]
fn asked_for_by_name_it_fails_instead_and_both_ends_say_why() {
    let fabric = fabric(&["* nic connectx 10.1.0.1"], |_| ());
    over_stand_in(2, &fabric).observe(
        |world| {
            fabric.set("no-pairs-nic");
            world.barrier().wait()
        },
        |endings| {
            let said = [endings[0].stderr(), endings[1].stderr()].concat();
            assert!(said.contains("the device refused a queue pair"), "{said}");
        },
    );
}

#[test]
fn an_address_that_resolves_late_holds_up_no_other_link_and_is_tried_again() {
    let fabric = hosts_with(&["connectx"; 3], |_| ());
    on_stand_in_hosts(&fabric, &["a", "b", "c"], &[], |world| {
        let ping =
            |to| world.send_slice(to, 0, &[1_u8]).and_then(|()| world.recv::<u8>(to, 0).wait());
        let tries = || fabric.calls("connect").iter().filter(|call| call.device == "a0").count();
        match world.rank() {
            0 => {
                ping(1)?;
                fabric.set("no-arp-a0");
                let before = tries();
                let late = world.send(2, 0, vec![2_u8; 100_000]);
                wait_until(|| tries() > before + 1);
                ping(1)?;
                fabric.clear("no-arp-a0");
                late.wait()?;
                assert!(fabric.calls("connect").iter().all(|call| call.thread == "rankwire-rdma"));
                assert!(!fabric.calls("read").is_empty(), "the link uses sockets");
            }
            1 => _ = (ping(0)?, ping(0)?),
            _ => assert!(world.recv::<u8>(0, 0).wait()?.data == [2; 100_000]),
        }
        Ok(())
    });
}

#[test]
fn silent_ports_are_tried_side_by_side_and_then_use_tcp() {
    let hosts = ["a", "b", "c", "d", "e", "f"];
    let silence =
        |fabric: &Fabric| hosts.iter().for_each(|host| fabric.set(&format!("cut-{host}0")));
    let fabric = hosts_with(&["connectx"; 6], silence);
    on_stand_in_hosts(&fabric, &hosts, &[], |world| {
        assert_others_use(world, "tcp");
        let most_at_once = fabric.calls("unresolved").iter().map(|call| call.numbers[0]).max();
        assert_eq!(most_at_once, Some(hosts.len() - 1));
        exchange(world, 0, &[8])
    });
}
