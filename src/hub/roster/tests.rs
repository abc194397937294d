use rankwire_runtime::recovery::Setback;

use super::blame::PANIC_STATUS;
use super::*;
use crate::ErrorKind::{self, Mismatch, PeerDied, PeerLeft};
use crate::control::reader::{hung_up, silence};

/// A roster, and a clock that moves a millisecond at each reading.
struct Scene {
    roster: Roster,
    clock: Instant,
}

impl Scene {
    fn gathering(size: usize) -> Self {
        Self { roster: Roster::new(vec!["node".to_owned(); size]), clock: Instant::now() }
    }

    fn running(size: usize) -> Self {
        let mut scene = Self::gathering(size);
        (0..size).rev().for_each(|rank| scene.join(rank).unwrap());
        let endpoints = Table::pack((0..size).map(|rank| vec![rank as u8]));
        assert_eq!(scene.roster.take_announcements(), [Down::Endpoints(endpoints)]);
        scene
    }

    fn now(&mut self) -> Instant {
        self.clock += Duration::from_millis(1);
        self.clock
    }

    fn join(&mut self, rank: Rank) -> Result<(), String> {
        let (now, size) = (self.now(), self.roster.states.len());
        self.roster.enter(rank, size, "node".into(), now)?;
        self.hear(
            rank,
            Up::Endpoint { endpoint: vec![rank as u8], timeout: Duration::from_secs(5) },
        );
        Ok(())
    }

    fn hear(&mut self, rank: Rank, message: Up) {
        let now = self.now();
        self.roster.heard(rank, message, now);
    }

    fn end(&mut self, rank: Rank, end: End) {
        let now = self.now();
        if self.roster.has_entered(rank) {
            self.roster.disconnected(rank, &hung_up(), now);
        }
        self.roster.ended(rank, end, now);
    }

    fn set_back(&mut self, rank: Rank, kind: ErrorKind, peer: Rank) {
        let (text, age) = (format!("{kind:?} of {peer}"), Duration::ZERO);
        self.hear(rank, Up::Setback(Setback { kind, peer: Some(peer), text, age }));
    }

    fn cause(&self) -> String {
        self.roster.failure().unwrap().cause
    }
}

#[test]
fn programs_that_never_join_may_all_end_well() {
    let mut scene = Scene::gathering(2);
    (0..2).for_each(|rank| scene.end(rank, End::Code(0)));
    assert!(scene.roster.is_over());
    assert_eq!(scene.roster.failure(), None);
}

#[test]
fn a_rank_that_ended_before_anyone_joined_is_named_to_those_who_come() {
    let mut scene = Scene::gathering(3);
    scene.end(1, End::Code(0));
    for rank in [0, 2] {
        let refusal = scene.join(rank).unwrap_err();
        assert!(refusal.ends_with("rank 1 (node) exited with status 0 without joining the job"));
    }
    assert_eq!(scene.roster.failure().unwrap().exit_code, 1);
}

#[test]
fn a_rank_is_given_to_one_process() {
    let mut scene = Scene::running(2);
    assert!(scene.join(1).unwrap_err().contains("already joined"));
    assert!(scene.join(2).unwrap_err().contains("the job has 2 ranks"));
    assert_eq!(scene.roster.failure(), None);
}

#[test]
fn the_start_timeout_names_the_missing() {
    let mut scene = Scene::gathering(4);
    [0, 2].into_iter().for_each(|rank| scene.join(rank).unwrap());
    scene.roster.expire(scene.roster.deadline().unwrap());
    assert!(scene.cause().starts_with("ranks 1, 3 did not join the job within 5s"));
    assert_eq!(scene.roster.take_announcements(), [Down::Refused(scene.cause())]);
}

#[test]
fn a_status_that_overtakes_done_is_no_death() {
    let mut scene = Scene::running(2);
    scene.roster.ended(1, End::Code(0), scene.clock);
    scene.hear(1, Up::Done);
    scene.roster.disconnected(1, &hung_up(), scene.clock);
    assert_eq!(scene.roster.take_announcements(), [Down::Done(1)]);
    assert_eq!((scene.roster.failure(), scene.roster.deadline()), (None, None));
}

#[test]
fn half_an_ending_is_a_death_after_a_moment() {
    let mut scene = Scene::running(2);
    scene.roster.disconnected(0, &hung_up(), scene.clock);
    scene.roster.ended(1, End::Signal(libc::SIGKILL), scene.clock);
    assert_eq!(scene.roster.take_announcements(), []);
    scene.roster.expire(scene.clock + SETTLE);
    let deaths = [
        Down::Dead(0, "closed its control connection".into()),
        Down::Dead(1, "was killed by SIGKILL".into()),
    ];
    assert_eq!(scene.roster.take_announcements(), deaths);
}

#[test]
fn silence_is_one_death() {
    let mut scene = Scene::running(2);
    scene.roster.disconnected(1, &silence(Duration::from_secs(3)), scene.clock);
    scene.roster.ended(1, End::Signal(libc::SIGKILL), scene.clock);
    assert!(scene.cause().starts_with("rank 1 (node) stopped answering: no heartbeat for 3s"));
    assert_eq!(scene.roster.take_announcements().len(), 1);
}

#[test]
fn the_rank_that_left_with_an_error_is_blamed_though_it_exits_last() {
    let mut scene = Scene::running(2);
    scene.set_back(0, PeerLeft, 1);
    scene.hear(0, Up::Panicked("panicked: rank 1 has left".into()));
    scene.end(0, End::Code(PANIC_STATUS));
    scene.hear(1, Up::Done);
    scene.hear(1, Up::Exiting(Some(1)));
    assert_eq!(scene.cause(), "rank 1 (node) exited with status 1");
}

