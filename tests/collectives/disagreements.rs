//! Ranks that disagree, and arguments that are wrong, give errors that say so.

use rankwire::op::{Max, Sum};
use rankwire::{Communicator, ErrorKind, Layout, Neighbours, Plan, Result};
use rankwire_transports::sim::Simulation;

use crate::{assert_says, assert_undisturbed};

/// Runs a call in which one rank is the odd one, with each rank as that. A rank whose part is only
/// to send may not notice, but every error must name the difference and some rank must get one.
fn disagree(words: &str, call: impl AsyncFn(&Communicator, bool) -> Result<()>) {
    for (size, odd) in [2, 3, 7].into_iter().flat_map(|size| (0..size).map(move |odd| (size, odd)))
    {
        let simulation = Simulation::new((size * 8 + odd) as u64, size).erratic();
        let outcome = simulation.run(async |world, _| {
            let called = call(&world, world.rank() == odd).await;
            assert_undisturbed(&world).await;
            let shutdown = world.shutdown().await;
            called.and(shutdown).inspect_err(|error| assert_says(error, ErrorKind::Mismatch, words))
        });
        let noticed = outcome.results.iter().flatten().any(Result::is_err);
        assert!(noticed, "{words}: {size} ranks, of which {odd} is odd");
    }
}

const LENGTHS: [usize; 2] = [1, 40_000];

#[test]
fn another_collective_is_named() {
    for len in LENGTHS {
        disagree("disagree on the collective", async |world, odd| match odd {
            true => world.broadcast(0, vec![0_u32; len]).await.map(drop),
            false => world.allreduce(vec![0_u32; len], Sum).await.map(drop),
        });
    }
    disagree("disagree on the collective", async |world, odd| match odd {
        true => world.barrier().await,
        false => world.split(Some(0), 0).await.map(drop),
    });
}

#[test]
fn another_root_is_named_even_if_nobody_sends() {
    for len in LENGTHS {
        disagree("disagree on the root", async |world, odd| {
            world.broadcast(odd.into(), vec![0_u32; len]).await.map(drop)
        });
        disagree("disagree on the root", async |world, odd| {
            world.reduce(odd.into(), vec![0_u32; len], Sum).await.map(drop)
        });
    }
}

#[test]
fn another_type_operation_or_length_is_named() {
    disagree("disagree on the element type", async |world, odd| match odd {
        true => world.allreduce(vec![0_f32], Sum).await.map(drop),
        false => world.allreduce(vec![0_u32], Sum).await.map(drop),
    });
    disagree("disagree on the operation", async |world, odd| match odd {
        true => world.scan(vec![0_u32], Max).await.map(drop),
        false => world.scan(vec![0_u32], Sum).await.map(drop),
    });
    // These lengths also lead to different algorithms.
    for lengths in [[0, 1], [1, 40_000], [40_000, 0]] {
        disagree("disagree on the length", async |world, odd| {
            world.allreduce(vec![0_u32; lengths[usize::from(odd)]], Sum).await.map(drop)
        });
        disagree("disagree on the length", async |world, odd| {
            world.broadcast(0, vec![0_u32; lengths[usize::from(odd)]]).await.map(drop)
        });
    }
}

#[test]
fn other_counts_are_named() {
    disagree("disagree on the counts", async |world, odd| {
        let counts = (0..world.size()).map(|rank| usize::from(odd && rank != world.rank()));
        world.allgatherv(vec![], vec![0_u8; 9], &Layout::from_counts(counts)).await.map(drop)
    });
    for len in LENGTHS {
        disagree("disagree on a count", async |world, odd| {
            let sent =
                (0..world.size()).map(|rank| if odd && rank != world.rank() { len } else { 0 });
            let (sent, none) =
                (Layout::from_counts(sent), Layout::from_counts(vec![0; world.size()]));
            world.alltoallv(vec![0_u8; 7 * len], &sent, vec![], &none).await.map(drop)
        });
    }
}

#[test]
fn other_axes_are_named() {
    disagree("disagree on the axes", async |world, odd| world.grid(&[0], &[odd]).await.map(drop));
}

