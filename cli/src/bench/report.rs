//! What rank 0 shows: a progress bar on stderr, then a table; or a line of JSON for each measurement.

use std::io::{Write, stdout};

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;

use super::comm::Comm;
use super::measure::{Plan, Samples};
use super::{Result, name_of};

/// The figures of one measurement. Each name ends in its unit.
#[derive(Default)]
pub struct Record(Vec<(&'static str, f64)>);

impl Record {
    pub fn of(samples: &Samples) -> Record {
        Record::default()
            .with("samples", samples.count() as f64)
            .with("p50_us", samples.quantile(0.5) * 1e6)
            .with("p99_us", samples.quantile(0.99) * 1e6)
            .with("max_us", samples.quantile(1.0) * 1e6)
            .with("mean_us", samples.mean() * 1e6)
    }

    pub fn with(mut self, name: &'static str, value: f64) -> Record {
        self.0.push((name, value));
        self
    }
}

pub struct Printer {
    case: String,
    ranks: usize,
    output: Output,
    progress: ProgressBar,
}

enum Output {
    Nothing,
    Json,
    Table { title: String, head: String, rows: String },
}

impl Printer {
    pub fn new(case: String, comm: &Comm, json: bool) -> Printer {
        let style = ProgressStyle::with_template("{bar:24} {percent:>3}% {msg}")
            .expect("the template is valid");
        let progress = ProgressBar::hidden().with_style(style);
        progress.set_length(100);
        let output = match (comm.rank, json) {
            (0, true) => Output::Json,
            (0, false) => {
                // A rank's stderr is a pipe to the launcher, where a bar would hide itself by default.
                progress.set_draw_target(ProgressDrawTarget::term_like_with_hz(
                    Box::new(Term::buffered_stderr()),
                    5,
                ));
                let last = comm.ranks - 1;
                let ranks = match last {
                    0 => "1 rank".to_owned(),
                    _ => format!(
                        "{} ranks, {} from the first to the last",
                        comm.ranks,
                        comm.world.transport(last)
                    ),
                };
                let title = format!("{case}: {} API, {ranks}", name_of(comm.api));
                Output::Table { title, head: String::new(), rows: String::new() }
            }
            _ => Output::Nothing,
        };
        Printer { case, ranks: comm.ranks, output, progress }
    }

    pub fn progress(&self) -> ProgressBar {
        self.progress.clone()
    }

    pub fn begin(&self, plan: &Plan, index: usize, count: usize) {
        self.progress.set_position(0);
        self.progress.set_message(format!(
            "{} {}, {} of {count}",
            self.case,
            label(plan),
            index + 1
        ));
    }

    pub fn add(&mut self, plan: &Plan, record: Record) -> Result<()> {
        match &mut self.output {
            Output::Nothing => {}
            Output::Json => {
                let mut line = json!({ "case": self.case, "size": plan.size, "ranks": self.ranks });
                if let Some(collective) = plan.of {
                    line["of"] = name_of(collective).into();
                }
                for (name, value) in record.0 {
                    line[name] =
                        if name == "samples" { (value as u64).into() } else { value.into() };
                }
                writeln!(stdout(), "{line}")?;
            }
            Output::Table { head, rows, .. } => {
                let first = if plan.of.is_some() { 19 } else { 9 };
                *head = format!("{:>first$}", "size");
                *rows += &format!("\n{:>first$}", label(plan));
                for (name, value) in record.0 {
                    let width = name.len().max(9);
                    let decimals = if name == "samples" || value >= 1000.0 { 0 } else { 2 };
                    *head += &format!("  {name:>width$}");
                    *rows += &format!("  {value:>width$.decimals$}");
                }
            }
        }
        Ok(())
    }

    /// The table comes last, since the launcher cannot keep a rank's stdout in step with the bar on its stderr.
    pub fn finish(self) -> Result<()> {
        if let Output::Table { title, head, rows } = self.output {
            self.progress.finish();
            eprintln!();
            writeln!(stdout(), "{title}\n{head}{rows}")?;
        }
        Ok(())
    }
}

fn label(plan: &Plan) -> String {
    match plan.of {
        Some(collective) => format!("{} {:>9}", name_of(collective), plan.size),
        None => plan.size.to_string(),
    }
}
