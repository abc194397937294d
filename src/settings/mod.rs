//! Every setting, declared once: its builder method, its variable, and whether ranks must agree.

mod spelling;
pub(crate) mod transports;

use std::ffi::OsString;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use rankwire_runtime::node::{ForcedAlgorithms, Tuning};

use crate::system::limits::MAX_TIMEOUT;
use crate::system::network::{self, ports};
use crate::system::variables;

/// Shorter timeouts fire on healthy ranks whenever the scheduler is busy.
const MIN_TIMEOUT: Duration = Duration::from_millis(100);

macro_rules! settings {
    ($(
        $(#[$doc:meta])*
        $name:ident($argument:ty): $type:ty = $default:expr, $variable:literal, $parse:ident, $agree:literal;
    )*) => {
        /// How a rank starts and runs. The defaults suit most programs.
        ///
        /// Each setting is also an environment variable, which overrides the builder, so that a
        /// program can be tuned without being rebuilt. A bad value is refused by
        /// [`init`](Self::init), and so is an unknown variable that starts with `RANKWIRE_`.
        ///
        /// ```
        /// use std::time::Duration;
        ///
        /// let settings = rankwire::Settings::new().liveness_timeout(Duration::from_secs(5));
        /// let world = settings.init().wait()?;
        /// world.shutdown().wait()?;
        /// # Ok::<(), rankwire::Error>(())
        /// ```
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct Settings {
            $(pub(crate) $name: $type,)*
            pub(crate) custom: Option<transports::Custom>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* custom: None }
            }
        }

        impl Settings {
            const VARIABLES: &[&str] = &[$($variable),*];

            $(
                $(#[$doc])*
                #[doc = concat!("\n\nThe variable is `", $variable, "`.")]
                pub fn $name(mut self, value: $argument) -> Self {
                    self.$name = value.into();
                    self
                }
            )*

            fn set(&mut self, variable: &str, text: &str) -> Result<(), String> {
                match variable {
                    $($variable => self.$name = $parse(text)?.into(),)*
                    _ => return Err(Self::unknown(variable)),
                }
                Ok(())
            }

            /// The settings that all ranks must share, and their values here.
            pub(crate) fn shared_settings(&self) -> Vec<(&'static str, String)> {
                let all = [$($agree.then(|| ($variable, self.$name.show()))),*];
                all.into_iter().flatten().collect()
            }
        }
    };
}

