//! `rankwire run --mpi` puts the library in MPICH's place, however the program asks for MPICH.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rankwire_test_support::cluster::{Cluster, TESTBED, Topology};

use crate::strays::assert_refused;
use crate::support::{PREFIX, compile, debian_mpich, limited, outcome, output, rankwire, scratch};

fn assert_ran_on_rankwire(output: &str, ranks: usize) {
    assert_eq!(output.matches(&format!(" of {ranks}: Rankwire\n")).count(), ranks, "{output}");
}

#[test]
fn an_rpath_to_mpich_is_overridden_under_either_name() {
    let Some(mpich) = debian_mpich() else { return };
    let folder = scratch("rpath");
    symlink(&mpich, folder.join("libmpich.so.12")).unwrap();
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", folder.display());
    let program = compile("cases/endings.c", &[&rpath]).unwrap();
    assert_ran_on_rankwire(&output(rankwire(2, "shm").arg(&program).arg("version")), 2);

    // The same program as MPICH's own build would have linked it.
    symlink(&mpich, folder.join("libmpi.so.12")).unwrap();
    let mut bytes = fs::read(&program).unwrap();
    let name = bytes.windows(14).position(|name| name == b"libmpich.so.12").unwrap();
    bytes[name..][..14].copy_from_slice(b"libmpi.so.12\0\0");
    fs::write(&program, bytes).unwrap();
    assert_ran_on_rankwire(&output(rankwire(2, "shm").arg(&program).arg("version")), 2);
}

#[test]
fn a_program_that_opens_mpich_by_name_gets_rankwire() {
    let Some(program) = compile("cases/opens.c", &["-Wl,--as-needed"]) else { return };
    for name in ["libmpi.so.12", "libmpich.so.12"] {
        assert!(
            output(rankwire(1, "tcp").arg(&program).arg(name)).starts_with("Rankwire"),
            "{name}"
        );
    }
}

#[test]
fn a_tool_that_is_linked_in_front_of_mpi_sees_every_call() {
    let Some(mpich) = debian_mpich() else { return };
    let folder = scratch("tool");
    let library = |source, name: &str, flags: &[&str]| {
        let built = compile(source, &[&["-shared", "-fPIC"], flags].concat()).unwrap();
        fs::rename(built, folder.join(name)).unwrap();
        folder.join(name).display().to_string()
    };
    let check = |words: &[&str], program: &Path| {
        let said = output(rankwire(2, "shm").args(words).arg(program));
        assert_ran_on_rankwire(&said, 2);
        assert_eq!(said.matches("the tool saw 2 calls").count(), 2, "{words:?}: {said}");
    };
    let tool = library("cases/tool.c", "libtool.so", &[]);
    let program = compile("cases/size.c", &[&tool]).unwrap();
    check(&[], &program);
    check(&["env", "-u", "LD_LIBRARY_PATH"], &program);

    let program = compile("cases/size.c", &[]).unwrap();
    check(&["-x", &format!("LD_PRELOAD={tool}")], &program);

    symlink(mpich, folder.join("libmpich.so.12")).unwrap();
    let rpath = format!("-Wl,--disable-new-dtags,-rpath,{}", folder.display());
    check(&[], &compile("cases/size.c", &[&tool, &rpath]).unwrap());

    // The tool and MPI are both needed only by a library, which holds `main`.
    let (solver, program) =
        (library("cases/size.c", "libsolver.so", &[&tool]), folder.join("main"));
    output(limited("cc").arg(solver).arg("-o").arg(&program));
    check(&[], &program);
}

#[test]
fn a_program_with_address_sanitizer_runs() {
    let Some(program) = compile("cases/size.c", &["-fsanitize=address"]) else { return };
    for script in [&[][..], &["env", "ASAN_OPTIONS=detect_leaks=1"]] {
        assert_ran_on_rankwire(&output(rankwire(2, "auto").args(script).arg(&program)), 2);
    }
    let mut command = crate::support::mpich(2);
    assert_ran_on_rankwire(
        &output(command.arg(PREFIX.join("bin/rankwire")).arg("mpi").arg(program)),
        2,
    );
}

#[test]
fn mpichs_own_launcher_can_start_the_ranks() {
    let Some(program) = compile("cases/endings.c", &[]) else { return };
    let mut command = crate::support::mpich(2);
    command.arg(PREFIX.join("bin/rankwire")).arg("mpi").arg(program).arg("version");
    assert_ran_on_rankwire(&output(&mut command), 2);
}

#[test]
fn a_launcher_without_its_library_says_how_to_install_it() {
    let launcher = scratch("alone").join("rankwire");
    fs::hard_link(PREFIX.join("bin/rankwire"), &launcher).unwrap();
    let (code, _, errors) = outcome(limited(launcher).args(["run", "--mpi", "-n", "1", "true"]));
    assert!(code == Some(127) && errors.contains("mpi/install"), "{code:?} {errors}");
}

#[test]
fn ranks_on_other_hosts_get_the_library_or_are_refused() {
    let Some(program) = compile("cases/endings.c", &[]) else { return };
    let Some(cluster) = Cluster::up(Topology::unshaped(2)) else { return };
    let job = |options: &str| {
        let mut command = cluster.within(120.0, "exec 1");
        command.env_remove("LD_LIBRARY_PATH").arg(PREFIX.join("bin/rankwire"));
        command
            .args(["run", "--rsh", TESTBED])
            .args(options.split(' '))
            .arg(&program)
            .arg("version");
        command
    };
    assert_ran_on_rankwire(&output(&mut job("--mpi -n 4 --hosts 10.77.0.1,10.77.0.2")), 4);
    assert_refused(&mut job("-n 2 --hosts 10.77.0.2 --ports 61000-61002"), "--mpi");
}

#[test]
fn several_programs_share_one_world_and_know_their_numbers_as_under_mpiexec() {
    let Some(program) = compile("cases/appnum.c", &[]) else { return };
    for mut job in [rankwire(1, "shm"), crate::support::mpich(1)] {
        let said = output(job.arg(&program).args(["a", ":", "-n", "2"]).arg(&program));
        let mut lines = Vec::from_iter(said.lines());
        lines.sort_unstable();
        let later = [1, 2].map(|rank| format!("{rank} of 3: program 1, 0 arguments"));
        assert_eq!(lines, ["0 of 3: program 0, 1 arguments", &later[0], &later[1]]);
    }
}
