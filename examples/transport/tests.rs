//! `cargo test --example transport`

use rankwire_test_support::conformance;
use rankwire_test_support::conformance::Subject;

use crate::datagrams::Datagrams;

// A datagram socket hears nothing when its peer goes away.
conformance!(conforms, Subject::new(Datagrams::open).without_death_detection());

/// The example has settings of its own, so it calls `init` itself, and the test launches it as a user would.
#[test]
fn a_transport_from_outside_carries_both_lanes() {
    if std::env::var_os("RANKWIRE_RANKS").or(std::env::var_os("RANKWIRE_RANK")).is_some() {
        return crate::main().unwrap();
    }
    let mut job = std::process::Command::new("timeout");
    job.arg("60").arg(std::env::current_exe().unwrap()).env("RANKWIRE_RANKS", "4");
    job.args(["tests::a_transport_from_outside_carries_both_lanes", "--exact", "--nocapture"]);
    let output = job.env_remove("RANKWIRE_TRANSPORT").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
    assert_eq!(said.matches(" over datagrams").count(), 4, "{said}");
}
