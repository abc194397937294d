//! Preloaded into a command whose MPI can't be told from its file: a script, or Python.
//!
//! The folder `aliases` beside this library has an empty library under each name that an MPI has,
//! which needs Rankwire's library for that interface. The loader takes an object that is loaded
//! already for any later mention of its name, so an alias wins over an rpath. They can't all be
//! preloaded, since every interface has its own `MPI_Send`. So, in each process:
//!
//! - If an rpath gave it another MPI, it starts again with the aliases for that one preloaded.
//! - Otherwise all aliases are opened with their symbols hidden, for what it may load later.
#![cfg(target_os = "linux")]

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_mpi_translation::loader::{Loaded, loaded_files, own_folder};

const PRELOAD: &str = "LD_PRELOAD";
/// What `LD_PRELOAD` was before a restart. The process's children may need another interface.
const SAVED: &str = "LD_PRELOAD_BEFORE_RANKWIRE";

#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        let Some(saved) = env::var_os(SAVED) else { return offer_libraries() };
        // SAFETY: the program has not started, so no thread of its own reads the environment.
        unsafe {
            env::set_var(PRELOAD, saved);
            env::remove_var(SAVED);
        }
    }
    on_load
};

fn offer_libraries() {
    let folder = own_folder();
    let aliases = folder.join("aliases");
    let is_ours = |file: &Path| file.canonicalize().is_ok_and(|it| it.starts_with(&folder));
    let with_alias = |file: PathBuf| {
        let name =
            file.file_name().filter(|name| name.as_encoded_bytes().starts_with(b"libmpi"))?;
        Some((aliases.join(name), file)).filter(|(alias, _)| alias.exists())
    };
    let loaded = Vec::from_iter(loaded_files().into_iter().filter_map(with_alias));
    if loaded.iter().any(|(_, file)| !is_ours(file)) {
        let error = restart(loaded.iter().map(|(alias, _)| alias));
        eprintln!("rankwire: could not start the program again with its MPI library: {error}");
        std::process::exit(127);
    }
    if loaded.is_empty() {
        for alias in aliases.read_dir().into_iter().flatten().flatten() {
            if let Err(error) = Loaded::open(&alias.path()) {
                eprintln!("rankwire: {error}");
            }
        }
    }
}

fn restart<'a>(aliases: impl Iterator<Item = &'a PathBuf>) -> std::io::Error {
    let saved = env::var_os(PRELOAD).unwrap_or_default();
    let mut preload = saved.clone();
    for alias in aliases {
        preload.extend([":".as_ref(), alias.as_os_str()]);
    }
    let mut arguments = env::args_os();
    env::current_exe().map_or_else(
        |error| error,
        |program| {
            let mut command = Command::new(program);
            command.arg0(arguments.next().unwrap_or_default()).args(arguments);
            command.env(PRELOAD, preload).env(SAVED, saved).exec()
        },
    )
}
