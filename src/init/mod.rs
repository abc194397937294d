//! Starting a rank: finding its place, meeting the others, and starting the engine.

mod endpoint;
mod handle;
mod join;
mod place;
mod rdma;
mod transports;

use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io};

use rankwire_runtime::node::{Config, Node, Peer, setup_error};

use crate::launch::Job;
use crate::schedulers::exchange::{self, Gather};
use crate::{Communicator, Rank, Result, Settings, system};
pub use handle::{Init, world};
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
    Settings::new().init()
}

impl Settings {
    /// Like [`init`](crate::init()), with these settings.
    pub fn init(self) -> Init {
        try_start(self).unwrap_or_else(|error| Init::ready(Err(setup_error(error))))
    }

    /// Like [`init`](Self::init), among processes that can already talk to each other, such as the
    /// ranks of another MPI. No launcher's variables are read.
    ///
    /// `allgather(own, all)` must fill `all` with the `own` of every rank, in rank order. All ranks
    /// give equally many bytes. It is called twice, on this thread, before this method returns.
    ///
    /// ```no_run
    /// # let (rank, size) = (0, 2);
    /// # fn mpi_allgather(_: &[u8], _: &mut [u8]) -> std::io::Result<()> { Ok(()) }
    /// let init = rankwire::Settings::new().init_with_allgather(rank, size, mpi_allgather);
    /// let world = init.wait()?;
    /// # Ok::<(), rankwire::Error>(())
    /// ```
    pub fn init_with_allgather<E: Into<Box<dyn std::error::Error>>>(
        self,
        rank: Rank,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> Init {
        let settings = self.overridden(env::vars_os()).and_then(|set| only_once().map(|()| set));
        let gather: Gather = &mut |own, all| allgather(own, all).map_err(Into::into);
        let arranged = exchange::over_allgather(rank, size, gather, settings.as_ref());
        let started = arranged.and_then(|scheduler| match size {
            1 => Ok(Init::ready(alone(&settings?))),
            _ => join::start(settings?, Entry::Scheduler(scheduler)),
        });
        started.unwrap_or_else(|error| Init::ready(Err(setup_error(error))))
    }
}

fn only_once() -> io::Result<()> {
    static CALLED: AtomicBool = AtomicBool::new(false);

    if CALLED.swap(true, Ordering::Relaxed) {
        return Err(io::Error::other(
            "it was already called in this process; use rankwire::world() instead, \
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
    let (tuning, planning) = (settings.tuning(true), Default::default());
    let config = Config { rank: 0, peers, transports: Vec::new(), tuning, planning };
    Node::start(config, Box::new(drop)).map(|(_, world)| world)
}
