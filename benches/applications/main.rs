//! Runs the same binaries on their own MPI and on Rankwire, on one test host, and on two at 1 Gbit.
//!
//! The contenders take turns within each repeat, and every run's results must equal that MPI's first.

use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread;
use std::time::Duration;

use clap::Parser;
use rankwire_test_support::cluster::{Cluster, TESTBED, Topology};
use rankwire_test_support::results::{Cells, machine, markdown, publish};
use rankwire_test_support::statistics::{interval, median};
use rankwire_test_support::workloads::{self, Mpi, Outcome, Scalapack, Workload};
use rankwire_test_support::{Result, output_of};
use rustix::thread::{CpuSet, sched_getaffinity};

const PIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/pin");
const CACHE: &str = env!("CARGO_TARGET_TMPDIR");
const HOSTS: &str = "10.77.0.1,10.77.0.2";
const FIRST_HOST: &str = "10.77.0.1";
/// Several times MPICH's slowest run with loss.
const SECONDS_FOR_A_RUN: f64 = 90.0;
/// Every workload sends megabytes, so a run that sends less went round the link.
const LEAST_BYTES: u64 = 1 << 20;

/// Compares Rankwire with MPICH on LAMMPS. Needs root, MPICH and pip.
#[derive(Parser)]
struct Options {
    /// Runs these instead, each against the MPI that it was built for. HDF5 needs Debian's libhdf5-mpich-dev,
    /// PETSc micromamba, and those for Open MPI their own packages.
    #[arg(long, value_delimiter = ',')]
    programs: Vec<Program>,
    /// Runs only the rows whose workload or link holds this text.
    #[arg(long, default_value = "")]
    only: String,
    /// The runs of each contender on the links without loss. The median of their ratios counts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// The same with loss, where MPICH's runs are long.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    lossy_repeats: u32,
    /// The time steps of each run.
    #[arg(long, default_value_t = 200)]
    steps: u32,
    /// A folder that holds bin/mpiexec and lib/libmpi.so.12, in place of Debian's MPICH.
    #[arg(long)]
    mpich: Option<PathBuf>,
    /// A launcher with its MPI library beside it, in place of a release build of this tree.
    #[arg(long)]
    rankwire: Option<PathBuf>,
    /// Publishes the rows in benches/results.csv and docs/performance.md.
    #[arg(long)]
    write: bool,
    /// Prints each run's command and output.
    #[arg(long)]
    verbose: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Program {
    Hdf5,
    Mpi4py,
    Scalapack,
    Petsc,
    Gromacs,
    Lammps,
    Hpcc,
    Espresso,
}

struct Link {
    name: &'static str,
    hosts: usize,
    loss_per_mille: u32,
    repeats: u32,
    /// Each with how many times as fast as MPI it should be.
    transports: &'static [(&'static str, Option<f64>)],
}

struct Bench {
    cluster: Cluster,
    rankwire: PathBuf,
    mpiexec: PathBuf,
    libraries: PathBuf,
    verbose: bool,
}