settings! {
    /// What carries messages between ranks. The default, `auto`, picks the best for each peer. Any
    /// other name is used for every peer, or refused. All ranks must agree.
    transport(&str): String = transports::AUTO.into(), "RANKWIRE_TRANSPORT", name, true;

    /// The largest message, in bytes, that is sent before its receive is posted. By default each
    /// transport has its own limit.
    eager_limit(usize): Option<usize> = Tuning::default().eager_limit, "RANKWIRE_EAGER_LIMIT", size, false;

    /// The most bytes that a receive of unknown length may allocate.
    max_allocation(usize): usize = Tuning::default().max_allocation, "RANKWIRE_MAX_ALLOCATION", size, false;

    /// The most messages from one rank to another that may wait for their receives.
    max_unexpected(usize): usize = Tuning::default().max_unexpected, "RANKWIRE_MAX_UNEXPECTED", count, false;

    /// The most bytes that may wait here for one peer, in sends that nobody waits for any more.
    max_buffered(usize): usize = Tuning::default().max_buffered, "RANKWIRE_MAX_BUFFERED", size, false;

    /// Whether a waiting call polls for a moment before it sleeps. By default it does, unless a
    /// machine's ranks outnumber its cores.
    spin(bool): Option<bool> = None, "RANKWIRE_SPIN", switch, false;

    /// The network between hosts: interfaces such as `eth1` or `ib*`, addresses, or subnets such as
    /// `10.1.0.0/16`, between commas and best first. By default, the one that reaches the launcher.
    interface(&str): String = String::new(), "RANKWIRE_INTERFACE", name, false;

    /// The speed of the network between hosts, in bits a second, which collectives are planned for.
    /// By default the slowest host's NIC gives it, and a gigabit is assumed where none does.
    link_speed(u64): Option<u64> = None, "RANKWIRE_LINK_SPEED", speed, false;

    /// The algorithms to use for some collectives, as in `allreduce=ring,alltoall=bruck`. By default
    /// a cost model chooses. All ranks must agree.
    algorithm(&str): String = String::new(), "RANKWIRE_ALGORITHM", name, true;

    /// The ports that a rank may listen on. By default, any.
    ports(RangeInclusive<u16>): RangeInclusive<u16> = 0..=0, "RANKWIRE_PORTS", ports, false;

    /// The RDMA devices, as `rdma link` names them, between commas. By default, all.
    verbs_device(&str): String = String::new(), "RANKWIRE_VERBS_DEVICE", name, false;

    /// The RDMA device's port, from 1. By default, all that are up.
    verbs_port(usize): Option<usize> = None, "RANKWIRE_VERBS_PORT", count, false;

    /// The index of the RDMA port's address. By default, the best of RoCE v2.
    verbs_gid(usize): Option<usize> = None, "RANKWIRE_VERBS_GID", count, false;

    /// The most bytes in an RDMA packet: 256, 512, 1024, 2048 or 4096. By default, the port's.
    verbs_mtu(usize): Option<usize> = None, "RANKWIRE_VERBS_MTU", count, false;

    /// The DSCP of RDMA's priority lane. By default the port's own, or else 26.
    verbs_priority_dscp(usize): Option<usize> = None, "RANKWIRE_VERBS_PRIORITY_DSCP", count, false;

    /// The DSCP of RDMA's bulk lane. By default the port's own, or else 26.
    verbs_bulk_dscp(usize): Option<usize> = None, "RANKWIRE_VERBS_BULK_DSCP", count, false;

    /// The Ethernet priority of RDMA's packets, from 0 to 7. By default, an eighth of their DSCP.
    verbs_service_level(usize): Option<usize> = None, "RANKWIRE_VERBS_SERVICE_LEVEL", count, false;

    /// How long an RDMA NIC waits before it sends a packet again. It tries seven times. The default is
    /// a second.
    verbs_retry_timeout(Duration): Option<Duration> = None, "RANKWIRE_VERBS_RETRY_TIMEOUT", duration, false;

    /// Holds this rank in `init` until a debugger attaches to it, and turns off the start and
    /// liveness timeouts.
    debug_rank(usize): Option<usize> = None, "RANKWIRE_DEBUG_RANK", count, false;

    /// Writes one timeline of all ranks to `trace.json` in this folder, on the launcher's host. An
    /// earlier trace is never replaced. All ranks must agree.
    trace(PathBuf): Option<PathBuf> = None, "RANKWIRE_TRACE", folder, true;

    /// The most events in the timeline, shared evenly among the ranks. The default is 500,000.
    trace_events(usize): usize = 500_000, "RANKWIRE_TRACE_EVENTS", count, false;

    /// How long `init` waits for the other ranks. The default is 60 seconds.
    start_timeout(Duration): Duration = Duration::from_secs(60), "RANKWIRE_START_TIMEOUT", duration, false;

    /// How long a rank may be stopped or cut off before it counts as dead. Computing, however
    /// long, is not silence. The default is 30 seconds.
    liveness_timeout(Duration): Duration = Duration::from_secs(30), "RANKWIRE_LIVENESS_TIMEOUT", duration, false;
}

