//! The standard's hints on communicators and windows.
//!
//! Each is a promise by the program or a freedom for the library. Rankwire takes all and relies on
//! none, so it only keeps them to say which are in effect.

use std::sync::Mutex;

use super::KIND;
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

    /// A new info object, with every hint that is known for this kind of object.
    pub fn in_effect(&self, object: c_int) -> Result<MPI_Info> {
        let known = if object & KIND == MPI_WIN_NULL.0 { OF_WINDOWS } else { OF_COMMUNICATORS };
        let hints = lock(&self.0);
        let in_effect = known.iter().map(|&(key, default, _)| {
            (key, hints.iter().find(|hint| hint.0 == key).map_or(default, |hint| &hint.1))
        });
        info::create(&in_effect.collect::<Vec<_>>())
    }
}
