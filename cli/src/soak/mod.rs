//! `rankwire soak`: jobs that mix all operations, under kills, stops, cuts and loss.
//!
//! The command runs itself in new network, mount and process namespaces. Whatever it starts or
//! breaks is in there, and vanishes with it.

mod faults;
mod gauge;
mod inject;
mod network;
mod operations;
mod rank;
mod trial;

use std::error::Error;
use std::io;
use std::process::{self, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use clap::builder::PossibleValuesParser;
use clap::{ValueEnum, value_parser};
use rankwire::testing::TRANSPORTS;

use crate::run::parse_time;
use trial::{Tally, Trial};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Short jobs give many starts, deaths and endings. Leaks show only in the long ones.
const SHORT_JOB: Duration = Duration::from_secs(5);

/// The options of `rankwire soak`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// About how long to run
    #[arg(long, value_name = "TIME", default_value = "1min", value_parser = parse_time)]
    duration: Duration,

    /// Decides the operations and the faults, though not their timing
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,

    /// The transports to take in turn [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = PossibleValuesParser::new(transports()))]
    transports: Vec<String>,

    /// How many ranks each job starts with, on three hosts
    #[arg(short = 'n', long, value_name = "N", default_value_t = 6, value_parser = value_parser!(u8).range(3..=64))]
    ranks: u8,

    /// Rest between rounds, so that the ranks together use this share of one core [default: no rest]
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u16).range(1..))]
    load: Option<u16>,

    /// The jobs' liveness timeout, from which the lengths of stops and cuts follow
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = parse_time)]
    liveness: Duration,

    /// Change one received bit, to show that it is noticed
    #[arg(long, hide = true)]
    spoil: bool,

    #[arg(long, hide = true, value_enum)]
    part: Option<Part>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    Driver,
    Rank,
}

/// RDMA needs a device, which the soak's hosts lack.
fn transports() -> Vec<&'static str> {
    TRANSPORTS.iter().copied().filter(|&name| name != "verbs").chain(["auto"]).collect()
}

/// Fails at the first hang, wrong byte, wrong death or leak.
pub fn run(args: Args) -> ExitCode {
    let outcome = match args.part {
        None => confine(),
        Some(Part::Driver) => drive(&args).map(|()| ExitCode::SUCCESS),
        Some(Part::Rank) => rank::run(&args).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("rankwire soak: {error}");
        ExitCode::FAILURE
    })
}

fn confine() -> Outcome<ExitCode> {
    if !rustix::process::geteuid().is_root() {
        return Err("it makes network namespaces, so run it as root".into());
    }
    let mut driver = Command::new("unshare")
        .args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg("--part=driver")
        .stdin(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot run unshare, from util-linux: {error}"))?;
    let _lifeline = driver.stdin.take();
    Ok(if driver.wait()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn drive(args: &Args) -> Outcome {
    if process::id() != 1 {
        return Err("--part is for its own use".into());
    }
    // The first process of a namespace ignores signals, so it ends with the command's pipe.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
    network::build()?;

    let mut chosen: Vec<_> = args.transports.iter().map(String::as_str).collect();
    if chosen.is_empty() {
        chosen = transports();
    }
    let long = args.duration / (2 * chosen.len() as u32);
    let lengths = iter::repeat_n(long, chosen.len()).chain(iter::repeat(SHORT_JOB.min(long)));
    let (began, mut total) = (Instant::now(), Tally::default());
    let mut seeds = fastrand::Rng::with_seed(args.seed);
    for (index, (transport, length)) in chosen.iter().cycle().zip(lengths).enumerate() {
        if index >= chosen.len() && began.elapsed() >= args.duration {
            break;
        }
        let job = format!("job {} over {transport}", index + 1);
        let tally = Trial::run(args, transport, seeds.u64(..), length)
            .map_err(|error| format!("{job}, with --seed {}: {error}", args.seed))?;
        println!("{:>5} s  {job}: {tally}", began.elapsed().as_secs());
        total.add(tally);
    }
    println!("passed in {} s with --seed {}: {total}", began.elapsed().as_secs(), args.seed);
    Ok(())
}
