//! Setting an object's error handler, and raising an error on the right one.

use std::sync::Mutex;

use super::with_common;
use crate::error::handler::{Callback, Handler, Plain, Proxy, WithState};
use crate::prelude::*;
use crate::{environment, error};

static CALLBACKS: Table<Mutex<Callback>> = Table::new(MPI_ERRHANDLER_NULL.0);
/// One handle for each function, however often the program makes and frees it.
static MADE: Mutex<Vec<((usize, usize), MPI_Errhandler)>> = Mutex::new(Vec::new());

fn made(handle: MPI_Errhandler) -> Result<Ref<Mutex<Callback>>> {
    CALLBACKS
        .get(handle.0)
        .ok_or_else(|| Error::bad_handle(MPI_ERR_ARG, "an error handler", handle.0))
}

pub fn look_up(handle: MPI_Errhandler, object: c_int) -> Result<Handler> {
    let callback = match handle {
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_ABORT | MPI_ERRORS_RETURN => None,
        _ => Some(*lock(&*made(handle)?)),
    };
    Ok(Handler { handle, callback, object })
}

/// Runs a call that names its own error handler, and gives it a new object with that handler.
pub fn with_own(
    handler: MPI_Errhandler,
    null: c_int,
    make: impl FnOnce(Common) -> Result,
) -> Result {
    let (handler, common) = (look_up(handler, null)?, Common::default());
    *lock(&common.handler) = handler;
    make(common).map_err(|error| error.with_handler(handler))
}

fn of(object: c_int) -> Result<Handler> {
    with_common(object, |common| Ok(*lock(&common.handler)))
}

/// Calls the handler that an error belongs to, and returns the error's code if that returns.
///
/// An error of no object goes to `MPI_COMM_SELF` if the program has set a handler there, and to
/// `MPI_COMM_WORLD` otherwise.
pub fn raise(function: &str, error: Error, object: Option<c_int>) -> c_int {
    let own = error.handler().map(|handler| (handler, None));
    let named = || Some((of(object?).ok()?, object));
    let fallback = || {
        let chosen = of(MPI_COMM_SELF.0).ok().filter(|it| it.handle != MPI_ERRORS_ARE_FATAL);
        Some((chosen.or_else(|| of(MPI_COMM_WORLD.0).ok())?, None))
    };
    let Some((handler, object)) = named().or(own).or_else(fallback) else {
        let hint =
            if function.starts_with("MPI_Init") { "" } else { "; MPI_Init has not been called" };
        environment::abort(&(error.describe(function) + hint), 1);
    };
    let code = error.code(function);
    handler.call(object, code, || environment::abort(&error.describe(function), error.class()));
    code
}

/// Raises a code of the program's choosing.
fn call(function: &str, object: c_int, code: c_int) -> Result {
    call_with(function, Handler { object, ..of(object)? }, code);
    Ok(())
}

pub fn call_with(function: &str, handler: Handler, code: c_int) {
    handler.call(None, code, || {
        let text = error::text_of(code);
        environment::abort(&format!("{function}: {}", String::from_utf8_lossy(&text)), 1)
    });
}

pub fn create(callback: Option<Callback>, handler: Ptr<MPI_Errhandler>) -> Result {
    let Some(callback) = callback else { fail!(MPI_ERR_ARG, "the function is null") };
    let mut made = lock(&MADE);
    if let Some(&(_, known)) = made.iter().find(|entry| entry.0 == callback.identity()) {
        return handler.set(known);
    }
    let handle = MPI_Errhandler(CALLBACKS.insert(Mutex::new(callback))?);
    made.push((callback.identity(), handle));
    handler.set(handle)
}

fn set(object: c_int, handler: MPI_Errhandler) -> Result {
    let handler = look_up(handler, object)?;
    with_common(object, |common| {
        *lock(&common.handler) = handler;
        Ok(())
    })
}

