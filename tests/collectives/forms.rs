//! The communicator's own methods, the forms that find their counts, and plans.

use std::collections::BTreeMap;

use rankwire::op::{Max, Sum};
use rankwire::{ErrorKind, Layout, Neighbours, Plan};
use rankwire_runtime::node::Tuning;
use rankwire_transports::sim::Simulation;

use crate::serial::block;
use crate::{assert_says, assert_undisturbed, simulate};

#[test]
fn many_collectives_may_be_under_way_and_be_awaited_in_any_order() {
    simulate(3, async |world| {
        let (rank, me) = (world.rank(), world.rank() as u32);
        let (steps, none) = (Layout::from_counts([0, 1, 2]), Vec::<u32>::new());
        let broadcast = world.broadcast(1, vec![me]);
        let reduce = world.reduce(2, vec![me + 1], Sum);
        let allreduce = world.allreduce(vec![me], Max);
        let scan = world.scan(vec![me + 1], Sum);
        let exclusive = world.exclusive_scan(vec![me + 7], Sum);
        let reduce_scatter = world.reduce_scatter(vec![me, 1, 2], vec![0], Sum);
        let reduce_scatterv = world.reduce_scatterv(vec![me, 2, 3], &steps, vec![0; rank], Sum);
        let gather = world.gather(0, vec![me + 1], vec![0; 3]);
        let gatherv = world.gatherv(0, vec![me; rank], vec![0; 3], &steps);
        let scatter = world.scatter(2, vec![me, 5, 6], vec![0]);
        let scatterv = world.scatterv(0, vec![me + 4, 5, 6], &steps, vec![0; rank]);
        let allgather = world.allgather(vec![me], vec![0; 3]);
        let allgatherv = world.allgatherv(vec![me; rank], vec![0; 3], &steps);
        let alltoall = world.alltoall(vec![me, me + 10, me + 20], vec![0; 3]);
        let mine = Layout::from_counts([rank; 3]);
        let alltoallv = world.alltoallv(vec![me; 3], &steps, vec![9; 3 * rank], &mine);
        world.barrier().await.unwrap();

        assert_eq!(
            alltoallv.await.unwrap().1,
            [none.clone(), vec![0, 1, 2], vec![0, 0, 1, 1, 2, 2]][rank]
        );
        assert_eq!(alltoall.await.unwrap().1, [0, 1, 2].map(|from| from + 10 * me));
        assert_eq!(allgatherv.await.unwrap().1, [1, 2, 2]);
        assert_eq!(allgather.await.unwrap().1, [0, 1, 2]);
        assert_eq!(scatterv.await.unwrap().1, [none.clone(), vec![4], vec![5, 6]][rank]);
        assert_eq!(scatter.await.unwrap().1, [[2], [5], [6]][rank]);
        assert_eq!(gatherv.await.unwrap().1, if rank == 0 { [1, 2, 2] } else { [0; 3] });
        assert_eq!(gather.await.unwrap().1, if rank == 0 { [1, 2, 3] } else { [0; 3] });
        assert_eq!(reduce_scatterv.await.unwrap().1, [none, vec![3], vec![6, 9]][rank]);
        assert_eq!(reduce_scatter.await.unwrap().1, [[3], [3], [6]][rank]);
        assert_eq!(exclusive.await.unwrap(), [[0], [7], [15]][rank]);
        assert_eq!(scan.await.unwrap(), [[1], [3], [6]][rank]);
        assert_eq!(allreduce.await.unwrap(), [2]);
        assert_eq!(reduce.await.unwrap(), [[1], [2], [6]][rank]);
        assert_eq!(broadcast.await.unwrap(), [1]);
    });
}

