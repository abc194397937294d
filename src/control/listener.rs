//! Accepts connections from a network that anyone may reach.
//!
//! A connection is pending until its handshake ends. Pending ones hold a bounded number of
//! descriptors, since the oldest is dropped to make room.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// Pending connections that are allowed beyond those that the job itself may open at once.
pub(crate) const EXTRA_PENDING: usize = 64;

/// Spawns `handshake` for each connection. `expected` says how many the job may open at once.
pub(crate) async fn accept<F: Future<Output: Send> + Send + 'static>(
    listener: TcpListener,
    expected: impl Fn() -> usize,
    mut handshake: impl FnMut(TcpStream) -> F,
) -> Infallible {
    let mut pending = VecDeque::<JoinHandle<_>>::new();
    loop {
        let accepted = listener.accept().await;
        pending.retain(|handshake| !handshake.is_finished());
        if (accepted.is_err() || pending.len() >= expected() + EXTRA_PENDING)
            && let Some(oldest) = pending.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        match accepted {
            Ok((stream, _)) => pending.push_back(tokio::spawn(handshake(stream))),
            // Out of descriptors, most likely, and the listener stays readable.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
