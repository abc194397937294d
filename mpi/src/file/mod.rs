//! File I/O, on the runtime's independent and two-phase accesses.
//!
//! A file has a duplicate of its communicator. Its non-blocking collectives use that from a thread,
//! one after another, so every other use first waits for them.

mod background;
mod blocking;
mod handle;
mod handler;
mod hints;
mod nonblocking;
mod null;
mod opening;
mod pointers;
mod representation;
mod shared_pointer;
mod split;
mod state;
mod transfer;
mod view;
mod views;
