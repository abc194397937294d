//! Starting a rank: finding its place, meeting the others, and starting the engine.

mod card;
mod handle;
mod join;
mod place;
pub(crate) mod rdma;
pub(crate) mod transports;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use rankwire_runtime::node::{Config, Node, Peer, setup_error};

use crate::launch::Job;
use crate::schedulers::exchange::{self, Gather};
use crate::{Communicator, Rank, Result, Settings, system};
pub use handle::Init;
use place::{Entry, Place};

/// Joins this process to its job, and gives the communicator of all ranks.
///
/// | started by | the job |
/// |---|---|
/// | `rankwire run -n 4 ./program` | four ranks |
/// | `RANKWIRE_RANKS=4 ./program` | four ranks: this call runs the program four times, and exits with their status |
/// | `srun --mpi=pmi2 -n 4 ./program`, `mpiexec`, `mpirun` or `torchrun` | that launcher's ranks |
/// | `./program` | one rank, and no sockets |
///
/// Call it once, early in `main`. It starts at once: await the handle on any executor, or call
/// [`wait`](Init::wait). [`Settings::init`] does the same with other settings.
///
/// # Errors
///
/// [`Setup`](crate::ErrorKind::Setup), if a setting is bad, ranks disagree, another rank ends or
/// stays away, the process was started by a launcher that Rankwire can't talk to, ranks that meet at
/// an address off loopback have no `RANKWIRE_KEY`, or it has called `init` before.
pub fn init() -> Init {
    start(Settings::new())
}

pub(crate) fn start(settings: Settings) -> Init {
    try_start(settings).unwrap_or_else(|error| Init::ready(Err(setup_error(error))))
}

pub(crate) fn start_among(settings: Settings, rank: Rank, size: usize, gather: Gather) -> Init {
    let settings = settings.overridden(env::vars_os()).and_then(|set| only_once().map(|()| set));
    let arranged = exchange::over_allgather(rank, size, gather, settings.as_ref());
    let started = arranged.and_then(|scheduler| match size {
        1 => Ok(Init::ready(alone(&settings?))),
        _ => join::start(settings?, Entry::Scheduler(scheduler)),
    });
    started.unwrap_or_else(|error| Init::ready(Err(setup_error(error))))
}

fn only_once() -> io::Result<()> {
    static CALLED: AtomicBool = AtomicBool::new(false);

    if CALLED.swap(true, Ordering::Relaxed) {
        return Err(io::Error::other(
            "it was already called in this process; clone the first communicator instead, \
             and in tests use #[rankwire::test]",
        ));
    }
    Ok(())
}

fn try_start(settings: Settings) -> io::Result<Init> {
    let settings = settings.overridden(env::vars_os())?;
    let place = place::find(|variable| env::var_os(variable))?;
    only_once()?;
    match place {
        Place::Alone => Ok(Init::ready(alone(&settings))),
        Place::Rank(entry) => join::start(settings, entry),
        Place::Launcher(ranks) => {
            let (job, mut arguments) = (Job::new(env::current_exe()?, ranks), env::args_os());
            job.arg0(arguments.next()).args(arguments).run()?.exit()
        }
    }
}

fn alone(settings: &Settings) -> Result<Communicator> {
    if settings.trace.is_some() {
        return Err(setup_error("a trace is written by the launcher; use `rankwire run -n 1`"));
    }
    let peers = vec![Peer { host: system::hostname().into(), transport: 0 }];
    let config = Config { rank: 0, peers, transports: Vec::new(), tuning: settings.tuning(true) };
    Node::start(config, Box::new(drop)).map(|(_, world)| world)
}
