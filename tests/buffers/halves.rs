use rankwire::op::{Max, Mean, Product, Sum};
use rankwire::testing::Ranks;
use rankwire::{bf16, f16};

#[test]
fn small_terms_survive_in_every_reduction_at_every_length() {
    for ranks in [1, 2, 3, 5] {
        Ranks::new(ranks).run(|world| {
            let (rank, size) = (world.rank(), world.size());
            // In `bf16`, 256 + 1 is 256.
            let term = |rank: usize, index: usize| {
                if rank == index % size { 256.0 } else { (index % 3) as f32 }
            };
            for len in [0, 1, 7, 5000, 300_001] {
                let own =
                    |len| Vec::from_iter((0..len).map(|index| bf16::from_f32(term(rank, index))));
                let of = |ranks: usize, by: usize| {
                    let sum =
                        move |index| (0..ranks).fold(0.0, |sum, rank| sum + term(rank, index));
                    move |index| bf16::from_f32(sum(index) / by as f32)
                };
                let check = |found: &[bf16], start, expected: &dyn Fn(usize) -> bf16| {
                    assert!(
                        found.iter().copied().eq((start..start + len).map(expected)),
                        "{len} on {size}"
                    );
                };
                check(&world.allreduce(own(len), Sum).wait()?, 0, &of(size, 1));
                let mut mean = own(len);
                world.allreduce_slice(&own(len), &mut mean, Mean)?;
                check(&mean, 0, &of(size, size));
                check(&world.scan(own(len), Mean).wait()?, 0, &of(rank + 1, rank + 1));
                check(&world.exclusive_scan(own(len), Sum).wait()?, 0, &of(rank, 1));
                check(
                    &world.reduce_scatter(own(len * size), own(len), Mean).wait()?.1,
                    rank * len,
                    &of(size, size),
                );
                match world.reduce(size - 1, own(len), Mean).wait()? {
                    mean if rank == size - 1 => check(&mean, 0, &of(size, size)),
                    kept => assert!(kept == own(len)),
                }
            }
            world.shutdown().wait()
        });
    }
}

#[test]
fn a_mean_does_not_overflow_and_works_on_wider_floats() {
    Ranks::new(3).run(|world| {
        let own = world.rank() as f32 + 1.0;
        assert_eq!(world.allreduce_scalar(f16::MAX, Mean)?, f16::MAX);
        assert_eq!(world.allreduce_scalar(f16::from_f32(own), Product)?.to_f32(), 6.0);
        assert_eq!(world.allreduce_scalar(bf16::from_f32(-own), Max)?.to_f32(), -1.0);
        assert_eq!(world.allreduce_scalar([own, 0.0], Mean)?, [2.0, 0.0]);
        assert!(world.allreduce(vec![f64::from(own); 100_000], Mean).wait()? == [2.0; 100_000]);
        world.shutdown().wait()
    });
}
