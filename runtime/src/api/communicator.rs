//! The handle that all communication goes through.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, thread};

use crate::base::{Fault, Group, Peer, Rank};
use crate::collective::{Planning, Schedules, Team};
use crate::progress::Shared;

/// A group of ranks that exchange messages.
///
/// Clones are cheap and share everything, and any number of tasks and threads may use them at once.
/// Between two ranks, messages that the same receive could match are matched in the order in which
/// they were sent.
///
/// Operations come in two forms. Those on **owned buffers** start when called, return a
/// [`Request`](crate::Request),
/// and hand the buffers back when it ends. Those named `*_slice` work on **borrowed slices**, block
/// until done, and need no async runtime. Neither copies a large payload of a plain type.
///
/// # Dropped by a panic
///
/// If a panic drops a rank's last clone of a communicator and the rank lives on, the other ranks
/// hear of it after a second. Their collectives that it had not begun, and their receives from it or
/// from any source, then fail with [`Panicked`](crate::ErrorKind::Panicked). What it had sent still
/// arrives, and the other communicators are unharmed.
#[derive(Clone)]
pub struct Communicator(Arc<Inner>);

/// Finds a communicator again, and does not keep its rank in the job.
#[derive(Debug)]
pub struct WeakCommunicator(Weak<Inner>);

impl WeakCommunicator {
    /// Takes the one to find.
    pub fn new(communicator: &Communicator) -> Self {
        Self(Arc::downgrade(&communicator.0))
    }

    /// Nothing once its last clone is gone.
    pub fn upgrade(&self) -> Option<Communicator> {
        self.0.upgrade().map(Communicator)
    }
}

struct Inner {
    /// Counts the *originals*: all but the duplicates, and what was made from those.
    original: Option<Arc<()>>,
    session: Arc<Session>,
    group: Arc<Group>,
    /// Worked out by the first collective.
    team: OnceLock<Arc<Team>>,
    schedules: Schedules,
    /// The communicator whose context this one only numbers anew.
    numbers: Option<Communicator>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        let shared = &self.session.shared;
        if self.numbers.is_some() {
            return;
        }
        if thread::panicking() {
            shared.call(|engine| engine.protocol.free_after_panic(self.group.clone()));
        } else if Arc::strong_count(&self.session) > 1 {
            // Otherwise the rank is about to leave, which is what its peers should be told.
            shared.call(|engine| engine.protocol.free_context(self.group.context));
        }
    }
}

/// Lives as long as any communicator or request does.
struct Session {
    shared: Arc<Shared>,
    peers: Arc<[Peer]>,
    transport_names: Vec<&'static str>,
    planning: Arc<Planning>,
    proposals: AtomicU64,
    originals: Weak<()>,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.call(|engine| match thread::panicking() {
            true => engine.protocol.leave_after_panic(),
            false => engine.protocol.start_leaving(),
        });
    }
}

impl Communicator {
    pub(crate) fn world(
        shared: Arc<Shared>,
        rank: Rank,
        peers: Arc<[Peer]>,
        transport_names: Vec<&'static str>,
        planning: Planning,
    ) -> Self {
        let group = Arc::new(Group::new(0, rank, (0..peers.len()).collect()));
        let original = Arc::new(());
        let session = Arc::new(Session {
            originals: Arc::downgrade(&original),
            shared,
            peers,
            transport_names,
            planning: Arc::new(planning),
            proposals: AtomicU64::new(0),
        });
        Self(Arc::new(Inner {
            original: Some(original),
            session,
            group,
            team: OnceLock::new(),
            schedules: Schedules::default(),
            numbers: None,
        }))
    }

    /// A communicator of some of these ranks, this one among them, or of all.
    pub(super) fn child(&self, context: u64, ranks: Option<Vec<Rank>>) -> Self {
        let peers = self.group().peers();
        let (group, team) = match ranks {
            None => (Group::new(context, self.rank(), peers.into()), self.0.team.clone()),
            Some(ranks) => {
                let rank = ranks.iter().position(|&rank| rank == self.rank()).expect("a member");
                let peers = ranks.into_iter().map(|rank| peers[rank]).collect();
                (Group::new(context, rank, peers), OnceLock::new())
            }
        };
        let (session, group) = (self.0.session.clone(), Arc::new(group));
        let (original, schedules) = (self.0.original.clone(), Schedules::default());
        Self(Arc::new(Inner { original, session, group, team, schedules, numbers: None }))
    }

    /// For the MPI library only: this communicator, with the ranks numbered from `first` round. It is for
    /// messages alone, so each rank may choose its own.
    #[doc(hidden)]
    pub fn rotated(&self, first: Rank) -> Self {
        let ranks = (0..self.size()).map(|rank| (rank + first) % self.size()).collect();
        let mut rotated = self.child(self.group().context, Some(ranks));
        Arc::get_mut(&mut rotated.0).expect("it has just been made").numbers = Some(self.clone());
        rotated
    }

    /// For the MPI library only: a number that all members know it by, and no member has for another.
    #[doc(hidden)]
    pub fn id(&self) -> u64 {
        self.group().context
    }

    pub(super) fn into_duplicate(mut self) -> Self {
        Arc::get_mut(&mut self.0).expect("it has just been made").original = None;
        self
    }

    /// Whether ending the rank is left to an original that is still in use.
    pub(super) fn is_guest(&self) -> bool {
        self.0.original.is_none() && self.0.session.originals.strong_count() > 0
    }

    /// A context that no other call returns, on any rank.
    pub(super) fn propose_context(&self) -> u64 {
        let session = &self.0.session;
        let round = session.proposals.fetch_add(1, Ordering::Relaxed) + 1;
        round * session.peers.len() as u64 + self.group().peers()[self.rank()] as u64
    }

    /// This process's rank, from zero.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.group().rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    /// The name of the host that a rank runs on.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn host(&self, rank: Rank) -> &str {
        &self.0.session.peers[self.world_rank(rank)].host
    }

    /// The name of the transport that reaches a rank: `"self"` for this one.
    ///
    /// # Panics
    /// If there is no such rank.
    #[track_caller]
    pub fn transport(&self, rank: Rank) -> &'static str {
        let session = &self.0.session;
        session.transport_names[session.peers[self.world_rank(rank)].transport]
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.session.shared
    }

    #[inline]
    pub(crate) fn group(&self) -> &Arc<Group> {
        &self.0.group
    }

    pub(super) fn team(&self) -> &Arc<Team> {
        self.0.team.get_or_init(|| {
            let host = |&peer: &Rank| (peer, &*self.0.session.peers[peer].host);
            let members = self.group().peers().iter().map(host);
            Arc::new(Team::new(self.rank(), members, self.0.session.planning.clone()))
        })
    }

    pub(super) fn schedules(&self) -> &Schedules {
        &self.0.schedules
    }

    /// Panics at the user's line unless the communicator has this rank.
    #[track_caller]
    pub(crate) fn assert_rank(&self, rank: Rank) {
        if let Err(fault) = self.peer(rank) {
            panic!("{}", fault.cause);
        }
    }

    /// The rank in the whole job of one of this communicator's ranks.
    #[inline]
    pub(crate) fn peer(&self, rank: Rank) -> Result<Rank, Fault> {
        self.group().peers().get(rank).copied().ok_or_else(|| {
            let last = self.size() - 1;
            Fault::invalid(format_args!("there is no rank {rank}: ranks go from 0 to {last}"))
        })
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}
