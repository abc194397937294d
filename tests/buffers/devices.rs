//! Against the stand-in driver.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use libloading::Library;
use rankwire::op::Sum;
use rankwire::testing::Ranks;
use rankwire::{Communicator, DeviceBuffer, Error, ErrorKind, Result, Stream, Strided};
use rankwire_test_support::{cuda, transports};

use crate::{ROWS, growth, numbers};

/// Makes the stand-in refuse copies between processes, so that all is staged as between hosts.
const NO_IMPORTS: &str = "STAND_IN_REFUSES_IMPORTS";

/// Calls the driver as a program with kernels of its own would.
macro_rules! driver {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: the types are the function's own.
        unsafe {
            let library = Library::new("libcuda.so.1").unwrap();
            library.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name).as_bytes()).unwrap()($($argument),*)
        }
    };
}

fn pair(transport: &str) -> Ranks {
    Ranks::new(2)
        .transport(transport)
        .env("LD_LIBRARY_PATH", cuda::stand_in(env!("CARGO_TARGET_TMPDIR")))
}

fn everywhere(body: impl Fn(Communicator) -> Result<()> + Copy) {
    transports().iter().for_each(|transport| pair(transport).run(body));
}

#[track_caller]
fn assert_names(error: &Error, cause: &str) {
    assert!(error.kind() == ErrorKind::Device && error.to_string().contains(cause), "{error}");
}

fn exchange(world: Communicator) -> Result<()> {
    let peer = 1 - world.rank();
    for len in ROWS {
        let (full, empty) =
            (|| DeviceBuffer::from_slice(0, &numbers(len)), || DeviceBuffer::<u64>::zeroed(0, len));
        let sent = (
            world.send(peer, 0, full()?),
            world.send(peer, 1, full()?),
            world.send(peer, 2, numbers(len)),
        );
        assert!(world.recv::<u64>(peer, 1).wait()?.data == numbers(len));
        for tag in [2, 0] {
            assert!(world.recv_into(peer, tag, empty()?).wait()?.data.to_vec()? == numbers(len));
        }
        _ = (sent.0.wait()?, sent.1.wait()?, sent.2.wait()?);

        let odd = world.send(peer, 3, Strided::new(full()?, 0, &[(len / 2, 2)]));
        let even = world
            .recv_into(peer, 3, Strided::new(empty()?, 1, &[(len / 2, 2)]))
            .wait()?
            .data
            .to_vec()?;
        assert!(even.into_iter().eq((0..len as u64).map(|index| index % 2 * index)));
        odd.wait()?;

        let sums = world.allreduce(full()?, Sum).wait()?.to_vec()?;
        assert!(sums.into_iter().eq(numbers(len).into_iter().map(|number| 2 * number)));
    }
    let is_direct = std::env::var_os(NO_IMPORTS).is_none();
    assert_eq!(driver!(standInImports() -> usize), usize::from(is_direct));
    world.shutdown().wait()
}

#[test]
fn device_buffers_go_in_messages_and_collectives_and_directly_within_a_host() {
    everywhere(exchange);
    transports().iter().for_each(|transport| pair(transport).env(NO_IMPORTS, "1").run(exchange));
}

#[test]
fn a_long_device_message_needs_no_copy_of_the_whole() {
    pair("tcp").env(NO_IMPORTS, "1").run(|world| {
        let [out, into] = [(); 2].map(|()| DeviceBuffer::<u8>::zeroed(0, 128 << 20).unwrap());
        let sent = world.send(1 - world.rank(), 0, out);
        let mut received = world.recv_into(1 - world.rank(), 0, into);
        let grown = growth(|look| {
            while received.wait_timeout(Duration::from_millis(1)).map(Result::unwrap).is_none() {
                look()
            }
        });
        assert!(grown < 16 << 20, "{grown} bytes");
        sent.wait()?;
        world.shutdown().wait()
    });
}

