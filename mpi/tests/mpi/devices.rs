//! Buffers on a GPU.

use rankwire_test_support::cuda;

use crate::support::{compile, output, rankwire};

#[test]
fn device_pointers_work_and_the_query_says_whether_they_do() {
    let Some(program) = compile("cases/devices.c", &["-std=gnu11", "-ldl"]) else { return };
    let driver = cuda::stand_in(env!("CARGO_TARGET_TMPDIR"));
    for transport in ["shm", "tcp"] {
        let said = output(rankwire(2, transport).arg(&program).env("LD_LIBRARY_PATH", &driver));
        assert!(said.contains("[0] aware 1") && said.contains("[1] finalized"), "{said}");
    }
}
