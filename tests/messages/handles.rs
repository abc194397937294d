//! Requests that are cancelled, dropped, forgotten or raced.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use rankwire::{Communicator, ErrorKind, Message, Request, Result};

use crate::{LARGE, everywhere, pattern};

const fn movable<T: Send + Unpin + 'static>() {}
const fn shareable<T: Send + Sync + 'static>() {}
const _: () = movable::<Request<Message<Vec<f64>>>>();
const _: () = shareable::<(Communicator, rankwire::Error)>();

#[rankwire::test(ranks = 2)]
fn only_an_unmatched_receive_can_be_cancelled(world: Communicator) -> Result<()> {
    if world.rank() == 0 {
        world.barrier().wait()?;
        let mut send = world.send(1, 0, pattern(0, LARGE));
        assert!(!send.cancel());
        return send.wait().map(drop);
    }
    let mut early = world.recv_into(0, 0, vec![4_u8; LARGE]);
    assert!(early.cancel());
    let error = early.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    world.barrier().wait()?;
    world.probe(0, 0).wait()?;
    let mut matched = world.recv_into(0, 0, error.into_buffer::<Vec<u8>>().unwrap());
    assert!(!matched.cancel());
    assert!(matched.wait()?.data == pattern(0, LARGE));
    Ok(())
}

#[test]
fn dropped_and_forgotten_requests_lose_nothing() {
    everywhere(2, |world| {
        if world.rank() == 0 {
            drop(world.send(1, 0, pattern(0, LARGE)));
            std::mem::forget(world.send(1, 1, pattern(1, LARGE)));
            drop(world.send(1, 2, pattern(2, LARGE)));
            // Would overwrite the buffers if they had been freed.
            std::hint::black_box([(); 4].map(|()| vec![1_u8; LARGE]));
            return world.barrier().wait();
        }
        world.barrier().wait()?;
        world.probe(0, 2).wait()?;
        drop(world.recv_into(0, 0, vec![0_u8; LARGE]));
        std::mem::forget(world.recv_into(0, 2, vec![0_u8; LARGE]));
        let bystanders = [(); 4].map(|()| vec![1_u8; LARGE]);
        assert!(world.recv::<u8>(0, 0).wait()?.data == pattern(0, LARGE));
        assert!(world.recv::<u8>(0, 1).wait()?.data == pattern(1, LARGE));
        assert!(bystanders.iter().flatten().all(|&byte| byte == 1));
        Ok(())
    });
}

#[rankwire::test(ranks = 2)]
async fn a_receive_that_loses_a_select_loses_doubles_and_reorders_no_message(
    world: Communicator,
) -> Result<()> {
    const COUNT: u32 = 200;
    if world.rank() == 0 {
        for index in 0..COUNT {
            world.send(1, 0, vec![index; if index % 4 == 0 { LARGE / 4 } else { 1 }]).await?;
        }
        return Ok(());
    }
    let (mut seen, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
    while seen.len() < COUNT as usize {
        tokio::select! {
            message = world.recv::<u32>(0, 0) => seen.push(*message?.data.last().unwrap()),
            () = tokio::task::yield_now() => {}
            () = async {}, if rng.bool() => {}
        }
    }
    assert_eq!(seen, (0..COUNT).collect::<Vec<_>>());
    assert_eq!(world.recv::<u32>(0, 0).await.unwrap_err().kind(), ErrorKind::PeerLeft);
    Ok(())
}

#[rankwire::test(ranks = 1)]
fn a_task_whose_requests_are_always_ready_lets_others_run(world: Communicator) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let ran = Arc::new(AtomicBool::new(false));
    runtime.block_on(async {
        let flag = ran.clone();
        tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });
        for _ in 0..1000 {
            world.send(0, 0, vec![1_u8]).await.unwrap();
            world.recv::<u8>(0, 0).await.unwrap();
        }
    });
    assert!(ran.load(Ordering::Relaxed));
}

#[rankwire::test(ranks = 1)]
fn a_waker_may_panic_or_call_back_into_the_library(world: Communicator) -> Result<()> {
    struct Unruly(Communicator);
    impl Wake for Unruly {
        fn wake(self: Arc<Self>) {
            if self.0.try_probe(0, 9).unwrap().is_some() {
                self.0.send_slice(0, 1, &[1_u8]).unwrap();
                panic!("on purpose");
            }
        }
    }
    let unruly = Arc::new(Unruly(world.clone()));
    let waker = Waker::from(unruly.clone());
    let mut receive = world.recv::<u8>(0, 0);
    // The request wakes itself for a while, and then leaves a clone of its waker with the engine.
    while Arc::strong_count(&unruly) < 3 {
        assert!(Pin::new(&mut receive).poll(&mut Context::from_waker(&waker)).is_pending());
    }
    world.send_slice::<u8>(0, 9, &[])?;
    world.send_slice(0, 0, &[2_u8])?;
    assert_eq!(receive.wait()?.data, [2]);
    assert_eq!(world.recv::<u8>(0, 1).wait()?.data, [1]);
    Ok(())
}
