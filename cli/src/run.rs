//! `rankwire run`: starts a program's ranks and ends as they do.

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use rankwire::launch::Job;

/// The options of `rankwire run`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N")]
    ranks: usize,

    /// What carries messages [default: auto, or RANKWIRE_TRANSPORT]
    #[arg(long, value_name = "NAME")]
    transport: Option<String>,

    /// Spread the ranks over these hosts, in even blocks [default: this host]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    hosts: Vec<String>,

    /// The command that reaches another host, called as ssh is
    #[arg(long, value_name = "COMMAND", default_value = "ssh")]
    rsh: String,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Returns only if the job can't be started.
pub fn run(args: Args) -> ExitCode {
    match job(args).and_then(|job| Ok(job.run()?)) {
        Ok(outcome) => outcome.exit(),
        Err(error) => {
            eprintln!("rankwire: {error}");
            ExitCode::from(2)
        }
    }
}

fn job(Args { ranks, transport, hosts, rsh, mut command }: Args) -> Result<Job, Box<dyn Error>> {
    let words = shlex::split(&rsh).filter(|words| !words.is_empty());
    let words = words.ok_or_else(|| format!("--rsh {rsh:?} is empty or has an unclosed quote"))?;
    let agent = [env::current_exe()?.into_os_string(), "agent".into()];
    let job = Job::new(command.remove(0), ranks).args(command).hosts(hosts).rsh(words).agent(agent);
    Ok(match transport {
        Some(name) => job.env("RANKWIRE_TRANSPORT", name),
        None => job,
    })
}