#[test]
fn a_rank_that_waited_in_shutdown_is_not_blamed_for_a_later_death() {
    let mut scene = Scene::running(2);
    scene.hear(0, Up::Done);
    scene.end(1, End::Signal(libc::SIGSEGV));
    scene.set_back(0, PeerDied, 1);
    scene.hear(0, Up::Exiting(Some(1)));
    assert_eq!(scene.cause(), "rank 1 (node) was killed by SIGSEGV");
    assert_eq!(scene.roster.failure().unwrap().exit_code, 139);
}

#[test]
fn a_panic_that_was_survived_is_not_the_cause() {
    let mut scene = Scene::running(2);
    scene.hear(0, Up::Panicked("panicked: caught".into()));
    assert_eq!(scene.roster.failure(), None);
    scene.end(0, End::Code(3));
    assert_eq!(scene.cause(), "rank 0 (node) exited with status 3");
}

#[test]
fn a_rank_that_left_too_soon_is_named_before_those_that_needed_it() {
    let mut scene = Scene::running(3);
    for (rank, peer) in [(2, 0), (0, 1)] {
        scene.set_back(rank, PeerLeft, peer);
        scene.hear(rank, Up::Exiting(Some(1)));
    }
    scene.hear(1, Up::Done);
    scene.end(1, End::Code(0));
    let cause = "rank 1 (node) left the job, and then rank 0 (node) exited with status 1";
    assert_eq!(scene.cause(), format!("{cause} after PeerLeft of 1"));
}

#[test]
fn a_rank_that_wanted_more_than_the_others_is_blamed_whatever_their_shutdown_said() {
    for (size, late) in [(2, None), (4, None), (4, Some(PeerDied)), (4, Some(Mismatch))] {
        let mut scene = Scene::running(size);
        for rank in 1..size {
            scene.hear(rank, Up::Done);
            late.into_iter().for_each(|kind| scene.set_back(rank, kind, 0));
            scene.end(rank, End::Code(if late.is_some() { 2 } else { 0 }));
        }
        scene.set_back(0, PeerLeft, 1);
        scene.end(0, End::Code(1));
        assert_eq!(scene.cause(), "rank 0 (node) exited with status 1 after PeerLeft of 1");
    }
}

#[test]
fn an_old_error_explains_nothing() {
    let mut scene = Scene::running(2);
    scene.set_back(0, PeerLeft, 1);
    scene.clock += Duration::from_secs(60);
    scene.end(0, End::Code(3));
    assert_eq!(scene.cause(), "rank 0 (node) exited with status 3");
}

#[test]
fn an_abort_is_put_down_to_a_panic_only_if_the_rank_did_not_go_on() {
    for (unwinds, pause, cause) in [
        (false, 9, "panicked: x"),
        (true, 0, "was killed by SIGABRT just after it panicked: x"),
        (true, 1, "was killed by SIGABRT"),
    ] {
        let mut scene = Scene::running(1);
        scene.hear(0, Up::Panicked("panicked: x".into()));
        if unwinds {
            scene.hear(0, Up::Unwinding);
        }
        scene.clock += Duration::from_secs(pause);
        scene.end(0, End::Signal(libc::SIGABRT));
        assert_eq!(scene.cause(), format!("rank 0 (node) {cause}"));
    }
}

#[test]
fn a_failing_rank_whose_handlers_do_not_leave_in_time_is_dead_with_its_first_status() {
    let mut scene = Scene::running(3);
    [0, 1].into_iter().for_each(|rank| scene.hear(rank, Up::Failing { code: 3, reason: None }));
    scene.hear(0, Up::Done);
    assert_eq!(scene.roster.failure(), None);
    scene.roster.expire(scene.clock + HANDLERS);
    assert_eq!(scene.cause(), "rank 1 (node) exited with status 3");
    scene.end(0, End::Code(15));
    assert_eq!(scene.cause(), "rank 0 (node) exited with status 3");
}

#[test]
fn a_hurried_success_is_a_death_to_its_peers_and_fails_the_job_only_through_them() {
    let mut scene = Scene::running(2);
    scene.hear(1, Up::Hurried);
    scene.end(1, End::Code(0));
    assert!(matches!(scene.roster.take_announcements()[..], [Down::Dead(1, _)]));
    assert_eq!(scene.roster.failure(), None);
    scene.set_back(0, PeerDied, 1);
    scene.end(0, End::Code(2));
    assert!(scene.cause().starts_with("rank 1 (node) exited in the middle of its work, and then"));
}

#[test]
fn only_ranks_that_were_done_before_the_failure_and_not_because_of_it_have_finished() {
    let mut scene = Scene::running(5);
    scene.set_back(1, PeerLeft, 4);
    [0, 1, 4].into_iter().for_each(|rank| scene.hear(rank, Up::Done));
    scene.end(4, End::Code(1));
    scene.hear(2, Up::Done);
    assert_eq!(scene.roster.finished().iter().collect::<Vec<_>>(), [0]);
}

#[test]
fn the_allgather_can_be_repeated() {
    let mut scene = Scene::running(2);
    for rank in [1, 0] {
        assert!(scene.roster.take_announcements().is_empty());
        let (endpoint, timeout) = (vec![9; rank], Duration::from_secs(5));
        scene.hear(rank, Up::Endpoint { endpoint, timeout });
    }
    let table = Table::pack([vec![], vec![9]].into_iter());
    assert_eq!(scene.roster.take_announcements(), [Down::Endpoints(table)]);
}
