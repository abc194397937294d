//! Injects one fault into a running job.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rankwire::Rank;
use rustix::process::Signal;

use super::faults::Fault;
use super::trial::Trial;
use super::{Outcome, network};

impl Trial {
    /// Injects it early in a round, and returns once the job has recovered. Returns false for a fault
    /// that would leave fewer than two ranks.
    pub fn inject(&mut self, fault: Fault, random: &mut Rng) -> Outcome<bool> {
        let mut ranks = self.alive.clone();
        random.shuffle(&mut ranks);
        let (rank, host) = (ranks[0], self.host_of(ranks[0]));
        let victims: Vec<Rank> = match fault {
            Fault::Loss | Fault::ShortStop | Fault::ShortCut => Vec::new(),
            Fault::Kill | Fault::LongStop => vec![rank],
            Fault::DoubleKill => ranks[..2].to_vec(),
            Fault::LongCut => ranks.into_iter().filter(|&it| self.host_of(it) == host).collect(),
        };
        if self.alive.len() < victims.len() + 2 {
            return Ok(false);
        }
        let mut moment = || {
            let scale = random.u32(8..16);
            Duration::from_micros(random.u64(..1 << scale))
        };
        let (delay, gap) = (moment(), moment());
        let spell = self.liveness.mul_f64(0.6 * random.f64());
        self.note(format!("{fault:?} at rank {rank}, to end {victims:?}; spell of {spell:.1?}"));

        self.await_round()?;
        sleep(delay);
        self.alive.retain(|rank| !victims.contains(rank));
        match fault {
            Fault::Loss => network::lose(random.u32(1..=50))?,
            Fault::ShortStop | Fault::LongStop => self.signal(rank, Signal::STOP)?,
            Fault::ShortCut | Fault::LongCut => network::cut(host)?,
            Fault::Kill | Fault::DoubleKill => victims.iter().try_for_each(|&victim| {
                self.signal(victim, Signal::KILL).inspect(|()| sleep(gap))
            })?,
        }
        if victims.is_empty() {
            self.watch(spell)?
        } else {
            self.await_round()?
        }
        match fault {
            Fault::Loss => network::stop_losing()?,
            Fault::ShortStop | Fault::LongStop => self.signal(rank, Signal::CONT)?,
            Fault::ShortCut | Fault::LongCut => network::mend(host)?,
            Fault::Kill | Fault::DoubleKill => {}
        }
        self.await_round()?;
        // Faults that follow each other closely add up to one that is longer than the timeout.
        if matches!(fault, Fault::ShortStop | Fault::ShortCut) {
            self.watch(spell)?;
        }
        Ok(true)
    }
}
