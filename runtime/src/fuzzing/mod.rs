//! An engine facing a peer that says whatever it is told to.

#[cfg(test)]
mod tests;
#[cfg(test)]
mod windows;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use crate::api::Communicator;
use crate::base::{Peer, Rank, Sink, Source, Tuning};
use crate::node::{Config, Node};
use crate::op;
use crate::transport::{Inbox, Profile, Transport};

/// Cuts the script at odd places.
const PIECE: usize = 23;

/// Plays a script as rank 1's priority lane, swallows all output and fills every sink at once.
struct Scripted {
    script: std::vec::IntoIter<u8>,
    sources: Vec<(Rank, Source)>,
    sinks: Vec<(Rank, Sink)>,
}

impl Transport for Scripted {
    fn profile(&self) -> Profile {
        Profile::new("script")
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, _: Rank, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn send_priority(&mut self, _: Rank, parts: &[IoSlice<'_>]) -> usize {
        parts.iter().map(|part| part.len()).sum()
    }

    fn send_bulk(&mut self, peer: Rank, source: Source) {
        self.sources.push((peer, source));
    }

    fn recv_bulk(&mut self, peer: Rank, sink: Sink) {
        self.sinks.push((peer, sink));
    }

    fn flush(&mut self, _: Instant, inbox: &mut dyn Inbox) {
        self.sources.drain(..).for_each(|(peer, source)| inbox.sent(peer, source));
        self.sinks.drain(..).for_each(|(peer, sink)| inbox.received(peer, sink));
    }

    fn poll(&mut self, _: Instant, inbox: &mut dyn Inbox) -> bool {
        let piece: Vec<_> = self.script.by_ref().take(PIECE).collect();
        inbox.priority(1, &piece);
        !piece.is_empty()
    }

    fn fence(&mut self, _: Rank) {}

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn prepare_sleep(&mut self, _: Instant) -> Option<Instant> {
        None
    }
}

/// Starts what `program` does on rank 0 of three, and then lets rank 1 say `script`.
pub(crate) fn face<R>(script: &[u8], program: impl FnOnce(&Communicator) -> R) -> (Node, R) {
    let (sources, sinks) = (Vec::new(), Vec::new());
    let transport = Scripted { script: Vec::from(script).into_iter(), sources, sinks };
    let config = Config {
        planning: Default::default(),
        rank: 0,
        peers: vec![Peer { host: "here".into(), transport: 0 }; 3],
        transports: vec![Box::new(transport)],
        tuning: Tuning { max_allocation: 1 << 20, max_unexpected: 100, ..Tuning::default() },
    };
    let started = Node::manual(config, Box::new(|_| ()), Arc::new(Instant::now));
    let (node, world) = started.expect("a manual engine needs no resources");
    let result = program(&world);
    for _ in 0..script.len() / PIECE + 2 {
        node.progress();
    }
    (node, result)
}

/// Feeds bytes to an engine as a peer's priority lane, with operations of each sort under way.
pub fn fuzz_priority_lane(bytes: &[u8]) {
    let (node, mut under_way) = face(bytes, |world| {
        (
            world.recv::<u32>(1, 0),
            world.recv_into(1, 1, vec![0_u8; 100]),
            world.send_sync(1, 0, vec![0_u8; 100]),
            world.allreduce(vec![0_u8; 4], op::Sum),
            // Those past the window are deferred.
            [(); 4].map(|()| world.send(1, 1, vec![0_u8; 30 << 10])),
        )
    });
    node.fail("the script has ended");
    node.progress();
    let ended = [
        under_way.0.test().is_some(),
        under_way.1.test().is_some(),
        under_way.2.test().is_some(),
        under_way.3.test().is_some(),
        under_way.4.iter_mut().all(|send| send.test().is_some()),
    ];
    assert_eq!(ended, [true; 5], "every operation ends");
}
