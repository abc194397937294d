//! Async message passing for Ethernet clusters, with priority lanes and real overlap.
//!
//! A job is several processes of one program, called ranks. Each calls [`init()`] and gets a
//! [`Communicator`]. An operation starts when it is called and goes on while the program computes;
//! its [`Request`] gives the result, and hands back the buffer.
//!
//! ```
//! use rankwire::op::Sum;
//!
//! #[tokio::main]
//! async fn main() -> rankwire::Result<()> {
//!     let world = rankwire::init().await?;
//!     let (rank, size) = (world.rank(), world.size());
//!     let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
//!
//!     let sent = world.send(next, 0, vec![rank as f64; 1000]);
//!     let incoming = world.recv::<f64>(previous, 0);
//!     let count = world.allreduce(vec![1_u64], Sum);
//!     let (_buffer, message, count) = tokio::try_join!(sent, incoming, count)?;
//!
//!     assert_eq!(message.data, [previous as f64; 1000]);
//!     assert_eq!(count, [size as u64]);
//!     world.shutdown().await
//! }
//! ```
//!
//! Run it with `RANKWIRE_RANKS=4 cargo run`, or with `rankwire run -n 4 ./program`. Started plainly,
//! it is a job of one rank.
//!
//! Nothing needs an async runtime. Every request has [`wait`](Request::wait), and the `_slice`
//! methods block on borrowed memory:
//!
//! ```
//! let world = rankwire::init().wait()?;
//! let mut highest = [0];
//! world.allreduce_slice(&[world.rank()], &mut highest, rankwire::op::Max)?;
//! assert_eq!(highest, [world.size() - 1]);
//! world.shutdown().wait()?;
//! # Ok::<(), rankwire::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | send your own types | [`Element`](derive@Element) |
//! | send faces of arrays, or a GPU's memory | [`Strided`], [`Communicator::scope`], [`DeviceBuffer`] |
//! | save and load distributed arrays | [`Communicator::write_array`] |
//! | choose a transport, limits or timeouts | [`Settings`] |
//! | plug in a transport of your own | [`transport`] |
//! | test in real processes | [`testing`] |
//! | start jobs from a program | [`launch`] |

mod control;
mod hub;
mod init;
pub mod launch;
mod member;
mod schedulers;
mod settings;
mod system;
pub mod testing;
pub mod transport;

pub use init::{Init, init, world};
#[cfg(target_os = "linux")]
pub use rankwire_runtime::SharedArray;
pub use rankwire_runtime::{
    Buffer, Communicator, Complex, Element, ElementType, Error, ErrorKind, MAX_TAG, Message, Plain,
    Rank, RecvBuffer, Request, Result, SendBuffer, Source, Status, Tag, TagFilter, op,
};
pub use rankwire_runtime::{Claim, CompletionQueue, Foreign, MemoryKind, Truncating};
pub use rankwire_runtime::{Counters, LaneCounters, PeerCounters};
pub use rankwire_runtime::{DeviceBuffer, Enqueued, Stream, device_count};
pub use rankwire_runtime::{Dtype, Grid, Layout, Neighbours, Plan};
pub use rankwire_runtime::{Integer, Window};
pub use rankwire_runtime::{RecvData, Scope, ScopedReceive, SendData, Strided, bf16, f16};
pub use rankwire_runtime::{TraceRegion, wait_all, wait_any, wait_any_timeout};
pub use settings::Settings;

/// For the MPI library only.
#[doc(hidden)]
pub use rankwire_runtime::files as __files;

/// For the MPI library only.
#[doc(hidden)]
pub use rankwire_runtime::lock as __lock;
/// For the MPI library only.
#[doc(hidden)]
pub use rankwire_runtime::scattered as __scattered;

/// Fields are packed without padding, and checked on arrival: bytes that are no `bool`, `char` or
/// variant fail the receive with [`ErrorKind::Corrupt`].
///
/// ```
/// #[derive(Clone, Debug, PartialEq, rankwire::Element)]
/// enum Event<T> {
///     Absorbed,
///     Scattered { direction: [T; 3], elastic: bool },
/// }
///
/// let world = rankwire::init().wait()?;
/// let events = vec![Event::Absorbed, Event::Scattered { direction: [0.0, 0.6, 0.8], elastic: true }];
/// let sent = world.send(world.rank(), 0, events.clone());
/// assert_eq!(world.recv::<Event<f64>>(world.rank(), 0).wait()?.data, events);
/// sent.wait()?;
/// # Ok::<(), rankwire::Error>(())
/// ```
///
/// With `#[element(pod)]`, a type that is [`bytemuck::Pod`] is sent as it lies, with no copy:
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable, rankwire::Element)]
/// #[element(pod)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     mass: f64,
/// }
/// ```
///
/// A type that is not `Pod` is refused:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, rankwire::Element)]
/// #[element(pod)]
/// struct Flag(bool);
/// ```
pub use rankwire_macros::Element;

/// The function takes the [`Communicator`], may be `async`, and returns `()` or a `Result`. The
/// test fails with the first rank that does. See [`testing`] for how it works.
///
/// | option | meaning |
/// |---|---|
/// | `ranks = 4` | how many processes; required |
/// | `timeout = "10s"` | when to kill them and fail; a minute by default |
/// | `transport = "tcp"` | the transport to use |
///
/// ```no_run
/// #[rankwire::test(ranks = 4)]
/// async fn every_rank_is_counted(world: rankwire::Communicator) -> rankwire::Result<()> {
///     assert_eq!(world.allreduce(vec![1], rankwire::op::Sum).await?, [4]);
///     Ok(())
/// }
/// ```
pub use rankwire_macros::test;

/// For the MPI library only.
#[doc(hidden)]
pub use system::exit as __exit;

/// For the derive's output only.
#[doc(hidden)]
pub use bytemuck as __bytemuck;
