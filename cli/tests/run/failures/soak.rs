//! A short run of `rankwire soak`.

use rankwire::testing::TRANSPORTS;
use rankwire_test_support::is_root;
use rankwire_test_support::process::*;

/// It is killed with the command, so `timeout` is deadline enough.
fn soak(options: &str) -> (bool, String) {
    let mut command = command(&words(&["timeout", "300", *RANKWIRE, "soak"]));
    let output = command.args(options.split(' ')).output().unwrap();
    (
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[test]
fn a_short_soak_passes_and_a_wrong_bit_fails_it() {
    if !is_root() {
        return;
    }
    let names: Vec<_> = TRANSPORTS.iter().copied().filter(|&name| name != "verbs").collect();
    let (passed, text) =
        soak(&format!("--duration 5s --liveness 3s --load 50 --transports {}", names.join(",")));
    let has_a_death = |line: &str| line.contains("kills ") || line.contains("long ");
    assert!(passed && text.lines().all(has_a_death), "{text}");
    assert!(names.iter().all(|name| text.contains(&format!("over {name}: rounds"))), "{text}");

    let (passed, text) = soak("--duration 10s --spoil");
    assert!(!passed && text.contains("wrong data in"), "{text}");
}
