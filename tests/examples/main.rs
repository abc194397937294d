//! Runs each application at a small size. They are compiled in, so that no stale binary is tested.
#![allow(dead_code, reason = "their `main`s are not called")]
#![allow(clippy::duplicate_mod, reason = "each includes the common module")]

#[path = "../../examples/cg/main.rs"]
mod cg;
#[path = "../../examples/farm.rs"]
mod farm;
#[path = "../../examples/fft/main.rs"]
mod fft;
#[path = "../../examples/halo.rs"]
mod halo;
#[path = "../../examples/hashtable/main.rs"]
mod hashtable;
#[path = "../../examples/md/main.rs"]
mod md;
#[path = "../../examples/stencil.rs"]
mod stencil;
#[path = "../../examples/train.rs"]
mod train;

use std::time::Duration;

use clap::Parser;
use rankwire::Communicator;
use rankwire::testing::{Ranks, TRANSPORTS};

type Application<O> = fn(Communicator, O) -> Result<(), Box<dyn std::error::Error>>;

fn options<O: Parser>(flags: &str) -> O {
    O::parse_from(["example"].into_iter().chain(flags.split(' ')))
}

fn passes<O: Parser>(ranks: Ranks, run: Application<O>, flags: &str) {
    ranks.observe(
        |world| run(world, options(flags)),
        |endings| {
            endings.iter().for_each(|ending| assert!(ending.success(), "{}", ending.stderr()));
            for line in ["compute: ", "waiting: ", "efficiency: ", "checked: "] {
                assert!(endings[0].stdout().contains(line), "{}", endings[0].stdout());
            }
        },
    );
}

/// `tiny` leaves some of seven ranks with next to nothing.
fn examine<O: Parser>(run: Application<O>, small: &str, tiny: &str) {
    for ranks in [1, 2, 3, 8] {
        passes(Ranks::new(ranks), run, small);
    }
    for transport in TRANSPORTS {
        passes(Ranks::new(4).transport(transport), run, small);
    }
    passes(Ranks::new(6), run, &format!("{small} --no-overlap"));
    passes(Ranks::new(7), run, tiny);
    Ranks::new(2).observe(
        |world| run(world, options(&format!("{small} --spoil"))),
        |endings| {
            assert!(endings.iter().all(|ending| ending.code() == Some(1)));
            assert!(endings.iter().any(|ending| ending.stderr().contains("wrong result")));
        },
    );
}

#[test]
fn md_matches_one_rank_and_notices_a_wrong_halo() {
    examine(md::run, "--cells 6,5,4 --steps 70", "--cells 2,2,3 --steps 40");
}

#[test]
fn fft_matches_a_serial_transform_and_notices_a_wrong_point() {
    examine(fft::run, "--size 22 --repeats 1", "--size 3 --repeats 2");
    passes(Ranks::new(9), fft::run, "--size 2");
}

#[test]
fn cg_converges_and_notices_a_wrong_product() {
    examine(cg::run, "--size 13", "--size 3");
}

#[test]
fn hashtable_verifies_its_reads_and_notices_a_wrong_bit() {
    examine(hashtable::run, "--slots 50 --probes 150 --compute-us 20", "--slots 1 --probes 20");
}

#[test]
fn halo_matches_a_serial_run() {
    for transport in TRANSPORTS {
        let flags = "--rows 7 --columns 300 --steps 20";
        Ranks::new(3).transport(transport).observe(
            |world| {
                tokio::runtime::Runtime::new().unwrap().block_on(halo::run(world, options(flags)))
            },
            |endings| {
                endings.iter().for_each(|ending| assert!(ending.success(), "{}", ending.stderr()));
                assert!(endings[0].stdout().contains("bit for bit"), "{}", endings[0].stdout());
            },
        );
    }
}

#[test]
fn stencil_and_train_check_themselves_on_any_number_of_ranks() {
    for ranks in [1, 2, 3] {
        Ranks::new(ranks).run(stencil::run);
        Ranks::new(ranks).transport("tcp").run(train::run);
    }
}

#[test]
fn farm_finishes_without_a_worker_that_crashes_and_one_that_is_stuck() {
    for ranks in [1, 2, 5] {
        Ranks::new(ranks).deadline(Duration::from_secs(15)).observe(farm::run, |endings| {
            let failed = (0..ranks).filter(|&rank| !endings[rank].success());
            assert!(failed.eq((1..ranks).take(2)), "{}", endings[ranks - 1].stderr());
            assert!(endings[0].stdout().contains("checked: there are 78498 primes"));
        });
    }
}

#[test]
fn fft_transposes_from_a_device() {
    let driver = rankwire_test_support::cuda::stand_in(env!("CARGO_TARGET_TMPDIR"));
    passes(
        Ranks::new(4).env("LD_LIBRARY_PATH", driver),
        fft::run,
        "--size 22 --repeats 1 --device",
    );
}
