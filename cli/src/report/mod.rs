//! `rankwire report`: sums up a trace on one HTML page that needs no script and no other file.

mod matrix;
mod page;
mod regions;
mod straggler;
mod trace;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use trace::Trace;

/// The options of `rankwire report`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder that `rankwire run --trace` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Where to write the page [default: DIR/report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// Prints the verdict, and where the page is.
pub fn run(args: Args) -> ExitCode {
    match write(args) {
        Ok(summary) => {
            // The page is written, whether or not anybody reads this.
            let _ = writeln!(io::stdout(), "{summary}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("rankwire: {error}");
            ExitCode::from(2)
        }
    }
}

fn write(Args { folder, output }: Args) -> Result<String, String> {
    let input = folder.join("trace.json");
    let trace = Trace::read(&input).map_err(|cause| format!("cannot read {input:?}: {cause}"))?;
    let output = output.unwrap_or_else(|| folder.join("report.html"));
    if output.canonicalize().is_ok_and(|output| input.canonicalize().is_ok_and(|it| it == output)) {
        return Err(format!("{output:?} is the trace itself; choose another file for the page"));
    }
    let straggler = straggler::find(&trace);
    fs::write(&output, page::render(&trace, straggler.as_ref()).into_string())
        .map_err(|error| format!("cannot write {output:?}: {error}"))?;
    let mut lines = page::endings(&trace);
    lines.extend([
        straggler::verdict(&trace, straggler.as_ref()),
        format!("Wrote {}", output.display()),
    ]);
    Ok(lines.join("\n"))
}