#[test]
fn receivers_find_the_counts_themselves() {
    let between = |from: usize, to: usize| block(from, to, [0, 3, 9000][(from + 2 * to) % 3]);
    for size in [1, 2, 5] {
        simulate(size, async |world| {
            let (rank, root) = (world.rank(), size / 2);
            let outgoing: Vec<_> = (0..size).map(|to| between(rank, to)).collect();
            let layout = Layout::from_counts(outgoing.iter().map(Vec::len));
            let all_for = |to| (0..size).map(|from| between(from, to)).collect::<Vec<_>>();

            let (input, gathered) = world.gatherv_alloc(root, between(rank, 0)).await.unwrap();
            assert!(input == between(rank, 0));
            assert!(gathered == if rank == root { all_for(0) } else { Vec::new() });
            assert!(world.allgatherv_alloc(between(rank, 1)).await.unwrap().1 == all_for(1));
            let scattered = world.scatterv_alloc(root, outgoing.concat(), &layout).await.unwrap().1;
            assert!(scattered == between(root, rank));
            assert!(
                world.alltoallv_alloc(outgoing.concat(), &layout).await.unwrap().1 == all_for(rank)
            );
        });
    }
}

#[test]
fn a_block_past_the_allocation_limit_is_an_error() {
    let tuning = Tuning { max_allocation: 1000, ..Tuning::default() };
    Simulation::new(1, 2).tuning(tuning).run(async |world, _| {
        let len = if world.rank() == 1 { 1 << 20 } else { 1 };
        let error = world.gatherv_alloc(0, vec![7_u8; len]).await.unwrap_err();
        assert_says(&error, ErrorKind::Limit, "raise RANKWIRE_MAX_ALLOCATION");
        assert_eq!(error.into_buffer(), Some(vec![7_u8; len]));
        assert_undisturbed(&world).await;
    });
}

#[test]
fn serde_values_are_broadcast_and_gathered() {
    let value = |rank: usize| BTreeMap::from([("x".repeat(rank * 5000), Some(rank))]);
    for size in [1, 6] {
        simulate(size, async |world| {
            let (rank, root) = (world.rank(), size - 1);
            let (own, all) = (value(rank), (0..size).map(value).collect::<Vec<_>>());
            let sent = (rank == root).then_some(&own);
            assert!(world.broadcast_value(root, sent).await.unwrap() == value(root));
            assert!(world.allgather_value(&own).await.unwrap() == all);
            let gathered = world.gather_value(root, &own).await.unwrap();
            assert!(gathered == if rank == root { all } else { Vec::new() });

            let error = world.broadcast_value::<u8>(root, None).await.unwrap_err();
            assert!(error.to_string().contains("the root has no value"), "{error}");
            assert_undisturbed(&world).await;
        });
    }
}

#[test]
fn elements_that_are_packed_keep_their_places() {
    simulate(3, async |world| {
        let own = |rank: usize| (rank == 1, Some(rank as u16));
        let (gaps, blank) = (Layout::from_ranges([4..5, 2..3, 0..1]), (true, None));
        let all = world.allgatherv(vec![own(world.rank())], vec![blank; 5], &gaps).await.unwrap().1;
        assert_eq!(all, [own(2), blank, own(1), blank, own(0)]);
        let found = world.allgatherv_alloc(vec![own(world.rank())]).await.unwrap().1;
        assert_eq!(found, [0, 1, 2].map(|rank| vec![own(rank)]));
    });
}

#[test]
fn a_plan_starts_again_on_any_buffers_and_meets_the_other_forms() {
    simulate(4, async |world| {
        let plan = Plan::allreduce(&world, Sum);
        let start = |data| {
            if world.rank() == 0 { world.allreduce(data, Sum) } else { plan.start_in_place(data) }
        };
        let lengths = [3, 3, 30_000, 3, 0, 3];
        let started = lengths.map(|len| start(vec![len + world.rank(); len]));
        for (len, request) in lengths.into_iter().zip(started) {
            assert!(request.await.unwrap() == vec![4 * len + 6; len]);
        }
    });
}

