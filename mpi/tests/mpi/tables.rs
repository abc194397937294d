//! The tables of constants and functions, against the installed MPIs' headers and libraries.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use rankwire_mpi_table::{Constant, Style, families, prototypes};
use rankwire_test_support::installed;

use crate::support::{PREFIX, compile_with, limited, mpich_5, output, scratch};

/// Those that both have of a status's fields, and where.
const STATUS: [(&str, i64); 4] = [
    ("offsetof(MPI_Status, MPI_SOURCE)", 0),
    ("offsetof(MPI_Status, MPI_TAG)", 4),
    ("offsetof(MPI_Status, MPI_ERROR)", 8),
    ("MPI_STATUS_IGNORE", 0),
];

fn constants() -> impl Iterator<Item = Constant> {
    families().into_iter().flat_map(|family| family.constants)
}

/// Compares C expressions with their expected values, but for constants that are newer than the
/// header. Returns how many it compared.
fn compare(compiler: &str, flags: &[&str], expected: Vec<(String, String)>, after: &str) -> usize {
    let file = scratch(&format!("table-{}", compiler.replace('/', "_"))).join("table.c");
    let head = "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n";
    fs::write(&file, head).unwrap();
    let header = output(limited(compiler).args(flags).args(["-E", "-dD"]).arg(&file));
    let words = Vec::from_iter(header.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let (mut source, mut count) = (format!("{head}{after}int main(void) {{\n"), 0);
    for (name, value) in expected.iter().filter(|it| it.0.contains('(') || words.contains(&&*it.0))
    {
        writeln!(source, r#"if ((long)({name}) != (long)({value})) puts("{name}");"#).unwrap();
        count += 1;
    }
    fs::write(&file, source + "return 0;\n}\n").unwrap();
    let program = compile_with(compiler, file.to_str().unwrap(), flags).unwrap();
    assert_eq!(output(&mut limited(program)), "", "these differ from {compiler}'s");
    count
}

fn numbers(pairs: impl IntoIterator<Item = (&'static str, i64)>) -> Vec<(String, String)> {
    pairs.into_iter().map(|(name, value)| (name.into(), value.to_string())).collect()
}

fn of_mpich() -> Vec<(String, String)> {
    numbers(constants().filter_map(|it| Some((it.name, it.mpich?))))
}

fn of_the_standard() -> Vec<(String, String)> {
    let constants = constants().filter_map(|it| Some((it.name, it.standard?)));
    numbers(constants.chain(STATUS).chain([("sizeof(MPI_Status)", 32)]))
}

#[test]
fn mpichs_column_is_its_header() {
    if installed("mpicc.mpich") {
        // MPICH 4.0 has no Fortran types of these sizes, and gives them the null handle.
        let mut expected = of_mpich();
        expected.retain(|it| !["MPI_INTEGER16", "MPI_REAL2", "MPI_COMPLEX4"].contains(&&*it.0));
        assert!(compare("mpicc.mpich", &[], expected, "") > 240);
    }
}

#[test]
fn our_own_header_has_the_standards_column() {
    let (compiler, expected) = (PREFIX.join("bin/mpicc.rankwire"), of_the_standard());
    let flags = ["-std=c89", "-pedantic-errors", "-Wno-long-long"];
    assert_eq!(compare(compiler.to_str().unwrap(), &flags, expected.clone(), ""), expected.len());
}

/// A prototype that differs from the header's is an error.
#[test]
#[ignore = "it installs MPICH 5 from conda-forge"]
fn the_tables_are_those_of_mpich_5_in_both_its_interfaces() {
    let Some(prefix) = mpich_5() else { return };
    for (compiler, expected, after) in
        [("bin/mpicc", of_mpich(), ""), ("bin/mpicc_abi", of_the_standard(), &*prototypes())]
    {
        let (compiler, count) = (prefix.join(compiler), expected.len());
        // All but `OMPI_COMM_TYPE_HOST`.
        assert!(compare(compiler.to_str().unwrap(), &["-cc=cc"], expected, after) >= count - 1);
    }
}

/// The symbols that a library defines, with their sizes.
fn sizes(library: &Path) -> HashMap<String, usize> {
    let flags = ["--dynamic", "--defined-only", "--portability", "--radix=d"];
    let listing = output(limited("nm").args(flags).arg(library));
    let rows = listing.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.map(|row| (row[0].into(), row.get(3).map_or(0, |size| size.parse().unwrap()))).collect()
}

fn of_open_mpi(name: &str) -> HashMap<String, usize> {
    sizes(output(limited("cc").arg(format!("-print-file-name={name}"))).trim().as_ref())
}

#[test]
fn open_mpis_columns_are_its_headers_for_c_and_fortran() {
    if !installed("mpicc.openmpi") {
        return;
    }
    let (handles, others): (Vec<_>, Vec<_>) = constants().partition(|it| it.object.is_some());
    let layouts = [
        ("sizeof(MPI_Status)", 24),
        ("offsetof(MPI_Status, _cancelled)", 12),
        ("offsetof(MPI_Status, _ucount)", 16),
    ];
    let others = others.iter().filter_map(|it| Some((it.name, it.open_mpi?)));
    let mut expected = numbers(others.chain(STATUS).chain(layouts));
    // MPI 3 removed the bounds, and the header refuses them.
    let kept = handles.iter().filter(|it| !["MPI_LB", "MPI_UB"].contains(&it.name));
    expected.extend(kept.map(|it| (it.name.into(), format!("&{}", it.object.unwrap()))));
    assert!(compare("mpicc.openmpi", &[], expected, "") > 230);

    let folders = output(limited("mpicc.openmpi").arg("--showme:incdirs"));
    let folder = Path::new(folders.split_whitespace().next().unwrap());
    let files = ["mpif-handles.h", "mpif-io-handles.h"];
    let fortran = files.map(|file| fs::read_to_string(folder.join(file)).unwrap()).concat();
    let known =
        Vec::from_iter(handles.iter().filter(|it| fortran.contains(&format!("({}=", it.name))));
    assert!(known.len() > 90);
    for Constant { name, open_mpi, .. } in known {
        assert!(fortran.contains(&format!("({name}={})", open_mpi.unwrap())), "{name}");
    }
}

#[test]
fn every_symbol_of_open_mpis_interface_links_and_has_its_size() {
    if !installed("mpicc.openmpi") {
        return;
    }
    let ours = sizes(&PREFIX.join("lib/rankwire/libmpi.so.40"));
    let mut theirs = of_open_mpi("libmpi.so.40");
    for family in families().iter().filter(|it| matches!(it.style, Style::Handles(_))) {
        for object in family.constants.iter().filter_map(|it| it.object) {
            assert!(theirs.get(object).is_none_or(|size| *size == ours[object]), "{object}");
        }
    }
    theirs.extend(of_open_mpi("libmpi_mpifh.so.40"));
    let is_public = |name: &str| {
        let name = name.trim_start_matches(['P', 'p']);
        let is_c = ["MPI_", "MPIX_"].iter().any(|it| name.starts_with(it))
            && name.contains(char::is_lowercase);
        // Of Fortran's several spellings, only gfortran's is offered.
        let is_fortran = name.starts_with("mpi") && name.ends_with('_') && !name.ends_with("__");
        (is_c && !name.ends_with("_f") && !name.ends_with("_f08"))
            || (is_fortran && !name.ends_with("_f90_"))
    };
    let missing =
        Vec::from_iter(theirs.keys().filter(|it| is_public(it) && !ours.contains_key(*it)));
    assert!(missing.is_empty(), "{missing:?}");
}
