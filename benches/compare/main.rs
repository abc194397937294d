//! Compares Rankwire with MPI and bare sockets on a test cluster, and publishes the results.

mod model;
mod plot;
mod programs;
mod results;
mod run;
mod suites;
mod table;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};
use rankwire_test_support::cluster::Cluster;
use rankwire_test_support::results::{machine, markdown, publish};
use rankwire_test_support::{Result, output_of};

use model::{Api, Contender, Link, Peer, Row, Transport};
use programs::{Mpi, Programs};
use run::Runner;
use suites::Suite;

/// Compares Rankwire with MPI and bare sockets. Needs root. With no filter, it runs everything and rewrites
/// benches/results.csv and the figures in docs/performance.md; with one, it only prints unless given --write.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Publish the rows measured, and keep the others
    #[arg(long)]
    write: bool,
    /// Use this `rankwire` binary, with the MPI library and `quinn-twin` beside it, and don't call cargo
    #[arg(long, value_name = "BINARY")]
    rankwire: Option<PathBuf>,
    /// Use the Open MPI installed here instead of Debian's
    #[arg(long, value_name = "PREFIX")]
    openmpi: Option<PathBuf>,
    /// Use the MPICH installed here instead of Debian's
    #[arg(long, value_name = "PREFIX")]
    mpich: Option<PathBuf>,
    /// Keep idle cores from halting, for virtual machines whose late wake-ups slow the shaped link
    #[arg(long)]
    keep_awake: bool,
    /// Show each command and what it prints
    #[arg(long, short)]
    verbose: bool,
    /// Given by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten, next_help_heading = "Filters (lists are separated by commas)")]
    filters: Filters,
}

#[derive(clap::Args, Default, PartialEq)]
struct Filters {
    /// Groups of rows
    #[arg(long, value_delimiter = ',')]
    suite: Vec<Suite>,
    /// Cases of `rankwire bench`
    #[arg(long, value_delimiter = ',', value_parser = cases())]
    case: Vec<String>,
    /// Collectives, in `collectives` and `overlap`
    #[arg(long, value_delimiter = ',')]
    of: Vec<String>,
    /// Message sizes in bytes
    #[arg(long, value_delimiter = ',')]
    sizes: Vec<usize>,
    /// Numbers of ranks
    #[arg(long, value_delimiter = ',')]
    ranks: Vec<usize>,
    /// Links between the test hosts
    #[arg(long, value_delimiter = ',')]
    link: Vec<Link>,
    /// Periods of `loaded`
    #[arg(long, value_delimiter = ',')]
    period_ms: Vec<u32>,
    /// Rankwire's transports
    #[arg(long, value_delimiter = ',')]
    transport: Vec<Transport>,
    /// Rankwire's APIs
    #[arg(long, value_delimiter = ',')]
    api: Vec<Api>,
    /// Whom to compare with; with no value, nobody
    #[arg(long, value_delimiter = ',', num_args = 0..=1)]
    peers: Option<Vec<Peer>>,
    /// Runs of every row [default: ten, and fewer for long ones]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: Option<u16>,
    /// The length of every measurement [default: by row]
    #[arg(long, value_parser = clap::value_parser!(u32).range(10..=600_000))]
    millis: Option<u32>,
}

fn cases() -> PossibleValuesParser {
    let rows = Suite::value_variants().iter().flat_map(|suite| suite.table().rows);
    PossibleValuesParser::new(BTreeSet::from_iter(rows.map(|row| row.ours.job.case)))
}

fn allows<T: PartialEq>(filter: &[T], value: Option<T>) -> bool {
    filter.is_empty() || value.is_some_and(|value| filter.contains(&value))
}

impl Filters {
    fn rows_of(&self, suite: Suite) -> Vec<Row> {
        let mut rows = suite.table().rows;
        rows.retain(|&Row { ours, subject: (transport, api), .. }| {
            allows(&self.suite, Some(suite))
                && allows(&self.case, Some(ours.job.case.into()))
                && allows(&self.of, ours.of.map(String::from))
                && allows(&self.sizes, Some(ours.size))
                && allows(&self.ranks, Some(ours.job.ranks))
                && allows(&self.link, Some(ours.job.link))
                && allows(&self.period_ms, ours.job.period_ms)
                && allows(&self.transport, Some(transport))
                && allows(&self.api, Some(api))
        });
        for row in &mut rows {
            row.repeats = self.repeats.map_or(row.repeats, usize::from);
            if let Some(millis) = self.millis {
                row.figures_mut().for_each(|figure| figure.job.millis = millis);
            }
        }
        rows
    }

    /// The peers that `rows` need and the filter allows. A stream that is part of a job runs in any case.
    fn peers_of(&self, rows: &[&mut Row]) -> BTreeSet<Peer> {
        let peer =
            |contender| if let Contender::Peer(peer) = contender { Some(peer) } else { None };
        let compared =
            rows.iter().flat_map(|row| row.figures()).filter_map(|figure| peer(figure.contender));
        let allowed =
            compared.filter(|peer| self.peers.as_ref().is_none_or(|peers| peers.contains(peer)));
        allowed
            .chain(rows.iter().filter_map(|row| row.ours.job.beside.and(Some(Peer::Sockets))))
            .collect()
    }
}

fn compare(
    Options { write, rankwire, openmpi, mpich, keep_awake, verbose, filters, .. }: Options,
) -> Result<()> {
    let mut suites = Vec::from_iter(
        Suite::value_variants().iter().map(|&suite| (suite, filters.rows_of(suite))),
    );
    suites.retain(|(_, rows)| !rows.is_empty());
    let mut rows = Vec::from_iter(suites.iter_mut().flat_map(|(_, rows)| rows));
    if rows.is_empty() {
        return Err("no row passes all of these filters; benches/results.csv lists the rows".into());
    }
    let (openmpi, mpich) = (Mpi::new("openmpi", openmpi)?, Mpi::new("mpich", mpich)?);
    let programs = Programs::build(rankwire, openmpi, mpich, filters.peers_of(&rows))?;
    for api in BTreeSet::from_iter(rows.iter().map(|row| row.subject.1)) {
        programs.build_mpi_twin(api)?;
    }
    let (machine, awake) =
        (machine(programs.cores.len())?, if keep_awake { ", kept awake" } else { "" });
    let setting = format!("{machine}{awake}; {}", programs.versions.join(", "));
    let results = Runner { programs: &programs, cluster: Cluster::new()?, keep_awake, verbose }
        .measure(&mut rows)?;
    let failed = rows.iter().filter(|row| table::has_failed(row, &results)).count();

    println!("{setting}");
    let judged = |rows: &[Row]| Vec::from_iter(rows.iter().map(|row| table::judge(row, &results)));
    for (_, rows) in &suites {
        print!("\n{}", markdown(&judged(rows)));
    }
    if write || filters == Filters::default() {
        for (suite, rows) in &suites {
            publish(&judged(rows), &setting)?;
            plot::draw_complete(&suite.table(), rows, &results, filters.millis)?;
        }
    }
    if failed > 0 { Err(format!("runs failed for {failed} of the rows").into()) } else { Ok(()) }
}

fn main() -> ExitCode {
    let options = Options::parse();
    // `cargo test --all-targets` runs this too.
    if !options.bench && options.rankwire.is_none() {
        eprintln!(
            "Nothing was compared. Run `cargo bench --bench compare`, or give --rankwire BINARY."
        );
        return ExitCode::SUCCESS;
    }
    compare(options).map_or_else(
        |error| {
            eprintln!("compare: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
