//! A pair of fences that together act as two full ones, with all the cost in the heavy one.

use std::sync::atomic::{Ordering, compiler_fence};

pub use system::{heavy, is_ready};

#[inline(always)]
pub fn light() {
    compiler_fence(Ordering::SeqCst);
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::{self, Write};
    use std::sync::Once;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{process, thread};

    use rustix::thread::{MembarrierCommand, membarrier};

    use crate::base::os::spawn_masked;

    /// Whether the pair works yet. The first call asks the kernel for it, on a thread of its own,
    /// since the answer takes some milliseconds.
    pub fn is_ready() -> bool {
        static ASKED: Once = Once::new();
        static IS_READY: AtomicBool = AtomicBool::new(false);
        ASKED.call_once(|| {
            let _ = spawn_masked(thread::Builder::new().name("rankwire-fence".into()), || {
                let asked = membarrier(MembarrierCommand::RegisterPrivateExpedited)
                    .and_then(|()| membarrier(MembarrierCommand::PrivateExpedited));
                IS_READY.store(asked.is_ok(), Ordering::Release);
            });
        });
        IS_READY.load(Ordering::Acquire)
    }

    /// Makes every running thread of this process pass a full fence.
    pub fn heavy() {
        if let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
            let what = "membarrier worked earlier and has now failed, so this rank aborts";
            let _ = writeln!(io::stderr(), "rankwire: {what}: {error}");
            process::abort();
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn is_ready() -> bool {
        false
    }

    pub fn heavy() {
        unreachable!("this system has no heavy fence");
    }
}
