//! The engine's interface for whoever starts a rank: the `rankwire` crate, or the simulator.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::api::Communicator;
use crate::base::{Error, ErrorKind, Fault, Rank, Result};
pub use crate::base::{Peer, Stage, Standing, Tuning, sign_errors, take_setback};
pub use crate::collective::{ForcedAlgorithms, Planning};
use crate::engine::{Engine, Protocol};
pub use crate::observe::{Batch, Event, Passage, Row, Spent, monotonic};
use crate::progress::Shared;
pub use crate::progress::{Clock, Report, is_in_callback};
use crate::recovery::{Activity, Decision, NoticeSink, Snapshot};
use crate::transport::{Transport, TransportTable};
pub use crate::wire::WIRE_VERSION;

/// How long a rank that exits with an error tries to deliver what it has sent.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Everything that a rank needs to run.
pub struct Config {
    /// This rank.
    pub rank: Rank,
    /// All ranks, this one too.
    pub peers: Vec<Peer>,
    /// With their peers added.
    pub transports: Vec<Box<dyn Transport>>,
    /// The engine's settings.
    pub tuning: Tuning,
    /// The same on all ranks.
    pub planning: Planning,
}

/// A running rank.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

impl Node {
    /// Starts the engine and its progress thread, and returns the communicator of all ranks.
    pub fn start(config: Config, report: Report) -> Result<(Self, Communicator)> {
        let spin = config.tuning.spin;
        Self::assemble(config, Instant::now(), |engine| {
            let failure =
                |cause| setup_error(format_args!("can't start the progress thread: {cause}"));
            Shared::start(engine, spin, report).map_err(failure)
        })
    }

    /// Starts an engine that only [`Self::progress`] drives, in the clock's time.
    pub fn manual(config: Config, report: Report, clock: Clock) -> Result<(Self, Communicator)> {
        Self::assemble(config, clock(), |engine| Ok(Shared::manual(engine, report, clock)))
    }

    fn assemble(
        Config { rank, peers, transports, tuning, planning }: Config,
        now: Instant,
        share: impl FnOnce(Engine) -> Result<Arc<Shared>>,
    ) -> Result<(Self, Communicator)> {
        let transports = TransportTable::new(rank, &peers, transports);
        let names = transports.iter().map(|transport| transport.profile().name).collect();
        let peers = peers.into_iter().enumerate();
        let peers: Arc<[_]> =
            peers.map(|(at, peer)| Peer { transport: transports.route(at), ..peer }).collect();
        let shared = share(Engine::new(rank, peers.clone(), transports, tuning, now))?;
        Ok((Self(shared.clone()), Communicator::world(shared, rank, peers, names, planning)))
    }

    /// Polls a manual engine. Returns when it needs the next poll, if nothing arrives before.
    /// Poll again after anything else that used the engine.
    pub fn progress(&self) -> Option<Instant> {
        self.0.progress()
    }

    /// Passes on what the control channel says of a peer.
    pub fn peer_is(&self, rank: Rank, standing: Standing) {
        if let Standing::Dead(_) = standing {
            // Its last messages may have arrived already.
            self.0.test(|_| (), |()| false);
        }
        self.0.call(|engine| {
            if rank != engine.protocol.port.rank {
                engine.protocol.port.observer.note_standing(rank, &standing);
                engine.protocol.on_standing(rank, standing);
            }
        });
    }

    /// Keeps a death that another rank has acknowledged from failing `shutdown`.
    pub fn excuse(&self, rank: Rank) {
        self.0.call(|engine| engine.protocol.port.membership.excuse(&[rank].into_iter().collect()));
    }

    /// What the timeline has gained since the last call, if there is one.
    pub fn take_batch(&self) -> Option<Batch> {
        self.0.look(|engine, _| engine.protocol.port.take_batch(&engine.transports))
    }

    /// Says where notices go. Without it, only a rank that is alone can `agree` or `shrink`.
    pub fn notify_through(&self, notice_sink: NoticeSink) {
        self.0.call(|engine| engine.protocol.set_notice_sink(notice_sink));
    }

    /// Passes on what came of the votes.
    pub fn on_decision(&self, decision: Decision) {
        self.0.call(|engine| engine.protocol.on_decision(decision));
    }

    /// Call it at each heartbeat, of which a liveness timeout has `per_timeout`.
    pub fn watch_links(&self, per_timeout: u32) {
        self.0.call(|engine| engine.protocol.watch_links(per_timeout));
    }

    /// Pings every link. The answers show that all that was sent so far has been read.
    pub fn ping_all(&self) {
        self.0.call(|engine| engine.protocol.ping_all());
    }

    /// What this rank is waiting for.
    pub fn snapshot(&self) -> Snapshot {
        self.0.look(|engine, _| engine.protocol.snapshot())
    }

    /// How far this rank has got. It costs far less than a snapshot.
    pub fn activity(&self) -> Activity {
        self.0.look(|engine, now| engine.protocol.activity(now))
    }

    /// Fails every operation, because the control channel is lost.
    pub fn fail(&self, cause: &str) {
        self.0.call(|engine| engine.protocol.lose_job(&Fault::new(ErrorKind::Closed, cause)));
    }

    /// Delivers what was sent before the process ends: all of it after a success, and what it can
    /// in a moment otherwise.
    pub fn exit(&self, success: bool) {
        if !success && self.0.call(|engine| engine.protocol.port.membership.is_open()) {
            return self.deliver_last_words();
        }
        let op = self.0.call(|engine| engine.protocol.exit());
        self.0.wait(op, (!success).then(|| Instant::now() + LAST_WORDS));
        let unreported = self.0.call(|engine| engine.protocol.take_unreported());
        if let Some(fault) = unreported.filter(|_| success) {
            // Past the standard library's lock, which the thread that called `exit` may hold.
            let line = format!("rankwire: {}\n", fault.cause);
            let _ = rustix::io::write(io::stderr(), line.as_bytes());
        }
    }

    /// Says no goodbye and declines nothing, since peers must hear of a death and not of a leaving.
    fn deliver_last_words(&self) {
        let began = Instant::now();
        let wait = |limit, is_over: fn(&Protocol) -> bool| {
            while !self.0.test(|engine| is_over(&engine.protocol), |_| false)
                && began.elapsed() < limit
            {
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        wait(LAST_WORDS / 2, |protocol| protocol.port.has_delivered_bulk());
        self.ping_all();
        wait(LAST_WORDS, Protocol::are_pings_answered);
    }
}

/// An error of [`ErrorKind::Setup`].
pub fn setup_error(message: impl Display) -> Error {
    Fault::new(ErrorKind::Setup, message).during("init")
}
