//! The stand-in for libibverbs. `verbs/stand_in.c` says what it does.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, process};

use tempfile::TempDir;

const LIBRARY: &str = "libibverbs.so.1";

/// The devices of some processes, and the record of their calls.
pub struct Fabric {
    folder: PathBuf,
    _owned: Option<TempDir>,
}

/// A line of that record.
#[derive(Debug)]
pub struct Call {
    pub device: String,
    pub thread: String,
    pub numbers: [usize; 2],
}

fn library(scratch: &str) -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        // Another test's process may have the old one open.
        let [new, built] =
            [&process::id().to_string(), LIBRARY].map(|name| Path::new(scratch).join(name));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/verbs/stand_in.c");
        let warnings = ["-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"];
        let flags =
            ["-shared", "-fPIC", "-pthread", &format!("-Wl,-soname,{LIBRARY}"), source, "-o"];
        assert!(
            Command::new("cc").args(warnings).args(flags).arg(&new).status().unwrap().success()
        );
        fs::rename(new, &built).unwrap();
        built
    })
}

impl Fabric {
    /// Each device is `HOST NAME MODEL ADDRESS`. The library is built under `scratch`.
    pub fn new(scratch: &str, devices: &[impl AsRef<str>]) -> Self {
        let owned = tempfile::tempdir_in(scratch).unwrap();
        let fabric = Self { folder: owned.path().into(), _owned: Some(owned) };
        fs::copy(library(scratch), fabric.library()).unwrap();
        fabric.write("devices", &Vec::from_iter(devices.iter().map(AsRef::as_ref)).join("\n"));
        fabric
    }

    /// The one that this process was started on.
    pub fn inherited() -> Option<Self> {
        let folder = PathBuf::from(env::var_os("LD_LIBRARY_PATH")?);
        folder.join("devices").exists().then_some(Self { folder, _owned: None })
    }

    /// For `LD_LIBRARY_PATH`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn library(&self) -> PathBuf {
        self.folder.join(LIBRARY)
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.folder.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn set(&self, switch: &str) {
        self.write(switch, "");
    }

    pub fn clear(&self, switch: &str) {
        fs::remove_file(self.folder.join(switch)).unwrap();
    }

    /// The calls of one kind so far, by all processes.
    pub fn calls(&self, kind: &str) -> Vec<Call> {
        let parse = |line: &str| {
            let words: Vec<_> = line.strip_suffix('\n')?.split(' ').collect();
            let [device, call, thread, one, other] = words[..] else { panic!("{line}") };
            let numbers = [one, other].map(|number| number.parse().unwrap());
            (call == kind).then(|| Call { device: device.into(), thread: thread.into(), numbers })
        };
        let record = fs::read_to_string(self.folder.join("calls")).unwrap_or_default();
        record.split_inclusive('\n').filter_map(parse).collect()
    }
}
