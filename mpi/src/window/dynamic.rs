//! Attaching memory to a dynamic window.
#![allow(unsafe_code)]

use super::{Win, get};
use crate::prelude::*;

fn dynamic(win: MPI_Win) -> Result<Ref<Win>> {
    let win = get(win)?;
    if win.flavour != MPI_WIN_FLAVOR_DYNAMIC {
        fail!(MPI_ERR_RMA_FLAVOR, "the window does not come from MPI_Win_create_dynamic");
    }
    Ok(win)
}

export!(
    fn MPI_Win_attach(win: MPI_Win, base: Address, size: MPI_Aint) -> Result {
        let win = dynamic(win)?;
        let len = super::part(base, size)?.len();
        if len == 0 {
            lock(&win.empty_regions).push(base);
        // SAFETY: MPI obliges the program to keep the memory until it detaches it or frees the window.
        } else if !unsafe { win.bytes.attach(base.pointer(), len) } {
            fail!(MPI_ERR_RMA_ATTACH, "some of these {len} bytes are attached already");
        }
        Ok(())
    }

    fn MPI_Win_detach(win: MPI_Win, base: Address) -> Result {
        let win = dynamic(win)?;
        let mut empty = lock(&win.empty_regions);
        if let Some(at) = empty.iter().position(|&start| start == base) {
            empty.swap_remove(at);
        } else if !win.bytes.detach(base.pointer()) {
            fail!(MPI_ERR_BASE, "no memory was attached at {:#x}", base.get());
        }
        Ok(())
    }
);
