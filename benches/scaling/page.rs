//! The tables, and this benchmark's section of `docs/applications.md`.

use std::fs;
use std::path::Path;

use crate::{Result, SIMULATED_RANKS, Study, plot};

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs");
const BEGIN: &str = "<!-- begin scaling -->";
const END: &str = "<!-- end scaling -->";
const PLOT: &str = "plots/scaling.svg";

pub fn measured_table(studies: &[Study]) -> String {
    let mut table = String::from(
        "| measured | one host | two hosts | speed-up | target | of computing alone | overlap off | its waiting / computing |\n\
         |---|---|---|---|---|---|---|---|\n",
    );
    for Study { case, measured, .. } in studies {
        let (alone, [on, off]) = (measured.alone.elapsed, measured.together);
        let target = case.target.map_or("none".into(), |target| {
            format!(
                "{target}x, {}",
                if alone / on.elapsed >= target { "met" } else { "**missed**" }
            )
        });
        table += &format!(
            "| `{}` | {:.2} ms | {:.2} ms | {:.2}x | {target} | {:.2}x | {:.2}x | {:.2} |\n",
            case.problem.command(),
            alone * 1e3,
            on.elapsed * 1e3,
            alone / on.elapsed,
            measured.alone.compute / on.compute,
            alone / off.elapsed,
            off.waiting / off.compute,
        );
    }
    table
}

pub fn simulated_table(studies: &[Study]) -> String {
    let mut table = format!(
        "| simulated speed-up | overlap |{} error in time at 2 |\n|---|---|{}---|\n",
        SIMULATED_RANKS.map(|ranks| format!(" {ranks} ranks |")).concat(),
        "---|".repeat(SIMULATED_RANKS.len()),
    );
    for Study { case, measured, simulated } in studies {
        for (mode, name) in ["on", "off"].into_iter().enumerate() {
            table += &format!("| `{}` | {name} |", case.problem.command());
            for (_, seconds) in simulated {
                table += &format!(" {:.2}x |", measured.alone.elapsed / seconds[mode]);
            }
            let error = simulated[0].1[mode] / measured.together[mode].elapsed - 1.0;
            table += &format!(" {:+.0}% |\n", 100.0 * error);
        }
    }
    table
}

pub fn write(studies: &[Study], repeats: u8, awake: bool) -> Result<()> {
    let path = Path::new(DOCS).join("applications.md");
    let page = fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let missing = || format!("{} needs the lines {BEGIN} and {END}", path.display());
    let (before, rest) = page.split_once(BEGIN).ok_or_else(missing)?;
    let (_, after) = rest.split_once(END).ok_or_else(missing)?;

    fs::create_dir_all(Path::new(DOCS).join("plots"))?;
    plot::draw(studies, &Path::new(DOCS).join(PLOT))?;
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let section = format!(
        "Measured on 2 cores of {}{}. Runs of each: {repeats}.\n\n![Strong scaling]({PLOT})\n\n{}\n{}",
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        if awake { ", kept awake" } else { "" },
        measured_table(studies),
        simulated_table(studies),
    );
    Ok(fs::write(&path, format!("{before}{BEGIN}\n{section}{END}{after}"))?)
}
