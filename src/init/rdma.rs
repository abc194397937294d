//! The `verbs` transport as `init` sees it, in a build that has it and in one that doesn't.

use std::io;
use std::sync::Arc;

use rankwire_runtime::transport::{Setup, Transport};

use crate::{Rank, Settings};
pub(super) use build::*;

/// A rank's address for the job's own transport, and for its trial.
pub(super) type Addresses<'a> = Option<(&'a [u8], &'a [u8])>;

/// Gives the whole job this rank's bytes, and returns every rank's.
pub(super) type Allgather<'a> = &'a mut dyn FnMut(Vec<u8>) -> io::Result<Vec<Vec<u8>>>;

#[cfg(all(target_os = "linux", feature = "verbs"))]
mod build {
    use rankwire_transports::verbs::{self, Verbs};

    use super::*;

    /// What `auto` must pass before it uses RDMA.
    pub struct Trial(verbs::Trial);

    pub fn open(settings: &Settings, setup: &Setup) -> io::Result<Box<dyn Transport>> {
        Ok(Box::new(Verbs::open(setup, &settings.verbs_options())?))
    }

    impl Trial {
        /// With the job's own transport, if this rank has a port that works and may need it.
        pub fn open(settings: &Settings, setup: &Setup) -> Option<(Box<dyn Transport>, Self)> {
            let both = || {
                let trial = verbs::Trial::open(setup, &settings.verbs_options())?;
                io::Result::Ok((open(settings, setup)?, Self(trial)))
            };
            let has_one_host = setup.ip.is_loopback();
            (!has_one_host).then(both)?.inspect_err(|error| tracing::info!("no RDMA: {error}")).ok()
        }

        pub fn address(&self) -> Vec<u8> {
            self.0.address()
        }

        /// Says which ranks RDMA reaches, and adds them all: windows' atomics need even those that
        /// are nearer by shared memory.
        pub fn run(
            self,
            transport: &mut dyn Transport,
            own: Rank,
            hosts: &[Arc<str>],
            addresses: &[Addresses<'_>],
            allgather: Allgather<'_>,
        ) -> io::Result<Vec<bool>> {
            let ranks = hosts.iter().zip(addresses);
            let ranks: Vec<_> =
                ranks.map(|(host, both)| Some((&**host, both.as_ref()?.1))).collect();
            let reached = self.0.run(&ranks, allgather)?;
            for (rank, (&is_reached, both)) in reached.iter().zip(addresses).enumerate() {
                if let Some((address, _)) = both.filter(|_| is_reached && rank != own) {
                    transport.add_peer(rank, address)?;
                }
            }
            Ok(reached)
        }
    }
}

#[cfg(not(all(target_os = "linux", feature = "verbs")))]
mod build {
    use super::*;

    /// There is none in this build.
    pub enum Trial {}

    impl Trial {
        pub fn open(_: &Settings, _: &Setup) -> Option<(Box<dyn Transport>, Self)> {
            None
        }

        pub fn address(&self) -> Vec<u8> {
            match *self {}
        }

        pub fn run(
            self,
            _: &mut dyn Transport,
            _: Rank,
            _: &[Arc<str>],
            _: &[Addresses<'_>],
            _: Allgather<'_>,
        ) -> io::Result<Vec<bool>> {
            match self {}
        }
    }
}
