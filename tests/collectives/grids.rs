//! Cartesian grids and their neighbours.

use rankwire::Layout;
use rankwire_transports::sim::Simulation;

use crate::communicators::members;
use crate::simulate;

#[test]
fn free_lengths_are_as_equal_as_can_be() {
    let cases: [(usize, &[usize], &[usize]); 6] = [
        (1, &[], &[]),
        (7, &[0, 0, 0], &[7, 1, 1]),
        (12, &[0, 0, 0], &[3, 2, 2]),
        (12, &[0, 2, 0], &[3, 2, 2]),
        (16, &[0, 0, 0], &[4, 2, 2]),
        (72, &[0, 0], &[9, 8]),
    ];
    for (ranks, given, chosen) in cases {
        Simulation::new(1, ranks).run(async |world, _| {
            let grid = world.grid(given, &vec![false; given.len()]).await.unwrap();
            assert_eq!(grid.dims(), chosen);
        });
    }
}

#[test]
fn only_periodic_axes_wrap() {
    simulate(6, async |world| {
        let (grid, rank) = (world.grid(&[2, 3], &[false, true]).await.unwrap(), world.rank());
        assert_eq!(grid.coords(rank), [rank / 3, rank % 3]);
        assert_eq!(
            [[1, -1], [0, 7], [2, 0], [-1, 0]].map(|at| grid.rank_at(&at)),
            [Some(5), Some(1), None, None]
        );
        assert_eq!(grid.shift(0, 1), (rank.checked_sub(3), (rank < 3).then_some(rank + 3)));
        assert_eq!(grid.shift(0, isize::MIN), (None, None));
        let in_row = |steps| Some(rank / 3 * 3 + (rank + steps) % 3);
        assert_eq!(grid.shift(1, -4), (in_row(1), in_row(2)));
    });
}

#[test]
fn a_sub_grid_runs_through_this_rank() {
    simulate(12, async |world| {
        let grid = world.grid(&[2, 3, 2], &[true, false, false]).await.unwrap();
        let plane = grid.sub_grid(&[true, false, true]).await.unwrap();
        assert_eq!((plane.dims(), plane.periodic()), (&[2, 2][..], &[true, false][..]));
        let first = 2 * grid.coords(world.rank())[1];
        assert_eq!(members(&world, plane.communicator()).await, [0, 1, 6, 7].map(|at| first + at));
        let point = plane.sub_grid(&[false, false]).await.unwrap();
        assert_eq!(members(&world, point.communicator()).await, [world.rank()]);
    });
}

#[test]
fn each_of_26_blocks_moves_by_its_offset_even_to_the_same_rank_twice_or_to_itself() {
    let offsets: Vec<_> =
        (0..27).filter(|&i| i != 13).map(|i| [i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1]).collect();
    let layout = Layout::from_counts((0..26).map(|index| index % 4 * 500));
    for (dims, periodic) in
        [([1, 1, 1], [true; 3]), ([2, 1, 1], [true; 3]), ([3, 2, 2], [true, true, false])]
    {
        simulate(dims.iter().product(), async |world| {
            let grid = world.grid(&dims, &periodic).await.unwrap();
            let fill = |value: &dyn Fn(usize) -> usize| -> Vec<usize> {
                layout
                    .iter()
                    .enumerate()
                    .flat_map(|(index, range)| vec![value(index); range.len()])
                    .collect()
            };
            let here = grid.coords(world.rank());
            let source = |index: usize| {
                grid.rank_at(&[0, 1, 2].map(|axis| here[axis] as isize - offsets[index][axis]))
            };
            let (input, output) = (fill(&|index| 100 * world.rank() + index), fill(&|_| 99));
            let exchange = grid.communicator().exchange(
                &grid.neighbours(&offsets),
                input,
                &layout,
                output,
                &layout,
            );
            let expected = fill(&|index| source(index).map_or(99, |source| 100 * source + index));
            assert!(exchange.await.unwrap().1 == expected, "{dims:?}");
        });
    }
}
