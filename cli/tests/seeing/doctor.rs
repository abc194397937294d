//! `rankwire doctor` on healthy hosts, and on hosts with something to find.

use rankwire::testing::TRANSPORTS;
use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;

/// What follows a transport's name in the table.
#[track_caller]
fn row<'a>(doctor: &'a Finished, name: &str) -> &'a str {
    let found = doctor.stdout.lines().find_map(|line| line.strip_prefix(&format!("  {name} ")));
    found.unwrap_or_else(|| panic!("{name} is not in {doctor:?}"))
}

#[test]
fn every_transport_is_measured_or_explained_and_a_low_limit_is_named() {
    let doctor = finish(command(&script(r#"ulimit -n 1024; exec "$0" doctor"#)).arg(*RANKWIRE));
    assert!(doctor.status.success(), "{doctor:?}");
    for name in TRANSPORTS {
        assert!(row(&doctor, name).contains("Gbit/s"), "{doctor:?}");
    }
    assert!(row(&doctor, "auto").ends_with("uses shm"), "{doctor:?}");
    assert!(!row(&doctor, "verbs").contains("no verbs transport"), "{doctor:?}");
    assert!(doctor.stdout.contains("may open 1024 files"), "{doctor:?}");
}

#[test]
fn a_firewall_and_an_odd_mtu_between_hosts_are_found() {
    let Some(hosts) = Cluster::up(Topology::unshaped(3)) else { return };
    hosts.configure(&[2], "ip link set eth0 mtu 1400");
    hosts.configure(
        &[3],
        "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; \
         add rule ip wall in ip protocol udp drop'",
    );
    let doctor = finish(hosts.on_all_hosts("doctor", &[]).args(["--transport", "tcp,shm"]));
    assert!(
        doctor.status.success() && row(&doctor, "tcp").ends_with("median of 2 pairs"),
        "{doctor:?}"
    );
    assert!(row(&doctor, "shm").ends_with("within host1"), "{doctor:?}");
    assert!(doctor.stdout.contains("1500 on host1, host3 and 1400 on host2"), "{doctor:?}");

    let doctor =
        finish(hosts.on_all_hosts("doctor", &[]).args(["--transport=udp", "--timeout=3s"]));
    assert_eq!(doctor.status.code(), Some(1), "{doctor:?}");
    assert!(
        row(&doctor, "udp").contains("between host3 and host1, nothing gets through"),
        "{doctor:?}"
    );
}

#[test]
fn a_host_that_cannot_be_reached_and_an_unknown_transport_are_refused() {
    let doctor = || command(&words(&[*RANKWIRE, "doctor"]));
    let refused = finish(doctor().args([
        "--hosts",
        "elsewhere",
        "--rsh",
        "sh -c 'echo no key >&2; exit 255'",
    ]));
    assert_eq!(refused.status.code(), Some(2));
    assert!(
        refused.stderr.contains("no key") && refused.stderr.contains("elsewhere"),
        "{refused:?}"
    );
    finish(doctor().args(["--transport", "pigeon"])).assert_verdict(&["choose from auto, tcp"]);
}