impl Settings {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies the `RANKWIRE_*` variables among `environment`, and checks the result.
    pub(crate) fn overridden(
        mut self,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> io::Result<Self> {
        for (variable, text) in environment {
            let (variable, text) = (variable.to_string_lossy(), text.to_string_lossy());
            if variable.starts_with(variables::PREFIX) && !variables::PLACE.contains(&&*variable) {
                self.set(&variable, &text)
                    .map_err(|cause| io::Error::other(format!("{variable}: {cause}")))?;
            }
        }
        self.check_transport()?;
        #[cfg(all(target_os = "linux", feature = "verbs"))]
        self.verbs_options().check()?;
        network::check(&self.interface)?;
        self.forced_algorithms()?;
        if self.link_speed == Some(0) {
            return Err(io::Error::other("the link speed is 0; choose one such as 10Gbit"));
        }
        if self.debug_rank.is_some() {
            (self.start_timeout, self.liveness_timeout) = (MAX_TIMEOUT, MAX_TIMEOUT);
        }
        for (name, timeout) in [("start", self.start_timeout), ("liveness", self.liveness_timeout)]
        {
            if !(MIN_TIMEOUT..=MAX_TIMEOUT).contains(&timeout) {
                return Err(io::Error::other(format!(
                    "the {name} timeout is {}; choose from 100ms to 365days",
                    timeout.show()
                )));
            }
        }
        Ok(self)
    }

    fn unknown(variable: &str) -> String {
        use variables::{ADDRESS, KEY, PREFIX, RANK, RANKS, SIZE};

        // The prefix is left out, or all names would seem alike.
        let known = Self::VARIABLES.iter().chain(&[RANKS, RANK, SIZE, ADDRESS, KEY]);
        match spelling::nearest(&variable[PREFIX.len()..], known.map(|name| &name[PREFIX.len()..]))
        {
            Some(name) => format!("no such setting; did you mean {PREFIX}{name}?"),
            None => format!("no such setting; choose from {}", Self::VARIABLES.join(", ")),
        }
    }

    pub(crate) fn forced_algorithms(&self) -> io::Result<ForcedAlgorithms> {
        let refuse = |cause| io::Error::other(format!("RANKWIRE_ALGORITHM: {cause}"));
        self.algorithm.parse().map_err(refuse)
    }

    pub(crate) fn tuning(&self, enough_cores: bool) -> Tuning {
        let spin = self.spin.unwrap_or(enough_cores);
        let Self { eager_limit, max_allocation, max_unexpected, max_buffered, .. } = *self;
        Tuning {
            eager_limit,
            max_allocation,
            max_unexpected,
            max_buffered,
            spin,
            ..Tuning::default()
        }
    }
}

fn name(text: &str) -> Result<&str, String> {
    Ok(text)
}

fn folder(text: &str) -> Result<PathBuf, String> {
    // Bytes that are not UTF-8 have been replaced, and would name another folder.
    let is_name = !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER);
    is_name.then(|| text.into()).ok_or_else(|| format!("{text:?} is not a folder's name in UTF-8"))
}

fn size(text: &str) -> Result<usize, String> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.0.try_into().ok());
    bytes.ok_or_else(|| format!("{text:?} is not a size such as 4096, 64KiB or 2GiB"))
}

fn speed(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    let bits = lower.strip_suffix("bit").and_then(|it| it.parse::<bytesize::ByteSize>().ok());
    bits.map(|bits| bits.0)
        .ok_or_else(|| format!("{text:?} is not a speed such as 100Mbit or 25Gbit"))
}

fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number such as 100000"))
}

fn switch(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| format!("{text:?} is not a time such as 500ms, 30s or 2min"))
}

/// A value as an error message gives it.
trait Show {
    fn show(&self) -> String;
}

impl Show for String {
    fn show(&self) -> String {
        self.clone()
    }
}

impl Show for usize {
    fn show(&self) -> String {
        self.to_string()
    }
}

impl Show for u64 {
    fn show(&self) -> String {
        self.to_string()
    }
}

impl Show for bool {
    fn show(&self) -> String {
        self.to_string()
    }
}

/// Only whether there is one: a path might not fit a rank's endpoint info.
impl Show for PathBuf {
    fn show(&self) -> String {
        "set".into()
    }
}

impl<T: Show> Show for Option<T> {
    fn show(&self) -> String {
        self.as_ref().map_or("unset".into(), T::show)
    }
}

impl Show for RangeInclusive<u16> {
    fn show(&self) -> String {
        format!("{}-{}", self.start(), self.end())
    }
}

