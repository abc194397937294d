//! Collective access, which turns many ranks' small runs into few long ones.
//!
//! The file is cut into *stripes*, which are dealt in turn to the *aggregators*. A round takes one
//! stripe for each: ranks tell it their rows there, the data crosses in one all-to-all, and it makes
//! one system call for each stretch without a gap. Rounds skip what nobody accesses.
//!
//! All messages are collectives, so a death fails every rank. A rank that fails alone goes on taking
//! part, and says so at the start of the next round, which ends the access everywhere.

mod plan;
mod round;
mod stripe;

use super::agreement::agree;
use super::descriptor::{File, Lock};
use super::memory::{Input, Output, grown};
use super::placement::Placement;
use crate::api::Communicator;
use crate::base::{RecvData, Result, SendData};
pub use plan::Aggregation;
use plan::Plan;
use round::{Round, Rounds};
use stripe::Stripe;

impl File {
    /// Like [`write`](Self::write), as a collective. All ranks succeed, or all fail.
    pub fn write_all(
        &self,
        communicator: &Communicator,
        place: &Placement,
        data: &impl SendData<Element = u8>,
        aggregation: Aggregation,
    ) -> Result<()> {
        let input = Input::of(data).expect("bytes are plain");
        self.write_together(communicator, "write", place, input, aggregation)
    }

    /// Like [`read`](Self::read), as a collective. All ranks succeed, or all fail.
    pub fn read_all(
        &self,
        communicator: &Communicator,
        place: &Placement,
        data: &mut impl RecvData<Element = u8>,
        aggregation: Aggregation,
    ) -> Result<usize> {
        let output = Output::of(data).expect("bytes are plain");
        self.read_together(communicator, "read", place, output, aggregation)
    }

    pub(super) fn write_together(
        &self,
        communicator: &Communicator,
        name: &'static str,
        place: &Placement,
        mut input: Input<'_>,
        aggregation: Aggregation,
    ) -> Result<()> {
        let survey = place.survey();
        let alone = |bytes, input: &mut Input<'_>| {
            let _guard = self.lock(Lock::WhereNeeded, true, || survey.span.clone())?;
            self.write_part(place, bytes, input)
        };
        let Some(plan) = Plan::agree(communicator, &survey, place.len(), u64::MAX, aggregation)?
        else {
            return agree(communicator, name, alone(0..place.len(), &mut input));
        };
        let (mut rounds, mut result) = (Rounds::new(communicator, &plan, place), Ok(()));
        let (mut stripe, mut incoming) = (Stripe::default(), Vec::new());
        while let Some(round) = rounds.next(result.is_err())? {
            if round.is_too_large {
                result = alone(round.bytes, &mut input);
                continue;
            }
            let Round { bytes, own, parts, others, requests, .. } = &round;
            let zeros;
            let outgoing = match input.get(bytes.clone()) {
                Ok(outgoing) => outgoing,
                Err(error) => {
                    (result, zeros) = (Err(error), vec![0; bytes.len()]);
                    &zeros
                }
            };
            let incoming = grown(&mut incoming, round.others_len());
            communicator.alltoallv_slice(outgoing, parts, incoming, others)?;
            let from = |rank: usize| match rank == communicator.rank() {
                true => &outgoing[own.clone()],
                false => &incoming[others[rank].clone()],
            };
            result = result.and_then(|()| stripe.write(self, round.start, requests, from));
        }
        if rounds.has_failed() { agree(communicator, name, result) } else { Ok(()) }
    }

    pub(super) fn read_together(
        &self,
        communicator: &Communicator,
        name: &'static str,
        place: &Placement,
        mut output: Output<'_>,
        aggregation: Aggregation,
    ) -> Result<usize> {
        let (survey, end) = (place.survey(), self.end());
        let alone = |bytes, output: &mut Output<'_>| {
            let _guard = self.lock(Lock::WhereNeeded, false, || survey.span.clone())?;
            self.read_part(place, bytes, output)
        };
        let own_end = *end.as_ref().unwrap_or(&0);
        let Some(plan) = Plan::agree(communicator, &survey, place.len(), own_end, aggregation)?
        else {
            return agree(communicator, name, alone(0..place.len(), &mut output));
        };
        let (mut rounds, mut result) = (Rounds::new(communicator, &plan, place), end.map(drop));
        let (mut stripe, mut outgoing) = (Stripe::default(), Vec::new());
        while let Some(round) = rounds.next(result.is_err())? {
            let Round { bytes, own, parts, others, requests, .. } = &round;
            if round.is_too_large {
                let reached = alone(bytes.clone(), &mut output);
                result = reached.and_then(|reached| self.expect_whole(reached == bytes.end));
                continue;
            }
            let (room, outgoing) =
                (output.room(bytes.clone()), grown(&mut outgoing, round.others_len()));
            result = stripe.read(self, round.start, requests).map(|read| {
                for (rank, rows) in requests.iter().enumerate() {
                    match rank == communicator.rank() {
                        true => read.gather(rows, &mut room[own.clone()]),
                        false => read.gather(rows, &mut outgoing[others[rank].clone()]),
                    }
                }
            });
            communicator.alltoallv_slice(outgoing, others, room, parts)?;
            result = result.and_then(|()| output.settle(bytes.clone()));
        }
        if rounds.has_failed() {
            agree(communicator, name, result)?;
        }
        Ok(rounds.len())
    }
}
