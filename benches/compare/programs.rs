//! Builds each contender's program, and knows the command line that starts it at its best.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_test_support::cluster::{Cluster, TESTBED, addresses};

use crate::model::{Api, Contender, Job, Link, Peer, Transport, name_of};
use crate::{Result, output_of};

const PIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/pin");
const TWINS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/twins");
const BUILT_TWINS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/twins");
/// Where Rankwire is installed for its `mpicc`.
const OURS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/twins/prefix");

/// An installation of MPI: under a prefix, or else Debian's, whose commands end in its name.
#[derive(Clone)]
pub struct Mpi {
    debian_name: &'static str,
    prefix: Option<PathBuf>,
}

impl Mpi {
    pub fn new(debian_name: &'static str, prefix: Option<PathBuf>) -> Result<Mpi> {
        Ok(Mpi { debian_name, prefix: prefix.map(std::path::absolute).transpose()? })
    }

    fn tool(&self, name: &str) -> PathBuf {
        match &self.prefix {
            Some(prefix) => prefix.join("bin").join(name),
            None => format!("{name}.{}", self.debian_name).into(),
        }
    }

    fn twin(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.prefix.hash(&mut hasher);
        format!("{BUILT_TWINS}/{}-{:x}/mpi", self.debian_name, hasher.finish())
    }

    fn build(&self) -> Result<()> {
        let mut settings = vec![format!("MPICC={}", self.tool("mpicc").display())];
        settings.extend(
            self.prefix.iter().map(|prefix| format!("LDFLAGS=-Wl,-rpath,{}/lib", prefix.display())),
        );
        make(&self.twin(), &settings).map_err(|error| {
            let name = self.debian_name;
            format!("{error}\nInstall Debian's lib{name}-dev, give --{name} PREFIX, or leave it out with --peers").into()
        })
    }

    fn version(&self) -> Result<String> {
        let text = output_of(Command::new(self.tool("mpiexec")).arg("--version"))?;
        let number = text
            .split_whitespace()
            .find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        Ok(number.ok_or("mpiexec --version names no version")?.to_owned())
    }

    fn has_ucx(&self) -> Result<bool> {
        let info = if self.prefix.is_some() { self.tool("ompi_info") } else { "ompi_info".into() };
        Ok(output_of(Command::new(info).arg("--parsable"))?.contains("mca:pml:ucx:"))
    }
}

/// Without it, MPICH takes several scheduler ticks for a collective where ranks share cores.
fn yielding() -> String {
    format!("{BUILT_TWINS}/yielding.so")
}

fn make(target: &str, settings: &[String]) -> Result<()> {
    let folder = Path::new(target).parent().ok_or("a twin has no folder")?.display();
    output_of(
        Command::new("make")
            .args(["-s", "-C", TWINS, &format!("OUT={folder}"), target])
            .args(settings),
    )
    .map(drop)
}

pub struct Programs {
    rankwire: PathBuf,
    /// Empty unless it is among the peers.
    quinn: PathBuf,
    openmpi: Mpi,
    mpich: Mpi,
    pub cores: Vec<usize>,
    pub peers: BTreeSet<Peer>,
    pub versions: Vec<String>,
}

