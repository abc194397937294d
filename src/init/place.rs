//! Reads from the environment who started this process, and as what.

use std::ffi::OsString;
use std::io;
use std::str::FromStr;

use rankwire_runtime::transport::JobKey;

use crate::control::member::Ticket;
use crate::launch::MAX_RANKS;
use crate::variables;

/// Where other launchers give their job's size. Slurm's is that of an `srun` step: a batch script
/// has `SLURM_NTASKS` too, and runs once.
const FOREIGN_SIZES: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun"),
    ("MV2_COMM_WORLD_SIZE", "MVAPICH's mpirun"),
    ("PMI_SIZE", "a PMI launcher such as mpiexec"),
    ("SLURM_STEP_NUM_TASKS", "Slurm's srun"),
];

#[derive(Debug)]
pub(super) enum Place {
    Alone,
    /// It is to launch this many copies of itself.
    Launcher(usize),
    Rank(Ticket),
}

pub(super) fn find(lookup: impl Fn(&str) -> Option<OsString>) -> io::Result<Place> {
    use variables::{HUB, KEY, RANK, RANKS, SIZE};

    if [HUB, KEY, RANK, SIZE].iter().any(|variable| lookup(variable).is_some()) {
        let bad = |variable| {
            io::Error::other(format!(
                "{variable} is missing or malformed; {RANK}, {SIZE}, {HUB} and {KEY} are set by \
                 the launcher, so start the program with `rankwire run` or {RANKS}=N"
            ))
        };
        let hub = parse(lookup(HUB)).ok_or_else(|| bad(HUB))?;
        let size =
            parse(lookup(SIZE)).filter(|&size| size <= MAX_RANKS).ok_or_else(|| bad(SIZE))?;
        let rank = parse(lookup(RANK)).filter(|&rank| rank < size).ok_or_else(|| bad(RANK))?;
        let key = lookup(KEY).and_then(|text| hex::FromHex::from_hex(text.as_encoded_bytes()).ok());
        let key = JobKey::new(key.ok_or_else(|| bad(KEY))?);
        return Ok(Place::Rank(Ticket { rank, size, hub, key }));
    }
    for (variable, launcher) in FOREIGN_SIZES {
        if let Some(size @ 2_usize..) = parse(lookup(variable)) {
            return Err(io::Error::other(format!(
                "this process was started by {launcher} ({variable}={size}), which Rankwire cannot \
                 talk to; start it with `rankwire run -n {size}`"
            )));
        }
    }
    match lookup(RANKS) {
        None => Ok(Place::Alone),
        Some(text) => parse(Some(text.clone())).map(Place::Launcher).ok_or_else(|| {
            io::Error::other(format!("{RANKS}: {text:?} is not a number from 1 to {MAX_RANKS}"))
        }),
    }
}

fn parse<T: FromStr>(text: Option<OsString>) -> Option<T> {
    text?.to_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(environment: &[(&str, &str)]) -> io::Result<Place> {
        find(|wanted| {
            environment.iter().find(|(name, _)| *name == wanted).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn another_launchers_job_is_refused_unless_it_has_one_process() {
        for (variable, _) in FOREIGN_SIZES {
            assert!(place(&[(variable, "4")]).unwrap_err().to_string().contains(variable));
            assert!(matches!(place(&[(variable, "1")]), Ok(Place::Alone)));
        }
        assert!(matches!(place(&[("SLURM_NTASKS", "4")]), Ok(Place::Alone)));
    }

    #[test]
    fn our_own_launcher_counts_before_inherited_variables() {
        let key = "ab".repeat(32);
        let found = place(&[
            ("SLURM_STEP_NUM_TASKS", "8"),
            (variables::RANKS, "8"),
            (variables::RANK, "1"),
            (variables::SIZE, "2"),
            (variables::HUB, "127.0.0.1:9"),
            (variables::KEY, &key),
        ]);
        assert!(matches!(found, Ok(Place::Rank(Ticket { rank: 1, size: 2, .. }))));
    }

    #[test]
    fn a_rank_with_no_launcher_is_refused() {
        let error = place(&[(variables::RANK, "1"), (variables::SIZE, "2")]).unwrap_err();
        assert!(error.to_string().contains("RANKWIRE_HUB is missing"));
    }
}
