//! File staging: copying the agent and the programs to a host with no shared disk.
//!
//! They travel on the remote shell's input, ahead of the orders. The shell on the other side stores
//! them in a private directory, runs the agent, and removes the directory when that ends.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::Job;
use crate::system::variables;

/// One line with no `!`, so that it survives being quoted for any login shell. `dd` is the one
/// common tool that reads no byte beyond its count.
const UNPACK: &str = concat!(
    r#"d=$(mktemp -d "${1:-${TMPDIR:-/tmp}}/rankwire.XXXXXXXX") || exit; "#,
    r#"trap 'rm -rf "$d"' EXIT; trap exit HUP INT TERM PIPE; "#,
    r#"take() { dd of="$1" count="$2" bs=1048576 iflag=fullblock,count_bytes status=none "#,
    r#"&& chmod 700 "$1"; }; "#,
    r#"take "$d/agent" "$2" || exit; export "$3=$d"; n=$4; i=0; shift 4; "#,
    r#"while [ $i -lt $n ]; do mkdir "$d/$i" && take "$d/$i/$2" "$1" || exit; "#,
    r#"shift 2; i=$((i + 1)); done; "$d/agent" "$@""#,
);

/// The open files, so that every host gets the same ones even if they are rebuilt meanwhile.
pub(super) struct Staging {
    /// The agent and the programs, each with its length.
    files: Vec<(File, u64)>,
    /// What the remote shell runs in place of the agent.
    pub command: Vec<OsString>,
}

impl Staging {
    pub fn pack(job: &Job) -> io::Result<Self> {
        let given = |wanted: &str| {
            job.env.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone())
        };
        let (agent, arguments) = job.agent.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut files = vec![open(agent, env::var_os("PATH"))?];
        let mut command = Vec::from(["sh", "-c", UNPACK, "rankwire"].map(OsString::from));
        command.push(given("TMPDIR").unwrap_or_default());
        let numbers =
            [files[0].1.to_string(), variables::COPY.into(), job.programs.len().to_string()];
        command.extend(numbers.map(OsString::from));
        for program in &job.programs {
            let (file, length) =
                open(&program.located(), given("PATH").or_else(|| env::var_os("PATH")))?;
            command.push(length.to_string().into());
            command.push(Path::new(&program.path).file_name().unwrap_or_default().into());
            files.push((file, length));
        }
        command.extend_from_slice(arguments);
        Ok(Self { files, command })
    }

    pub fn send(&self, to: &mut impl Write) -> io::Result<()> {
        let mut space = vec![0; 1 << 16];
        for (file, length) in &self.files {
            for offset in (0..*length).step_by(space.len()) {
                let piece = &mut space[..(length - offset).min(1 << 16) as usize];
                file.read_exact_at(piece, offset)?;
                to.write_all(piece)?;
            }
        }
        Ok(())
    }
}

/// Opens the file that running `program` would run.
fn open(program: &OsStr, search_path: Option<OsString>) -> io::Result<(File, u64)> {
    let places: Vec<_> = if program.as_bytes().contains(&b'/') {
        vec![PathBuf::from(program)]
    } else {
        let folders = env::split_paths(search_path.as_deref().unwrap_or_default());
        folders.map(|folder| folder.join(program)).collect()
    };
    let runs = |path: &&PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let found = places.iter().find(runs).ok_or_else(|| io::Error::other("no such executable file"));
    (found.and_then(File::open))
        .and_then(|file| file.metadata().map(|it| (file, it.len())))
        .map_err(|error| io::Error::other(format!("cannot copy {program:?}: {error}")))
}