#[test]
fn an_exchange_takes_any_lists_of_neighbours() {
    simulate(4, async |world| {
        // Rank 0 sends twice to rank 1 and once to itself, rank 1 to rank 2, and rank 3 is alone.
        let (rank, base) = (world.rank(), 10 * world.rank());
        let (sources, destinations) = match rank {
            0 => (vec![None, Some(0)], vec![Some(1), Some(0), None, Some(1)]),
            1 => (vec![Some(0), Some(0)], vec![Some(2)]),
            2 => (vec![Some(1)], vec![]),
            _ => (vec![], vec![]),
        };
        let neighbours = Neighbours::new(sources, destinations);
        let sent = Layout::from_counts([&[1, 2, 1, 3][..], &[2], &[], &[]][rank].to_vec());
        let received = Layout::from_counts([&[1, 2][..], &[1, 3], &[2], &[]][rank].to_vec());
        let input: Vec<_> = (base..base + 7).collect();

        let exchange = world.exchange(&neighbours, input.clone(), &sent, vec![99; 4], &received);
        let expected = [[99, 1, 2, 99], [0, 4, 5, 6], [10, 11, 99, 99], [99; 4]];
        assert_eq!(exchange.await.unwrap().1, expected[rank]);

        let found = world.exchange_alloc(&neighbours, input.clone(), &sent).await.unwrap().1;
        let expected =
            [vec![vec![], vec![1, 2]], vec![vec![0], vec![4, 5, 6]], vec![vec![10, 11]], vec![]];
        assert_eq!(found, expected[rank]);

        let plan = Plan::exchange(&world, &neighbours, &sent, &received);
        let expected = [[0, 1, 2, 3], [0, 4, 5, 6], [10, 11, 22, 23], [30, 31, 32, 33]];
        assert_eq!(plan.start_in_place(input).await.unwrap()[..4], expected[rank]);
    });
}

#[test]
fn a_buffer_that_was_left_empty_is_the_one_that_is_named() {
    simulate(2, async |world| {
        let (world, halves) = (&world, Layout::from_counts([2, 2]));
        let root = world.rank();
        for (plan, input, output) in [
            (Plan::broadcast(world, root), 2, 2),
            (Plan::reduce(world, root, Sum), 2, 2),
            (Plan::allreduce(world, Sum), 2, 2),
            (Plan::scan(world, Sum), 2, 2),
            (Plan::exclusive_scan(world, Sum), 2, 2),
            (Plan::reduce_scatter(world, Sum), 4, 2),
            (Plan::reduce_scatterv(world, &halves, Sum), 4, 2),
            (Plan::gather(world, root), 2, 4),
            (Plan::gatherv(world, root, &halves), 2, 4),
            (Plan::scatter(world, root), 4, 2),
            (Plan::scatterv(world, root, &halves), 4, 2),
            (Plan::allgather(world), 2, 4),
            (Plan::allgatherv(world, &halves), 2, 4),
            (Plan::alltoall(world), 4, 4),
            (Plan::alltoallv(world, &halves, &halves), 4, 4),
        ] {
            for (side, input, output) in [("input", 0, output), ("output", input, 0)] {
                let error = plan.start(vec![1_u32; input], vec![0; output]).await.unwrap_err();
                let said = error.to_string().replace("'s 0", " has 0");
                assert_eq!(error.kind(), ErrorKind::Invalid);
                assert!(said.contains(&format!("the {side} has 0 elements")), "{error}");
            }
        }
    });
}

#[test]
fn lengths_that_differ_are_counted_in_elements() {
    simulate(2, async |world| {
        let len = 3 + world.rank();
        let error = world.allreduce(vec![0_f64; len], Sum).await.unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, "on 3 elements of f64");
        assert_says(&error, ErrorKind::Mismatch, "on 4 elements of f64");

        let (blocks, data) = (Layout::from_counts([len; 2]), vec![0_u32; 8]);
        let error = world.alltoallv(data.clone(), &blocks, data, &blocks).await.unwrap_err();
        assert_says(&error, ErrorKind::Mismatch, "3 elements of u32");
        assert_says(&error, ErrorKind::Mismatch, "4 elements of u32");
    });
}
