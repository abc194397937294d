//! `trace.json`: an array in Chrome's trace event format, with one event on each line.
//!
//! Each flush closes the array, so the file can be opened while the job runs, and after the launcher
//! is killed. `docs/observing.md` describes the events.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

use serde_json::json;

/// Raised when an older `rankwire report` would misread the file. New events and fields don't.
const FORMAT: u32 = 1;
const END: &str = "]\n";

pub(super) struct TraceFile(BufWriter<File>);

impl TraceFile {
    /// Never replaces an earlier trace.
    pub fn create(directory: &Path, ranks: usize, program: &str) -> io::Result<Self> {
        let path = directory.join("trace.json");
        let file = fs::create_dir_all(directory).and_then(|()| File::create_new(&path));
        let mut file = BufWriter::new(file.map_err(|error| {
            io::Error::other(match path.exists() {
                true => {
                    format!("{path:?} holds an earlier trace; remove it or choose another folder")
                }
                false => format!("cannot create the trace {path:?}: {error}"),
            })
        })?);
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let args =
            json!({ "format": FORMAT, "ranks": ranks, "program": program, "started": started });
        writeln!(file, r#"[{{"name":"rankwire_trace","ph":"M","args":{args}}}"#)?;
        Ok(Self(file))
    }

    /// `fields` are those of a JSON object, without its braces.
    pub fn event(&mut self, fields: impl Display) -> io::Result<()> {
        writeln!(self.0, ",{{{fields}}}")
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.write_all(END.as_bytes())?;
        self.0.seek(SeekFrom::Current(-(END.len() as i64))).map(drop)
    }
}
