//! A call that panics on misuse says what was wrong, at the line that made it.

use std::panic::{self, AssertUnwindSafe, Location, catch_unwind};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use rankwire::{Buffer, Communicator, Result};

/// The misuse must be written on the line that calls this.
#[track_caller]
fn assert_panics_here<T>(words: &str, misuse: impl FnOnce() -> T) {
    let (seen, earlier_hook) = (Arc::new(Mutex::new(String::new())), panic::take_hook());
    let report = seen.clone();
    panic::set_hook(Box::new(move |panic| *report.lock().unwrap() = panic.to_string()));
    let outcome = catch_unwind(AssertUnwindSafe(misuse));
    panic::set_hook(earlier_hook);
    let (seen, here) = (seen.lock().unwrap(), Location::caller());
    let place = format!("{}:{}:", here.file(), here.line());
    assert!(outcome.is_err() && seen.contains(&place) && seen.contains(words), "{seen}");
}

fn poll_once(future: impl Future) {
    let _ = std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop()));
}

#[rankwire::test(ranks = 1)]
fn a_reused_request_panics_at_the_callers_line(world: Communicator) {
    let used = || {
        let mut request = world.barrier();
        while request.test().is_none() {}
        request
    };
    assert_panics_here("already been returned", || used().test());
    assert_panics_here("already been returned", || used().check());
    assert_panics_here("already been returned", || used().wait());
    assert_panics_here("already been returned", || poll_once(async { used().await }));
}

#[rankwire::test(ranks = 1)]
fn an_argument_out_of_range_panics_at_the_callers_line(world: Communicator) -> Result<()> {
    assert_panics_here("no rank 5", || world.host(5));
    assert_panics_here("no rank 5", || world.transport(5));
    assert_panics_here("no rank 5", || world.world_rank(5));
    let window = world.window(vec![0_u8]).wait()?;
    assert_panics_here("no rank 5", || window.len(5));
    let grid = world.grid(&[1, 1], &[true, false]).wait()?;
    assert_panics_here("no rank 5", || grid.coords(5));
    assert_panics_here("no axis 2", || grid.shift(2, 1));
    assert_panics_here("no position", || grid.rank_at(&[0]));
    assert_panics_here("no position", || grid.neighbours([[0]]));
    assert_panics_here("can't split", || Buffer::<u8>::zeroed(1).split_off(2));
    assert_panics_here("not enough memory", || Buffer::<u64>::zeroed(usize::MAX));
    Ok(())
}
