//! The comparison's verdicts, on made-up results. Every published figure passes through this code.

#![allow(dead_code)]

mod model;
mod results;
mod suites;
mod table;

use std::collections::BTreeSet;

use clap::ValueEnum;
use rankwire_test_support::results::refresh;
use rankwire_test_support::statistics::interval;
use serde_json::json;

use model::{Contender, Figure, Peer, Row};
use results::Results;
use suites::Suite;

fn row(suite: Suite, title: &str) -> Row {
    suite.table().rows.into_iter().find(|row| row.title == title).unwrap()
}

/// Adds one run for each value. NaN stands for a run that failed.
fn add(results: &mut Results, figure: Figure, values: &[f64]) {
    for value in values {
        let line =
            json!({ "case": "", "of": figure.of, "size": figure.size, figure.metric: value });
        let records = Vec::from_iter(serde_json::from_value(line).ok());
        results.add(figure.job, figure.contender, records);
    }
}

/// The cells from `against` on, without the target.
fn judged(row: &Row, ours: &[f64], peers: &[(Peer, &[f64])]) -> [String; 4] {
    let mut results = Results::default();
    add(&mut results, row.ours, ours);
    for &(peer, values) in peers {
        add(&mut results, row.ours.by(Contender::Peer(peer)), values);
    }
    let cells = table::judge(row, &results);
    [4, 5, 7, 8].map(|column| cells[column].clone())
}

#[test]
fn a_ratio_is_the_median_of_pairs_with_the_peer_whose_median_is_best() {
    let peers: [(Peer, &[f64]); 2] =
        [(Peer::Openmpi, &[1.0, 50.0, 60.0]), (Peer::Mpich, &[10.0, 20.0, 40.0])];
    let ours = [12.0, 19.0, 44.0];
    let latency = judged(&row(Suite::Tcp, "`latency`, 8 B"), &ours, &peers);
    assert_eq!(latency, ["20.0 us, MPICH", "1.10x", "3", "missed"]);
    let bandwidth = judged(&row(Suite::Tcp, "`bandwidth`"), &ours, &peers);
    assert_eq!(bandwidth, ["50.0 MB/s, Open MPI", "0.733x", "3", "missed"]);
}

#[test]
fn our_failed_run_fails_the_row_and_a_peers_only_loses_its_pair() {
    let row = row(Suite::Tcp, "`latency`, 8 B");
    let ours_failed = judged(&row, &[1.0, f64::NAN], &[(Peer::Mpich, &[2.0, 2.0])]);
    assert_eq!(ours_failed[3], "failed");
    let peer_failed = judged(&row, &[1.0, 3.0], &[(Peer::Mpich, &[f64::NAN, 4.0])]);
    assert_eq!(peer_failed[1..], ["0.750x", "1", "met"]);
    assert_eq!(judged(&row, &[1.0], &[])[3], "not compared");
}

#[test]
fn the_wire_bound_excuses_a_miss_only_where_bare_sockets_miss_too() {
    let row = row(Suite::Collectives, "broadcast, 4 MiB, 4 ranks against the wire");
    let verdict = |ours, bare| judged(&row, &[ours], &[(Peer::Sockets, &[bare])])[3].clone();
    assert_eq!(verdict(40e3, 36e3), "met");
    assert_eq!(verdict(41e3, 36e3), "missed");
    assert_eq!(verdict(41e3, 41e3), "missed, by bare sockets too");
}

#[test]
fn no_two_rows_have_the_same_key() {
    let rows = Vec::from_iter(Suite::value_variants().iter().flat_map(|suite| suite.table().rows));
    assert_eq!(BTreeSet::from_iter(rows.iter().map(table::key)).len(), rows.len());
}

#[test]
fn the_manual_gets_new_figures_in_the_rows_that_it_has() {
    let row =
        |link: &str| ["a", link, "c", "1", "2", "3", "4", "5", "6"].map(String::from).to_vec();
    let page = "text\n| a | b | c | old | old | old |\n| a | bb | c | kept |\n";
    let refreshed = refresh(page, &[row("b"), row("other")]);
    assert_eq!(refreshed, "text\n| a | b | c | 1 | 2 | 3 |\n| a | bb | c | kept |\n");
}

#[test]
fn the_interval_of_15_pairs_runs_from_the_fourth_to_the_twelfth() {
    let of = |count| interval(&Vec::from_iter((1..=count).rev().map(f64::from)));
    assert_eq!([of(0), of(5), of(6), of(15)], [None, None, Some((1.0, 6.0)), Some((4.0, 12.0))]);
}
