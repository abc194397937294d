//! The blocking, non-blocking and persistent forms that every collective has.

use crate::prelude::*;

pub(super) trait Starter: Fn() -> Result<Operation> + Send + Sync + 'static {}

impl<F: Fn() -> Result<Operation> + Send + Sync + 'static> Starter for F {}

/// A collective whose arguments have been checked.
pub(super) trait Collective {
    fn run(self) -> Result;
    /// Returns what starts it, as often as it is called.
    fn keep(self) -> impl Starter;
}

pub(super) fn start<C: Collective>(
    comm: MPI_Comm,
    request: Ptr<MPI_Request>,
    check: impl FnOnce(&Ref<Comm>) -> Result<C>,
) -> Result {
    let comm = communicator::any(comm)?;
    request.set(MPI_REQUEST_NULL)?;
    request.set(request::start(&comm, check(&comm)?.keep()()?)?)
}

/// Ranks may start their persistent collectives in different orders, so each has its own duplicate.
pub(super) fn keep<C: Collective>(
    comm: MPI_Comm,
    request: Ptr<MPI_Request>,
    check: impl FnOnce(&Ref<Comm>) -> Result<C>,
) -> Result {
    let comm = communicator::any(comm)?;
    request.set(MPI_REQUEST_NULL)?;
    let own = comm.on(comm.all().duplicate().wait()?, comm.common.clone());
    request.set(request::persistent(&comm, check(&Ref::Shared(own.into()))?.keep())?)
}

/// Exports the three forms. The arguments are those before the communicator, which the function on the right
/// gets first.
macro_rules! collectives {
    ($(
        $(#[$large:ident])?
        $run:ident $start:ident $keep:ident($($arg:ident: $type:ty),*) = $check:ident($($value:expr),*);
    )*) => {$(export!(
        $(#[$large])?
        fn $run($($arg: $type,)* comm: MPI_Comm) -> Result {
            let comm = communicator::any(comm)?;
            $crate::collective::forms::Collective::run($check(&comm, $($value),*)?)
        }

        $(#[$large])?
        fn $start($($arg: $type,)* comm: MPI_Comm, request: Ptr<MPI_Request>) -> Result {
            $crate::collective::forms::start(comm, request, |comm| $check(comm, $($value),*))
        }

        $(#[$large])?
        fn $keep($($arg: $type,)* comm: MPI_Comm, _hints: MPI_Info, request: Ptr<MPI_Request>) -> Result {
            $crate::collective::forms::keep(comm, request, |comm| $check(comm, $($value),*))
        }
    );)*};
}
pub(super) use collectives;
