//! Building and starting MPI programs.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, thread};

use rankwire_test_support::workloads::install_from_conda;
use rankwire_test_support::{installed, skip};

pub const LAYOUTS: [(usize, &str); 7] =
    [(2, "shm"), (2, "tcp"), (2, "udp"), (3, "tcp"), (4, "shm"), (4, "tcp"), (4, "udp")];

/// In seconds, for any one command.
const DEADLINE: &str = "120";

/// The command and the library that cargo has just built, laid out as an installation.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let (prefix, test) = (scratch("prefix"), env::current_exe().unwrap());
    let command = test.with_file_name("../rankwire");
    assert!(command.exists(), "{command:?} is missing: run `cargo test --workspace`");
    let mut lay_out = limited(concat!(env!("CARGO_MANIFEST_DIR"), "/lay-out"));
    output(lay_out.arg(command).arg(test.with_file_name("")).arg(&prefix));
    prefix
});

/// An empty folder.
pub fn scratch(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpi").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A command with a deadline.
pub fn limited(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", DEADLINE]).arg(program.as_ref()).stdin(Stdio::null());
    // Cargo's path holds the build folder, where the launcher may have left a link under MPICH's name.
    command.env_remove("LD_LIBRARY_PATH");
    command
}

/// Lacks only the program.
pub fn rankwire(ranks: usize, transport: &str) -> Command {
    let mut command = limited(PREFIX.join("bin/rankwire"));
    command.args(["run", "--mpi", "--transport", transport, "-n", &ranks.to_string()]);
    command
}

/// Lacks only the program.
pub fn mpich(ranks: usize) -> Command {
    let mut command = limited("mpiexec.mpich");
    command.args(["-localhost", "127.0.0.1", "-n", &ranks.to_string()]).env("UCX_TLS", "sm,self");
    command
}

/// The exit code, the output and the error output. Files, since a stray child could hold a pipe open.
pub fn outcome(command: &mut Command) -> (Option<i32>, String, String) {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let status = command.status().unwrap();
    let [output, errors] = files.map(|mut file: File| {
        file.rewind().unwrap();
        io::read_to_string(file).unwrap()
    });
    (status.code(), output, errors)
}

/// The output of a command that must succeed.
pub fn output(command: &mut Command) -> String {
    let (code, output, errors) = outcome(command);
    assert_eq!(code, Some(0), "{command:?}\n{output}\n{errors}");
    output
}

/// Builds a file under `tests` with MPICH's compiler, if that is installed.
pub fn compile(source: &str, flags: &[&str]) -> Option<PathBuf> {
    compile_with("mpicc.mpich", source, flags)
}

/// Builds a file under `tests`, in a folder of this test's own that the next build empties.
pub fn compile_with(compiler: &str, source: &str, flags: &[&str]) -> Option<PathBuf> {
    (Path::new(compiler).exists() || installed(compiler)).then(|| {
        let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
        let folder = scratch(&thread::current().name().unwrap().replace(':', "_"));
        let mut compiler = limited(compiler);
        compiler.current_dir(&folder).arg("-I").arg(tests.join("programs")).arg(tests.join(source));
        output(compiler.args(["-o", "program", "-Wall", "-pthread", "-lm"]).args(flags));
        folder.join("program")
    })
}

/// Lacks only the program.
pub fn open_mpi(ranks: usize) -> Command {
    let mut command = limited("mpirun.openmpi");
    command.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
    command.env("OMPI_MCA_btl", "self,vader").env("OMPI_MCA_oob_tcp_if_include", "lo");
    command
}

/// A virtual environment with these packages, which is kept for later runs.
pub fn python(packages: &[&str]) -> Option<PathBuf> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _alone = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("python").join(packages.join("+"));
    let mark = folder.join("installed");
    if !mark.exists() {
        if !installed("python3") {
            return None;
        }
        let mut venv = limited("python3");
        let mut pip = limited(folder.join("bin/pip"));
        pip.args(["install", "--quiet", "--no-compile", "--only-binary=:all:"]).args(packages);
        for step in [venv.args(["-m", "venv"]).arg(&folder), &mut pip] {
            if let (None | Some(1..), _, errors) = outcome(step) {
                skip(&format!("{packages:?} from PyPI: {errors}"));
                return None;
            }
        }
        File::create(mark).unwrap();
    }
    Some(folder)
}

/// conda-forge's MPICH 5, which has the standard interface too.
pub fn mpich_5() -> Option<PathBuf> {
    let install = || install_from_conda(env!("CARGO_TARGET_TMPDIR").as_ref(), &["mpich=5"]);
    installed("micromamba").then(|| install().unwrap())
}

/// The dynamic symbols of a binary that have MPI in their names.
pub fn symbols(binary: &Path, which: &str) -> Vec<String> {
    let text = output(limited("nm").args(["--dynamic", "--just-symbols", which]).arg(binary));
    text.lines()
        .filter(|name| name.starts_with("MPI") || name.starts_with("PMPI"))
        .map(Into::into)
        .collect()
}

/// The functions that are only stubs.
pub fn stubs() -> Vec<&'static str> {
    let list = include_str!(concat!(env!("OUT_DIR"), "/stubs.rs"));
    list.split(['(', ' ', ')']).filter(|name| name.starts_with("MPI")).collect()
}

/// Every MPI function that the binary imports is there, and is no stub.
pub fn assert_implements_imports_of(binary: impl AsRef<Path>) {
    let exported = symbols(&PREFIX.join("lib/rankwire/librankwire_mpi.so"), "--defined-only");
    let (mut imports, stubs) = (symbols(binary.as_ref(), "--undefined-only"), stubs());
    assert!(!imports.is_empty(), "{:?} does not use MPI", binary.as_ref());
    imports
        .retain(|name| !exported.contains(name) || stubs.contains(&name.trim_start_matches('P')));
    assert!(imports.is_empty(), "{:?} needs {imports:?}", binary.as_ref());
}

/// The library that MPICH's compiler links to.
pub fn debian_mpich() -> Option<PathBuf> {
    let ask = || output(limited("mpicc.mpich").arg("-print-file-name=libmpich.so.12"));
    installed("mpicc.mpich").then(|| ask().trim().into())
}
