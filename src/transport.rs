//! For writing a transport of your own. [`Settings::custom_transport`] plugs it in, and
//! `examples/transport` is a whole one.
//!
//! A [`Transport`] gives each pair of ranks two lanes in each direction. Both are reliable, ordered
//! byte streams, and a full bulk lane never holds up the priority lane.
//!
//! | lane | carries | sending | receiving |
//! |---|---|---|---|
//! | priority | envelopes and small payloads | the transport copies what it accepts | always read, and given to the [`Inbox`] |
//! | bulk | large payloads | from [`Source`]s | into [`Sink`]s, which are posted before their bytes are sent |
//!
//! Matching, flow control, collectives and noticing deaths are Rankwire's work. A transport owns no
//! thread, never blocks and reads no clock. It is called under a lock, from whichever thread is
//! driving, and must not call a [`Communicator`](crate::Communicator).
//!
//! A transport that panics, or that hands back another source or sink than it was given, aborts its
//! rank. One that never hands one back keeps that operation from ending.
//!
//! Rankwire adds no protection to a transport's bytes. Authenticate peers with [`Setup::key`].
//!
//! [`Settings::custom_transport`]: crate::Settings::custom_transport

#[doc(hidden)]
pub use rankwire_runtime::transport::lasting as __lasting;
#[doc(inline)]
pub use rankwire_runtime::transport::{
    Inbox, JobKey, Profile, RemoteKey, Setup, Sink, Source, Transport,
};
