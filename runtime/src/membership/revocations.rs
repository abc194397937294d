//! Giving up a communicator, so that nobody waits on it for a rank that has gone to `shrink`.
//!
//! Receives, sends and collectives fail, on it and on all that was made from it. A send that was
//! announced ends only when its receiver lets go of it, so it is recalled.

use std::sync::Arc;

use crate::base::{Fault, Map};
use crate::recovery::{Call, Series};

#[derive(Default)]
pub(crate) struct Revocations {
    revoked: Map<u64, Revocation>,
    /// What each communicator was made from, directly or not. The world has no entry.
    ancestors: Map<u64, Vec<u64>>,
}

struct Revocation {
    fault: Fault,
    /// It is an ancestor that is being shrunk.
    inherited: bool,
}

impl Revocations {
    #[inline]
    pub fn of(&self, context: u64) -> Option<&Fault> {
        self.revoked.get(&context).map(|revocation| &revocation.fault)
    }

    /// Why the call can't be made. Only a communicator's own shrink outlives its revocation.
    pub fn bars(&self, call: Call) -> Option<&Fault> {
        let Revocation { fault, inherited } = self.revoked.get(&call.context)?;
        (*inherited || call.series != Series::Shrink).then_some(fault)
    }

    /// Notes a new communicator. One that `replaces` its parent does not fall with it. Returns
    /// whether it is revoked from the start.
    pub fn note_descent(&mut self, context: u64, parent: u64, replaces: bool) -> bool {
        let Self { revoked, ancestors } = self;
        let earlier = ancestors.get(&parent).into_iter().flatten().copied();
        let line: Vec<_> = earlier
            .filter(|ancestor| *ancestor == 0 || ancestors.contains_key(ancestor))
            .chain((!replaces).then_some(parent))
            .collect();
        let fault = line.iter().find_map(|ancestor| Some(revoked.get(ancestor)?.fault.clone()));
        ancestors.insert(context, line);
        fault.map(|fault| revoked.insert(context, Revocation { fault, inherited: true })).is_some()
    }

    /// Revokes a communicator, if it has a fault of its `own`, and those that were made from it.
    pub fn revoke(&mut self, context: u64, own: Option<Fault>, inherited: &Fault) {
        if let Some(fault) = own {
            self.revoked.entry(context).or_insert(Revocation { fault, inherited: false });
        }
        for (&heir, _) in self.ancestors.iter().filter(|(_, line)| line.contains(&context)) {
            self.revoked.insert(heir, Revocation { fault: inherited.clone(), inherited: true });
        }
    }

    /// Forgets a freed communicator. Returns its context and those that it was made from.
    pub fn forget(&mut self, context: u64) -> Arc<[u64]> {
        self.revoked.remove(&context);
        self.ancestors.remove(&context).into_iter().flatten().chain([context]).collect()
    }
}
