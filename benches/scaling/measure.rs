//! Runs the examples on two hosts of `benches/testbed`, with one core for each rank.

use std::path::PathBuf;

use rankwire_test_support::cluster::{Cluster, TESTBED, Topology, addresses};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::{Case, Problem, Result, output_of};

const PIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/pin");

/// What a run reported, for each round.
#[derive(Clone, Copy)]
pub struct Run {
    pub elapsed: f64,
    pub compute: f64,
    pub waiting: f64,
    /// Of `md`'s lists of pairs.
    pub rebuilds: f64,
}

/// The runs of median length.
pub struct Measured {
    pub alone: Run,
    /// On two hosts, with overlap on and off.
    pub together: [Run; 2],
}

pub struct Runner {
    cluster: Cluster,
    binaries: PathBuf,
    pub cores: Vec<usize>,
}

impl Runner {
    pub fn new(binaries: PathBuf) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cores =
            Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(2));
        if cores.len() < 2 {
            return Err("two hosts need two cores".into());
        }
        let mut cluster = Cluster::new()?;
        cluster.arrange(Topology::gigabit(2))?;
        Ok(Self { cluster, binaries: std::path::absolute(binaries)?, cores })
    }

    /// The three sorts of run take turns, so that a noisy moment touches them alike.
    pub fn measure(&self, case: Case, repeats: u8) -> Result<Measured> {
        let mut runs = [const { Vec::new() }; 3];
        for _ in 0..repeats {
            for (runs, (ranks, overlap)) in runs.iter_mut().zip([(1, true), (2, true), (2, false)])
            {
                runs.push(self.run(case, ranks, overlap)?);
            }
        }
        let [alone, on, off] = runs.map(|mut runs: Vec<Run>| {
            runs.sort_by(|a, b| a.elapsed.total_cmp(&b.elapsed));
            runs[runs.len() / 2]
        });
        Ok(Measured { alone, together: [on, off] })
    }

    /// The example checks its own result, and fails if that is wrong.
    fn run(&self, case: Case, ranks: usize, overlap: bool) -> Result<Run> {
        let (example, hosts) = (case.problem.command(), addresses(ranks));
        let (program, size) = example.split_once(' ').ok_or("an example has a size")?;
        let is_md = matches!(case.problem, Problem::Md { .. });
        let mut command = self.cluster.within(60.0, "exec 1");
        command.arg(self.binaries.join("rankwire"));
        command.args(["run", "-n", &ranks.to_string(), "--hosts", &hosts]);
        command.args(["--rsh", &shlex::try_quote(TESTBED)?]);
        command.args([PIN, &format!("{},{}", self.cores[0], self.cores[1])]);
        command.arg(self.binaries.join("examples").join(program)).args(size.split(' '));
        command.args([if is_md { "--steps" } else { "--repeats" }, &case.rounds.to_string()]);
        let output = output_of(command.args((!overlap).then_some("--no-overlap")))?;
        let figure = |name: &str| -> Result<f64> {
            let line = output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
            let text = line.ok_or_else(|| format!("{program} printed no {name}"))?;
            Ok(text.trim_end_matches(" s").parse::<f64>()? / f64::from(case.rounds))
        };
        Ok(Run {
            elapsed: figure("elapsed")?,
            compute: figure("compute")?,
            waiting: figure("waiting")?,
            rebuilds: if is_md { figure("rebuilds")? } else { 0.0 },
        })
    }
}
