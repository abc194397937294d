//! What the operations compute, and closures that misbehave.

use std::fmt::Debug;
use std::sync::Arc;

use rankwire::op::*;
use rankwire::{Communicator, Complex, Element, ErrorKind, Layout, Plan};

use crate::{assert_says, assert_undisturbed, simulate};

/// Long enough for the vectorised loop and its tail.
async fn check<T: Element + Copy + Debug + PartialEq>(
    world: &Communicator,
    op: impl Reduce<T>,
    values: [T; 3],
    expected: T,
) {
    assert_eq!(world.allreduce(vec![values[world.rank()]; 67], op).await.unwrap(), [expected; 67]);
}

#[test]
fn each_operation_computes_what_it_says() {
    simulate(3, async |world| {
        let (world, nan, complex) = (&world, f64::NAN, Complex::new);
        check(world, Sum, [200_u8, 100, 1], 45).await;
        check(world, Sum, [1_i128 << 100, -1, 2], (1 << 100) + 1).await;
        check(world, Sum, [[1.0_f32, 2.0], [0.5, 0.0], [4.0, -3.0]], [5.5, -1.0]).await;
        check(world, Sum, [complex(1.0, 2.0); 3], complex(3.0, 6.0)).await;
        check(world, Product, [-2_i32, 3, 7], -42).await;
        check(
            world,
            Product,
            [complex(0.0, 1.0), complex(0.0, 2.0), complex(1.0, 1.0)],
            complex(-2.0, -2.0),
        )
        .await;
        check(world, Min, [4_i16, -3, 0], -3).await;
        check(world, Max, [4_usize, 9, 0], 9).await;
        check(world, SkipNan(Min), [nan, 2.0, nan], 2.0).await;
        check(world, SkipNan(Max), [-1.0, nan, -2.0], -1.0).await;
        check(world, And, [true, true, false], false).await;
        check(world, And, [1_i32, 2, 4], 1).await;
        check(world, Or, [false, true, false], true).await;
        check(world, Or, [0_u64, 8, 0], 1).await;
        check(world, Xor, [true, true, true], true).await;
        check(world, Xor, [1_i8, 2, 0], 0).await;
        check(world, BitAnd, [7_u16, 6, 14], 6).await;
        check(world, BitOr, [1_i64, 3, 8], 11).await;
        check(world, BitXor, [1_u32, 3, 8], 10).await;
        check(world, SkipNan(MinLoc), [(2.0, 9_usize), (nan, 0), (2.0, 4)], (2.0, 4)).await;
        check(world, MaxLoc, [(5_i32, 1_i32), (7, 8), (7, 3)], (7, 3)).await;
        check(world, Custom::new(|a: u32, b| a.max(b)).commutative(), [1, 5, 2], 5).await;
        check(world, Custom::new(Option::or), [None, Some('b'), Some('c')], Some('b')).await;
    });
}

/// Runs every algorithm. Values are compared as text, since a NaN equals nothing.
async fn check_each_algorithm<T: Element + Copy + Debug>(plan: Plan<T>, own: T, expected: T) {
    for (name, plan) in plan.with_each_algorithm() {
        let result = plan.start_in_place(vec![own; 19]).await.unwrap();
        assert_eq!(format!("{result:?}"), format!("{:?}", [expected; 19]), "{plan:?} by {name}");
    }
}

#[test]
fn a_nan_on_any_rank_is_the_extreme() {
    simulate(3, async |world| {
        let (world, rank, nan) = (&world, world.rank(), f64::NAN);
        for holders in 1..8_usize {
            let own = if holders >> rank & 1 == 1 { nan } else { rank as f64 - 1.0 };
            let first = holders.trailing_zeros() as usize;
            check_each_algorithm(Plan::allreduce(world, Max), own, nan).await;
            check_each_algorithm(Plan::allreduce(world, Min), [own as f32], [f32::NAN]).await;
            check_each_algorithm(Plan::allreduce(world, MinLoc), (own, rank), (nan, first)).await;
            let (pair, expected) = ((own as f32, rank), (f32::NAN, first));
            check_each_algorithm(Plan::allreduce(world, MaxLoc), pair, expected).await;
            let so_far = if rank < first { own } else { nan };
            check_each_algorithm(Plan::scan(world, Max), own, so_far).await;
        }
    });
}

