//! Whether buffers may be on a GPU.

use std::sync::LazyLock;

use rankwire::__scattered::{has_driver, is_on_device};

use crate::prelude::*;

const MPIX_GPU_SUPPORT_CUDA: c_int = 0;

static HAS_DRIVER: LazyLock<bool> = LazyLock::new(has_driver);

/// Whether only a GPU can reach the address. Where there is no driver, nothing is asked.
#[inline(always)]
pub fn holds(address: Address) -> bool {
    *HAS_DRIVER && is_on_device(address.get())
}

pub fn is_supported() -> bool {
    *HAS_DRIVER
}

export!(
    fn MPIX_GPU_query_support(kind: c_int, is_supported: Ptr<c_int>) -> Result {
        is_supported.set((kind == MPIX_GPU_SUPPORT_CUDA && *HAS_DRIVER).into())
    }

    // These two answer "no" with the same zero that means success.
    fn MPIX_Query_hip_support() -> Result {
        Ok(())
    }

    fn MPIX_Query_ze_support() -> Result {
        Ok(())
    }
);