export!(
    fn MPI_Comm_create_errhandler(call: Option<Plain>, handler: Ptr<MPI_Errhandler>) -> Result {
        create(call.map(Callback::Plain), handler)
    }

    fn MPI_Win_create_errhandler(call: Option<Plain>, handler: Ptr<MPI_Errhandler>) -> Result {
        create(call.map(Callback::Plain), handler)
    }

    fn MPI_Errhandler_create(call: Option<Plain>, handler: Ptr<MPI_Errhandler>) -> Result {
        create(call.map(Callback::Plain), handler)
    }

    // A handler is never released, so neither is its state.
    fn MPIX_Comm_create_errhandler_x(
        call: Option<WithState>,
        _destructor: Address,
        state: usize,
        handler: Ptr<MPI_Errhandler>,
    ) -> Result {
        create(call.map(|call| Callback::WithState(call, state)), handler)
    }

    fn MPIX_Win_create_errhandler_x(
        call: Option<WithState>,
        _destructor: Address,
        state: usize,
        handler: Ptr<MPI_Errhandler>,
    ) -> Result {
        create(call.map(|call| Callback::WithState(call, state)), handler)
    }

    fn MPI_Comm_set_errhandler(comm: MPI_Comm, handler: MPI_Errhandler) -> Result {
        set(comm.0, handler)
    }

    fn MPI_Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) -> Result {
        set(win.0, handler)
    }

    fn MPI_Errhandler_set(comm: MPI_Comm, handler: MPI_Errhandler) -> Result {
        set(comm.0, handler)
    }

    fn MPI_Comm_get_errhandler(comm: MPI_Comm, handler: Ptr<MPI_Errhandler>) -> Result {
        handler.set(of(comm.0)?.handle)
    }

    fn MPI_Win_get_errhandler(win: MPI_Win, handler: Ptr<MPI_Errhandler>) -> Result {
        handler.set(of(win.0)?.handle)
    }

    fn MPI_Errhandler_get(comm: MPI_Comm, handler: Ptr<MPI_Errhandler>) -> Result {
        handler.set(of(comm.0)?.handle)
    }

    fn MPI_Comm_call_errhandler(comm: MPI_Comm, code: c_int) -> Result {
        call("MPI_Comm_call_errhandler", comm.0, code)
    }

    fn MPI_Win_call_errhandler(win: MPI_Win, code: c_int) -> Result {
        call("MPI_Win_call_errhandler", win.0, code)
    }

    fn MPI_Session_create_errhandler(call: Option<Plain>, handler: Ptr<MPI_Errhandler>) -> Result {
        create(call.map(Callback::Plain), handler)
    }

    fn MPIX_Session_create_errhandler_x(
        call: Option<WithState>,
        _destructor: Address,
        state: usize,
        handler: Ptr<MPI_Errhandler>,
    ) -> Result {
        create(call.map(|call| Callback::WithState(call, state)), handler)
    }

    fn MPI_Session_set_errhandler(session: MPI_Session, handler: MPI_Errhandler) -> Result {
        set(session.0, handler)
    }

    fn MPI_Session_get_errhandler(session: MPI_Session, handler: Ptr<MPI_Errhandler>) -> Result {
        handler.set(of(session.0)?.handle)
    }

    fn MPI_Session_call_errhandler(session: MPI_Session, code: c_int) -> Result {
        call("MPI_Session_call_errhandler", session.0, code)
    }

    fn MPII_Errhandler_set_cxx(handler: MPI_Errhandler, proxy: Proxy) -> Result {
        let made = made(handler)?;
        let mut callback = lock(&made);
        let is_of_file =
            matches!(*callback, Callback::OfFile(_) | Callback::Proxied { is_of_file: true, .. });
        *callback = Callback::Proxied { proxy, function: callback.identity().0, is_of_file };
        Ok(())
    }

    fn MPI_Errhandler_free(handler: Ptr<MPI_Errhandler>) -> Result {
        look_up(handler.get()?, 0)?;
        handler.set(MPI_ERRHANDLER_NULL)
    }
);
