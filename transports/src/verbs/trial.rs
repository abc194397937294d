//! Showing that RDMA works between two ports, before `auto` relies on it.
//!
//! Every rank first sends itself a message. Then the lowest rank on each port, its *leader*, sends
//! one to every other leader, in packets of the full MTU. All ranks then gather whom each leader
//! heard, so both ends of every pair conclude the same.
//!
//! It uses a transport of its own, which leaves nothing behind in the job's.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Setup, Transport};
use rustix::event::{PollFd, PollFlags, poll};

use super::address::EndpointInfo;
use super::connect::{SideEvent, SideInbox};
use super::limits::SLOT;
use super::{Options, Verbs};

/// How long the NIC tries, which is what a network that drops RDMA adds to a job's start.
const PATIENCE: Duration = Duration::from_millis(1800);
/// Ends the wait where packets are dropped in one direction only. A busy host takes less.
const SILENCE: Duration = Duration::from_secs(15);
const PROBE: [u8; SLOT] = [0x5a; SLOT];

/// A rank that has a working port, on its way to finding out whom that reaches.
pub struct Trial {
    rank: Rank,
    verbs: Verbs,
}

/// The probes to and from one peer.
struct Talk {
    unsent: &'static [u8],
    heard: Vec<u8>,
    failure: Option<io::Error>,
}

impl Trial {
    /// Fails unless a message gets through this rank's own port.
    pub fn open(setup: &Setup, options: &Options) -> io::Result<Self> {
        let mut verbs = Verbs::open(setup, options)?;
        verbs.patience = PATIENCE;
        swap_probes(&mut verbs, &[setup.rank]).into_values().collect::<io::Result<()>>()?;
        Ok(Self { rank: setup.rank, verbs })
    }

    /// What the other ranks need for [`run`](Self::run).
    pub fn address(&self) -> Vec<u8> {
        self.verbs.address()
    }

    /// Says for each rank whether RDMA reaches it. `ranks` has the host and the address of those
    /// that take part, who must all call this. `allgather` is called once, with the whole job.
    pub fn run(
        mut self,
        ranks: &[Option<(&str, &[u8])>],
        allgather: impl FnOnce(Vec<u8>) -> io::Result<Vec<Vec<u8>>>,
    ) -> io::Result<Vec<bool>> {
        let (mut by_port, mut leaders) = (HashMap::new(), vec![None; ranks.len()]);
        for (rank, entry) in ranks.iter().enumerate() {
            let Some((host, address)) = *entry else { continue };
            let EndpointInfo { gid, mtu, .. } = EndpointInfo::decode(address)?.0;
            leaders[rank] =
                Some(by_port.entry((host, gid, mtu.code())).or_insert((rank, address)).0);
        }
        let own = leaders[self.rank].ok_or_else(|| io::Error::other("this rank takes no part"))?;
        let others = by_port.into_values().filter(|&(leader, _)| leader != own);
        let all =
            allgather(if own == self.rank { self.probe(others, ranks.len()) } else { Vec::new() })?;
        let heard =
            |by: Rank, of: Rank| all[by].get(of / 8).is_some_and(|bits| bits >> (of % 8) & 1 == 1);
        let works = |leader| leader == own || (heard(own, leader) && heard(leader, own));
        Ok(leaders.into_iter().map(|leader| leader.is_some_and(works)).collect())
    }

    /// Returns a bit for each of the job's ranks, set for the leaders whose probes arrived.
    fn probe<'a>(
        &mut self,
        leaders: impl Iterator<Item = (Rank, &'a [u8])>,
        size: usize,
    ) -> Vec<u8> {
        let (mut outcomes, mut added) = (HashMap::new(), Vec::new());
        for (peer, address) in leaders {
            match self.verbs.add_peer(peer, address) {
                Ok(()) => added.push(peer),
                Err(cause) => _ = outcomes.insert(peer, Err(cause)),
            }
        }
        outcomes.extend(swap_probes(&mut self.verbs, &added));
        let mut bits = vec![0; size.div_ceil(8)];
        for (peer, outcome) in outcomes {
            match outcome {
                Ok(()) => bits[peer / 8] |= 1 << (peer % 8),
                Err(cause) => {
                    tracing::warn!(peer, %cause, "RDMA doesn't reach this peer's port; using TCP")
                }
            }
        }
        bits
    }
}

/// Sends each peer a probe, and waits for theirs until nothing has been heard for [`SILENCE`].
fn swap_probes(transport: &mut dyn Transport, peers: &[Rank]) -> HashMap<Rank, io::Result<()>> {
    let mut inbox = SideInbox::default();
    let start = |&peer: &Rank| {
        inbox.0.push((peer, SideEvent::Writable));
        (peer, Talk { unsent: &PROBE, heard: Vec::new(), failure: None })
    };
    let mut talks: HashMap<_, _> = peers.iter().map(start).collect();
    let is_complete = |talk: &Talk| talk.unsent.is_empty() && talk.heard.len() >= SLOT;
    let mut deadline = Instant::now() + SILENCE;
    loop {
        for (peer, event) in std::mem::take(&mut inbox.0) {
            let Some(talk) = talks.get_mut(&peer) else { continue };
            match event {
                SideEvent::Bytes(bytes) if talk.heard.len() < SLOT => talk.heard.extend(bytes),
                SideEvent::Bytes(_) => continue,
                SideEvent::Writable if talk.unsent.is_empty() => {}
                SideEvent::Writable => {
                    talk.unsent =
                        &talk.unsent[transport.send_priority(peer, &[IoSlice::new(talk.unsent)])..];
                }
                SideEvent::Failed(cause) => talk.failure = Some(cause),
            }
            deadline = Instant::now() + SILENCE;
        }
        let now = Instant::now();
        transport.flush(now, &mut inbox);
        if now >= deadline || talks.values().all(|talk| is_complete(talk) || talk.failure.is_some())
        {
            break;
        }
        if inbox.0.is_empty() {
            sleep(transport, now, deadline);
        }
        transport.poll(Instant::now(), &mut inbox);
    }
    let silence = || io::Error::other(format!("nothing came from it for {SILENCE:?}"));
    let outcome = |talk: Talk| match is_complete(&talk) {
        true if talk.heard == PROBE => Ok(()),
        true => Err(io::Error::other("its message came changed")),
        false => Err(talk.failure.unwrap_or_else(silence)),
    };
    talks.into_iter().map(|(peer, talk)| (peer, outcome(talk))).collect()
}

fn sleep(transport: &mut dyn Transport, now: Instant, deadline: Instant) {
    let alarm = transport.prepare_sleep(now).map_or(deadline, |alarm| alarm.min(deadline));
    if let (Some(descriptor), Ok(timeout)) = (transport.descriptor(), (alarm - now).try_into()) {
        // Whatever ends the sleep, the caller polls again.
        let _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout));
    }
}
