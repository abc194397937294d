//! Giving all ranks the same result of something that each did alone.

use crate::api::Communicator;
use crate::base::{Error, ErrorKind, Fault, Result};
use crate::op::Min;

/// A collective that fails everywhere if it fails anywhere. A rank that failed keeps its own error,
/// and the others get that of the lowest such rank.
pub fn agree<T>(communicator: &Communicator, name: &'static str, own: Result<T>) -> Result<T> {
    let (rank, size) = (communicator.rank(), communicator.size());
    let first = communicator.allreduce_scalar(if own.is_ok() { size } else { rank }, Min)?;
    if first >= size {
        return own;
    }
    let describe = |fault: &Fault| (fault.kind, fault.errno, fault.cause.clone());
    let told = own.as_ref().err().map(Error::fault).map(describe);
    let (kind, errno, cause): (ErrorKind, _, String) =
        communicator.broadcast_value(first, told.as_ref()).wait()?;
    own?;
    let (peer, host) = (communicator.world_rank(first), communicator.host(first));
    let cause = format!("on rank {peer} ({host}), {cause}");
    Err(Fault::with_errno(Some(peer), kind, errno, cause).during(name))
}
