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
//! Rankwire adds no protection to a transport's bytes. Keep strangers out with [`Setup::key`].

use std::sync::Arc;
use std::{fmt, io};

#[doc(inline)]
pub use rankwire_runtime::transport::{
    Inbox, JobKey, Profile, RemoteKey, Setup, Sink, Source, Transport,
};

use crate::Settings;
use crate::init::transports;

type Open = dyn Fn(&Setup) -> io::Result<Box<dyn Transport>> + Send + Sync;

/// A program's own transport.
#[derive(Clone)]
pub(crate) struct Custom {
    name: String,
    open: Arc<Open>,
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Settings {
    /// Uses the program's own [`Transport`] for every peer. Each rank of a job calls `open` once,
    /// while it joins; a program that runs alone has no peers and opens nothing.
    ///
    /// All ranks must give the same `name`, and [`init`](Self::init) refuses one that Rankwire has
    /// itself. `RANKWIRE_TRANSPORT` overrides this choice like any other.
    pub fn custom_transport<T: Transport + 'static>(
        mut self,
        name: &str,
        open: impl Fn(&Setup) -> io::Result<T> + Send + Sync + 'static,
    ) -> Self {
        let open: Arc<Open> = Arc::new(move |setup| Ok(Box::new(open(setup)?)));
        self.custom = Some(Custom { name: name.into(), open });
        self.transport(name)
    }

    pub(crate) fn check_transport(&self) -> io::Result<()> {
        match &self.custom {
            Some(Custom { name, .. }) if transports::check(name).is_ok() => Err(io::Error::other(
                format!("{name:?} is one of Rankwire's transports; give yours another name"),
            )),
            Some(custom) if custom.name == self.transport => Ok(()),
            _ => transports::check(&self.transport),
        }
    }

    /// Opens the program's own transport, if `name` means it.
    pub(crate) fn open_custom(
        &self,
        name: &str,
        setup: &Setup,
    ) -> Option<io::Result<Box<dyn Transport>>> {
        self.custom.as_ref().filter(|custom| custom.name == name).map(|custom| (custom.open)(setup))
    }
}

#[cfg(test)]
mod tests {
    use rankwire_transports::tcp::Tcp;

    use super::*;

    fn chosen(name: &str, variable: Option<&str>) -> io::Result<String> {
        let environment = variable.map(|value| ("RANKWIRE_TRANSPORT".into(), value.into()));
        Ok(Settings::new().custom_transport(name, Tcp::open).overridden(environment)?.transport)
    }

    #[test]
    fn a_custom_transport_is_chosen_unless_the_environment_names_another() {
        assert_eq!(chosen("mine", None).unwrap(), "mine");
        assert_eq!(chosen("mine", Some("tcp")).unwrap(), "tcp");
        assert!(chosen("mine", Some("yours")).is_err());
    }

    #[test]
    fn a_custom_transport_cannot_take_one_of_our_names() {
        for name in ["tcp", "auto"] {
            assert!(chosen(name, None).unwrap_err().to_string().contains("another name"));
        }
    }
}
