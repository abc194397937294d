//! Choosing the job's home ports, and showing that RDMA works between them before it is relied on.
//!
//! The lowest rank on each port, its *leader*, sends a message to every leader and to itself, in
//! packets of the full MTU. All ranks then gather whom each leader did not hear, so all conclude the
//! same. If anything failed, the next way to choose homes is tried, and the best is kept.
//!
//! Leaders use a transport of their own, which leaves nothing behind in the job's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, IoSlice};
use std::slice;
use std::time::{Duration, Instant};

use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Setup, Transport};
use rustix::event::{PollFd, PollFlags, poll};

use super::address::{Address, PortInfo, decode, encode};
use super::homes::{self, Homes, Offer};
use super::port::PortChoice;
use super::side::{Report, Reports};
use super::sizes::{Crowd, SLOT};
use super::{Options, Verbs, device, locked};

/// Seven such tries are what a network that drops RDMA adds to a job's start.
const RETRY_TIMEOUT: Duration = Duration::from_millis(250);
/// Ends the wait where packets are dropped in one direction only. A busy host takes less.
const SILENCE: Duration = Duration::from_secs(15);
const PROBE: [u8; SLOT] = [0x5a; SLOT];

/// Gives the whole job this rank's bytes, and whether another round follows. Returns every rank's bytes.
type Allgather<'a> = &'a mut dyn FnMut(Vec<u8>, bool) -> io::Result<Vec<Vec<u8>>>;

/// A rank that has ports, on its way to finding out whom they reach.
pub struct Trial {
    setup: Setup,
    options: Options,
    choices: Vec<PortChoice>,
}

/// One way to choose homes, and what came of it.
struct Outcome {
    homes: Homes,
    /// By rank.
    leaders: Vec<Option<Rank>>,
    /// The leaders that have no transport, and the pairs of which the first did not hear the second.
    absent: BTreeSet<Rank>,
    unheard: BTreeSet<(Rank, Rank)>,
}

/// The probes to and from one peer.
struct Talk {
    unsent: &'static [u8],
    heard: Vec<u8>,
    failure: Option<io::Error>,
}

impl Trial {
    /// Fails unless the options allow a port that is up.
    pub fn new(setup: &Setup, options: &Options) -> io::Result<Self> {
        locked::raise_limit();
        let choices = device::usable_ports(options, setup.ip)?;
        Ok(Self { setup: setup.clone(), options: options.clone(), choices })
    }

    /// What the other ranks need for [`run`](Self::run).
    pub fn address(&self) -> Vec<u8> {
        encode(&Address {
            ports: self.choices.iter().map(PortInfo::of).collect(),
            side: Vec::new(),
        })
    }

    /// Opens the job's transport, and says which ranks it reaches. `ranks` has the host and the
    /// address of those that take part, who must all call this.
    ///
    /// Unless RDMA `is_required`, a rank is left out where its port fails or the job doesn't fit its
    /// device, and a link that can't be opened later uses sockets. If it is, all ranks are added.
    pub fn run(
        self,
        ranks: &[Option<(&str, &[u8])>],
        is_required: bool,
        allgather: Allgather<'_>,
    ) -> io::Result<Option<(Verbs, Vec<bool>)>> {
        let offer =
            |&(host, bytes)| Address::decode(bytes).map(|it| Offer { host, ports: it.ports });
        let offers = ranks.iter().map(|rank| rank.as_ref().map(offer).transpose());
        let offers = offers.collect::<io::Result<Vec<_>>>()?;
        let best = self.choose(&offers, is_required, allgather)?;

        let rank = self.setup.rank;
        let host_of = |rank: Rank| ranks[rank].map(|(host, _)| host);
        let crowd = Crowd {
            ranks: offers.iter().flatten().count(),
            on_host: (0..ranks.len()).filter(|&other| host_of(other) == host_of(rank)).count(),
            on_port: best.leaders.iter().filter(|&&leader| leader == best.leaders[rank]).count(),
        };
        let ports = (&*self.choices, best.homes[rank]);
        let opened = match Verbs::open_ports(&self.setup, &self.options, ports, crowd, !is_required)
        {
            Err(cause) if is_required => return Err(cause),
            opened => opened.inspect_err(|cause| tracing::warn!(%cause, "no RDMA; using TCP")).ok(),
        };
        let addresses = allgather(opened.as_ref().map(Verbs::address).unwrap_or_default(), false)?;
        let Some(mut verbs) = opened else { return Ok(None) };
        let mut reached = vec![false; ranks.len()];
        for (peer, address) in addresses.iter().enumerate().filter(|&(peer, _)| peer != rank) {
            reached[peer] = is_required || (best.joins(rank, peer) && !address.is_empty());
            if reached[peer] {
                let name = |cause| io::Error::other(format!("cannot reach rank {peer}: {cause}"));
                verbs.add_peer(peer, address).map_err(name)?;
            }
        }
        Ok(Some((verbs, reached)))
    }