#[test]
fn neighbours_that_do_not_list_each_other_are_named() {
    let exchange = async |world: &Communicator, sources: usize, destinations: usize, len| {
        let (rank, size) = (world.rank(), world.size());
        let lists =
            (vec![(rank + size - 1) % size; sources], vec![(rank + 1) % size; destinations]);
        let [sent, received] = [destinations, sources].map(|n| Layout::from_counts(vec![len; n]));
        let (neighbours, data) = (Neighbours::new(lists.0, lists.1), vec![0_u32; 2 * len]);
        world.exchange(&neighbours, data.clone(), &sent, data, &received).await.map(drop)
    };
    const WORDS: &str = "disagree on the neighbours";
    for len in LENGTHS {
        disagree(WORDS, async |world, odd| exchange(world, 1 + usize::from(odd), 1, len).await);
        disagree(WORDS, async |world, odd| exchange(world, 1, 1 + usize::from(odd), len).await);
        disagree(WORDS, async |world, odd| exchange(world, 0, odd.into(), len).await);
        disagree(WORDS, async |world, _| exchange(world, 1, 0, len).await);
    }
}

/// Rank 1 makes a wrong call where the others make a right one.
fn refuse(words: &str, call: impl AsyncFn(&Communicator, bool) -> Result<()>) {
    Simulation::new(1, 3).erratic().run(async |world, _| {
        let wrong = world.rank() == 1;
        let error = call(&world, wrong).await.unwrap_err();
        assert_says(&error, if wrong { ErrorKind::Invalid } else { ErrorKind::Mismatch }, words);
        assert_eq!(error.peer(), (!wrong).then_some(1));
        assert_undisturbed(&world).await;
    });
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn a_wrong_argument_is_refused_and_the_other_ranks_are_told() {
    refuse("there is no rank 3", async |world, wrong| {
        world.broadcast(if wrong { 3 } else { 1 }, vec![0_u8]).await.map(drop)
    });
    refuse("4 elements don't divide among 3 ranks", async |world, wrong| {
        world.alltoall(vec![0_u8; 3 + usize::from(wrong)], vec![0; 3]).await.map(drop)
    });
    refuse("the output has 3 elements, but needs 6: the input's 2", async |world, wrong| {
        world.allgather(vec![0_u8; 1 + usize::from(wrong)], vec![0; 3]).await.map(drop)
    });
    refuse("the input has 1 elements where the output has 2", async |world, wrong| {
        let output = vec![0_u8; 1 + usize::from(wrong)];
        Plan::allreduce(world, Sum).start(vec![0], output).await.map(drop)
    });
    let layouts = [
        ("has 2 blocks where 3 are needed", Layout::from_counts([1, 1])),
        ("block 2, 3..4, is not within the output's 3", Layout::from_ranges([0..1, 1..2, 3..4])),
        ("block 0, 1..0, is not within", Layout::from_ranges([1..0, 1..2, 2..3])),
        ("is not within", Layout::from_counts([1, usize::MAX, usize::MAX])),
        ("blocks 0 and 2 overlap at element 0", Layout::from_ranges([0..1, 1..2, 0..1])),
    ];
    for (words, layout) in layouts {
        refuse(words, async |world, wrong| {
            let layout = if wrong { layout.clone() } else { Layout::from_counts([1; 3]) };
            world.allgatherv(vec![0_u64], vec![0; 3], &layout).await.map(drop)
        });
    }
    refuse("sends itself blocks of [1] elements, but expects [2]", async |world, wrong| {
        let neighbours = Neighbours::new([1], wrong.then_some(1));
        let (sent, received) = (Layout::from_counts(wrong.then_some(1)), Layout::from_counts([2]));
        world.exchange(&neighbours, vec![0_u8], &sent, vec![0; 2], &received).await.map(drop)
    });
    refuse("sends itself 0 blocks, but expects 1", async |world, _| {
        let (neighbours, none) = (Neighbours::new([1], None::<usize>), Layout::from_counts([]));
        world.exchange_alloc(&neighbours, vec![0_u8], &none).await.map(drop)
    });
    refuse("3 ranks don't fill a grid of [2, 0]", async |world, wrong| {
        world.grid(&[2 * usize::from(wrong), 0], &[true; 2]).await.map(drop)
    });
    refuse("1 flags were given for 2 axes", async |world, wrong| {
        world.grid(&[0, 0], &[true; 2][usize::from(wrong)..]).await.map(drop)
    });
}
