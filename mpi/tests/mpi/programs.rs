//! Each C program in `tests/programs` says the same on Rankwire as on MPICH.

use std::collections::BTreeMap;

use crate::support::{compile, mpich, output, rankwire};

/// Each rank's lines in order, since those of different ranks may come in any.
pub fn by_rank(output: &str) -> Vec<&str> {
    let rank = |line: &&str| line.strip_prefix('[')?.split_once(']')?.0.parse::<usize>().ok();
    // MPICH's warnings go to the same stream.
    let mut lines: Vec<_> = output.lines().filter(|line| rank(line).is_some()).collect();
    lines.sort_by_key(rank);
    lines
}

fn compare(name: &str) {
    let Some(program) = compile(&format!("programs/{name}.c"), &[]) else { return };
    let mut expected = BTreeMap::new();
    for (ranks, transport) in (2..=4).flat_map(|n| ["shm", "tcp", "udp"].map(|it| (n, it))) {
        let expected = expected.entry(ranks).or_insert_with(|| output(mpich(ranks).arg(&program)));
        let found = output(rankwire(ranks, transport).arg(&program));
        let (expected, found) = (by_rank(expected), by_rank(&found));
        let differences = expected.iter().zip(&found).filter(|(expected, found)| expected != found);
        let differences: Vec<_> = differences
            .map(|(expected, found)| format!("MPICH    {expected}\nRankwire {found}\n"))
            .collect();
        assert!(differences.is_empty(), "on {ranks} ranks, {transport}:\n{}", differences.concat());
        assert_eq!(found.len(), expected.len(), "lines on {ranks} ranks, {transport}");
        assert_eq!(found.iter().filter(|line| line.ends_with("] finalized")).count(), ranks);
    }
}

macro_rules! programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            compare(stringify!($name));
        }
    )*};
}

include!(concat!(env!("OUT_DIR"), "/programs.rs"));
