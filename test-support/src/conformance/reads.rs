//! Remote reads, on the transports that offer them. The others must hand the source back.

use rankwire::transport::RemoteKey;

use super::job::{Job, QUIET, Subject};
use super::lanes::expect_bulk;
use crate::payload::pattern;

const LEN: usize = 5 << 20;

/// Rank 0 exposes a pattern to rank 1. Returns the key if rank 1 can read it.
fn expose(job: &mut Job, seed: usize) -> Option<RemoteKey> {
    // The key would travel on the priority lane.
    job.link(0, 1);
    let bytes = pattern(seed, LEN);
    match job[0].transport.expose(1, bytes.clone().into()) {
        Ok(key) => {
            job.flush();
            job[1].transport.can_read(0).then_some(key)
        }
        Err(source) => {
            assert!(*source == *bytes, "a refused source must come back unchanged");
            None
        }
    }
}

/// The jobs that can read, each with the key of pattern 0.
fn exposing(subject: &Subject) -> Vec<(Job, RemoteKey)> {
    let start = |mut job| expose(&mut job, 0).map(|key| (job, key));
    let jobs: Vec<_> = subject.jobs(2).into_iter().filter_map(start).collect();
    assert_eq!(!jobs.is_empty(), subject.reads, "whether it offers remote reads");
    jobs
}

pub fn exposed_memory_is_read_with_no_work_by_its_owner(subject: &Subject) {
    for (mut job, first) in exposing(subject) {
        let keys = [first, expose(&mut job, 1).unwrap()];
        for key in keys.into_iter().filter(|_| subject.exposes_late) {
            job[1].transport.read(0, key, 0, vec![0].into());
            job.sleep_until("the memory is ready", |job| job[1].heard(0).bulk.pop().is_some());
        }
        let owner = job.members[0].take();
        let most = job[1].transport.profile().max_piece.min(LEN / 2);
        let mut expected = Vec::new();
        for (seed, offset, len) in [(0, 0, most), (1, 12_345, most - 1), (0, LEN - 1, 1)] {
            job[1].transport.read(0, keys[seed], offset as u64, vec![0; len].into());
            expected.extend_from_slice(&pattern(seed, LEN)[offset..][..len]);
            job.sleep_until("the read ends", |job| job[1].heard(0).bulk.len() == expected.len());
        }
        expect_bulk(&mut job, 0, 1, &expected);

        job.members[0] = owner;
        for (withdrawn, key) in keys.into_iter().enumerate() {
            assert_eq!(job[0].heard(1).sources, withdrawn);
            job[0].transport.withdraw(1, key);
            job.sleep_until("the source is back", |job| job[0].heard(1).sources > withdrawn);
        }
    }
}

pub fn a_fence_returns_exposures_and_reads(subject: &Subject) {
    for (mut job, key) in exposing(subject) {
        job[1].transport.read(0, key, 0, vec![0; 1000].into());
        job[1].transport.fence(0);
        job[0].transport.fence(1);
        job.sleep_until("both are back", |job| {
            job[0].heard(1).sources == 1 && job[1].heard(0).sinks == 1
        });
    }
}

pub fn a_read_after_the_owners_fence_never_completes_with_other_bytes(subject: &Subject) {
    for (mut job, key) in exposing(subject) {
        job[0].transport.fence(1);
        let reader = job.members[1].take();
        job.spin_until("the source is back", |job| job[0].heard(1).sources == 1);
        job.members[1] = reader;
        job[1].transport.read(0, key, 0, vec![0; 1000].into());
        job.spin_until("the link fails", |job| job[1].heard(0).failure.is_some());
        job.spin_for(QUIET / 10);
        assert_eq!(job[1].heard(0).sinks, 0);
    }
}
