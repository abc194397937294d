//! The names that choose a transport, and a program's own transport.

use std::sync::Arc;
use std::{fmt, io};

use rankwire_runtime::transport::{Setup, Transport};

use super::{Settings, spelling};

pub(crate) const AUTO: &str = "auto";

/// The transports that can be asked for by name.
pub const NAMED: &[&str] = match (cfg!(target_os = "linux"), cfg!(feature = "quic")) {
    (true, true) => &["tcp", "udp", "udp-plain", "quic", "shm"],
    (true, false) => &["tcp", "udp", "udp-plain", "shm"],
    (false, _) => &["tcp"],
};

/// Every name that Rankwire reserves, with those that a cargo feature adds.
fn choices() -> Vec<&'static str> {
    let optional = ["quic", "verbs"].into_iter().filter(|name| !NAMED.contains(name));
    [AUTO].into_iter().chain(NAMED.iter().copied()).chain(optional).collect()
}

fn check(name: &str) -> io::Result<()> {
    let choices = choices();
    Err(io::Error::other(match name {
        "quic" if !NAMED.contains(&name) => "this build has no quic transport; on Linux, build \
            with the cargo feature `quic`, which `default-features = false` leaves out"
            .into(),
        "verbs" if !cfg!(all(target_os = "linux", feature = "verbs")) => "this build has no verbs \
            transport; on Linux, build with the cargo feature `verbs`, which \
            `default-features = false` leaves out"
            .into(),
        _ if choices.contains(&name) => return Ok(()),
        _ => match spelling::nearest(name, choices.iter().copied()) {
            Some(meant) => format!("there is no transport {name:?}; did you mean {meant}?"),
            None => format!("there is no transport {name:?}; choose from {}", choices.join(", ")),
        },
    }))
}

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

    pub(super) fn check_transport(&self) -> io::Result<()> {
        match &self.custom {
            Some(Custom { name, .. }) if choices().contains(&&**name) => Err(io::Error::other(
                format!("{name:?} is one of Rankwire's transports; give yours another name"),
            )),
            Some(custom) if custom.name == self.transport => Ok(()),
            _ => check(&self.transport),
        }
    }

    #[cfg(all(target_os = "linux", feature = "verbs"))]
    pub(crate) fn verbs_options(&self) -> rankwire_transports::verbs::Options {
        rankwire_transports::verbs::Options {
            device: Some(self.verbs_device.clone()).filter(|name| !name.is_empty()),
            port: self.verbs_port,
            gid: self.verbs_gid,
            mtu: self.verbs_mtu,
            priority_dscp: self.verbs_priority_dscp,
            bulk_dscp: self.verbs_bulk_dscp,
            service_level: self.verbs_service_level,
            retry_timeout: self.verbs_retry_timeout,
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
    fn a_transport_is_refused_with_its_feature_only_in_a_build_without_it() {
        for (name, is_built) in
            [("quic", cfg!(feature = "quic")), ("verbs", cfg!(feature = "verbs"))]
        {
            let refusal = chosen("mine", Some(name)).err().map(|error| error.to_string());
            assert_eq!(refusal.is_none(), is_built && cfg!(target_os = "linux"), "{name}");
            assert!(refusal.is_none_or(|text| text.contains(&format!("cargo feature `{name}`"))));
        }
    }

    #[test]
    fn a_custom_transport_cannot_take_one_of_our_names() {
        for name in ["tcp", "auto", "quic", "verbs"] {
            assert!(chosen(name, None).unwrap_err().to_string().contains("another name"));
        }
    }
}
