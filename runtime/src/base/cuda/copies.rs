//! Copies that a device makes in the background.
#![allow(unsafe_code)]

use super::device::{Current, Device, Export};
use super::driver::{self, Copy2d, End2d, Handle, IpcHandle, call, driver};
use crate::base::{ErrorKind, Fault};

/// No device takes a longer pitch.
const MAX_PITCH: isize = i32::MAX as isize;

/// Into or out of the user's memory.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    In,
    Out,
}

/// One end of a copy of several rows.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    pub start: usize,
    pub pitch: isize,
}

/// Copies that have been started. Dropping them waits for their end.
#[derive(Debug)]
pub(crate) struct Copies {
    device: Device,
    stream: Handle,
    /// Follows the last of them.
    event: Option<Handle>,
    has_ended: bool,
    /// Another process's allocation. It is closed before that process may free it.
    import: Option<usize>,
}

/// Copies that are being started, with their context current.
pub(crate) struct Starting {
    copies: Copies,
    result: Result<(), Fault>,
    _current: Current,
}

impl Device {
    pub fn begin_copies(self, direction: Direction) -> Result<Starting, Fault> {
        let (_current, stream) = (self.enter()?, self.stream(direction as usize));
        let copies = Copies { device: self, stream, event: None, has_ended: false, import: None };
        Ok(Starting { copies, result: Ok(()), _current })
    }

    /// Maps another process's memory, and returns where its `len` bytes start.
    pub fn begin_import(self, export: &Export, len: usize) -> Result<(Starting, usize), Fault> {
        let (mut starting, mut start, mut size) = (self.begin_copies(Direction::In)?, 0, 0);
        // SAFETY: the driver checks the handle, and writes one value to each place.
        unsafe {
            call!(cuIpcOpenMemHandle_v2(
                &mut start,
                IpcHandle(export.handle),
                driver::IPC_LAZY_PEER_ACCESS
            ))?;
            starting.copies.import = Some(start);
            call!(cuMemGetAddressRange_v2(&mut 0, &mut size, start))?;
        }
        match export.offset.saturating_add(len as u64) <= size as u64 {
            true => Ok((starting, start + export.offset as usize)),
            false => {
                Err(Fault::new(ErrorKind::Device, "the message passes the end of its allocation"))
            }
        }
    }
}

impl Starting {
    /// Copies `count` rows of `len` bytes, in one call if the driver can.
    ///
    /// # Safety
    /// Both ends are memory of the host or of a device, which is left alone until the copies are dropped.
    pub unsafe fn add(&mut self, from: Lines, to: Lines, len: usize, count: usize) {
        let stream = self.copies.stream;
        let is_plane = |end: Lines| (len as isize..=MAX_PITCH).contains(&end.pitch);
        let end = |Lines { start, pitch }| End2d {
            memory_type: driver::MEMORY_UNIFIED,
            device: start,
            pitch: pitch as usize,
            ..End2d::default()
        };
        let row = |Lines { start, pitch }, index: usize| {
            start.wrapping_add_signed(index as isize * pitch)
        };
        if self.result.is_err() {
            return;
        }
        // SAFETY: the caller's promise.
        self.result = unsafe {
            match count > 1 && is_plane(from) && is_plane(to) {
                true => call!(cuMemcpy2DAsync_v2(
                    &Copy2d { from: end(from), to: end(to), width: len, height: count },
                    stream
                )),
                false => (0..count).try_for_each(|at| {
                    call!(cuMemcpyAsync(row(to, at), row(from, at), len, stream))
                }),
            }
        };
    }

    pub fn finish(self) -> Result<Copies, Fault> {
        let (Self { mut copies, result, _current }, mut event) = (self, 0);
        result?;
        // SAFETY: the driver writes one handle, and the stream is this context's.
        unsafe {
            call!(cuEventCreate(&mut event, driver::EVENT_DISABLE_TIMING))?;
            call!(cuEventRecord(event, copies.stream))
                .inspect_err(|_| _ = call!(cuEventDestroy_v2(event)))?;
        }
        copies.event = Some(event);
        Ok(copies)
    }
}

impl Copies {
    /// Their result, once they have ended.
    pub fn poll(&mut self) -> Option<Result<(), Fault>> {
        let ended = self.device.enter().and_then(|_current| {
            let driver = driver()?;
            // SAFETY: the event is this context's.
            match unsafe { (driver.cuEventQuery)(self.event.expect("they were started")) } {
                driver::NOT_READY => Ok(None),
                status => driver.check("cuEventQuery", status).map(Some),
            }
        });
        self.has_ended = matches!(ended, Ok(Some(())));
        ended.transpose()
    }

    pub fn wait(mut self) -> Result<(), Fault> {
        let _current = self.device.enter()?;
        self.synchronize()
    }

    fn synchronize(&mut self) -> Result<(), Fault> {
        // SAFETY: both are the current context's.
        unsafe {
            match (std::mem::replace(&mut self.has_ended, true), self.event) {
                (true, _) => Ok(()),
                (_, Some(event)) => call!(cuEventSynchronize(event)),
                (_, None) => call!(cuStreamSynchronize(self.stream)),
            }
        }
    }
}

impl Drop for Copies {
    fn drop(&mut self) {
        // A context that is gone has taken its copies with it.
        let Ok(_current) = self.device.enter() else { return };
        _ = self.synchronize();
        // SAFETY: both are this context's, and no copy uses them any more.
        unsafe {
            self.event.inspect(|&event| _ = call!(cuEventDestroy_v2(event)));
            self.import.inspect(|&start| _ = call!(cuIpcCloseMemHandle(start)));
        }
    }
}
