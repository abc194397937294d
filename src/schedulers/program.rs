//! Which program a process runs, for telling apart jobs that have no key.
//!
//! It is the contents that count, so a copy is the same program and a rebuilt one is not. Arguments
//! don't count, since scripts give each rank its own, unless they tell an interpreter what to run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Executables that run a program which their arguments name. A version may follow the name.
const INTERPRETERS: &[&str] = &[
    "python", "pypy", "julia", "R", "perl", "ruby", "lua", "luajit", "node", "java", "octave",
    "tclsh", "dotnet", "ld",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Program {
    /// For messages only.
    pub name: String,
    pub digest: [u8; 32],
}

impl Program {
    pub fn own() -> Self {
        let executable = env::current_exe().unwrap_or_default();
        // The link still leads to the file that runs, after a build has replaced it.
        let contents =
            if cfg!(target_os = "linux") { "/proc/self/exe".as_ref() } else { &*executable };
        let (mut hasher, mut name) = (blake3::Hasher::new(), short(executable.as_os_str()));
        hasher.update(&digest(contents).unwrap_or(*blake3::hash(name.as_bytes()).as_bytes()));
        if is_interpreter(&name) {
            for word in script(&Vec::from_iter(env::args_os().skip(1))) {
                let text = || *blake3::hash(word.as_encoded_bytes()).as_bytes();
                hasher.update(&digest(word.as_ref()).unwrap_or_else(text));
                name = format!("{name} {}", short(word));
            }
        }
        Self { name: crate::control::wire::clip(name), digest: hasher.finalize().into() }
    }
}

fn short(path: &OsStr) -> String {
    Path::new(path).file_name().unwrap_or(path).to_string_lossy().into_owned()
}

/// Only of a plain file, since reading a pipe would take its contents from the program.
fn digest(path: &Path) -> Option<[u8; 32]> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    Some(blake3::Hasher::new().update_reader(file).ok()?.finalize().into())
}

fn is_interpreter(name: &str) -> bool {
    let stem = name.split(|letter: char| !letter.is_ascii_alphabetic() && letter != '_').next();
    stem.is_some_and(|stem| INTERPRETERS.contains(&stem))
}

/// An interpreter's arguments up to the first file. With none, as in `-m module` or `-c code`, up to
/// the first that is no option.
fn script(arguments: &[OsString]) -> &[OsString] {
    let file = arguments.iter().position(|word| Path::new(word).is_file());
    let plain = || arguments.iter().position(|word| !word.as_encoded_bytes().starts_with(b"-"));
    file.or_else(plain).map_or(arguments, |last| &arguments[..=last])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreters_program_ends_where_its_own_arguments_begin() {
        let kept = |line: &str| script(&Vec::from_iter(line.split(' ').map(Into::into))).len();
        assert_eq!(kept("-X dev -m mpi4py Cargo.toml --rank 3 README.md"), 5);
        assert_eq!(kept("-u -m solver --rank 3"), 3);
        assert!(["python3.11", "R", "ld-linux-x86-64.so.2"].into_iter().all(is_interpreter));
        assert!(!["Relax", "node_solver", "ldpc"].into_iter().any(is_interpreter));
    }
}
