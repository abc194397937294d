//! The variables that tell a rank its place, and those that go with it to other hosts.

use std::env;
use std::ffi::OsString;

use crate::Rank;
use crate::system::variables;

/// These describe a host, a login or an outer launcher. A name that ends in `_` is a prefix.
const KEPT_BACK: [&str; 24] = [
    "HOME",
    "USER",
    "LOGNAME",
    "MAIL",
    "SHELL",
    "SHLVL",
    "HOST",
    "HOSTNAME",
    "PWD",
    "OLDPWD",
    "TMPDIR",
    "DISPLAY",
    "XAUTHORITY",
    "KRB5CCNAME",
    "SSH_",
    "XDG_",
    "DBUS_",
    "PMI_",
    "PMIX_",
    "SLURMD_",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_PROCID",
    variables::PREFIX,
];

/// What ranks on other hosts can use of this process's environment, apart from the settings.
pub(super) fn portable() -> Vec<(OsString, OsString)> {
    let is_kept_back = |name: &str| {
        KEPT_BACK.iter().any(|kept| name == *kept || kept.ends_with('_') && name.starts_with(kept))
    };
    env::vars_os().filter(|(name, _)| !is_kept_back(&name.to_string_lossy())).collect()
}

/// A rank's numbers.
pub(super) struct Place {
    pub rank: Rank,
    pub size: usize,
    /// Among the ranks of its host.
    pub local_rank: usize,
    pub local_size: usize,
    pub program: usize,
}

impl Place {
    /// Our names, and those that scripts and libraries read under MPICH, Open MPI and MVAPICH.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let local_rank = [
            variables::LOCAL_RANK,
            "MPI_LOCALRANKID",
            "OMPI_COMM_WORLD_LOCAL_RANK",
            "OMPI_COMM_WORLD_NODE_RANK",
            "MV2_COMM_WORLD_LOCAL_RANK",
        ];
        let local_size = [variables::LOCAL_SIZE, "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE"];
        // Every rank would otherwise inherit the 0 of the batch script or of the agent.
        let inherited = env::var_os("SLURM_LOCALID").map(|_| "SLURM_LOCALID");
        let numbers: [(Vec<_>, _); 5] = [
            ([variables::RANK, "PMI_RANK", "OMPI_COMM_WORLD_RANK"].into(), self.rank),
            ([variables::SIZE, "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"].into(), self.size),
            (local_rank.into_iter().chain(inherited).collect(), self.local_rank),
            (local_size.into(), self.local_size),
            ([variables::PROGRAM].into(), self.program),
        ];
        (numbers.into_iter()).flat_map(|(names, number)| {
            names.into_iter().map(move |name| (name, number.to_string()))
        })
    }
}
