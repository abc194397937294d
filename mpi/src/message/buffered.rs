//! `MPI_Bsend`'s buffer. The engine makes its own copies, so this one only sets a limit.

use std::sync::Mutex;

use crate::prelude::*;

/// What the program gave to `MPI_Buffer_attach`. It is never written.
static ATTACHED: Mutex<Option<(Address, usize)>> = Mutex::new(None);

/// Refuses a message that the attached buffer could not hold.
pub fn check_room(len: usize) -> Result {
    let room = lock(&ATTACHED).map_or(0, |(_, size)| size);
    if len > room {
        fail!(MPI_ERR_BUFFER, "the message has {len} bytes, and MPI_Buffer_attach gave {room}");
    }
    Ok(())
}

export!(
    #[large]
    fn MPI_Buffer_attach(buffer: Address, size: Count) -> Result {
        let mut attached = lock(&ATTACHED);
        if attached.is_some() {
            fail!(MPI_ERR_BUFFER, "a buffer is attached already");
        }
        *attached = Some((buffer, length(size)?));
        Ok(())
    }

    #[large]
    fn MPI_Buffer_detach(buffer: Ptr<usize>, size: Ptr<Count>) -> Result {
        let attached = lock(&ATTACHED).take();
        buffer.set(attached.map_or(0, |(address, _)| address.get()))?;
        size.set(int(attached.map_or(0, |(_, size)| size))?)
    }
);
