//! What `init` says when RDMA can't be had.

use std::process::Command;
use std::{env, thread};

/// Starts this test again as a job of two over verbs, through `sh -c "PREFIX test"`. There, it
/// joins and ends. Here, it returns what the job said, which must have failed.
fn refusal(prefix: &str) -> String {
    if env::var_os("RANKWIRE_TRANSPORT").is_some_and(|name| name == "verbs") {
        rankwire::init().wait().inspect_err(|error| eprintln!("{error}")).unwrap();
        std::process::exit(0);
    }
    let output = Command::new("sh")
        .args(["-c", &format!(r#"{prefix} timeout 60 "$0" "$@""#)])
        .arg(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
        .envs([("RANKWIRE_RANKS", "2"), ("RANKWIRE_TRANSPORT", "verbs")])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success(), "{said}");
    said
}

#[track_caller]
fn assert_refused(prefix: &str, cause: &str, remedy: &str) {
    let said = refusal(prefix);
    assert!(said.contains(cause) && said.contains(remedy), "{said}");
}

#[test]
#[cfg(not(feature = "verbs"))]
fn a_build_without_the_feature_says_how_to_get_it() {
    assert_refused("", "this build has no verbs transport", "the cargo feature `verbs`");
}

#[test]
#[cfg(feature = "verbs")]
fn a_library_that_does_not_load_is_named_with_its_package() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libibverbs.so.1"), "").unwrap();
    let path = shlex::try_quote(folder.path().to_str().unwrap()).unwrap();
    assert_refused(&format!("LD_LIBRARY_PATH={path}"), "libibverbs can't be loaded", "rdma-core");
}

#[cfg(feature = "verbs")]
mod with_a_device {
    use super::assert_refused;

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn a_host_without_a_device_is_told_how_to_get_one() {
        let hide = r#"unshare --mount sh -c 'mount -t tmpfs none /dev/infiniband && exec "$@"' -"#;
        assert_refused(hide, "no RDMA device", "rdma link add");
    }

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn a_port_that_is_down_is_named() {
        assert_refused("RANKWIRE_VERBS_DEVICE=rxe2", "port 1 of rxe2 is down", "ip link set up");
    }

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn a_gid_that_is_not_there_is_refused_with_those_that_are() {
        assert_refused("RANKWIRE_VERBS_GID=9", "no RoCE v2 address", "1 (10.78.0.1 on rxe0)");
    }

    #[test]
    #[ignore = "needs Soft-RoCE"]
    fn too_little_locked_memory_is_named_with_what_is_needed() {
        let confine = "ulimit -l 64; setpriv --bounding-set -ipc_lock";
        assert_refused(confine, "locked memory is limited to 64 KiB", "raise `ulimit -l`");
    }
}
