//! The `verbs` transport as `init` sees it, in a build that has it and in one that doesn't.

use std::io;
use std::sync::Arc;

use rankwire_runtime::transport::{Setup, Transport};

use crate::Settings;
pub(super) use build::Trial;

pub(super) const NAME: &str = "verbs";

/// Gives the whole job this rank's bytes, and returns every rank's.
pub(super) type Allgather<'a> = &'a mut dyn FnMut(Vec<u8>) -> io::Result<Vec<Vec<u8>>>;

/// The transport, and for each rank whether it reaches that one.
type Opened = Option<(Box<dyn Transport>, Vec<bool>)>;

/// Ends a rank's bytes in a round of the trial that is not the last.
const MORE: u8 = 1;

/// Opens RDMA between the ranks that offer it, and adds every rank that it reaches: windows' atomics
/// need even those that are nearer by shared memory. All of the job's ranks must call this.
pub(super) fn connect(
    trial: Option<Trial>,
    is_required: bool,
    (hosts, offers): (&[Arc<str>], &[Option<&[u8]>]),
    allgather: Allgather<'_>,
) -> io::Result<Opened> {
    let ranks = hosts.iter().zip(offers).map(|(host, offer)| Some((&**host, (*offer)?)));
    let ranks = Vec::from_iter(ranks);
    let with_ports = Vec::from_iter(ranks.iter().flatten());
    if !is_required && with_ports.iter().all(|(host, _)| *host == with_ports[0].0) {
        return Ok(None);
    }
    let Some(trial) = trial else {
        // The others' rounds need every rank.
        while allgather(Vec::new())?.iter().any(|bytes| bytes.last() == Some(&MORE)) {}
        return Ok(None);
    };
    trial.run(&ranks, is_required, &mut |mut own, has_more| {
        own.push(if has_more { MORE } else { 0 });
        let mut all = allgather(own)?;
        all.iter_mut().for_each(|bytes| _ = bytes.pop());
        Ok(all)
    })
}

type Rounds<'a> = &'a mut dyn FnMut(Vec<u8>, bool) -> io::Result<Vec<Vec<u8>>>;

#[cfg(all(target_os = "linux", feature = "verbs"))]
mod build {
    use rankwire_transports::verbs;

    use super::*;

    /// A rank's ports, before the job has chosen among them.
    pub struct Trial(verbs::Trial);

    impl Trial {
        pub fn new(settings: &Settings, setup: &Setup) -> io::Result<Self> {
            verbs::Trial::new(setup, &settings.verbs_options()).map(Self)
        }

        pub fn address(&self) -> Vec<u8> {
            self.0.address()
        }

        pub(super) fn run(
            self,
            ranks: &[Option<(&str, &[u8])>],
            is_required: bool,
            rounds: Rounds<'_>,
        ) -> io::Result<Opened> {
            let opened = self.0.run(ranks, is_required, rounds)?;
            Ok(opened.map(|(verbs, reached)| (Box::new(verbs) as _, reached)))
        }
    }
}

#[cfg(not(all(target_os = "linux", feature = "verbs")))]
mod build {
    use super::*;

    /// There is none in this build.
    pub enum Trial {}

    impl Trial {
        pub fn new(_: &Settings, _: &Setup) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn address(&self) -> Vec<u8> {
            match *self {}
        }

        pub(super) fn run(
            self,
            _: &[Option<(&str, &[u8])>],
            _: bool,
            _: Rounds<'_>,
        ) -> io::Result<Opened> {
            match self {}
        }
    }
}
