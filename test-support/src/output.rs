//! Running a command whose failure is an error, as the benchmarks need, and not a panic.

use std::process::Command;

/// An error of any type, since all are only printed.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs a command that must succeed, and gives what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let [out, errors] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    if !output.status.success() {
        return Err(format!("{command:?}: {}\n{out}{errors}", output.status).into());
    }
    Ok(out)
}
