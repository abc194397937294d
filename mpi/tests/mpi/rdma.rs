//! MPI over RDMA, on the stand-in for libibverbs.

use rankwire_test_support::verbs::Fabric;

use crate::support::{compile, output, rankwire};

#[test]
fn memory_that_mpi_allocates_keeps_its_registration_until_it_is_freed() {
    let Some(program) = compile("cases/registered.c", &[]) else { return };
    let fabric = Fabric::new(env!("CARGO_TARGET_TMPDIR"), &["* nic connectx 10.1.0.1"]);
    output(rankwire(2, "verbs").arg(&program).env("LD_LIBRARY_PATH", fabric.folder()));
    for kind in ["register", "deregister"] {
        let count = |len| fabric.calls(kind).iter().filter(|call| call.numbers[0] == len).count();
        // Each rank has three allocations, and a window that is registered for accesses and for messages.
        assert_eq!([count(200_000), count(300_000)], [6, 4], "{kind}");
    }
}