impl Show for Duration {
    fn show(&self) -> String {
        humantime::format_duration(*self).to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn with(variable: &str, text: &str) -> io::Result<Settings> {
        Settings::new().eager_limit(7).overridden([(variable.into(), text.into())])
    }

    #[test]
    fn variables_override_the_builder_and_take_units() {
        assert_eq!(with("RANKWIRE_EAGER_LIMIT", "64KiB").unwrap().eager_limit, Some(65536));
        assert_eq!(with("RANKWIRE_EAGER_LIMIT", "0").unwrap().eager_limit, Some(0));
        assert_eq!(with("RANKWIRE_LINK_SPEED", "2.5Gbit").unwrap().link_speed, Some(2_500_000_000));
        assert!(with("RANKWIRE_ALGORITHM", "Allreduce=Ring, broadcast=chain").is_ok());
        assert_eq!(with("RANKWIRE_RANK", "3").unwrap().eager_limit, Some(7));
        assert_eq!(with("RANKWIRE_START_TIMEOUT", "2min").unwrap().start_timeout.as_secs(), 120);
    }

    #[test]
    fn a_bad_name_or_value_is_refused_with_the_choices() {
        for (variable, text, hint) in [
            ("RANKWIRE_PIGEON", "tcp", "RANKWIRE_TRANSPORT, RANKWIRE_EAGER_LIMIT"),
            ("RANKWIRE_", "tcp", "RANKWIRE_TRANSPORT, RANKWIRE_EAGER_LIMIT"),
            ("RANKWIRE_TRANSPORT", "pigeon", "auto, tcp"),
            ("RANKWIRE_TRANSPORT", "", "auto, tcp"),
            ("RANKWIRE_EAGER_LIMIT", "-1", "64KiB"),
            ("RANKWIRE_MAX_ALLOCATION", "", "64KiB"),
            ("RANKWIRE_MAX_UNEXPECTED", "1.5", "whole number"),
            ("RANKWIRE_LINK_SPEED", "10", "25Gbit"),
            ("RANKWIRE_LINK_SPEED", "0Gbit", "10Gbit"),
            ("RANKWIRE_ALGORITHM", "ring", "allreduce=ring"),
            ("RANKWIRE_ALGORITHM", "split=flat", "barrier, broadcast"),
            ("RANKWIRE_ALGORITHM", "barrier=flat,alltoall=ring", "direct, bruck, pairwise"),
            ("RANKWIRE_SPIN", "maybe", "true nor false"),
            ("RANKWIRE_START_TIMEOUT", "30", "30s"),
            ("RANKWIRE_LIVENESS_TIMEOUT", "0s", "from 100ms"),
            ("RANKWIRE_LIVENESS_TIMEOUT", "9999years", "to 365days"),
        ] {
            let error = with(variable, text).unwrap_err().to_string();
            assert!(error.contains(hint), "{variable}={text}: {error}");
        }
    }

    #[test]
    fn a_misspelt_name_or_transport_is_told_what_was_meant() {
        for (variable, text, meant) in [
            ("RANKWIRE_TRANSPROT", "tcp", "RANKWIRE_TRANSPORT"),
            ("RANKWIRE_transport", "tcp", "RANKWIRE_TRANSPORT"),
            ("RANKWIRE_EAGER", "1", "RANKWIRE_EAGER_LIMIT"),
            ("RANKWIRE_PORT", "1", "RANKWIRE_PORTS"),
            ("RANKWIRE_ADRESS", "a:1", "RANKWIRE_ADDRESS"),
            ("RANKWIRE_TRANSPORT", "tpc", "tcp"),
            ("RANKWIRE_TRANSPORT", "AUTO", "auto"),
        ] {
            let error = with(variable, text).unwrap_err().to_string();
            assert!(error.ends_with(&format!("did you mean {meant}?")), "{variable}: {error}");
        }
    }

    #[test]
    fn the_manual_has_a_row_for_every_setting_and_names_no_other_variable() {
        let page = include_str!("../../docs/settings.md");
        for variable in Settings::VARIABLES {
            let method = variable[variables::PREFIX.len()..].to_lowercase();
            assert!(page.contains(&format!("\n| `{variable}` | `{method}` | ")), "{variable}");
        }
        let words = page.split(|letter: char| !letter.is_ascii_uppercase() && letter != '_');
        let named: BTreeSet<_> = words.filter(|word| word.starts_with(variables::PREFIX)).collect();
        let known = Settings::VARIABLES.iter().chain(variables::PLACE).chain([&variables::PREFIX]);
        assert_eq!(named, known.copied().collect());
    }
}
