//! The standard's hints on communicators and windows.
//!
//! Each is a promise by the program or a freedom for the library. Rankwire takes all and relies on
//! none, so it only keeps them to say which are in effect.

use std::sync::Mutex;

use crate::common::{KIND, with_common};
use crate::prelude::*;

/// A key, its default, and what makes a value canonical if it is valid.
type Known = (&'static str, &'static str, fn(&str) -> Option<String>);

const OF_COMMUNICATORS: &[Known] = &[
    ("mpi_assert_no_any_tag", "false", boolean),
    ("mpi_assert_no_any_source", "false", boolean),
    ("mpi_assert_exact_length", "false", boolean),
    ("mpi_assert_allow_overtaking", "false", boolean),
];

const OF_WINDOWS: &[Known] = &[
    ("no_locks", "false", boolean),
    ("accumulate_ordering", ORDERINGS, ordering),
    ("accumulate_ops", "same_op_no_op", |value| one_of(["same_op", "same_op_no_op"], value)),
    ("alloc_shared_noncontig", "false", boolean),
    ("same_size", "false", boolean),
    ("same_disp_unit", "false", boolean),
];

const ORDERINGS: &str = "rar,raw,war,waw";

fn one_of(choices: [&str; 2], value: &str) -> Option<String> {
    choices.contains(&value).then(|| value.into())
}

fn boolean(value: &str) -> Option<String> {
    one_of(["true", "false"], value)
}

fn ordering(value: &str) -> Option<String> {
    let kept = ORDERINGS.split(',').filter(|&known| value.split(',').any(|one| one == known));
    let kept = Vec::from_iter(kept).join(",");
    if kept.is_empty() { (value == "none").then(|| value.into()) } else { Some(kept) }
}

/// The hints that the program has set on one object.
#[derive(Default)]
pub struct Hints(Mutex<Vec<(&'static str, String)>>);

impl Hints {
    /// Takes what `info` has of the known hints, and keeps the others.
    pub fn update(&self, info: MPI_Info) -> Result {
        for &(key, _, canonical) in OF_COMMUNICATORS.iter().chain(OF_WINDOWS) {
            if let Some(value) = info::text(info, key)?.and_then(|value| canonical(&value)) {
                let mut hints = lock(&self.0);
                hints.retain(|hint| hint.0 != key);
                hints.push((key, value));
            }
        }
        Ok(())
    }
}

fn set(object: c_int, info: MPI_Info) -> Result {
    with_common(object, |common| common.hints.update(info))
}

fn get(object: c_int, used: Ptr<MPI_Info>) -> Result {
    let known = if object & KIND == MPI_WIN_NULL.0 { OF_WINDOWS } else { OF_COMMUNICATORS };
    with_common(object, |common| {
        let hints = lock(&common.hints.0);
        let in_effect = known.iter().map(|&(key, default, _)| {
            (key, hints.iter().find(|hint| hint.0 == key).map_or(default, |hint| &hint.1))
        });
        used.set(info::create(&in_effect.collect::<Vec<_>>())?)
    })
}

export!(
    fn MPI_Comm_set_info(comm: MPI_Comm, hints: MPI_Info) -> Result {
        set(comm.0, hints)
    }

    fn MPI_Win_set_info(win: MPI_Win, hints: MPI_Info) -> Result {
        set(win.0, hints)
    }

    fn MPI_Comm_get_info(comm: MPI_Comm, used: Ptr<MPI_Info>) -> Result {
        get(comm.0, used)
    }

    fn MPI_Win_get_info(win: MPI_Win, used: Ptr<MPI_Info>) -> Result {
        get(win.0, used)
    }
);
