//! The environment variables that tell a process its place, as against its settings.

use std::ffi::OsString;

pub(crate) const PREFIX: &str = "RANKWIRE_";

/// Asks `init` to launch this many copies of the program.
pub(crate) const RANKS: &str = "RANKWIRE_RANKS";
pub(crate) const RANK: &str = "RANKWIRE_RANK";
pub(crate) const SIZE: &str = "RANKWIRE_SIZE";
/// The same two among the ranks of one host.
pub(crate) const LOCAL_RANK: &str = "RANKWIRE_LOCAL_RANK";
pub(crate) const LOCAL_SIZE: &str = "RANKWIRE_LOCAL_SIZE";
/// Which of the job's programs this is.
pub(crate) const PROGRAM: &str = "RANKWIRE_PROGRAM";
/// The address of the control channel's hub.
pub(crate) const HUB: &str = "RANKWIRE_HUB";
/// Where the ranks of a job with no launcher meet rank 0.
pub(crate) const ADDRESS: &str = "RANKWIRE_ADDRESS";
/// Makes the program serve as the hub of such a job, in place of running its `main`.
pub(crate) const SERVE_HUB: &str = "RANKWIRE_SERVE_HUB";
/// The job's key, in hex. Unlike its command line, a process's environment is private to its user.
pub(crate) const KEY: &str = "RANKWIRE_KEY";
/// Tells an agent where the copies of the programs are.
pub(crate) const COPY: &str = "RANKWIRE_COPY";
/// Which of a test's calls to the harness this process is a rank of.
pub(crate) const TEST_CALL: &str = "RANKWIRE_TEST_CALL";

/// All of the above. A launcher passes none of them on from its own environment.
pub(crate) const PLACE: &[&str] = &[
    RANKS, RANK, SIZE, LOCAL_RANK, LOCAL_SIZE, PROGRAM, HUB, ADDRESS, SERVE_HUB, KEY, COPY,
    TEST_CALL,
];

/// Under the launcher's decoy, a rank's PMIx namespace is this and its number.
pub(crate) const DECOY_NAMESPACE: &str = "rankwire-decoy.";

/// Whether the PMI and PMIx variables of an environment are a decoy's.
pub(crate) fn is_decoy(lookup: &dyn Fn(&str) -> Option<OsString>) -> bool {
    let namespace = lookup("PMI_ID").map(|id| OsString::from_iter([DECOY_NAMESPACE.into(), id]));
    namespace.is_some() && namespace == lookup("PMIX_NAMESPACE")
}
