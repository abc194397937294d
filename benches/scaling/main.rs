//! Strong scaling of the `md` and `fft` examples: measured on one and two hosts of the test cluster,
//! and simulated on up to 1,024. Rewrites its section of `docs/applications.md`. Needs root.
//!
//!     cargo bench --bench scaling

#[path = "../../examples/md/brick.rs"]
#[allow(dead_code, reason = "only the geometry is needed")]
mod brick;
#[path = "../../examples/common/mod.rs"]
mod common;
mod measure;
mod page;
#[path = "../../examples/fft/pencil.rs"]
#[allow(dead_code, reason = "only the geometry is needed")]
mod pencil;
mod plot;
mod predict;

use std::path::PathBuf;
use std::process::Command;

use clap::Parser;
use rankwire_test_support::awake::keep_awake;
use rankwire_test_support::{Result, output_of};

use measure::{Measured, Runner};

const SIMULATED_RANKS: [usize; 5] = [2, 16, 64, 256, 1024];

/// In the first two, communication takes about half as long as computing. A transform moves the
/// same bytes for each point at any size, so only a costly length gets there. The third is a cheap one.
const CASES: [Case; 3] = [
    Case { problem: Problem::Md { cells: [8, 36, 36] }, rounds: 100, target: Some(1.7) },
    Case { problem: Problem::Fft { size: 109 }, rounds: 6, target: Some(1.7) },
    Case { problem: Problem::Fft { size: 128 }, rounds: 6, target: None },
];

#[derive(Parser)]
struct Options {
    /// The folder that holds `rankwire` and `examples/`. By default they are built
    #[arg(long)]
    binaries: Option<PathBuf>,
    /// Runs of each measurement
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// Measure only this case, counted from 0, and write nothing
    #[arg(long, value_parser = clap::value_parser!(u8).range(..CASES.len() as i64))]
    only: Option<u8>,
    /// Fill idle time with threads of the lowest priority, where halted cores stall the shaped link
    #[arg(long)]
    keep_awake: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
enum Problem {
    Md { cells: [usize; 3] },
    Fft { size: usize },
}

#[derive(Clone, Copy)]
struct Case {
    problem: Problem,
    /// Time steps, or transforms.
    rounds: u32,
    /// The least speed-up on two hosts.
    target: Option<f64>,
}

/// A case with all its figures.
struct Study {
    case: Case,
    measured: Measured,
    /// Ranks, and the seconds of a round with overlap on and off.
    simulated: Vec<(usize, [f64; 2])>,
}

impl Problem {
    fn command(self) -> String {
        match self {
            Self::Md { cells: [x, y, z] } => format!("md --cells {x},{y},{z}"),
            Self::Fft { size } => format!("fft --size {size}"),
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let runner = Runner::new(options.binaries.map_or_else(build, Ok)?)?;
    let awake = options.keep_awake.then(|| keep_awake(&runner.cores)).transpose()?;
    let mut studies = Vec::new();
    for (index, case) in (0..).zip(CASES) {
        if options.only.is_none_or(|only| only == index) {
            eprintln!("measuring {}", case.problem.command());
            let measured = runner.measure(case, options.repeats)?;
            studies.push(Study { case, measured, simulated: Vec::new() });
        }
    }
    drop((runner, awake));
    println!("{}", page::measured_table(&studies));
    if options.only.is_none() {
        studies.iter_mut().for_each(simulate);
        println!("{}", page::simulated_table(&studies));
        page::write(&studies, options.repeats, options.keep_awake)?;
    }
    Ok(())
}

fn simulate(Study { case, measured, simulated }: &mut Study) {
    eprintln!("simulating {}", case.problem.command());
    let (problem, alone) = (case.problem, measured.alone);
    let curve = |overlap| SIMULATED_RANKS.map(|n| predict::round(problem, alone, n, overlap));
    let (on, off) = std::thread::scope(|scope| {
        let off = scope.spawn(|| curve(false));
        (curve(true), off.join().expect("the simulation ends"))
    });
    simulated.extend((0..on.len()).map(|at| (SIMULATED_RANKS[at], [on[at], off[at]])));
}

/// Builds the launcher and the examples beside this program, and returns their folder.
fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--workspace", "--bin=rankwire"]);
    output_of(
        cargo.args(["--example=md", "--example=fft"]).current_dir(env!("CARGO_MANIFEST_DIR")),
    )?;
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).ok_or("this program is not in cargo's target folder")?.into())
}
