//! `rankwire doctor`: tries each transport in a real job, and says what to change.
//!
//! The command runs at three levels. The user's prints. It runs itself with `--launch` for each
//! step, so that a step's output and failure are its own. That starts the ranks, with `--probe`.

mod advice;
mod facts;
mod kernel;
mod measure;
mod nic;
mod sentence;

use std::env;
use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use rankwire::testing::TRANSPORTS;
use serde::{Deserialize, Serialize};

use crate::run::hosts;
use facts::Facts;
use measure::Measurement;

/// The step that asks each host about itself. It needs no transport.
const FACTS: &str = "facts";
const AUTO: &str = "auto";
/// The one transport that stays within a host.
const LOCAL: &str = "shm";
/// Is not among `TRANSPORTS`, since it needs a device. If it is not built in, `init` says so.
const VERBS: &str = "verbs";

/// The options of `rankwire doctor`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Try only these transports [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    transport: Vec<String>,

    /// How long a transport may take to answer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,

    #[arg(long, hide = true)]
    launch: Option<String>,

    /// With `launch`: two ranks on the first host, and not one on each.
    #[arg(long, hide = true)]
    within_host: bool,

    #[arg(long, hide = true)]
    probe: Option<String>,

    #[command(flatten)]
    hosts: hosts::Args,
}

/// A line of a probe's output.
#[derive(Serialize, Deserialize)]
enum Finding {
    Facts(Facts),
    Measured(Measurement),
    Failed(String),
}

impl Finding {
    fn print(&self) {
        println!("{}", serde_json::to_string(self).expect("plain data always encodes"));
    }
}

/// What came of one transport: a measurement for each pair of ranks, or why it doesn't work.
struct Trial {
    name: String,
    result: Result<Vec<Measurement>, String>,
}

/// Exits with 1 if a transport that was named fails, or the default does, and with 2 if nothing could
/// be tried.
pub fn run(args: Args) -> ExitCode {
    let result = match (args.probe.as_deref(), args.launch.clone()) {
        (Some(FACTS), _) => {
            Facts::gather().map(|facts| Finding::Facts(facts).print()).map(|()| true)
        }
        (Some(_), _) => measure::run(args.timeout),
        (None, Some(step)) => launch(args, &step),
        (None, None) => examine(&args.transport),
    };
    match result {
        Ok(is_well) => ExitCode::from(u8::from(!is_well)),
        Err(error) => {
            eprintln!("rankwire: {error}");
            ExitCode::from(2)
        }
    }
}

fn launch(mut args: Args, step: &str) -> Result<bool, Box<dyn Error>> {
    args.hosts.ranks_per_host = NonZeroUsize::new(if args.within_host { 2 } else { 1 });
    let job = args.hosts.job(env::current_exe()?.into(), args.within_host.then_some(2))?;
    let timeout = humantime::format_duration(args.timeout).to_string();
    let job = job.args(["doctor", "--probe", step, "--timeout", &timeout]);
    job.env("RANKWIRE_TRANSPORT", if step == FACTS { AUTO } else { step }).run()?.exit()
}

/// Runs one step with the user's own flags.
fn step(name: &str, within_host: bool) -> Result<Vec<Finding>, String> {
    let run = |program| {
        let mut command = Command::new(program);
        command.args(["doctor", "--launch", name]).args(within_host.then_some("--within-host"));
        command.args(env::args_os().skip(2)).env_remove("RANKWIRE_TRACE");
        command.stdin(Stdio::null()).output()
    };
    let output = env::current_exe().and_then(run);
    let output = output.map_err(|error| format!("cannot run this command again: {error}"))?;
    // A remote shell may print a greeting.
    let lines = output.stdout.split(|&byte| byte == b'\n');
    let findings: Vec<_> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    if output.status.success() {
        return Ok(findings);
    }
    let told = findings.into_iter().find_map(|finding| match finding {
        Finding::Failed(cause) => Some(cause),
        _ => None,
    });
    let errors = String::from_utf8_lossy(&output.stderr);
    let mut lines = errors.lines().map(|line| line.strip_prefix("rankwire: ").unwrap_or(line));
    // The launcher's verdict comes last. Why a host can't be reached is in what the shell said.
    let said = match name {
        FACTS => Some(lines.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty()),
        _ => lines.next_back().map(str::to_owned),
    };
    Err(told.or(said).unwrap_or_else(|| format!("its launcher ended with {}", output.status)))
}

fn examine(named: &[String]) -> Result<bool, Box<dyn Error>> {
    let mut names = [&[AUTO], TRANSPORTS, &[VERBS]].concat();
    if let Some(name) = named.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(
            format!("there is no transport {name:?}; choose from {}", names.join(", ")).into()
        );
    }
    names.retain(|name| named.is_empty() || named.iter().any(|named| named == name));

    let facts = step(FACTS, false)?.into_iter().filter_map(|finding| match finding {
        Finding::Facts(facts) => Some(facts),
        _ => None,
    });
    let mut hosts: Vec<_> = facts.collect();
    hosts.sort_by_key(|facts| facts.rank);
    let mut out = io::stdout().lock();
    facts::print(&mut out, &hosts)?;

    let between = if hosts.len() > 1 { "between hosts" } else { "within the host" };
    writeln!(out, "\nTransports, {between}\n  {:<10} {:>9} {:>14}", "", "latency", "bandwidth")?;
    let mut trials = Vec::new();
    for name in names {
        let trial = Trial { name: name.into(), result: try_transport(name, &hosts) };
        writeln!(out, "  {name:<10} {}", describe(&trial, hosts.len()))?;
        trials.push(trial);
    }

    let advice = advice::give(&hosts, &trials);
    writeln!(out, "\n{}", if advice.is_empty() { "Nothing to change." } else { "What to change" })?;
    advice.iter().try_for_each(|advice| writeln!(out, "  - {advice}"))?;
    let matters = |trial: &&Trial| trial.name == AUTO || !named.is_empty();
    Ok(trials.iter().filter(matters).all(|trial| trial.result.is_ok()))
}

fn try_transport(name: &str, hosts: &[Facts]) -> Result<Vec<Measurement>, String> {
    let findings = step(name, name == LOCAL || hosts.len() == 1)?.into_iter();
    let measurements = findings.filter_map(|finding| match finding {
        Finding::Measured(measurement) => Some(measurement),
        _ => None,
    });
    Some(measurements.collect::<Vec<_>>())
        .filter(|all| !all.is_empty())
        .ok_or_else(|| "its ranks ended without a result".into())
}

fn describe(Trial { name, result }: &Trial, hosts: usize) -> String {
    let pairs = match result {
        Ok(pairs) => pairs,
        Err(cause) => return format!("does not work: {cause}"),
    };
    let (latency, rate) = measure::medians(pairs);
    let mut line = format!("{:>9} {:>14}", format!("{latency:.1?}"), measure::gigabits(rate));
    let mut used: Vec<_> = pairs.iter().map(|pair| pair.transport.as_str()).collect();
    used.sort_unstable();
    used.dedup();
    if used != [name] {
        line += &format!("  uses {}", used.join(" and "));
    }
    if name == LOCAL && hosts > 1 {
        line += &format!("  within {}", pairs[0].from);
    } else if pairs.len() > 1 {
        line += &format!("  median of {} pairs", pairs.len());
    }
    line
}
