//! Accumulations, and accesses with gaps.

use rankwire::op::{Custom, Max, Mean, Sum};
use rankwire::{ErrorKind, wait_all};
use rankwire_test_support::everywhere;

#[test]
fn accumulations_from_all_ranks_lose_nothing_and_mix_with_atomics() {
    everywhere(3, |world| {
        let (reals, counters) =
            (world.window(vec![0.0_f64; 200_001]).wait()?, world.window(vec![0_u64; 2]).wait()?);
        for len in [1, 513, 200_000] {
            wait_all((0..6).map(|round| reals.accumulate(round % 2, 1, vec![0.5; len], Sum)))?;
        }
        let mut tickets = 0;
        for _ in 0..50 {
            counters.accumulate(0, 1, [2], Sum).wait()?;
            counters.fetch_add(0, 1, 1).wait()?;
            tickets += counters.fetch_and_op(0, 0, 1, Sum).wait()?;
        }
        reals.fetch_and_op(0, 0, world.rank() as f64, Max).wait()?;
        assert_eq!(world.allreduce_scalar(tickets, Sum)?, 150 * 149 / 2);
        let (reals, counters) = (reals.close().wait()?, counters.close().wait()?);
        if world.rank() == 0 {
            assert_eq!(counters, [150, 450]);
            assert_eq!([reals[0], reals[1], reals[2], reals[513]], [2.0, 13.5, 9.0, 9.0]);
            assert!(reals[514..].iter().all(|&sum| sum == 4.5));
        }
        world.shutdown().wait()
    });
}

#[test]
fn strided_puts_and_gets_touch_only_their_elements() {
    everywhere(2, |world| {
        for (rows, width, owner) in [(0, 1), (3, 1), (5000, 3), (4, 700), (2, 100_000)]
            .into_iter()
            .flat_map(|(rows, width)| [(rows, width, 0), (rows, width, 1)])
        {
            let (stride, window) =
                (width + 2, world.window(vec![0_u64; rows * (width + 2)]).wait()?);
            let (axes, face) =
                ([(rows, stride), (width, 1)], Vec::from_iter(1..=(rows * width) as u64));
            if world.rank() == 0 {
                window.put_strided(owner, 1, &axes, face.clone()).wait()?;
                window.flush(owner).wait()?;
                assert!(window.get_strided(owner, 1, &axes, vec![0; face.len()]).wait()? == face);
            }
            let part = window.close().wait()?;
            let expected = face.chunks(width).flat_map(|row| [&[0], row, &[0]].concat());
            assert!(world.rank() != owner || part.into_iter().eq(expected));
        }
        world.shutdown().wait()
    });
}

#[test]
fn what_an_owner_cannot_do_is_refused_at_the_origin() {
    everywhere(2, |world| {
        let window = world.window(vec![0.0_f32; 8]).wait()?;
        for (refused, cause) in [
            (window.accumulate(1, 0, vec![1.0], Mean), "can't accumulate f32 with Mean"),
            (window.accumulate(1, 0, vec![1.0], Custom::new(f32::hypot)), "with Custom"),
            (window.accumulate(1, 7, vec![1.0; 2], Sum), "pass the end of 8"),
            (window.put_strided(1, 0, &[(2, 4)], vec![1.0; 3]), "has 3 elements, and the axes 2"),
            (window.get_strided(1, 0, &[(2, 1), (2, 1)], vec![1.0; 4]), "cross each other"),
        ] {
            let error = refused.wait().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
                "{error}"
            );
        }
        assert_eq!(window.close().wait()?, [0.0; 8]);
        world.shutdown().wait()
    });
}
