//! Users' code that the engine runs may panic in any way, and requests may be forgotten.

use std::panic::panic_any;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::{mem, thread};

use bytes::Bytes;
use rankwire::testing::Ranks;
use rankwire_transports::sim::Simulation;

/// Too long to leave with its envelope, to this rank or in the simulator.
const LEN: usize = 2 << 20;

/// A panic's payload whose drop panics with another.
struct Stubborn;

impl Drop for Stubborn {
    fn drop(&mut self) {
        panic_any(Stubborn);
    }
}

/// Says that its time has come, and panics.
struct Trap(mpsc::Sender<()>);

impl Trap {
    fn spring(&self) {
        self.0.send(()).unwrap();
        panic_any(Stubborn);
    }
}

#[test]
fn a_slice_call_outlasts_a_waker_whose_panic_panics_when_dropped() {
    struct Alarm {
        trap: Trap,
        polls_again: AtomicBool,
    }

    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            self.trap.spring();
        }

        fn wake_by_ref(self: &Arc<Self>) {
            self.polls_again.store(true, Ordering::Relaxed);
        }
    }

    Ranks::new(1).run(|world| {
        let (trap, sprung) = mpsc::channel();
        let alarm = Arc::new(Alarm { trap: Trap(trap), polls_again: true.into() });
        let (mut watched, waker) = (world.recv::<u8>(0, 1), Waker::from(alarm.clone()));
        while alarm.polls_again.swap(false, Ordering::Relaxed) {
            assert!(Pin::new(&mut watched).poll(&mut Context::from_waker(&waker)).is_pending());
        }
        // The call's send wakes it, while the call's receive still waits for its message.
        let sender = world.clone();
        let late = thread::spawn(move || sprung.recv().map(|()| sender.send_slice(0, 2, &[7_u64])));
        let mut incoming = [0_u64];
        world.send_recv_slice(0, 1, &[1_u8], 0, 2, &mut incoming)?;
        assert_eq!(incoming, [7]);
        late.join().unwrap().unwrap()?;
        watched.wait().map(drop)
    });
}

#[test]
fn a_slice_call_outlasts_a_buffer_whose_panic_panics_when_dropped() {
    struct Owner(Trap);

    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &[1]
        }
    }

    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.spring();
        }
    }

    Ranks::new(1).run(|world| {
        let (trap, sprung) = mpsc::channel();
        drop(world.send_sync(0, 3, Bytes::from_owner(Owner(Trap(trap)))));
        // The call's receive frees that buffer, while the call's send still waits to be received.
        let sender = world.clone();
        let late = thread::spawn(move || sprung.recv().map(|()| sender.recv::<u8>(0, 4).wait()));
        let mut incoming = [0_u8];
        world.send_recv_slice(0, 4, &vec![2_u8; LEN], 0, 3, &mut incoming)?;
        assert_eq!(incoming, [1]);
        assert!(late.join().unwrap().unwrap()?.data == vec![2; LEN]);
        Ok::<(), rankwire::Error>(())
    });
}

#[test]
fn a_forgotten_request_keeps_its_buffer_for_good() {
    Simulation::new(1, 2).run(async |world, _| {
        let peer = 1 - world.rank();
        mem::forget(world.send_sync(peer, 0, vec![1_u8; LEN]));
        mem::forget(world.recv_into(peer, 1, vec![0_u8; LEN]));
        // The allocator would give out the same memory again.
        let later = [vec![2_u8; LEN], vec![2_u8; LEN]];
        let sending = world.send_sync(peer, 1, vec![3_u8; LEN]);
        assert!(world.recv::<u8>(peer, 0).await.unwrap().data == vec![1; LEN]);
        sending.await.unwrap();
        world.barrier().await.unwrap();
        assert!(later.iter().all(|bytes| *bytes == vec![2; LEN]));
    });
}