    fn choose(
        &self,
        offers: &[Option<Offer<'_>>],
        is_required: bool,
        allgather: Allgather<'_>,
    ) -> io::Result<Outcome> {
        let candidates = homes::candidates(offers);
        let is_settled = is_required && candidates.len() == 1;
        let mut outcomes = Vec::new();
        for homes in candidates {
            let mut outcome = Outcome::new(offers, homes);
            if !is_settled {
                self.try_out(&mut outcome, allgather)?;
            }
            if outcome.losses() == 0 {
                return Ok(outcome);
            }
            outcomes.push(outcome);
        }
        Ok(outcomes.into_iter().min_by_key(Outcome::losses).expect("there is a candidate"))
    }

    fn try_out(&self, outcome: &mut Outcome, allgather: Allgather<'_>) -> io::Result<()> {
        let (rank, leaders) = (self.setup.rank, outcome.followers());
        let open = || {
            let options = Options { retry_timeout: Some(RETRY_TIMEOUT), ..self.options.clone() };
            let port = slice::from_ref(&self.choices[outcome.homes[rank]]);
            let crowd = Crowd { ranks: leaders.len(), on_host: 1, on_port: 1 };
            let opened = Verbs::open_ports(&self.setup, &options, (port, 0), crowd, false);
            opened.inspect_err(|cause| tracing::warn!(%cause, "cannot try RDMA")).ok()
        };
        let mut verbs = leaders.contains_key(&rank).then(open).flatten();
        let addresses = allgather(verbs.as_ref().map(Verbs::address).unwrap_or_default(), true)?;
        let (absent, present): (Vec<_>, _) =
            leaders.into_keys().partition(|&leader| addresses[leader].is_empty());
        let unheard = verbs.as_mut().map(|verbs| encode(&probe(verbs, &present, &addresses)));
        let all = allgather(unheard.unwrap_or_default(), true)?;
        for leader in present {
            let (unheard, _) = decode::<Vec<Rank>>(&all[leader])?;
            outcome.unheard.extend(unheard.into_iter().map(|other| (leader, other)));
        }
        outcome.absent.extend(absent);
        Ok(())
    }
}

impl Outcome {
    fn new(offers: &[Option<Offer<'_>>], homes: Homes) -> Self {
        let mut by_port = HashMap::new();
        let leader = |(rank, offer): (Rank, &Option<Offer<'_>>)| {
            let Offer { host, ports } = offer.as_ref()?;
            let PortInfo { gid, mtu, .. } = ports[homes[rank]];
            Some(*by_port.entry((host.to_string(), gid, mtu)).or_insert(rank))
        };
        let leaders = offers.iter().enumerate().map(leader).collect();
        Self { homes, leaders, absent: BTreeSet::new(), unheard: BTreeSet::new() }
    }

    /// How many ranks each leader stands for.
    fn followers(&self) -> BTreeMap<Rank, usize> {
        let mut counts = BTreeMap::new();
        self.leaders.iter().flatten().for_each(|&leader| *counts.entry(leader).or_default() += 1);
        counts
    }

    fn joins(&self, one: Rank, other: Rank) -> bool {
        let (Some(one), Some(other)) = (self.leaders[one], self.leaders[other]) else {
            return false;
        };
        let pairs = [(one, other), (other, one), (one, one), (other, other)];
        pairs.iter().all(|pair| !self.absent.contains(&pair.0) && !self.unheard.contains(pair))
    }

    /// About how many pairs of ranks RDMA doesn't join.
    fn losses(&self) -> usize {
        let followers = self.followers();
        let count = |leader| followers.get(leader).copied().unwrap_or(0);
        let absent = self.absent.iter().map(|leader| 2 * count(leader) * self.leaders.len());
        absent.chain(self.unheard.iter().map(|(one, other)| count(one) * count(other))).sum()
    }
}

/// Returns the leaders whose probes did not arrive.
fn probe(verbs: &mut Verbs, leaders: &[Rank], addresses: &[Vec<u8>]) -> Vec<Rank> {
    let (mut outcomes, mut added) = (HashMap::new(), vec![verbs.rank]);
    for &peer in leaders.iter().filter(|&&peer| peer != added[0]).collect::<Vec<_>>() {
        match verbs.add_peer(peer, &addresses[peer]) {
            Ok(()) => added.push(peer),
            Err(cause) => _ = outcomes.insert(peer, Err(cause)),
        }
    }
    outcomes.extend(swap_probes(verbs, &added));
    let unheard = |(peer, outcome): (Rank, io::Result<()>)| {
        outcome
            .err()
            .map(|cause| tracing::warn!(peer, %cause, "RDMA doesn't reach this peer's port"))?;
        Some(peer)
    };
    outcomes.into_iter().filter_map(unheard).collect()
}

/// Sends each peer a probe, and waits for theirs until nothing has been heard for [`SILENCE`].
fn swap_probes(transport: &mut dyn Transport, peers: &[Rank]) -> HashMap<Rank, io::Result<()>> {
    let mut inbox = Reports::default();
    let start = |&peer: &Rank| {
        inbox.0.push((peer, Report::Writable));
        (peer, Talk { unsent: &PROBE, heard: Vec::new(), failure: None })
    };
    let mut talks: HashMap<_, _> = peers.iter().map(start).collect();
    let is_complete = |talk: &Talk| talk.unsent.is_empty() && talk.heard.len() >= SLOT;
    let mut deadline = Instant::now() + SILENCE;
    loop {
        for (peer, report) in std::mem::take(&mut inbox.0) {
            let Some(talk) = talks.get_mut(&peer) else { continue };
            match report {
                Report::Bytes(bytes) if talk.heard.len() < SLOT => {
                    talk.heard.extend(bytes);
                    deadline = Instant::now() + SILENCE;
                }
                Report::Writable if !talk.unsent.is_empty() => {
                    talk.unsent =
                        &talk.unsent[transport.send_priority(peer, &[IoSlice::new(talk.unsent)])..];
                }
                Report::Failed(cause) => talk.failure = Some(cause),
                _ => {}
            }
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