fn main() -> ExitCode {
    match compare(Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Each takes a second or two.
fn packaged(program: Program, folder: &Path) -> Result<Workload> {
    let (cache, folder) = (Path::new(CACHE), &folder.join(format!("program-{}", program as u8)));
    match program {
        Program::Hdf5 => Workload::hdf5(16, folder),
        Program::Mpi4py => Workload::mpi4py(&workloads::install_mpi4py(cache)?, 200, folder),
        Program::Scalapack => Workload::scalapack(&Scalapack::install(cache)?, &[600; 8], folder),
        Program::Petsc => Workload::petsc(&workloads::install_petsc(cache)?, 36, folder),
        Program::Gromacs => Workload::debians_gromacs(200, folder),
        Program::Lammps => Workload::debians_lammps(200, folder),
        Program::Hpcc => Workload::hpcc(1000, folder),
        Program::Espresso => Workload::espresso(folder),
    }
}

fn chosen_workloads(options: &Options, folder: &Path) -> Result<Vec<Workload>> {
    if !options.programs.is_empty() {
        return options.programs.iter().map(|&it| packaged(it, folder)).collect();
    }
    let lmp = workloads::install_lammps(CACHE.as_ref())?;
    Ok(vec![
        Workload::melt(&lmp, options.steps, &folder.join("melt"))?,
        Workload::pppm(&lmp, options.steps, &folder.join("pppm"))?,
    ])
}

fn compare(options: Options) -> Result<()> {
    let folder = tempfile::tempdir_in(CACHE)?;
    let (all, folder) = (chosen_workloads(&options, folder.path())?, folder.path());
    let is_packaged = !options.programs.is_empty();
    let mut links = vec![
        Link {
            name: "one host",
            hosts: 1,
            loss_per_mille: 0,
            repeats: options.repeats,
            transports: &[("auto", Some(1.0))],
        },
        Link {
            name: "1 Gbit",
            hosts: 2,
            loss_per_mille: 0,
            repeats: options.repeats,
            transports: &[("auto", Some(1.05)), ("udp", None)],
        },
        Link {
            name: "1 Gbit, 1% loss",
            hosts: 2,
            loss_per_mille: 10,
            repeats: options.lossy_repeats,
            transports: &[("auto", Some(2.0)), ("udp", None)],
        },
    ];
    if is_packaged {
        links.retain(|link| link.loss_per_mille == 0);
        links.iter_mut().for_each(|link| link.transports = &[("auto", Some(1.0))]);
    }
    let is_wanted = |link: &Link, workload: &Workload| {
        format!("{}, {}", workload.name, link.name).contains(&options.only)
    };
    if !links.iter().any(|link| all.iter().any(|workload| is_wanted(link, workload))) {
        return Err(format!("no workload or link holds {:?}", options.only).into());
    }
    let mut bench = Bench::new(&options, folder)?;
    let mut rows = Vec::new();
    for link in &links {
        bench.cluster.arrange(Topology::gigabit(link.hosts).losing(link.loss_per_mille))?;
        for workload in all.iter().filter(|workload| is_wanted(link, workload)) {
            rows.extend(bench.rows(link, workload)?);
        }
    }
    print!("{}", markdown(&rows));
    if options.write {
        publish(&rows, &machine(cores()?.split(',').count())?)?;
    }
    Ok(())
}

impl Bench {
    fn new(options: &Options, folder: &Path) -> Result<Self> {
        let (mpiexec, library) = match &options.mpich {
            Some(prefix) => {
                (std::path::absolute(prefix.join("bin/mpiexec"))?, prefix.join("lib/libmpi.so.12"))
            }
            None => ("mpiexec.mpich".into(), workloads::debians_library()?),
        };
        workloads::link_both_names(&library, folder)?;
        let rankwire = options
            .rankwire
            .as_ref()
            .map_or_else(build_rankwire, |path| Ok(std::path::absolute(path)?))?;
        let cluster = Cluster::new()?;
        Ok(Self { cluster, rankwire, mpiexec, libraries: folder.into(), verbose: options.verbose })
    }

    fn rows(&self, link: &Link, workload: &Workload) -> Result<Vec<Cells>> {
        let (mut own, mut ours) =
            (Vec::new(), Vec::from_iter(link.transports.iter().map(|_| Vec::new())));
        for _ in 0..link.repeats {
            own.push(self.run(link, workload, None)?);
            for (&(transport, _), outcomes) in link.transports.iter().zip(&mut ours) {
                let outcome = self.run(link, workload, Some(transport))?;
                outcome
                    .check_against(&own[0])
                    .map_err(|error| format!("{} on {transport}: {error}", workload.name))?;
                outcomes.push(outcome);
            }
        }
        let mut rows = Vec::new();
        for (&(transport, target), outcomes) in link.transports.iter().zip(&ours) {
            let ratios = outcomes.iter().zip(&own).map(|(ours, its)| its.seconds / ours.seconds);
            let ratios = Vec::from_iter(ratios);
            let ratio = median(ratios.iter().copied()).ok_or("nothing ran")?;
            let spread = interval(&ratios).map(|(low, high)| format!(" ({low:.2}-{high:.2})"));
            let seconds = |runs: &[Outcome]| median(runs.iter().map(|run| run.seconds));
            let (ours, theirs) = seconds(outcomes).zip(seconds(&own)).ok_or("nothing ran")?;
            rows.push(vec![
                format!("{}, speed", workload.name),
                link.name.into(),
                format!("{transport} mpi"),
                format!("{ours:.3} s"),
                format!("{theirs:.3} s, {}", self.name_of(&workload.mpi)?),
                format!("{ratio:.2}x{}", spread.unwrap_or_default()),
                target.map(|target| format!(">= {target}x")).unwrap_or_default(),
                link.repeats.to_string(),
                target.map_or("", |target| if ratio >= target { "met" } else { "missed" }).into(),
            ]);
        }
        Ok(rows)
    }

    /// On Rankwire with a transport, and on its own MPI with none.
    fn run(&self, link: &Link, workload: &Workload, transport: Option<&str>) -> Result<Outcome> {
        let mut command = self.cluster.within(SECONDS_FOR_A_RUN, "exec 1");
        command.env("OMP_NUM_THREADS", "1");
        if let Some(transport) = transport {
            command.arg(&self.rankwire).args(["run", "--mpi", "--transport", transport]);
            if link.hosts > 1 {
                command.args(["--hosts", HOSTS, "--rsh", &shlex::try_quote(TESTBED)?]);
            }
        } else {
            self.add_own_launcher(&mut command, link, workload);
        }
        command.args(["-n", "2", PIN, &cores()?]).args(&workload.command);
        let sent_before = self.cluster.bytes_sent_by_first_host()?;
        let output = match transport {
            Some(_) => output_of(&mut command)?,
            None => self.output_on_own_mpi(&mut command, workload)?,
        };
        let sent = self.cluster.bytes_sent_by_first_host()? - sent_before;
        if link.hosts > 1 && sent < LEAST_BYTES {
            return Err(format!("{command:?}: its messages did not cross the link").into());
        }
        let outcome = workload.outcome()?;
        if self.verbose {
            eprintln!(
                "{command:?}\n{output}{} s, and {sent} bytes from the first host",
                outcome.seconds
            );
        }
        Ok(outcome)
    }

    fn launcher_of(&self, mpi: &Mpi) -> PathBuf {
        match mpi {
            Mpi::AnyMpich => self.mpiexec.clone(),
            Mpi::OwnMpich(prefix) => prefix.join("bin/mpiexec"),
            Mpi::OpenMpi => "mpirun.openmpi".into(),
        }
    }

    fn name_of(&self, mpi: &Mpi) -> Result<String> {
        let said = output_of(Command::new(self.launcher_of(mpi)).arg("--version"))?;
        let version = said.split_whitespace().find(|word| word.starts_with(char::is_numeric));
        let name = if *mpi == Mpi::OpenMpi { "Open MPI" } else { "MPICH" };
        Ok(format!("{name} {}", version.unwrap_or_default()))
    }

    /// Test hosts share a kernel, so an MPI would join them by shared memory if it could.
    fn add_own_launcher(&self, command: &mut Command, link: &Link, workload: &Workload) {
        let mpi = &workload.mpi;
        command.arg(self.launcher_of(mpi));
        if *mpi == Mpi::OpenMpi {
            command.args(["--allow-run-as-root", "--bind-to", "none", "--mca", "pml", "ob1"]);
            if link.hosts > 1 {
                command.args(["--host", HOSTS, "--mca", "plm_rsh_agent", TESTBED]);
                command.args("--mca btl tcp,self --mca btl_tcp_if_include eth0".split(' '));
            }
            return;
        }
        if *mpi == Mpi::AnyMpich {
            command.env("LD_LIBRARY_PATH", &self.libraries);
        } else if link.hosts > 1 && workload.name.contains("MUMPS") {
            // There conda-forge's MPICH hangs on UCX's TCP.
            command.env("MPIR_CVAR_CH4_NETMOD", "ofi");
        }
        command.args(["-localhost", FIRST_HOST]);
        if link.hosts > 1 {
            command.args(["-hosts", HOSTS, "-launcher", "rsh", "-launcher-exec", TESTBED]);
            command.envs([("UCX_TLS", "tcp,self"), ("UCX_NET_DEVICES", "eth0")]);
            command.envs([("FI_PROVIDER", "tcp"), ("MPIR_CVAR_NOLOCAL", "1")]);
        }
    }

    /// MPICH 4.0 over TCP often hangs in `MPI_Finalize`, so it is stopped once its log is complete.
    fn output_on_own_mpi(&self, command: &mut Command, workload: &Workload) -> Result<String> {
        let mut output = tempfile::tempfile()?;
        let mut child = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
        while !workload.has_finished() && child.try_wait()?.is_none() {
            thread::sleep(Duration::from_millis(250));
        }
        self.cluster.stop_all_processes()?;
        let status = child.wait()?;
        output.rewind()?;
        match (workload.has_finished(), io::read_to_string(output)?) {
            (true, output) => Ok(output),
            (false, output) => Err(format!("{command:?}: {status}\n{output}").into()),
        }
    }
}

fn cores() -> Result<String> {
    let allowed = sched_getaffinity(None)?;
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    Ok(Vec::from_iter(cores.map(|core| core.to_string())).join(","))
}

fn build_rankwire() -> Result<PathBuf> {
    eprintln!("Building rankwire and its MPI library");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--package", "rankwire-cli", "--package", "rankwire-mpi*"]);
    output_of(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
    Ok(Path::new(CACHE).with_file_name("release/rankwire"))
}
