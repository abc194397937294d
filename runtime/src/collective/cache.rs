//! A communicator's recent schedules.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Lengths, Schedule, Spec, Team};
use crate::base::Fault;

/// A program's inner loop uses few distinct collectives.
const KEPT: usize = 64;

/// The latest to be built come first. Searching them is quicker than hashing a spec.
#[derive(Default)]
pub(crate) struct Schedules(Mutex<Vec<(Spec, Lengths, Arc<Schedule>)>>);

impl Schedules {
    pub fn get(
        &self,
        spec: &Spec,
        lengths: Lengths,
        team: &Arc<Team>,
    ) -> Result<Arc<Schedule>, Fault> {
        let mut schedules = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((.., schedule)) = schedules.iter().find(|it| it.1 == lengths && it.0 == *spec) {
            return Ok(schedule.clone());
        }
        let schedule = Arc::new(spec.compile(team, lengths)?);
        schedules.truncate(KEPT - 1);
        schedules.insert(0, (spec.clone(), lengths, schedule.clone()));
        Ok(schedule)
    }
}
