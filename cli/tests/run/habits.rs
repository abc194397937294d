//! Job scripts that were written for `mpirun` or `mpiexec`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::process::*;

use crate::cluster::describe;

/// A folder with a script of this name, and an empty folder `work`.
fn folder_with(name: &str, text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    // Written by another process, since a fork of this one could hold it open while it is run.
    finish(command(&script(r#"printf '#!/bin/sh\n%s\n' "$0" >"$1""#)).arg(text).arg(&path)).lines();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(folder.path().join("work")).unwrap();
    folder
}

#[test]
fn programs_between_colons_form_one_world() {
    let program = program(|| {
        let world = rankwire::init().wait()?;
        let number = std::env::var("RANKWIRE_PROGRAM").unwrap().parse::<u8>().unwrap();
        println!("{:?}", world.allgather_value(&number).wait()?);
        world.shutdown().wait()
    });
    let mut job = run("-n 1", &program);
    assert_eq!(finish(job.args([":", "-np", "2"]).args(&program)).lines(), ["[0, 1, 1]"; 3]);
}

#[test]
fn each_program_has_its_own_arguments_variables_and_directory() {
    let folder = folder_with("show", r#"echo "$RANKWIRE_RANK $* $A$B$C ${PWD##*/}""#);
    let line = "-genv A 1 -env B=2 -n 1 show x : -l -x B=3 -wdir work -n 2 ../show y : -n 1 -genv C 4 -- \
                ./show : z";
    let finished = finish(run(line, &[]).current_dir(&folder));
    let here = folder.path().file_name().unwrap().display();
    let (first, last) = (format!("[0] 0 x 124 {here}"), format!("[3] 3 : z 14 {here}"));
    assert_eq!(finished.lines(), [&first, "[1] 1 y 134 work", "[2] 2 y 134 work", &last]);
    finish(&mut run("-n 1 -wdir absent true", &[])).assert_verdict(&["the directory \"absent\""]);
}

#[test]
fn the_flags_of_both_launchers_are_honoured() {
    for options in [
        "--allow-run-as-root --oversubscribe -q -c 2 -x A=1",
        "--map-by :OVERSUBSCRIBE --bind-to none --mca btl_tcp_if_include lo --n 2 -x A=1",
        "--map-by ppr:2:node --rank-by slot --use-hwthread-cpus --stdin 0 -x A=1",
        "-launcher fork -hosts localhost -perhost 2 -genvall -genv A 1",
        "-map-by socket -envnone -envlist A,ABSENT -np 2",
    ] {
        let mut job = run(options, &script("echo $A"));
        let job = job.env("A", if options.contains("list") { "1" } else { "0" });
        assert_eq!(finish(job).lines(), ["1"; 2], "{options}");
    }
    let finished = finish(&mut run("-n 1 -bind-to hwthread:1 --report-bindings true", &[]));
    let cpus = finished.stderr.split_once(") may run on CPUs ").unwrap().1;
    assert!(cpus.trim_end().parse::<usize>().is_ok(), "{finished:?}");
    let mut slow = run("-n 1 sleep 100", &[]);
    assert_eq!(finish(slow.env("MPIEXEC_TIMEOUT", "1")).status.code(), Some(124));
}

#[test]
fn a_flag_that_cannot_be_honoured_is_refused_by_name_with_what_to_use() {
    for (options, parts) in [
        ("-mca btl self,tcp", ["-mca btl is not", "--transport"]),
        ("--mca oob_tcp_if_exclude lo", ["--mca oob_tcp_if_exclude is not", "--interface"]),
        ("--rankfile ranks", ["--rankfile is not", "--hostfile"]),
        ("-outfile-pattern out.%r", ["-outfile-pattern is not", "--tag-output"]),
        ("-launcher pbs", ["-launcher pbs is not", "--rsh"]),
        ("--map-by ppr:2:socket", ["--map-by", "use --ranks-per-host"]),
        ("-frobnicate", ["unexpected argument", "-frobnicate"]),
        ("true : true", ["how many ranks", "each program"]),
    ] {
        let finished = finish(&mut run(&format!("-n 1 {options} echo started"), &[]));
        assert!(parts.iter().all(|part| finished.stderr.contains(part)), "{finished:?}");
        assert_eq!((finished.status.code(), &*finished.stdout), (Some(2), ""), "{options}");
    }
}

#[test]
fn ranks_follow_a_machinefile_and_know_their_place_on_their_host() {
    let program = program(describe);
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let folder = folder_with(
        "place",
        "echo $PMI_RANK$OMPI_COMM_WORLD_RANK $(hostname) $RANKWIRE_LOCAL_RANK/$RANKWIRE_LOCAL_SIZE \
         $MPI_LOCALRANKID/$MPI_LOCALNRANKS $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE",
    );
    fs::write(folder.path().join("hosts"), "10.77.0.2\n10.77.0.1\n10.77.0.2\n").unwrap();
    let job = |options: &str, program: &[String]| {
        finish(cluster.launch(&cluster.rsh(), options).args(program).current_dir(&folder))
    };
    let hosts = ["0 host2 tcp shm", "1 host1 tcp tcp", "2 host2 shm tcp"];
    assert_eq!(job("-machinefile hosts", &program).lines(), hosts);
    for options in [
        "-f hosts ./place",
        "-H 10.77.0.2:8,10.77.0.1:8 --map-by node -n 3 ./place",
        "-f hosts -n 1 ./place : -n 2 ./place",
        "--copy -H 10.77.0.2 ./place : -H 10.77.0.1,10.77.0.2 -wdir work ../place",
    ] {
        let places = ["00 host2 0/2 0/2 0/2", "11 host1 0/1 0/1 0/1", "22 host2 1/2 1/2 1/2"];
        assert_eq!(job(options, &[]).lines(), places, "{options}");
    }
}

#[test]
fn the_environment_can_go_to_other_hosts_without_this_logins_part() {
    let Some(cluster) = Cluster::up(Topology::unshaped(2)) else { return };
    let shown = |options: &str| {
        let mut job = cluster.launch(&cluster.rsh(), &format!("-H 10.77.0.2{options}"));
        job.args(script("echo ${OMP_NUM_THREADS-none} ${SSH_AUTH_SOCK-none}"));
        finish(job.env("OMP_NUM_THREADS", "4").env("SSH_AUTH_SOCK", "agent")).stdout
    };
    assert_eq!([shown(" -genvall"), shown("")], ["4 none\n", "none none\n"]);
}

#[test]
fn a_batch_jobs_hosts_are_used_by_its_script_and_not_by_its_tasks() {
    let Some(cluster) = Cluster::up(Topology::unshaped(3)) else { return };
    let nodes = tempfile::NamedTempFile::new().unwrap();
    fs::write(&nodes, "first.cluster\n10.77.0.3\nfirst.cluster\n").unwrap();
    let job = |variables: &str, options: &str| {
        let mut job = cluster.launch(&cluster.rsh(), options);
        job.envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
        finish(job.args(script("echo $RANKWIRE_RANK$(hostname)")))
    };
    let slurm = "SLURM_JOB_NODELIST=10.77.0.[2-3] SLURM_TASKS_PER_NODE=2,1";
    assert_eq!(job(slurm, "--").lines(), ["0host2", "1host2", "2host3"]);
    assert_eq!(job(slurm, "-N 1").lines(), ["0host2", "1host3"]);
    assert_eq!(job(slurm, "-H 10.77.0.1").lines(), ["0host1"]);
    assert_eq!(job(&format!("{slurm} SLURM_STEP_NUM_TASKS=2"), "-n 1").lines(), ["0host1"]);
    job("SLURM_JOB_NODELIST=a[1-", "-n 1").assert_verdict(&["SLURM_JOB_NODELIST", "--hosts"]);
    let pbs = format!("PBS_NODEFILE={}", nodes.path().display());
    assert_eq!(job(&pbs, "--").lines(), ["0host1", "1host3", "2host1"]);
    fs::write(&nodes, "first 1 all.q@first UNDEFINED\n10.77.0.3 2 all.q@third UNDEFINED\n")
        .unwrap();
    let grid = pbs.replace("PBS_NODEFILE", "PE_HOSTFILE");
    assert_eq!(job(&grid, "--").lines(), ["0host1", "1host3", "2host3"]);
    fs::write(&nodes, "10.77.0.3:2\n").unwrap();
    let hydra = pbs.replace("PBS_NODEFILE", "HYDRA_HOST_FILE");
    assert_eq!(job(&hydra, "--").lines(), ["0host3", "1host3"]);
}
