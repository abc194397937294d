//! The sessions that are open. All of them share the job's one runtime.

use super::Common;
use crate::prelude::*;

pub static SESSIONS: Table<Session> = Table::new(MPI_SESSION_NULL.0);

pub struct Session {
    pub common: Common,
    pub thread_level: &'static str,
}

pub fn get(session: MPI_Session) -> Result<Ref<Session>> {
    let found = SESSIONS.get(session.0);
    found.ok_or_else(|| Error::bad_handle(MPI_ERR_SESSION, "a session", session.0))
}
