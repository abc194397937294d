//! Rewrites one suite's section of `docs/performance.md`. The prose around it stays, as do the rows and plots that were
//! not measured this time.

use std::fs;
use std::path::Path;

use crate::model::{Row, name_of};
use crate::programs::Programs;
use crate::results::Results;
use crate::suites::Suite;
use crate::table::{self, Cells};
use crate::{Result, plot};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");

/// The machine and the versions, in a sentence.
pub fn setting(programs: &Programs, awake: bool) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cpu = model.map_or(std::env::consts::ARCH, |(_, name)| name);
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let kernel = kernel.split('-').next().unwrap_or_default();
    let awake = if awake { ", kept awake" } else { "" };
    Ok(format!(
        "{} cores of {cpu}{awake}, Linux {kernel}; {}.",
        programs.cores.len(),
        programs.versions.join(", ")
    ))
}

/// `millis` is the length that every measurement was given, if any.
pub fn write(
    suite: Suite,
    measured: &[Cells],
    results: &Results,
    setting: &str,
    millis: Option<u32>,
) -> Result<()> {
    let path = Path::new(DOCS).join("performance.md");
    let page = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let (begin, end) =
        (format!("<!-- begin {} -->", name_of(suite)), format!("<!-- end {} -->", name_of(suite)));
    let missing = || format!("{} needs the lines {begin} and {end}", path.display());
    let (before, rest) = page.split_once(&begin).ok_or_else(missing)?;
    let (old, after) = rest.split_once(&end).ok_or_else(missing)?;

    let (whole, old) = (suite.table(), table::parse(old));
    let newest =
        |key: Cells| measured.iter().chain(&old).find(|cells| cells.starts_with(&key)).cloned();
    let rows = Vec::from_iter(whole.rows.iter().map(table::key).filter_map(newest));
    let mut section = format!("Measured on {setting}\n\n");
    fs::create_dir_all(Path::new(DOCS).join("plots"))?;
    for mut plot in whole.plots {
        let file = format!("plots/{}.svg", plot.file);
        let path = Path::new(DOCS).join(&file);
        let is_shown = |row: &&Row| plot.shows(&row.ours);
        if whole
            .rows
            .iter()
            .filter(is_shown)
            .all(|row| measured.iter().any(|cells| cells.starts_with(&table::key(row))))
        {
            plot.figure.job.millis = millis.unwrap_or(plot.figure.job.millis);
            plot::draw(&plot, results, &path)?;
        }
        if path.exists() {
            section += &format!("![{}]({file})\n", plot.title);
        }
    }
    Ok(fs::write(
        &path,
        format!("{before}{begin}\n{section}\n{}{end}{after}", table::markdown(&rows)),
    )?)
}
