//! Reads from the environment which scheduler started this process.
//!
//! A launcher's variables are inherited by any launcher that runs inside it, so the innermost must
//! win: the order in [`find`] is that in which launchers nest. Variables that show a job of several
//! processes, but no way to reach them, are an error.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::bootstrap::{Location, Meeting};
use super::exchange::check_place;
use super::{LOOPBACK, Scheduler, pmi, pmix};
use crate::Rank;
use crate::system::variables::{self, ADDRESS, RANK, SERVE_HUB, SIZE};

/// The size of an `srun` step. A batch script has `SLURM_NTASKS` too, and runs once.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// `MASTER_PORT` belongs to PyTorch, whose agent may hold it already, and users give neighbouring
/// ports to neighbouring jobs. So ranks meet some way above it, on one of a few that is free.
const ABOVE_MASTER_PORT: RangeInclusive<u16> = 100..=103;

/// Launchers that are left when none that we know has matched: a variable that gives a size, the
/// launcher, and what to do.
const UNREACHABLE: [(&str, &str, &str); 5] = [
    ("OMPI_COMM_WORLD_SIZE", "an mpirun without PMIx", "use Open MPI 4 or later"),
    ("MV2_COMM_WORLD_SIZE", "MVAPICH's mpirun_rsh", "use its mpiexec"),
    ("PMI_SIZE", "a launcher that gives no PMI_FD", "use MPICH's mpiexec"),
    ("WORLD_SIZE", "a PyTorch launcher", "set RANK, MASTER_ADDR and MASTER_PORT too"),
    (SLURM_SIZE, "srun without PMI", "use `srun --mpi=pmi2`"),
];

struct Environment<'a>(&'a dyn Fn(&str) -> Option<OsString>);

/// `None` if no scheduler started this process, or one started it as a job of one rank.
pub(crate) fn find(lookup: &dyn Fn(&str) -> Option<OsString>) -> io::Result<Option<Scheduler>> {
    let env = Environment(lookup);
    let has_all = |names: &[&str]| names.iter().all(|name| env.has(name));
    let is_torch = has_all(&["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"]);
    // Neither a decoy nor the advice that `rankwire mpi` leaves in PMI_PORT is a launcher.
    let is_decoy = variables::is_decoy(lookup);

    if env.has(SERVE_HUB) {
        // The loader never ran our constructor. Joining would start yet another hub.
        Err(io::Error::other("this process was to be the job's hub, but its `main` has run"))
    } else if env.has(ADDRESS) {
        env.by_address()
    } else if is_torch && env.has("TORCHELASTIC_RUN_ID") {
        env.by_torch()
    } else if !is_decoy && has_all(&["OMPI_COMM_WORLD_SIZE", "PMIX_RANK"]) {
        (env.text("OMPI_COMM_WORLD_SIZE") != "1").then(|| env.by_pmix()).transpose()
    } else if env.has("PMI_FD") {
        env.by_pmi()
    } else if !is_decoy && env.text("PMI_PORT").contains(':') {
        Err(cannot_talk(
            "a launcher that offers PMI_PORT and no PMI_FD",
            "leave out -pmi-port",
            "N",
        ))
    } else if !is_decoy && env.has("PMIX_RANK") {
        let by_slurm = env.text("PMIX_NAMESPACE").starts_with("slurm.");
        (!by_slurm || env.text(SLURM_SIZE) != "1").then(|| env.by_pmix()).transpose()
    } else if is_torch {
        env.by_torch()
    } else if is_decoy {
        Ok(None)
    } else {
        for (variable, launcher, remedy) in UNREACHABLE {
            if let Ok(size @ 2_usize..) = env.number(variable) {
                return Err(cannot_talk(&format!("{launcher} ({variable}={size})"), remedy, size));
            }
        }
        Ok(None)
    }
}

fn cannot_talk(launcher: &str, remedy: &str, size: impl Display) -> io::Error {
    io::Error::other(format!(
        "this process was started by {launcher}, which Rankwire cannot talk to; {remedy}, \
         set {ADDRESS}, or start it with `rankwire run -n {size}`"
    ))
}

