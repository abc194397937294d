//! The wait and test families.

use std::thread;
use std::time::{Duration, Instant};

use super::general::General;
use super::operation::block_until;
use super::{Completion, Effort, advance, retire, wait};
use crate::prelude::*;

/// How long a wait for one of several keeps testing them all. A poll looks at the others only after
/// its first slice of 25 us, which matters little once the wait has lasted a few of those.
const TESTING: Duration = Duration::from_micros(100);

/// What a look at some requests found.
#[derive(Default)]
struct Survey {
    ended: Vec<(usize, MPI_Status)>,
    pending: usize,
}

impl Survey {
    /// Stops at `limit` that have ended. One poll of the engine serves for all.
    #[inline(always)]
    fn of(handles: &[MPI_Request], limit: usize, mut effort: Effort<'_>) -> Result<Self> {
        let mut survey = Self::default();
        for (index, &handle) in handles.iter().enumerate() {
            match advance(handle, effort)? {
                None => continue,
                Some(Some(status)) => survey.ended.push((index, status)),
                Some(None) => survey.pending += 1,
            }
            if survey.ended.len() == limit {
                break;
            }
            effort = match effort {
                Effort::Test if survey.pending > 0 => Effort::Check,
                Effort::Poll(_) if !survey.ended.is_empty() => Effort::Check,
                effort => effort,
            };
        }
        Ok(survey)
    }

    /// Waits until one has ended, or none is active.
    fn wait(handles: &[MPI_Request], limit: usize) -> Result<Self> {
        let attempt = |effort: Effort<'_>| match Self::of(handles, limit, effort) {
            Ok(survey) if survey.must_wait() => None,
            result => Some(result),
        };
        let mut began = None;
        loop {
            if let Some(result) = attempt(Effort::Test) {
                return result;
            }
            if began.get_or_insert_with(Instant::now).elapsed() > TESTING {
                return block_until(|waker| attempt(Effort::Poll(waker)));
            }
            thread::yield_now();
        }
    }

    fn must_wait(&self) -> bool {
        self.ended.is_empty() && self.pending > 0
    }

    fn first(&self) -> Result<c_int> {
        self.ended.first().map_or(Ok(MPI_UNDEFINED), |&(index, _)| int(index))
    }

    fn list(&self, count: Ptr<c_int>, indices: Ptr<c_int>) -> Result {
        let ended = self.ended.len();
        for (place, &(index, _)) in indices.slice_mut(ended)?.iter_mut().zip(&self.ended) {
            *place = int(index)?;
        }
        count.set(if ended + self.pending == 0 { MPI_UNDEFINED } else { int(ended)? })
    }
}

#[inline]
fn report(completion: Option<Completion>, status: Ptr<MPI_Status>) -> Result {
    match completion {
        Some(completion) => completion.report(status),
        None => {
            status.statuses(1)?.fill(MPI_Status::EMPTY);
            Ok(())
        }
    }
}

/// Completes the requests at these indices. Every status gets an error code: MPI asks for that only if
/// one fails, but programs read them regardless, since MPICH always sets them.
#[inline]
fn report_each(
    indices: impl ExactSizeIterator<Item = usize>,
    statuses: Ptr<MPI_Status>,
    mut complete: impl FnMut(usize) -> Result<Option<Completion>>,
) -> Result {
    let (statuses, mut errors) = (statuses.statuses(indices.len())?, Vec::new());
    for (at, index) in indices.enumerate() {
        let completion = complete(index)?;
        if let Some(place) = statuses.get_mut(at) {
            let status = completion.as_ref().map_or(MPI_Status::EMPTY, |it| it.status);
            *place = MPI_Status { MPI_ERROR: MPI_SUCCESS, ..status };
        }
        if let Some(Completion { result: Err(error), .. }) = completion {
            errors.push((at, format!("request {index}"), error));
        }
    }
    if errors.is_empty() {
        return Ok(());
    }
    for (at, request, error) in &errors {
        if let Some(status) = statuses.get_mut(*at) {
            status.MPI_ERROR = error.code(request);
        }
    }
    let (_, request, error) = errors.swap_remove(0);
    Err(error.in_status(&request))
}

#[inline(always)]
fn finish_any(
    survey: &Survey,
    index: Ptr<c_int>,
    status: Ptr<MPI_Status>,
    complete: impl FnOnce(usize) -> Result<Option<Completion>>,
) -> Result {
    index.set(survey.first()?)?;
    match survey.ended.first() {
        Some(&(index, _)) => report(complete(index)?, status),
        None if survey.pending == 0 => report(None, status),
        None => Ok(()),
    }
}

fn finish_some(handles: &mut [MPI_Request], survey: &Survey, statuses: Ptr<MPI_Status>) -> Result {
    report_each(survey.ended.iter().map(|ended| ended.0), statuses, |at| retire(&mut handles[at]))
}

