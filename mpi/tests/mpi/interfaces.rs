//! Programs that were built for Open MPI or for MPI 5's standard interface, and those in Fortran.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_test_support::installed;

use crate::programs::by_rank;
use crate::support::{
    PREFIX, compile, compile_with, limited, mpich, mpich_5, open_mpi, outcome, output, python,
    rankwire, scratch,
};

const OPEN_MPI: &str = "mpicc.openmpi";

fn our_compiler() -> String {
    PREFIX.join("bin/mpicc.rankwire").display().to_string()
}

/// Runs a program that checks itself on 3 ranks, each of which names its library.
fn assert_passes(mut launcher: Command, program: &Path, library: &str) {
    let said = output(launcher.arg(program).current_dir(program.with_file_name("")));
    assert_eq!(said.matches(library).count(), 3, "{said}");
}

fn assert_passes_on_rankwire(program: &Path) {
    for transport in ["shm", "tcp"] {
        assert_passes(rankwire(3, transport), program, "Rankwire");
    }
}

#[test]
fn every_kind_of_argument_is_translated_for_open_mpi() {
    let Some(program) = compile_with(OPEN_MPI, "cases/translated.c", &[]) else { return };
    assert_passes(open_mpi(3), &program, "Open MPI");
    assert_passes_on_rankwire(&program);
    // Such an executable has its own copies of the predefined objects, at low addresses.
    assert_passes_on_rankwire(&compile_with(OPEN_MPI, "cases/translated.c", &["-no-pie"]).unwrap());
}

#[test]
fn a_new_program_needs_no_other_mpi() {
    let program = compile_with(&our_compiler(), "cases/translated.c", &["-Werror"]).unwrap();
    assert_passes_on_rankwire(&program);
    let mut without_the_flag = limited(PREFIX.join("bin/rankwire"));
    without_the_flag.args(["run", "-n", "3"]);
    assert_passes(without_the_flag, &program, "Rankwire");

    if installed("pkg-config") {
        let mut ask = limited("pkg-config");
        ask.args(["--cflags", "--libs", "rankwire-mpi"]);
        let flags = output(ask.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig")));
        let program = compile_with("cc", "cases/size.c", &Vec::from_iter(flags.split_whitespace()));
        assert_passes_on_rankwire(&program.unwrap());
    }
}

#[test]
#[ignore = "it installs MPICH 5 from conda-forge"]
fn a_program_from_mpicc_abi_runs() {
    let Some(prefix) = mpich_5() else { return };
    let compiler = prefix.join("bin/mpicc_abi").display().to_string();
    assert_passes_on_rankwire(&compile_with(&compiler, "cases/translated.c", &["-cc=cc"]).unwrap());
}

#[test]
fn collectives_and_accumulations_give_the_same_in_every_interface() {
    for name in ["accumulations", "collective_moves", "collective_reductions"] {
        let source = format!("programs/{name}.c");
        let Some(program) = compile(&source, &[]) else { return };
        let expected = output(rankwire(3, "shm").arg(program));
        for compiler in [OPEN_MPI, &our_compiler()] {
            let Some(program) = compile_with(compiler, &source, &[]) else { return };
            let found = output(rankwire(3, "shm").arg(program));
            assert_eq!(by_rank(&found), by_rank(&expected), "{name}, from {compiler}");
        }
    }
}

fn each_binding(compiler: &str, flags: &[&str], check: impl Fn(&Path)) {
    // With mpif.h, one subroutine takes buffers of several types.
    let common = ["-w", "-fallow-argument-mismatch", "-ffree-line-length-none"];
    let typed = [&["-DMODULE=mpi_f08", "-DTYPED"], flags].concat();
    for binding in [&[][..], &["-DMODULE=mpi"], &typed] {
        let flags = [&common, binding].concat();
        let Some(program) = compile_with(compiler, "cases/bindings.F90", &flags) else { return };
        check(&program);
        assert_passes_on_rankwire(&program);
    }
}

#[test]
fn fortran_for_open_mpi_runs_with_each_binding() {
    each_binding("mpif90.openmpi", &[], |it| assert_passes(open_mpi(3), it, "Open MPI"));
}

#[test]
fn fortran_for_mpich_runs_with_each_binding() {
    each_binding("mpif90.mpich", &["-DINDICES_FROM_ZERO"], |it| {
        assert_passes(mpich(3), it, "MPICH")
    });
}

/// The flag for an rpath to the installed Open MPI, which comes before any search path.
fn rpath_to_open_mpi(name: &str) -> String {
    let folder = scratch(name);
    for library in ["libmpi.so.40", "libmpi_mpifh.so.40"] {
        let path = output(limited("cc").arg(format!("-print-file-name={library}")));
        symlink(path.trim(), folder.join(library)).unwrap();
    }
    format!("-Wl,--disable-new-dtags,-rpath,{}", folder.display())
}

#[test]
fn a_script_may_run_programs_of_several_interfaces_whatever_their_rpaths() {
    let (folder, rpath) = (scratch("several"), rpath_to_open_mpi("rpath-of-several"));
    let mut programs = Vec::<PathBuf>::new();
    for (compiler, flags) in
        [("mpicc.mpich", &[][..]), (OPEN_MPI, &[&*rpath]), (&our_compiler(), &[])]
    {
        let Some(built) = compile_with(compiler, "cases/size.c", flags) else { return };
        programs.push(folder.join(programs.len().to_string()));
        fs::rename(built, programs.last().unwrap()).unwrap();
    }
    assert_passes(rankwire(3, "shm"), &programs[1], "of 3: Rankwire");
    let mut job = rankwire(3, "tcp");
    job.args(["sh", "-c", r#""$0/$RANKWIRE_RANK""#]);
    assert_passes(job, &folder, "of 3: Rankwire");
}

#[test]
fn fortran_that_is_loaded_late_keeps_its_own_in_place() {
    let rpath = rpath_to_open_mpi("rpath-of-late");
    let flags = ["-w", "-ffree-line-length-none", "-DMODULE=mpi", "-shared", "-fPIC", &rpath];
    let Some(library) = compile_with("mpif90.openmpi", "cases/bindings.F90", &flags) else {
        return;
    };
    let mut job = rankwire(3, "shm");
    job.args(["python3", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).main(0, None)"]);
    assert_passes(job, &library, "Rankwire");
}

#[test]
fn mpi4py_runs_on_open_mpis_interface_too() {
    let Some(python) = python(&["mpi4py==4.1.2", "numpy"]) else { return };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/mpi4py_messages.py");
    let mut job = rankwire(2, "shm");
    job.arg(python.join("bin/python")).arg(script).env("OPENBLAS_NUM_THREADS", "1");
    assert_eq!(output(job.env("MPI4PY_MPIABI", "openmpi")), "checked\n".repeat(2));
}

#[test]
fn spawning_is_refused_in_words_in_every_interface() {
    for compiler in ["mpicc.mpich", OPEN_MPI, &our_compiler()] {
        let Some(program) = compile_with(compiler, "cases/spawns.c", &[]) else { return };
        let (code, _, errors) = outcome(rankwire(1, "tcp").arg(program));
        let is_clear = errors.contains("MPI_Comm_spawn: Rankwire does not");
        assert!(code != Some(0) && is_clear, "{compiler}: {errors}");
    }
}
