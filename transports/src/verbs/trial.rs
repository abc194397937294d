//! Showing that RDMA works between two ports, before `auto` relies on it.
//!
//! Every rank first sends itself a message. Then the lowest rank on each port, its *leader*, sends
//! one to every other leader, in packets of the full MTU. The two exchange verdicts over TCP, and
//! each tells the other ranks on its port. So both ends of every pair conclude the same.
//!
//! It uses transports of its own, which leave nothing behind in the job's.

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
use crate::tcp::Tcp;

/// How long the NIC tries, which is what a network that drops RDMA adds to a job's start.
const PATIENCE: Duration = Duration::from_millis(1800);
/// Ends the wait where packets are dropped in one direction only. A busy host takes less.
const SILENCE: Duration = Duration::from_secs(15);
const PROBE: [u8; SLOT] = [0x5a; SLOT];

/// A rank that has a working port, on its way to finding out whom that reaches.
pub struct Trial {
    rank: Rank,
    verbs: Verbs,
    tcp: Tcp,
}

/// What to send a peer, and how many bytes it will send.
struct Talk {
    unsent: Vec<u8>,
    expected: usize,
    heard: Vec<u8>,
    failure: Option<io::Error>,
}

impl Trial {
    /// Fails unless a message gets through this rank's own port.
    pub fn open(setup: &Setup, options: &Options) -> io::Result<Self> {
        let mut verbs = Verbs::open(setup, options)?;
        verbs.patience = PATIENCE;
        let own = [(setup.rank, PROBE.to_vec(), SLOT)];
        let echo = converse(&mut verbs, own, SILENCE).remove(&setup.rank);
        if echo.transpose()?.is_none_or(|heard| heard != PROBE) {
            return Err(io::Error::other("a message to this rank itself came back changed"));
        }
        Ok(Self { rank: setup.rank, verbs, tcp: Tcp::open(setup)? })
    }

    /// What the other ranks need for [`run`](Self::run).
    pub fn address(&self) -> Vec<u8> {
        let tcp = self.tcp.address();
        [&[tcp.len() as u8][..], &tcp, &self.verbs.address()].concat()
    }

    /// Says for each rank whether RDMA reaches it. `ranks` has the host and the address of those
    /// that take part, who must all call this. `patience` is how long one may keep the others waiting.
    pub fn run(
        mut self,
        ranks: &[Option<(&str, &[u8])>],
        patience: Duration,
    ) -> io::Result<Vec<bool>> {
        let (mut by_port, mut leaders) = (HashMap::new(), vec![None; ranks.len()]);
        let mut candidates = Vec::new();
        for (rank, entry) in ranks.iter().enumerate() {
            let Some((host, address)) = *entry else { continue };
            let parts =
                address.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into()));
            let (tcp, verbs) = parts.unwrap_or_default();
            let EndpointInfo { gid, mtu, .. } = EndpointInfo::decode(verbs)?.0;
            let leader = *by_port.entry((host, gid, mtu.code())).or_insert(rank);
            leaders[rank] = Some(leader);
            if rank != self.rank {
                self.tcp.add_peer(rank, tcp)?;
                candidates.extend((rank == leader).then_some((rank, verbs)));
            }
        }
        let own = leaders[self.rank].ok_or_else(|| io::Error::other("this rank takes no part"))?;
        if own != self.rank {
            let answer = self.exchange([(own, Vec::new(), ranks.len())], patience)?.remove(&own);
            return Ok(answer.unwrap_or_default().into_iter().map(|byte| byte == 1).collect());
        }

        let mut works = self.try_leaders(&candidates, patience)?;
        works.insert(own, true);
        let reached: Vec<_> =
            leaders.iter().map(|leader| leader.is_some_and(|leader| works[&leader])).collect();
        let followers = (0..ranks.len()).filter(|&rank| rank != own && leaders[rank] == Some(own));
        let answer: Vec<_> = reached.iter().map(|&reached| u8::from(reached)).collect();
        self.exchange(followers.map(|rank| (rank, answer.clone(), 0)), patience)?;
        Ok(reached)
    }

    fn try_leaders(
        &mut self,
        leaders: &[(Rank, &[u8])],
        patience: Duration,
    ) -> io::Result<HashMap<Rank, bool>> {
        let (mut outcomes, mut probes) = (HashMap::new(), Vec::new());
        for &(peer, address) in leaders {
            match self.verbs.add_peer(peer, address) {
                Ok(()) => probes.push((peer, PROBE.to_vec(), SLOT)),
                Err(cause) => _ = outcomes.insert(peer, Err(cause)),
            }
        }
        outcomes.extend(converse(&mut self.verbs, probes, SILENCE));
        let arrived = |peer: &Rank| outcomes[peer].as_ref().is_ok_and(|heard| *heard == PROBE);
        let ours = leaders.iter().map(|(peer, _)| (*peer, vec![arrived(peer).into()], 1));
        let theirs = self.exchange(ours, patience)?;
        let verdict = |(peer, verdict): (Rank, Vec<u8>)| {
            let works = arrived(&peer) && verdict == [1];
            if !works {
                let cause = outcomes[&peer].as_ref().err().map(tracing::field::display);
                tracing::warn!(peer, cause, "RDMA doesn't reach this peer's port; using TCP");
            }
            (peer, works)
        };
        Ok(theirs.into_iter().map(verdict).collect())
    }

    /// Talks over TCP, which must work.
    fn exchange(
        &mut self,
        talks: impl IntoIterator<Item = (Rank, Vec<u8>, usize)>,
        patience: Duration,
    ) -> io::Result<HashMap<Rank, Vec<u8>>> {
        let named = |(peer, heard): (Rank, io::Result<Vec<u8>>)| match heard {
            Ok(heard) => Ok((peer, heard)),
            Err(cause) => Err(io::Error::other(format!("rank {peer} can't be reached: {cause}"))),
        };
        converse(&mut self.tcp, talks, patience).into_iter().map(named).collect()
    }
}