#[test]
fn work_on_a_stream_follows_what_came_before_and_holds_back_what_comes_after() {
    pair("tcp").run(|world| {
        let (buffer, mut context, mut raw) = (DeviceBuffer::<u8>::zeroed(0, 1 << 20)?, ptr::null_mut(), ptr::null_mut());
        assert_eq!(driver!(cuDevicePrimaryCtxRetain(&mut context => *mut *mut c_void, 0 => i32) -> i32), 0);
        assert_eq!(driver!(cuCtxPushCurrent_v2(context => *mut c_void) -> i32), 0);
        assert_eq!(driver!(cuStreamCreate(&mut raw => *mut *mut c_void, 1 => u32) -> i32), 0);
        let (address, len) = (buffer.address(), buffer.len());
        let fill = |byte| assert_eq!(driver!(cuMemsetD8Async(address => u64, byte => u8, len => usize, raw => *mut c_void) -> i32), 0);
        // SAFETY: the stream is never destroyed.
        let (mut stream, sender) = (unsafe { Stream::from_raw(raw) }?, world.clone());
        fill(1);
        let sent = stream.enqueue(move || sender.send(1 - sender.rank(), 0, buffer).wait())?;
        fill(2);
        std::thread::sleep(Duration::from_millis(20));
        assert!(world.recv::<u8>(1 - world.rank(), 0).wait()?.data == vec![1; len]);
        let buffer = sent.wait()?;
        assert_eq!(driver!(cuStreamSynchronize(raw => *mut c_void) -> i32), 0);
        assert!(buffer.to_vec()? == vec![2; len]);
        world.shutdown().wait()
    });
}

#[test]
fn a_wrong_pointer_and_a_full_device_are_named_and_harm_nothing_else() {
    pair("tcp").run(|world| {
        let (peer, real) = (1 - world.rank(), DeviceBuffer::<u8>::zeroed(0, 100)?);
        assert_names(&DeviceBuffer::<u8>::zeroed(0, 1 << 50).unwrap_err(), "OUT_OF_MEMORY");
        assert_names(&DeviceBuffer::<u8>::zeroed(7, 1).unwrap_err(), "device 7");
        let sent = world.send(peer, 0, vec![5_u8]);
        for (address, cause) in
            [(0x1000, "in no device's memory"), (real.address() + 1, "ends after 99")]
        {
            // SAFETY: nothing else uses the memory.
            let wrong = || unsafe { DeviceBuffer::<u8>::from_raw(address, 100, ()) };
            assert_names(&world.send(peer, 0, wrong()).wait().unwrap_err(), cause);
            assert_names(&world.recv_into(peer, 0, wrong()).wait().unwrap_err(), cause);
        }
        assert_eq!(world.recv::<u8>(peer, 0).wait()?.data, sent.wait()?);
        world.shutdown().wait()
    });
}

#[test]
fn a_context_that_is_freed_under_a_message_fails_only_that_message() {
    everywhere(|world| {
        let (len, reset) =
            (8 << 20, || assert_eq!(driver!(cuDevicePrimaryCtxReset_v2(0 => i32) -> i32), 0));
        if world.rank() == 0 {
            let sent = world.send(1, 0, DeviceBuffer::<u8>::zeroed(0, len)?);
            reset();
            world.barrier().wait()?;
            assert_names(&sent.wait().unwrap_err(), "context has been destroyed");
            world.barrier().wait()?;
            world.send(1, 1, vec![1_u8; len]).wait()?;
        } else {
            world.barrier().wait()?;
            assert_names(&world.recv::<u8>(0, 0).wait().unwrap_err(), "rank 0");
            let received = world.recv_into(0, 1, DeviceBuffer::<u8>::zeroed(0, len)?);
            reset();
            world.barrier().wait()?;
            assert_names(&received.wait().unwrap_err(), "context has been destroyed");
        }
        let sent = world.send(1 - world.rank(), 2, DeviceBuffer::from_slice(0, &numbers(1 << 18))?);
        assert!(world.recv::<u64>(1 - world.rank(), 2).wait()?.data == numbers(1 << 18));
        sent.wait()?;
        world.shutdown().wait()
    });
}
