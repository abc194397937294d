//! Sessions, and their process sets.

use std::ops::Range;

use rankwire::Rank;

use crate::common::session::{SESSIONS, Session, get};
use crate::group::{Group, PROCESS_SETS};
use crate::object::handler;
use crate::prelude::*;
use crate::{environment, init};

const THREAD_LEVELS: [&str; 4] =
    ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"];

fn open(hints: MPI_Info, common: Common) -> Result<MPI_Session> {
    let asked = info::text(hints, "thread_level")?;
    let known = THREAD_LEVELS.into_iter().find(|&level| asked.as_deref() == Some(level));
    let thread_level = known.unwrap_or(THREAD_LEVELS[3]);
    let _membership = init::join()?;
    // Each session may have its own thread.
    if thread_level == THREAD_LEVELS[3]
        || !SESSIONS.all().is_empty()
        || environment::STARTED.get().is_some()
    {
        environment::allow_threads();
    }
    SESSIONS.insert(Session { common, thread_level }).map(MPI_Session)
}

fn members(session: MPI_Session, name: Ptr<c_char>) -> Result<Range<Rank>> {
    get(session)?;
    let name = name.text()?;
    match Group::process_set(&name)? {
        Some(members) => Ok(members),
        None => fail!(MPI_ERR_ARG, "there is no process set {name:?}, only {PROCESS_SETS:?}"),
    }
}

export!(
    fn MPI_Session_init(
        hints: MPI_Info,
        handler: MPI_Errhandler,
        session: Ptr<MPI_Session>,
    ) -> Result {
        handler::with_own(handler, MPI_SESSION_NULL.0, |common| {
            session.set(MPI_SESSION_NULL)?;
            session.set(open(hints, common)?)
        })
    }

    fn MPI_Session_finalize(session: Ptr<MPI_Session>) -> Result {
        get(session.get()?)?;
        SESSIONS.remove(session.get()?.0);
        init::end_session();
        session.set(MPI_SESSION_NULL)
    }

    fn MPI_Session_get_info(session: MPI_Session, used: Ptr<MPI_Info>) -> Result {
        let level = ("thread_level", get(session)?.thread_level);
        used.set(info::create(&[level, ("mpi_memory_alloc_kinds", environment::memory_kinds())])?)
    }

    fn MPI_Session_get_num_psets(
        session: MPI_Session,
        _hints: MPI_Info,
        count: Ptr<c_int>,
    ) -> Result {
        get(session)?;
        count.set(int(PROCESS_SETS.len())?)
    }

    fn MPI_Session_get_nth_pset(
        session: MPI_Session,
        _hints: MPI_Info,
        index: c_int,
        capacity: Ptr<c_int>,
        name: Ptr<c_char>,
    ) -> Result {
        get(session)?;
        let Some(found) = usize::try_from(index).ok().and_then(|at| PROCESS_SETS.get(at)) else {
            fail!(MPI_ERR_ARG, "there is no process set {index} among {}", PROCESS_SETS.len());
        };
        name.put_text(found, length(capacity.get()?)?)?;
        capacity.set(int(found.len() + 1)?)
    }

    fn MPI_Session_get_pset_info(
        session: MPI_Session,
        name: Ptr<c_char>,
        facts: Ptr<MPI_Info>,
    ) -> Result {
        facts.set(info::create(&[("mpi_size", &members(session, name)?.len().to_string())])?)
    }

    fn MPI_Group_from_session_pset(
        session: MPI_Session,
        name: Ptr<c_char>,
        group: Ptr<MPI_Group>,
    ) -> Result {
        Group::new(members(session, name)?).publish(group)
    }
);