/// Sends each peer its bytes, and returns as many as are expected of it. Gives up on those that
/// are left once nothing has been heard for `patience`.
fn converse(
    transport: &mut dyn Transport,
    talks: impl IntoIterator<Item = (Rank, Vec<u8>, usize)>,
    patience: Duration,
) -> HashMap<Rank, io::Result<Vec<u8>>> {
    let mut inbox = SideInbox::default();
    let start = |(peer, unsent, expected)| {
        inbox.0.push((peer, SideEvent::Writable));
        (peer, Talk { unsent, expected, heard: Vec::new(), failure: None })
    };
    let mut talks: HashMap<_, _> = talks.into_iter().map(start).collect();
    let is_complete = |talk: &Talk| talk.unsent.is_empty() && talk.heard.len() >= talk.expected;
    let mut deadline = Instant::now() + patience;
    loop {
        for (peer, event) in std::mem::take(&mut inbox.0) {
            let Some(talk) = talks.get_mut(&peer) else { continue };
            match event {
                SideEvent::Bytes(bytes) if talk.heard.len() < talk.expected => {
                    talk.heard.extend(bytes)
                }
                SideEvent::Bytes(_) => continue,
                SideEvent::Writable if talk.unsent.is_empty() => {}
                SideEvent::Writable => {
                    talk.unsent
                        .drain(..transport.send_priority(peer, &[IoSlice::new(&talk.unsent)]));
                }
                SideEvent::Failed(cause) => talk.failure = Some(cause),
            }
            deadline = Instant::now() + patience;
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
    let silence = || io::Error::other(format!("nothing came from it for {patience:?}"));
    let outcome = |(peer, talk): (Rank, Talk)| match is_complete(&talk) {
        true => (peer, Ok(talk.heard)),
        false => (peer, Err(talk.failure.unwrap_or_else(silence))),
    };
    talks.into_iter().map(outcome).collect()
}

fn sleep(transport: &mut dyn Transport, now: Instant, deadline: Instant) {
    let alarm = transport.prepare_sleep(now).map_or(deadline, |alarm| alarm.min(deadline));
    if let (Some(descriptor), Ok(timeout)) = (transport.descriptor(), (alarm - now).try_into()) {
        // Whatever ends the sleep, the caller polls again.
        let _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&timeout));
    }
}
