//! Distributed arrays in `.npy` files, in real processes.

mod arrays;
mod failures;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rankwire::{Communicator, Error, ErrorKind, Result};

/// The calling test's folder, which its ranks share and which outlasts them.
fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("files").join(name)
}

/// The same, emptied.
fn empty_folder(world: &Communicator, name: &str) -> Result<PathBuf> {
    if world.rank() == 0 {
        let _ = fs::remove_dir_all(folder(name));
        fs::create_dir_all(folder(name)).unwrap();
    }
    world.barrier().wait()?;
    Ok(folder(name))
}

/// A rank's block, where `grid` says how many ranks share each axis.
fn block(rank: usize, shape: &[usize], grid: &[usize]) -> Vec<Range<usize>> {
    let range = |axis: usize| {
        let (parts, len) = (grid[axis], shape[axis]);
        let part = rank / grid[axis + 1..].iter().product::<usize>() % parts;
        len * part / parts..len * (part + 1) / parts
    };
    (0..shape.len()).map(range).collect()
}

/// A block of the array in which each element is its own index.
fn indices(shape: &[usize], block: &[Range<usize>]) -> Vec<u64> {
    shape.iter().zip(block).fold(vec![0], |outer, (&len, range)| {
        let row = |first: u64| range.clone().map(move |at| first * len as u64 + at as u64);
        outer.into_iter().flat_map(row).collect()
    })
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{:?}: {error}",
        error.kind()
    );
    error
}
