//! The benchmarks' published results: all rows in `benches/results.csv`, and some in the manual.

use std::fs;

use crate::Result;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/results.csv");
const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");

pub const HEAD: [&str; 9] =
    ["case", "link", "Rankwire", "figure", "against", "ratio", "target", "runs", "result"];
/// The first columns, which tell a row from all others.
pub const KEY: usize = 3;
/// The columns that the manual shows.
const SHOWN: usize = 6;

pub type Cells = Vec<String>;

/// The machine, in a few words.
pub fn machine(cores: usize) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cpu = model.map_or(std::env::consts::ARCH, |(_, name)| name);
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    Ok(format!("{cores} cores of {cpu}, Linux {}", kernel.split('-').next().unwrap_or_default()))
}

/// Markdown whose columns line up, so that it also reads well in a terminal.
pub fn markdown(rows: &[Cells]) -> String {
    let head = Vec::from_iter(HEAD.map(String::from));
    let width = |column: usize| {
        rows.iter().chain([&head]).map(|cells| cells[column].len()).max().unwrap_or(0)
    };
    let widths = Vec::from_iter((0..HEAD.len()).map(width));
    let rule = Vec::from_iter(widths.iter().map(|&width| "-".repeat(width)));
    let line = |cells: &Cells| {
        let padded =
            Vec::from_iter(cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")));
        format!("| {} |\n", padded.join(" | "))
    };
    [&head, &rule].into_iter().chain(rows).map(line).collect()
}

/// Replaces these rows in the data file and in the manual, and keeps the others.
pub fn publish(measured: &[Cells], setting: &str) -> Result<()> {
    let mut rows = Vec::new();
    if fs::exists(DATA)? {
        rows = csv::Reader::from_path(DATA)?.deserialize().collect::<csv::Result<Vec<Cells>>>()?;
    }
    for cells in measured {
        let new = [cells.clone(), vec![setting.to_owned()]].concat();
        match rows.iter_mut().find(|old| old[..KEY] == new[..KEY]) {
            Some(old) => *old = new,
            None => rows.push(new),
        }
    }
    let mut data = csv::Writer::from_path(DATA)?;
    data.write_record(HEAD.iter().chain(&["measured on"]))?;
    rows.iter().try_for_each(|cells| data.write_record(cells))?;
    data.flush()?;
    Ok(fs::write(PAGE, refresh(&fs::read_to_string(PAGE)?, &rows))?)
}

/// Rewrites each line of a page's tables that starts with a row's key.
pub fn refresh(page: &str, rows: &[Cells]) -> String {
    let line_of = |cells: &[String]| format!("| {} |", cells.join(" | "));
    let refreshed = |line: &str| {
        let row = rows.iter().find(|cells| line.starts_with(&line_of(&cells[..KEY])));
        row.map_or(line.into(), |cells| line_of(&cells[..SHOWN])) + "\n"
    };
    page.lines().map(refreshed).collect()
}
