//! The tool interface, which has no variables, categories or events. So every index, name and handle is invalid.
//!
//! Its functions return their errors, and call no handler.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use super::symbols::{MPI_T_PVAR_ALL_HANDLES, values};
use crate::prelude::*;

/// How often it has been initialised, and not finalised.
static USERS: AtomicUsize = AtomicUsize::new(0);
/// Sessions hold nothing, so a handle is just a number that is not null.
static SESSIONS: AtomicUsize = AtomicUsize::new(1);

fn answer(body: impl FnOnce() -> Result<c_int>) -> c_int {
    match USERS.load(Ordering::Relaxed) {
        0 => MPI_T_ERR_NOT_INITIALIZED,
        _ => body().unwrap_or(MPI_T_ERR_INVALID),
    }
}

fn init(level: c_int, provided: Ptr<c_int>) -> c_int {
    provided.set(level).map_or(MPI_T_ERR_INVALID, |()| {
        USERS.fetch_add(1, Ordering::Relaxed);
        MPI_SUCCESS
    })
}

fn finalize() -> c_int {
    let left =
        USERS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |users| users.checked_sub(1));
    left.map_or(MPI_T_ERR_NOT_INITIALIZED, |_| MPI_SUCCESS)
}

fn set<T: Copy>(place: Ptr<T>, value: T) -> Result<c_int> {
    place.set(value).map(|()| MPI_SUCCESS)
}

fn free_session(session: Ptr<usize>) -> Result<c_int> {
    if session.get()? == 0 { Ok(MPI_T_ERR_INVALID_SESSION) } else { set(session, 0) }
}

fn on_all(session: usize, handle: usize) -> Result<c_int> {
    Ok(match session {
        0 => MPI_T_ERR_INVALID_SESSION,
        _ if handle == MPI_T_PVAR_ALL_HANDLES.load(Ordering::Relaxed).addr() => MPI_SUCCESS,
        _ => MPI_T_ERR_INVALID_HANDLE,
    })
}

/// Exports functions that all give one answer, from their first arguments.
macro_rules! tool {
    ($arguments:tt => $answer:expr; $($name:ident)*) => {
        values!($(stringify!($name), $arguments -> c_int = answer(|| $answer);)*);
    };
}

values! {
    "MPI_T_init_thread", (level: c_int, provided: Ptr<c_int>) -> c_int = init(level, provided);
    "MPI_T_finalize", () -> c_int = finalize();
}

tool! {
    (session: Ptr<usize>) => set(session, SESSIONS.fetch_add(1, Ordering::Relaxed));
    MPI_T_pvar_session_create
}

tool! {
    (session: Ptr<usize>) => free_session(session);
    MPI_T_pvar_session_free
}

tool! {
    (session: usize, handle: usize) => on_all(session, handle);
    MPI_T_pvar_start MPI_T_pvar_stop MPI_T_pvar_reset
}

tool! {
    (count: Ptr<c_int>) => set(count, 0);
    MPI_T_category_changed MPI_T_category_get_num MPI_T_cvar_get_num MPI_T_event_get_num
    MPI_T_pvar_get_num MPI_T_source_get_num
}

tool! {
    () => Ok(MPI_T_ERR_INVALID_INDEX);
    MPI_T_category_get_categories MPI_T_category_get_cvars MPI_T_category_get_events
    MPI_T_category_get_info MPI_T_category_get_num_events MPI_T_category_get_pvars
    MPI_T_cvar_get_info MPI_T_cvar_handle_alloc MPI_T_event_get_info MPI_T_event_handle_alloc
    MPI_T_pvar_get_info MPI_T_pvar_handle_alloc MPI_T_source_get_info MPI_T_source_get_timestamp
}

tool! {
    () => Ok(MPI_T_ERR_INVALID_NAME);
    MPI_T_category_get_index MPI_T_cvar_get_index MPI_T_event_get_index MPI_T_pvar_get_index
}

tool! {
    () => Ok(MPI_T_ERR_INVALID_HANDLE);
    MPI_T_cvar_handle_free MPI_T_cvar_read MPI_T_cvar_write MPI_T_enum_get_info
    MPI_T_enum_get_item MPI_T_event_callback_get_info MPI_T_event_callback_set_info
    MPI_T_event_copy MPI_T_event_get_source MPI_T_event_get_timestamp MPI_T_event_handle_free
    MPI_T_event_handle_get_info MPI_T_event_handle_set_info MPI_T_event_read
    MPI_T_event_register_callback MPI_T_event_set_dropped_handler MPI_T_pvar_handle_free
    MPI_T_pvar_read MPI_T_pvar_readreset MPI_T_pvar_write
}