impl Environment<'_> {
    fn has(&self, name: &str) -> bool {
        self.0(name).is_some()
    }

    /// Empty if it is not set.
    fn text(&self, name: &str) -> String {
        self.0(name).unwrap_or_default().to_string_lossy().into_owned()
    }

    fn number<T: FromStr>(&self, name: &str) -> io::Result<T> {
        self.text(name).parse().map_err(|_| {
            io::Error::other(match self.0(name) {
                Some(text) => format!("{name}: {text:?} is not a whole number in range"),
                None => format!("{name} is not set, and this process needs it to join its job"),
            })
        })
    }

    /// The rank and the size, unless the job has one rank.
    fn place(&self, rank: &str, size: &str) -> io::Result<Option<(Rank, usize)>> {
        let place = (self.number(rank)?, self.number(size)?);
        check_place(place.0, place.1)
            .map_err(|error| io::Error::other(format!("{rank} and {size}: {error}")))?;
        Ok(Some(place).filter(|&(_, size)| size > 1))
    }

    fn by_address(&self) -> io::Result<Option<Scheduler>> {
        let address = self.text(ADDRESS);
        let parts = address.rsplit_once(':').and_then(|(host, port)| {
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let host = bracketed.or((!host.contains(':')).then_some(host))?;
            Some((host, port.parse().ok()?)).filter(|&(host, port)| !host.is_empty() && port != 0)
        });
        let (host, port) = parts.ok_or_else(|| {
            io::Error::other(format!(
                "{ADDRESS}: {address:?} is not a host and port such as node0:7000 or [fd00::1]:7000"
            ))
        })?;
        let first_set = |names: &[&'static str]| {
            names.iter().copied().find(|name| self.has(name)).unwrap_or(names[0])
        };
        let rank = first_set(&[RANK, "JOB_COMPLETION_INDEX", "SLURM_PROCID"]);
        let location = Location::Named { host: host.into(), ports: port..=port };
        let place = self.place(rank, first_set(&[SIZE, SLURM_SIZE]))?;
        Ok(place.map(|(rank, size)| {
            Scheduler::Meeting(Meeting { rank, size, location, token: ADDRESS.into() })
        }))
    }

    fn by_torch(&self) -> io::Result<Option<Scheduler>> {
        let Some((rank, size)) = self.place("RANK", "WORLD_SIZE")? else { return Ok(None) };
        let master: u16 = self.number("MASTER_PORT")?;
        let (low, high) = ABOVE_MASTER_PORT.into_inner();
        let ports = match master.checked_add(high) {
            Some(last) => master + low..=last,
            None => master - high..=master - low,
        };
        let one_host = self.number("LOCAL_WORLD_SIZE").is_ok_and(|local: usize| local == size);
        let host = if one_host { LOOPBACK.to_string() } else { self.text("MASTER_ADDR") };
        let location = Location::Named { host: host.trim_matches(['[', ']']).into(), ports };
        let token = format!("{master} {}", self.text("TORCHELASTIC_RUN_ID")).into();
        Ok(Some(Scheduler::Meeting(Meeting { rank, size, location, token })))
    }

    fn by_pmi(&self) -> io::Result<Option<Scheduler>> {
        let Some((rank, size)) = self.place("PMI_RANK", "PMI_SIZE")? else { return Ok(None) };
        // Hydra sets this variable, and passes on the PMI_JOBID of a Slurm step around it.
        let is_slurm = self.has("PMI_JOBID") && !self.has("MPI_LOCALRANKID");
        let job = is_slurm.then(|| self.text("PMI_JOBID"));
        Ok(Some(Scheduler::Pmi(pmi::Server { fd: self.number("PMI_FD")?, rank, size, job })))
    }

    fn by_pmix(&self) -> io::Result<Scheduler> {
        let libraries = self.0("OMPI_LIBDIR_LOC").map(Into::into);
        Ok(Scheduler::Pmix(pmix::Server { rank: self.number("PMIX_RANK")?, libraries }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRUN: &str = "SLURM_PROCID=7 SLURM_STEP_NUM_TASKS=8";
    const SRUN_PMI2: &str = "PMI_FD=9 PMI_RANK=7 PMI_SIZE=8 PMI_JOBID=1.0";
    const SRUN_PMIX: &str = "PMIX_RANK=7 PMIX_NAMESPACE=slurm.pmix.1.0";
    const HYDRA: &str = "PMI_FD=6 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1";
    const MPIRUN: &str = "OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1";
    const TORCH: &str = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=29500";

    /// What is found, or the error, as text. Later variables replace earlier ones.
    fn found(layers: &[&str]) -> String {
        let lookup = |wanted: &str| {
            let pairs = layers.iter().flat_map(|layer| layer.split(' '));
            let mut pairs = pairs.filter_map(|pair| pair.split_once('='));
            pairs.rfind(|(name, _)| *name == wanted).map(|(_, value)| value.into())
        };
        find(&lookup).map_or_else(|error| error.to_string(), |found| format!("{found:?}"))
    }

    #[track_caller]
    fn assert_found(layers: &[&str], part: &str) {
        assert!(found(layers).contains(part), "{layers:?}: {}", found(layers));
    }

    #[test]
    fn a_launcher_inside_slurm_counts_before_it() {
        for slurm in ["", SRUN_PMI2, SRUN_PMIX] {
            assert_found(&[SRUN, slurm, HYDRA], "fd: 6, rank: 1, size: 2, job: None");
            assert_found(&[SRUN, slurm, MPIRUN], "Pmix");
            assert_found(&[SRUN, slurm, TORCH, "TORCHELASTIC_RUN_ID=x"], "rank 1 of 2 at Named");
            assert_found(&[SRUN, slurm, MPIRUN, "OMPI_COMM_WORLD_SIZE=1"], "None");
        }
        assert_found(&[SRUN, SRUN_PMI2], "rank: 7, size: 8, job: Some");
        assert_found(&[SRUN, TORCH], "29600..=29603");
        assert_found(&[TORCH, HYDRA], "Pmi(");
    }

    #[test]
    fn a_launcher_with_no_way_in_is_refused_unless_it_has_one_process() {
        for (variable, _, remedy) in UNREACHABLE {
            assert_found(&[&format!("{variable}=4")], remedy);
            assert_eq!(found(&[&format!("{variable}=1")]), "None");
        }
        assert_found(&["PMI_PORT=a:1 PMI_ID=0"], "cannot talk to");
        assert_eq!(found(&["SLURM_NTASKS=4 SLURM_PROCID=0 JOB_COMPLETION_INDEX=3"]), "None");
    }

    #[test]
    fn a_decoy_is_no_launcher() {
        let decoy = "PMI_PORT=127.0.0.1:1 PMI_ID=7 PMIX_NAMESPACE=rankwire-decoy.7 PMIX_RANK=0";
        assert_eq!(found(&[decoy, "PMI_SIZE=4 OMPI_COMM_WORLD_SIZE=4"]), "None");
        assert_found(&[decoy, HYDRA], "Pmi(");
        assert_found(&["PMI_PORT=advice", SRUN, SRUN_PMIX], "Pmix");
    }

    #[test]
    fn an_address_takes_its_rank_from_whoever_gives_one() {
        let address = "RANKWIRE_ADDRESS=[fd00::1]:7000";
        assert_found(&[address, SRUN], r#"rank 7 of 8 at Named { host: "fd00::1", ports: 7000"#);
        assert_found(&[address, SRUN, "JOB_COMPLETION_INDEX=2 RANKWIRE_SIZE=3"], "rank 2 of 3");
        assert_found(&[address, HYDRA, "RANKWIRE_RANK=4 RANKWIRE_SIZE=5"], "rank 4 of 5");
    }

    #[test]
    fn bad_values_are_refused_by_name() {
        for address in ["", "a", ":1", "a:0", "a:65536", "fd00::1", "[]:1"] {
            assert_found(&[SRUN, &format!("RANKWIRE_ADDRESS={address}")], "is not a host and port");
        }
        assert_found(&["RANKWIRE_ADDRESS=a:1"], "RANKWIRE_RANK is not set");
        assert_found(
            &[HYDRA, "PMI_RANK=2"],
            "PMI_RANK and PMI_SIZE: a job of 2 ranks has no rank 2",
        );
        assert_found(&[TORCH, "WORLD_SIZE=5000"], "from 1 to 4096");
        assert_found(&[TORCH, "MASTER_PORT=70000"], "MASTER_PORT: \"70000\"");
        assert_found(&[TORCH, "MASTER_PORT=65535"], "65432..=65435");
    }
}
