//! Binaries that others built against MPICH.

use std::fs;

use rankwire_test_support::{installed, skip};

use crate::support::{
    LAYOUTS, assert_implements_imports_of, limited, outcome, output, python, rankwire, scratch,
};

#[test]
fn mpi4py_sends_objects_and_arrays() {
    let Some(python) = python(&["mpi4py==4.1.2", "numpy"]) else { return };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/mpi4py_messages.py");
    for (ranks, transport) in LAYOUTS {
        let mut command = rankwire(ranks, transport);
        command.arg(python.join("bin/python")).arg(script).env("OPENBLAS_NUM_THREADS", "1");
        assert_eq!(output(&mut command), "checked\n".repeat(ranks));
    }
}

#[test]
fn netpipe_passes_its_integrity_check() {
    if !installed("NPmpich2") {
        return;
    }
    let folder = scratch("netpipe");
    // With more than two ranks its barriers don't match, and it hangs on MPICH too.
    for (ranks, transport) in LAYOUTS.into_iter().filter(|&(ranks, _)| ranks == 2) {
        let mut command = rankwire(ranks, transport);
        command.args(["NPmpich2", "-i", "-n", "3", "-u", "1048576"]).current_dir(&folder);
        let (code, said, errors) = outcome(&mut command);
        let said = said + &errors;
        assert!(code == Some(0) && !said.contains("failed"), "{ranks} ranks, {transport}: {said}");
        assert!(said.matches("Integrity check passed").count() >= 30, "{said}");
        assert!(fs::read_to_string(folder.join("np.out")).unwrap().contains("786433"));
    }
}

/// They are built for Open MPI, so they only serve as lists. `gmx_mpi` calls MPI through its library.
#[test]
fn every_function_that_debians_gromacs_and_hpcc_import_is_implemented() {
    if !installed("apt-get") {
        return;
    }
    let folder = scratch("imports");
    let needs = output(limited("apt-cache").args(["depends", "gromacs"]));
    let library = needs.split_whitespace().find(|word| word.starts_with("libgromacs"));
    let Some(library) = library else { return skip("apt's lists: run `apt-get update`") };
    output(limited("apt-get").args(["download", library, "hpcc"]).current_dir(&folder));
    for package in fs::read_dir(&folder).unwrap().collect::<Vec<_>>() {
        output(limited("dpkg-deb").arg("--extract").arg(package.unwrap().path()).arg(&folder));
    }
    let names = ["-name", "hpcc", "-o", "-name", "libgromacs_mpi.so.*"];
    let binaries =
        output(limited("find").arg(&folder).args(["-type", "f", "("]).args(names).arg(")"));
    assert_eq!(binaries.lines().count(), 2, "{binaries}");
    binaries.lines().for_each(assert_implements_imports_of);
}
