//! The stand-in for CUDA's driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, fs, process};

/// Builds it under `scratch`, and returns the folder for `LD_LIBRARY_PATH`. The ranks of a test find it built.
pub fn stand_in(scratch: &str) -> PathBuf {
    static IS_BUILT: Mutex<bool> = Mutex::new(false);
    let folder = Path::new(scratch).join("cuda-stand-in");
    let mut is_built = IS_BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !*is_built && env::var_os("LD_LIBRARY_PATH").is_none_or(|path| path != folder) {
        fs::create_dir_all(&folder).unwrap();
        // Another test's process may have the old one open.
        let new = folder.join(process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/stand_in.c");
        let flags =
            ["-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread", source, "-o"];
        assert!(Command::new("cc").args(flags).arg(&new).status().unwrap().success());
        fs::rename(new, folder.join("libcuda.so.1")).unwrap();
        *is_built = true;
    }
    folder
}
