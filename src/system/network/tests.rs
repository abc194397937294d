use std::fs;

use super::*;

fn host() -> Vec<Address> {
    let address = |(interface, net, running, speed): (&str, &str, _, _)| Address {
        interface: interface.into(),
        net: net.parse().unwrap(),
        running,
        speed,
    };
    [
        ("lo", "127.0.0.1/8", true, 0),
        ("docker0", "172.17.0.1/16", false, 10_000),
        ("eno1", "192.168.0.5/24", true, 1000),
        ("ib0", "fd00::5/64", true, 100_000),
        ("ib0", "10.1.0.5/16", true, 100_000),
        ("ib0", "10.2.0.5/16", true, 100_000),
    ]
    .map(address)
    .into()
}

fn offers(wanted: &str, hosts: &[IpAddr]) -> String {
    let ips = offer(host(), wanted, hosts).unwrap();
    ips.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_network_that_names_the_hosts_is_offered_first_and_otherwise_the_fastest() {
    assert_eq!(offers("", &[]), "10.1.0.5 10.2.0.5 fd00::5 192.168.0.5 172.17.0.1");
    assert!(offers("", &[[192, 168, 0, 9].into()]).starts_with("192.168.0.5 10.1.0.5"));
    assert!(offers("", &["fd00::9".parse().unwrap()]).starts_with("fd00::5 10.1.0.5"));
}

#[test]
fn a_hub_keeps_to_the_chosen_interface_if_its_host_has_it() {
    assert_eq!(offers("eno1", &[]), "192.168.0.5");
    assert_eq!(offers("eth7", &[]), offers("", &[]));
}

#[test]
fn a_rank_listens_on_the_first_choice_that_its_host_has() {
    let route = [10, 2, 0, 5].into();
    for (wanted, ip) in [
        ("eno1", "192.168.0.5"),
        ("eth7, 10.1.0.0/16,eno1", "10.1.0.5"),
        ("ib*", "10.2.0.5"),
        ("fd00::/8", "fd00::5"),
        ("192.168.0.5", "192.168.0.5"),
    ] {
        assert_eq!(pick(&host(), wanted, route).unwrap().to_string(), ip, "{wanted}");
    }
    let error = pick(&host(), "eno", route).unwrap_err().to_string();
    assert!(error.contains("\"eno\"") && error.contains("eno1 (192.168.0.5/24)"), "{error}");
}

#[test]
fn what_is_no_interface_or_range_is_refused() {
    for wanted in ["10.0.0.0/33", "10.1/16", "a,,b", "^docker0", "e*0", "eth0 eth1"] {
        assert!(check(wanted).is_err(), "{wanted}");
    }
    for text in ["", "0-10", "9-8", "1-65536", "5000:6000", "-1"] {
        assert!(ports(text).is_err(), "{text}");
    }
    assert_eq!([ports("7"), ports("7 - 65535")], [Ok(7..=7), Ok(7..=65535)]);
}

/// Two sockets of two nodes each, with a CPU in every node, and many kinds of interface.
fn used(wanted: &str, ip: &str, cpus: &[Cpu]) -> Vec<Interface> {
    let root = tempfile::tempdir().unwrap();
    let write = |path: String, text: &str| {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    for (node, row) in
        ["10 12 32 32", "12 10 32 32", "32 32 10 12", "32 32 12 10"].iter().enumerate()
    {
        write(format!("devices/system/node/node{node}/distance"), row);
        write(format!("devices/system/node/node{node}/cpu{node}"), "");
    }
    let mut all = Vec::new();
    for (interface, net, speed, files) in [
        ("eno1", "192.168.0.5/24", 1000, "device/numa_node=-1"),
        ("eno1:1", "192.168.1.5/24", 1000, ""),
        ("eno2", "198.51.100.5/24", 1000, "device/numa_node=0"),
        ("ens1", "10.1.0.5/16", 25_000, "device/numa_node=0"),
        ("ens1", "fd00::5/64", 25_000, ""),
        ("ens1.7", "10.7.0.5/16", 25_000, "lower_ens1="),
        ("ens2", "10.1.0.6/16", 25_000, "device/numa_node=0"),
        ("ens3", "169.254.0.2/24", 25_000, "device/numa_node=3"),
        ("bond0", "10.2.0.5/16", 50_000, "lower_ens3="),
        ("wlan0", "10.3.0.5/16", 0, "device/numa_node=0 wireless="),
        ("docker0", "172.17.0.1/16", 10_000, "type=1 bridge="),
        ("tap0", "10.4.0.5/16", 10, "type=1 tun_flags="),
        ("net1", "10.5.0.5/16", 10_000, "type=1"),
        ("net2", "10.6.0.5/16", 10_000, "type=1"),
    ] {
        for (file, text) in files.split(' ').filter_map(|file| file.split_once('=')) {
            write(format!("class/net/{interface}/{file}"), text);
        }
        let net = net.parse().unwrap();
        all.push(Address { interface: interface.into(), net, running: true, speed });
    }
    usable(&all, wanted, ip.parse().unwrap(), &Sysfs(root.path()), cpus).unwrap()
}

fn names(wanted: &str, ip: &str) -> String {
    Vec::from_iter(used(wanted, ip, &[0]).into_iter().map(|it| it.name)).join(" ")
}

#[test]
fn each_wired_nic_and_each_subnet_is_used_once() {
    assert_eq!(names("", "192.168.0.5"), "eno1 bond0 ens1");
    assert_eq!(names("", "10.1.0.6"), "ens2 bond0 ens1.7 eno1");
    assert_eq!(names("", "fd00::5"), "ens1");
}

#[test]
fn public_networks_and_virtual_ports_are_used_only_by_a_job_that_is_on_one() {
    assert_eq!(names("", "198.51.100.5"), "eno2 bond0 ens1 eno1");
    assert_eq!(names("", "10.5.0.5"), "net1 bond0 ens1 net2 eno1");
}

#[test]
fn only_what_the_user_chose_is_used() {
    assert_eq!(names("ens1,bond0", "10.1.0.5"), "ens1");
    assert_eq!(names("eno*", "192.168.0.5"), "eno1 eno2");
    assert_eq!(names("10.0.0.0/14", "10.1.0.5"), "ens1 bond0 wlan0");
}

#[test]
fn a_nics_distance_is_from_the_ranks_own_cpus() {
    let distances = |cpus| Vec::from_iter(used("", "10.1.0.5", cpus).iter().map(|it| it.distance));
    assert_eq!(distances(&[1]), [12, 32, u32::MAX]);
    assert_eq!(distances(&[3]), [32, 10, u32::MAX]);
    assert_eq!(distances(&[0, 2]), [10, 12, u32::MAX]);
}