async fn check_identity<T: Element + Copy + Debug>(
    world: &Communicator,
    op: impl Reduce<T>,
    value: T,
    identity: T,
) {
    let expected = [identity, value][world.rank()];
    check_each_algorithm(Plan::exclusive_scan(world, op), value, expected).await;
}

#[test]
fn an_exclusive_scan_gives_rank_0_the_identity() {
    simulate(2, async |world| {
        let (world, complex) = (&world, Complex::new);
        check_identity(world, Sum, [5.0_f32, 6.0], [0.0; 2]).await;
        check_identity(world, Sum, complex(2.0, 3.0), complex(0.0, 0.0)).await;
        check_identity(world, Product, 5_i128, 1).await;
        check_identity(world, Product, complex(2.0, 3.0), complex(1.0, 0.0)).await;
        check_identity(world, Min, 5_u16, u16::MAX).await;
        check_identity(world, Min, 5.0, f64::INFINITY).await;
        check_identity(world, Max, 5_i64, i64::MIN).await;
        check_identity(world, Max, 5.0, f32::NEG_INFINITY).await;
        check_identity(world, SkipNan(Max), 5.0, f64::NAN).await;
        check_identity(world, And, false, true).await;
        check_identity(world, And, 0_i32, 1).await;
        check_identity(world, Or, true, false).await;
        check_identity(world, Xor, 1_u8, 0).await;
        check_identity(world, BitAnd, 5_i8, -1).await;
        check_identity(world, BitOr, 5_u32, 0).await;
        check_identity(world, BitXor, 5_usize, 0).await;
        check_identity(world, MinLoc, (5.0, 1_u8), (f64::INFINITY, u8::MAX)).await;
        check_identity(world, MaxLoc, (5_i16, 1_i32), (i16::MIN, i32::MAX)).await;
        check_identity(world, Custom::new(u8::max), 5, 5).await;
    });
}

#[test]
fn an_operation_on_bytes_meets_the_typed_one_and_takes_only_whole_elements() {
    simulate(3, async |world| {
        let (sum, ones) = (OnBytes::of::<f64>(Sum), vec![1.0_f64; 5001]);
        if world.rank() == 1 {
            assert_eq!(world.allreduce(ones, Sum).await.unwrap(), [3.0; 5001]);
        } else {
            let bytes = world.allreduce(1_f64.to_ne_bytes().repeat(5001), sum.clone());
            assert_eq!(bytes.await.unwrap(), 3_f64.to_ne_bytes().repeat(5001));
        }
        let error = world.allreduce(vec![0; 12], sum.clone()).await.unwrap_err();
        assert_says(&error, ErrorKind::Invalid, "12 bytes are not a whole number of 8-byte");
        let halves = Layout::from_counts([4, 4, 8]);
        let error = Plan::reduce_scatterv(&world, &halves, sum).start_in_place(vec![0; 16]).await;
        assert_says(&error.unwrap_err(), ErrorKind::Invalid, "4 bytes are not a whole number");
    });
}

#[test]
fn a_closure_that_panics_fails_the_collective_on_every_rank() {
    simulate(5, async |world| {
        let picky =
            Custom::new(|a: u32, b| if a.max(b) == 3 { panic!("no threes") } else { a.max(b) });
        for (_, plan) in Plan::allreduce(&world, picky.commutative()).with_each_algorithm() {
            let data = vec![world.rank() as u32 % 4; 3000];
            let error = plan.start_in_place(data).await.unwrap_err();
            assert_says(&error, ErrorKind::Panicked, ") panicked in its closure: no threes");
            assert_eq!(error.into_buffer::<Vec<u32>>().unwrap().len(), 3000);
            assert_undisturbed(&world).await;
        }
    });
}

/// Takes the engine's lock when it is dropped.
struct Caller(Communicator);

impl Drop for Caller {
    fn drop(&mut self) {
        self.0.try_probe(self.0.rank(), 0).unwrap();
    }
}

#[test]
fn a_closure_is_run_and_dropped_outside_the_engines_lock() {
    simulate(3, async |world| {
        let caller = Arc::new(Caller(world.clone()));
        let watched = Arc::downgrade(&caller);
        let op = Custom::new(move |a: u8, b| {
            drop(Caller(caller.0.clone()));
            a + b
        });
        assert_eq!(world.allreduce(vec![1], op).await.unwrap(), [3]);
        assert_eq!(watched.strong_count(), 0);
    });
}