impl Programs {
    /// Builds Rankwire, unless given its binary, and the twins of `peers`.
    pub fn build(
        rankwire: Option<PathBuf>,
        openmpi: Mpi,
        mpich: Mpi,
        mut peers: BTreeSet<Peer>,
    ) -> Result<Programs> {
        let is_built = rankwire.is_some();
        let rankwire = match rankwire {
            Some(path) => path
                .canonicalize()
                .map_err(|error| format!("--rankwire {}: {error}", path.display()))?,
            None => build_packages(&["rankwire-cli", "rankwire-mpi*"])?,
        };
        let mut versions =
            vec![output_of(Command::new(&rankwire).arg("--version"))?.trim().to_owned()];
        if peers.contains(&Peer::Openmpi) || peers.contains(&Peer::OpenmpiUcx) {
            openmpi.build()?;
            versions.push(format!("Open MPI {}", openmpi.version()?));
        }
        if peers.contains(&Peer::OpenmpiUcx) && !openmpi.has_ucx()? {
            peers.remove(&Peer::OpenmpiUcx);
        }
        if peers.contains(&Peer::Mpich) || peers.contains(&Peer::MpichThread) {
            mpich.build()?;
            make(&yielding(), &[])?;
            versions.push(format!("MPICH {}", mpich.version()?));
        }
        if peers.contains(&Peer::Sockets) {
            make(&format!("{BUILT_TWINS}/sockets"), &[])?;
        }
        let quinn = match peers.contains(&Peer::Quinn) && !is_built {
            true => build_packages(&["rankwire-quinn-twin"])?,
            false => rankwire.with_file_name("quinn-twin"),
        };
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let cores =
            (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        Ok(Programs { rankwire, quinn, openmpi, mpich, cores, peers, versions })
    }

    /// Builds the twin that runs on Rankwire's MPI library.
    pub fn build_mpi_twin(&self, api: Api) -> Result<()> {
        if api == Api::StandardMpi {
            let mut lay_out = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/mpi/lay-out"));
            output_of(lay_out.arg(&self.rankwire).arg(self.rankwire.with_file_name("")).arg(OURS))?;
        }
        // Each is compared with the one for MPICH.
        self.mpi_of(api).map_or(Ok(()), |mpi| mpi.build().and(self.mpich.build()))
    }

    /// Whose compiler builds the twin.
    fn mpi_of(&self, api: Api) -> Option<Mpi> {
        match api {
            Api::Async | Api::Blocking => None,
            Api::Mpi => Some(self.mpich.clone()),
            Api::OpenMpi => Some(self.openmpi.clone()),
            Api::StandardMpi => {
                let prefix = Some(Path::new(OURS).join("lib/rankwire"));
                Some(Mpi { debian_name: "rankwire", prefix })
            }
        }
    }

    pub fn can_run(&self, contender: Contender) -> bool {
        match contender {
            Contender::Peer(peer) => self.peers.contains(&peer),
            Contender::Rankwire(..) => true,
        }
    }

    fn crowded(&self, job: &Job) -> bool {
        (job.ranks + job.threads - 1) * (1 + usize::from(job.beside.is_some())) > self.cores.len()
    }

    /// The commands that together run `job` for at most `limit` seconds. Each still lacks the case and its flags.
    pub fn commands(
        &self,
        cluster: &Cluster,
        job: &Job,
        contender: Contender,
        limit: f64,
    ) -> Vec<Command> {
        let mut launcher = cluster.within(limit, "exec 1");
        match contender {
            Contender::Rankwire(transport, api) => {
                self.rankwire(&mut launcher, job, transport, api)
            }
            Contender::Peer(peer @ (Peer::Openmpi | Peer::OpenmpiUcx)) => {
                self.openmpi(&mut launcher, job, peer)
            }
            Contender::Peer(Peer::Mpich) => self.mpich(&mut launcher, job),
            Contender::Peer(Peer::MpichThread) => {
                launcher
                    .env("MPIR_CVAR_ASYNC_PROGRESS", "1")
                    .env("MPIR_CVAR_POLLS_BEFORE_YIELD", "1");
                self.mpich(&mut launcher, job)
            }
            Contender::Peer(peer @ (Peer::Sockets | Peer::Quinn)) => {
                return (0..job.ranks)
                    .map(|rank| {
                        self.bare(
                            cluster.within(limit, &format!("exec {}", rank + 1)),
                            job,
                            rank,
                            peer,
                        )
                    })
                    .collect();
            }
        }
        vec![launcher]
    }

    /// Gives each rank a core. Rank 0 also gets spare ones for its further threads.
    fn pinned<'a>(&self, command: &'a mut Command, job: &Job) -> &'a mut Command {
        let mut cores = Vec::from_iter(self.cores.iter().map(usize::to_string));
        // The ranks of a host share its core.
        cores = cores.iter().flat_map(|core| vec![core.clone(); job.ranks_per_host]).collect();
        for spare in self.cores.iter().skip(job.ranks).take(job.threads - 1) {
            cores[0] += &format!("+{spare}");
        }
        command.args([PIN, &cores.join(",")])
    }

    fn rankwire(&self, command: &mut Command, job: &Job, transport: Transport, api: Api) {
        command.arg(&self.rankwire).args(["run", "-n", &job.ranks.to_string()]);
        if transport != Transport::Auto {
            command.args(["--transport", &name_of(transport)]);
        }
        if job.link != Link::OneHost {
            let rsh = shlex::try_quote(TESTBED).expect("a path holds no nul");
            let slots = |host| format!("{host}:{}", job.ranks_per_host);
            let hosts = Vec::from_iter(addresses(job.hosts()).split(',').map(slots));
            command.args(["--hosts", &hosts.join(","), "--rsh", &rsh]);
        }
        if !job.algorithm.is_empty() {
            command.env("RANKWIRE_ALGORITHM", job.algorithm);
        }
        if let Some(mpi) = self.mpi_of(api) {
            self.pinned(command.arg("--mpi"), job).arg(mpi.twin());
            return;
        }
        self.pinned(command, job).arg(&self.rankwire).args(["bench", "--api", &name_of(api)]);
    }

    fn openmpi(&self, command: &mut Command, job: &Job, peer: Peer) {
        let mut settings = vec![("mpi_yield_when_idle", if self.crowded(job) { "1" } else { "0" })];
        command.arg(self.openmpi.tool("mpiexec")).args(["-n", &job.ranks.to_string()]);
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
        if job.link != Link::OneHost {
            command.args(["--host", &addresses(job.ranks)]);
            settings.extend([("plm_rsh_agent", TESTBED), ("plm_rsh_no_tree_spawn", "1")]);
        }
        if peer == Peer::OpenmpiUcx {
            settings.extend([
                ("pml", "ucx"),
                ("osc", "ucx"),
                ("pml_ucx_tls", "any"),
                ("pml_ucx_devices", "any"),
            ]);
            settings.push(("btl", "self"));
            command.envs(ucx_settings(job.link));
        } else if job.link == Link::OneHost {
            // `vader` is the name of shared memory up to version 4, and an alias since.
            settings.extend([("pml", "ob1"), ("btl", "vader,self")]);
        } else {
            settings.extend([
                ("pml", "ob1"),
                ("btl", "tcp,self"),
                ("btl_tcp_if_include", "eth0"),
                ("osc", "^ucx,sm"),
            ]);
        }
        command.args(settings.into_iter().flat_map(|(name, value)| ["--mca", name, value]));
        self.pinned(command, job).arg(self.openmpi.twin());
    }

    fn mpich(&self, command: &mut Command, job: &Job) {
        command.arg(self.mpich.tool("mpiexec")).args([
            "-n",
            &job.ranks.to_string(),
            "-localhost",
            &addresses(1),
        ]);
        command.envs(ucx_settings(job.link));
        if job.link != Link::OneHost {
            command.args([
                "-launcher",
                "rsh",
                "-launcher-exec",
                TESTBED,
                "-hosts",
                &addresses(job.ranks),
            ]);
            command.env("FI_PROVIDER", "tcp").env("MPIR_CVAR_NOLOCAL", "1");
        }
        if self.crowded(job) {
            command.args(["-genv", "LD_PRELOAD", &yielding()]);
        }
        self.pinned(command, job).arg(self.mpich.twin());
    }

    fn bare(&self, mut command: Command, job: &Job, rank: usize, peer: Peer) -> Command {
        command.env("TWIN_RANK", rank.to_string()).env("TWIN_HOSTS", addresses(job.ranks));
        if self.crowded(job) {
            command.env("TWIN_SLEEP", "1");
        }
        let sockets = Path::new(BUILT_TWINS).join("sockets");
        self.pinned(&mut command, job).arg(if peer == Peer::Quinn {
            &self.quinn
        } else {
            &sockets
        });
        command
    }
}

/// Test hosts share a kernel, so UCX would join them by shared memory if it were allowed to.
fn ucx_settings(link: Link) -> Vec<(&'static str, &'static str)> {
    match link {
        Link::OneHost => vec![("UCX_TLS", "sm,self")],
        _ => vec![("UCX_TLS", "tcp,self"), ("UCX_NET_DEVICES", "eth0")],
    }
}

fn build_packages(packages: &[&str]) -> Result<PathBuf> {
    eprintln!("Building {}", packages.join(" and "));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--message-format", "json-render-diagnostics"]);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    let messages = output_of(cargo.current_dir(env!("CARGO_MANIFEST_DIR")))?;
    let executable = |line| {
        Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into())
    };
    Ok(messages.lines().find_map(executable).ok_or("cargo built no executable")?)
}
