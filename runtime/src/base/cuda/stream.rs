//! Ordering host work on a CUDA stream, with no kernel: an event before it, and a wait for a counter after.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;
use std::{fmt, thread};

use super::device::{Device, pin};
use super::driver::{self, Handle, call};
use crate::base::os::spawn_masked;
use crate::base::{ErrorKind, Fault, Result};

/// A CUDA stream that operations can be ordered on, so that the host need not wait for its kernels.
///
/// ```no_run
/// # use rankwire_runtime::{Communicator, DeviceBuffer, Result, Stream};
/// # fn step(world: Communicator, stream: &mut Stream, halo: DeviceBuffer<f32>) -> Result<()> {
/// // Launch the kernel that fills `halo`.
/// let sent = stream.enqueue(move || world.send(1, 0, halo).wait())?;
/// // Launch the kernel that overwrites it.
/// let halo = sent.wait()?;
/// # Ok(())
/// # }
/// ```
pub struct Stream {
    device: Device,
    handle: Handle,
    /// Counts the work that has ended. It is never freed, since the stream may wait for it at any time.
    ended: &'static AtomicU32,
    ended_on_device: usize,
    enqueued: u32,
    worker: mpsc::Sender<Box<dyn FnOnce() + Send>>,
}

/// The result of [`Stream::enqueue`]. Dropping it drops that result, and cancels nothing.
#[must_use = "it holds the work's result and buffers"]
#[derive(Debug)]
pub struct Enqueued<T>(mpsc::Receiver<thread::Result<Result<T>>>);

impl Stream {
    /// Takes a `CUstream` or `cudaStream_t` of this thread's current context.
    ///
    /// # Safety
    /// The stream is not destroyed while [`enqueue`](Self::enqueue) is called.
    pub unsafe fn from_raw(stream: *mut c_void) -> Result<Self> {
        Self::new(stream.addr()).map_err(|fault| fault.during("Stream::from_raw"))
    }

    fn new(handle: Handle) -> Result<Self, Fault> {
        // This pins the pool now. Later, that could wait for a stream that waits for us.
        let (device, mut ended_on_device) = (Device::current()?, 0);
        let page = pin(4096, driver::REGISTER_DEVICE_MAP)?;
        // SAFETY: the page is zeroed, aligned and never freed, and the driver writes one address.
        let ended = unsafe {
            call!(cuMemHostGetDevicePointer_v2(&mut ended_on_device, page.as_ptr(), 0))?;
            AtomicU32::from_ptr(page.as_ptr().cast())
        };
        let (worker, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        spawn_masked(thread::Builder::new().name("rankwire-stream".into()), move || {
            queue.into_iter().for_each(|work| work())
        })
        .map_err(|cause| {
            Fault::new(ErrorKind::Limit, format_args!("can't start a thread: {cause}"))
        })?;
        Ok(Self { device, handle, ended, ended_on_device, enqueued: 0, worker })
    }

    /// Runs `work` on another thread once all that is in the stream has ended, and holds back what is
    /// added later until it returns. It may start several operations, and must wait for them.
    ///
    /// It must return its device buffers and not free them, since freeing waits for all streams.
    pub fn enqueue<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<Enqueued<T>> {
        const NAME: &str = "enqueue";
        let number = self.enqueued.wrapping_add(1);
        let event = self.mark(number).map_err(|fault| fault.during(NAME))?;
        self.enqueued = number;
        let ((result, enqueued), device, ended) = (mpsc::channel(), self.device, self.ended);
        let run = move || {
            let reached = device.enter().and_then(|_current| {
                // SAFETY: the event is this context's, and nothing else has it.
                unsafe { call!(cuEventSynchronize(event)).and(call!(cuEventDestroy_v2(event))) }
            });
            let mut work = Some(work);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                reached.map_err(|fault| fault.during(NAME))?;
                work.take().expect("it runs once")()
            }));
            ended.store(number, Ordering::Release);
            _ = result.send(outcome);
        };
        self.worker.send(Box::new(run)).expect("the worker lives as long as the stream");
        Ok(Enqueued(enqueued))
    }

    /// Returns an event after what is in the stream, and makes the rest wait for work `number`.
    fn mark(&self, number: u32) -> Result<Handle, Fault> {
        let (_current, mut event) = (self.device.enter()?, 0);
        // SAFETY: the constructor's contract, and the counter is never freed.
        unsafe {
            call!(cuEventCreate(
                &mut event,
                driver::EVENT_DISABLE_TIMING | driver::EVENT_BLOCKING_SYNC
            ))?;
            call!(cuEventRecord(event, self.handle))
                .and_then(|()| {
                    call!(cuStreamWaitValue32_v2(
                        self.handle,
                        self.ended_on_device,
                        number,
                        driver::WAIT_GREATER_OR_EQUAL
                    ))
                })
                .inspect_err(|_| _ = call!(cuEventDestroy_v2(event)))?;
        }
        Ok(event)
    }
}

impl<T> Enqueued<T> {
    /// Blocks until the work has ended. If that panicked, so does this.
    pub fn wait(self) -> Result<T> {
        self.0
            .recv()
            .expect("the worker always answers")
            .unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x})", self.handle)
    }
}
