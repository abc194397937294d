//! Reading a peer's memory where Yama allows that only to ancestors.

use std::fs::{self, File};
use std::process::Command;

use rustix::thread::{self, CapabilitySet};

use crate::over_shm;

#[test]
#[ignore = "needs kernel.yama.ptrace_scope=1, which .ci/soft-roce-tests sets"]
fn a_rank_may_be_read_by_its_peers_and_by_nobody_outside_its_job() {
    assert_eq!(fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap(), "1\n");
    // As for an ordinary user. Without it in the bounding set, root doesn't regain it in a child.
    let _ = thread::remove_capability_from_bounding_set(CapabilitySet::SYS_PTRACE);
    over_shm(3).run(|world| {
        assert!(!thread::capabilities(None).unwrap().effective.contains(CapabilitySet::SYS_PTRACE));
        let ids = world.allgather_value(&std::process::id()).wait().unwrap();
        let memory = format!("/proc/{}/mem", ids[(world.rank() + 1) % 3]);
        File::open(&memory).unwrap();
        // Once its parent has gone, this process no longer descends from the launcher.
        let stranger = r#"(while kill -0 $$; do sleep 0.05; done; cat "$0" 2>&1) 2>/dev/null &"#;
        let mut shell = Command::new("sh");
        let shell = shell.args(["-c", stranger, &memory]).stdout(std::process::Stdio::piped());
        let mut shell = shell.spawn().unwrap();
        let said = shell.stdout.take().unwrap();
        shell.wait().unwrap();
        let said = std::io::read_to_string(said).unwrap();
        assert!(said.contains("Permission denied"), "{said}");
        // A message of this length is read, where that is allowed.
        let (mut got, [next, previous]) =
            (vec![9; 100_000], [1, 2].map(|by| (world.rank() + by) % 3));
        world.send_recv_slice(next, 0, &vec![next as u8; 100_000], previous, 0, &mut got).unwrap();
        assert!(got == vec![world.rank() as u8; 100_000]);
    });
}
