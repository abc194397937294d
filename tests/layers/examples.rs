//! Small crates, which show what the rules catch and what they allow.

use std::fs;

use crate::rules::Rules;

/// The first line of each violation.
fn violations(rules: &Rules, files: &[(&str, &str)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let found = rules.violations(folder.path());
    found.iter().map(|text| text.lines().next().unwrap().into()).collect()
}

/// A crate in which `low` holds this code.
fn with_low(low: &str) -> Vec<String> {
    let root = "mod low; mod beside; mod high;
        pub use high::Tall as Renamed; pub use std::vec::Vec as Foreign;
        mod prelude { pub use crate::high::{Tall, inner::work}; }";
    let files = [
        ("lib.rs", root),
        ("low.rs", low),
        ("beside.rs", "pub struct Level;"),
        ("high/mod.rs", "pub mod inner; pub struct Tall; define!(Made);"),
        ("high/inner.rs", "pub fn work() {}"),
    ];
    let rows: &[&[&str]] = &[&["low", "beside"], &["high"], &["prelude"]];
    violations(&Rules { rows, ..Rules::default() }, &files)
}

#[test]
fn an_upward_import_is_caught_however_it_is_written() {
    for low in [
        "use crate::high::Tall;",
        "use super::{high::{self as up}};",
        "use crate::high::*;",
        "use crate::high::Made;",
        "use crate::Renamed;",
        "use crate as root; struct S(root::Renamed);",
        "use crate::prelude::*; struct S { field: Tall }",
        "use crate::prelude::*; fn f() { for _ in 0..work() {} }",
        "use super::*; fn f(_: &Renamed) {}",
        "fn f() { crate::high::inner::work() }",
        "fn f() { use crate::{Foreign, high::Tall}; }",
        "fn f() { println!(\"{:?}\", super::high::Tall) }",
        "macro_rules! m { () => { $crate::high::Tall } }",
        "mod deep { fn f(_: super::super::high::Tall) {} }",
        "#[cfg(not(test))] use crate::high::Tall;",
    ] {
        assert_eq!(with_low(low), ["not downward: low -> high"], "{low}");
    }
    assert_eq!(with_low("use crate::beside::Level;"), ["not downward: low -> beside"]);
}

#[test]
fn what_only_looks_like_an_upward_import_is_allowed() {
    for low in [
        "use crate::Foreign;",
        "use other::high::Tall;",
        "use crate::prelude::*; struct Tall; fn f(work: Tall) { work.work() }",
        "/// See [`crate::high::Tall`].\nconst TEXT: &str = \"crate::high::Tall\";",
        "#[cfg(test)] mod tests { use crate::high::Tall; }",
    ] {
        assert_eq!(with_low(low), [""; 0], "{low}");
    }
}

#[test]
fn a_circle_is_caught_at_any_depth() {
    let circles = |third: &str| {
        let files = [
            ("lib.rs", "mod outer;"),
            ("outer.rs", "mod a; mod b; mod c; use a::A as Hidden; struct Shared;"),
            ("outer/a.rs", "pub struct A(super::b::inner::B);"),
            ("outer/b.rs", "pub mod inner { pub struct B(crate::outer::c::C); }"),
            ("outer/c.rs", third),
        ];
        violations(&Rules::default(), &files)
    };
    assert_eq!(circles("pub struct C(Box<super::Hidden>);"), ["circle: a -> b -> c -> a"]);
    assert_eq!(circles("pub struct C(super::Shared);"), [""; 0]);
}

#[test]
fn rows_and_exceptions_must_match_the_crate() {
    let root = "mod a { use crate::b; } mod b { use crate::a; } mod c {}";
    let rules = Rules { rows: &[&["a"], &["b", "d"]], exceptions: &[("a", "b"), ("a", "c")] };
    assert_eq!(
        violations(&rules, &[("lib.rs", root)]),
        ["needless exception: a -> c", "in no row: c", "no such module: d"]
    );
}