/// Whether a request has ended, or is null or inactive.
#[inline]
fn peek(handle: MPI_Request, effort: Effort<'_>) -> Result<Option<MPI_Status>> {
    Ok(advance(handle, effort)?.unwrap_or(Some(MPI_Status::EMPTY)))
}

/// What a request that has ended would report, which leaves it as it is.
fn preview(handle: MPI_Request) -> Result<Option<Completion>> {
    if let Some(general) = General::of(handle) {
        return Ok(Some(general.query()));
    }
    let status = advance(handle, Effort::Check)?.flatten();
    Ok(status.map(|status| Completion { status, result: Ok(()) }))
}

export!(
    fn MPI_Wait(request: Ptr<MPI_Request>, status: Ptr<MPI_Status>) -> Result {
        report(wait(&mut request.slice_mut(1)?[0], &mut None)?, status)
    }

    fn MPI_Test(request: Ptr<MPI_Request>, flag: Ptr<c_int>, status: Ptr<MPI_Status>) -> Result {
        let has_ended = peek(request.get()?, Effort::Test)?.is_some();
        flag.set(has_ended.into())?;
        if has_ended { report(retire(&mut request.slice_mut(1)?[0])?, status) } else { Ok(()) }
    }

    fn MPI_Request_get_status(
        request: MPI_Request,
        flag: Ptr<c_int>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let has_ended = peek(request, Effort::Test)?.is_some();
        flag.set(has_ended.into())?;
        if has_ended { report(preview(request)?, status) } else { Ok(()) }
    }

    fn MPI_Request_get_status_all(
        count: c_int,
        requests: Ptr<MPI_Request>,
        flag: Ptr<c_int>,
        statuses: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice(length(count)?)?;
        if Survey::of(handles, usize::MAX, Effort::Test)?.pending > 0 {
            return flag.set(0);
        }
        flag.set(1)?;
        report_each(0..handles.len(), statuses, |at| preview(handles[at]))
    }

    fn MPI_Request_get_status_any(
        count: c_int,
        requests: Ptr<MPI_Request>,
        index: Ptr<c_int>,
        flag: Ptr<c_int>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice(length(count)?)?;
        let survey = Survey::of(handles, 1, Effort::Test)?;
        flag.set((!survey.must_wait()).into())?;
        finish_any(&survey, index, status, |at| preview(handles[at]))
    }

    fn MPI_Request_get_status_some(
        count: c_int,
        requests: Ptr<MPI_Request>,
        ended: Ptr<c_int>,
        indices: Ptr<c_int>,
        statuses: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice(length(count)?)?;
        let survey = Survey::of(handles, usize::MAX, Effort::Test)?;
        survey.list(ended, indices)?;
        report_each(survey.ended.iter().map(|ended| ended.0), statuses, |at| preview(handles[at]))
    }

    fn MPI_Waitall(count: c_int, requests: Ptr<MPI_Request>, statuses: Ptr<MPI_Status>) -> Result {
        let handles = requests.slice_mut(length(count)?)?;
        let mut held = None;
        report_each(0..handles.len(), statuses, |at| wait(&mut handles[at], &mut held))
    }

    fn MPI_Testall(
        count: c_int,
        requests: Ptr<MPI_Request>,
        flag: Ptr<c_int>,
        statuses: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice_mut(length(count)?)?;
        if Survey::of(handles, usize::MAX, Effort::Test)?.pending > 0 {
            return flag.set(0);
        }
        flag.set(1)?;
        report_each(0..handles.len(), statuses, |at| retire(&mut handles[at]))
    }

    fn MPI_Waitany(
        count: c_int,
        requests: Ptr<MPI_Request>,
        index: Ptr<c_int>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice_mut(length(count)?)?;
        finish_any(&Survey::wait(handles, 1)?, index, status, |at| retire(&mut handles[at]))
    }

    fn MPI_Testany(
        count: c_int,
        requests: Ptr<MPI_Request>,
        index: Ptr<c_int>,
        flag: Ptr<c_int>,
        status: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice_mut(length(count)?)?;
        let survey = Survey::of(handles, 1, Effort::Test)?;
        flag.set((!survey.must_wait()).into())?;
        finish_any(&survey, index, status, |at| retire(&mut handles[at]))
    }

    fn MPI_Waitsome(
        count: c_int,
        requests: Ptr<MPI_Request>,
        ended: Ptr<c_int>,
        indices: Ptr<c_int>,
        statuses: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice_mut(length(count)?)?;
        let survey = Survey::wait(handles, usize::MAX)?;
        survey.list(ended, indices)?;
        finish_some(handles, &survey, statuses)
    }

    fn MPI_Testsome(
        count: c_int,
        requests: Ptr<MPI_Request>,
        ended: Ptr<c_int>,
        indices: Ptr<c_int>,
        statuses: Ptr<MPI_Status>,
    ) -> Result {
        let handles = requests.slice_mut(length(count)?)?;
        let survey = Survey::of(handles, usize::MAX, Effort::Test)?;
        survey.list(ended, indices)?;
        finish_some(handles, &survey, statuses)
    }
);
