//! Runs the jobs that some rows need. All contenders take turns within each repeat of a job, starting from a different
//! one each time, and each run serves every row that reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Seek, read_to_string};
use std::process::Child;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rankwire_test_support::awake::keep_awake;
use rankwire_test_support::cluster::{Cluster, Topology};

use crate::Result;
use crate::model::{Against, Contender, Figure, Job, Link, MIB, Peer, Row};
use crate::programs::Programs;
use crate::results::{Record, Results};

/// Time for the other stream to start and fill the link.
const HEAD_START: Duration = Duration::from_millis(400);

/// What one contender must measure in one run of a job.
#[derive(Default)]
struct Wanted {
    sizes: BTreeSet<usize>,
    collectives: BTreeSet<&'static str>,
}

pub struct Runner<'a> {
    pub programs: &'a Programs,
    pub cluster: Cluster,
    pub keep_awake: bool,
    pub verbose: bool,
}

impl Runner<'_> {
    pub fn measure(&mut self, rows: &mut [&mut Row]) -> Result<Results> {
        let jobs: BTreeSet<Job> =
            rows.iter().flat_map(|row| row.figures()).map(|figure| figure.job).collect();
        let style = ProgressStyle::with_template("{elapsed} job {pos}/{len} {wide_msg}")?;
        let progress = ProgressBar::new(jobs.len() as u64).with_style(style);
        let mut results = Results::default();
        for job in jobs {
            self.cluster.arrange(match job.link {
                Link::OneHost => Topology::unshaped(1),
                Link::Unshaped => Topology::unshaped(job.hosts()),
                Link::Gigabit => Topology::gigabit(job.hosts()),
                Link::Lossy => Topology::gigabit(job.hosts()).losing(10),
                Link::CheapSwitch => Topology::cheap_switch(job.hosts()),
                Link::Stock => Topology::gigabit(job.hosts()).stock(),
                Link::TwoLinks => Topology::gigabit(job.hosts()).with_second_link("1gbit"),
                Link::SlowSecond => Topology::gigabit(job.hosts()).with_second_link("100mbit"),
            })?;
            progress.inc(1);
            let (began, name) =
                (Instant::now(), format!("{}, {} ranks, {}", job.case, job.ranks, job.link));
            for repeat in 0.. {
                let mut runs = Vec::from_iter(self.wanted(rows, &job, repeat));
                let Some(first) = repeat.checked_rem(runs.len()) else { break };
                runs.rotate_left(first);
                for (contender, wanted) in runs {
                    progress.set_message(format!("{name}: {contender}, repeat {}", repeat + 1));
                    let records = self.run(&job, contender, &wanted).unwrap_or_else(|error| {
                        progress.suspend(|| eprintln!("{name}: {contender} failed: {error}"));
                        Vec::new()
                    });
                    results.add(job, contender, records);
                }
                for row in rows.iter_mut().filter(|row| row.drops_peers && row.ours.job == job) {
                    if let Against::Best(figures) = &mut row.against {
                        *figures = Vec::from_iter(results.best(figures));
                    }
                }
            }
            progress.suspend(|| eprintln!("{name}: {:.1} s", began.elapsed().as_secs_f64()));
        }
        progress.finish_and_clear();
        Ok(results)
    }

    fn wanted(&self, rows: &[&mut Row], job: &Job, repeat: usize) -> BTreeMap<Contender, Wanted> {
        let mut runs = BTreeMap::<_, Wanted>::new();
        let figures = rows.iter().filter(|row| repeat < row.repeats).flat_map(|row| row.figures());
        for Figure { contender, of, size, .. } in figures.filter(|figure| figure.job == *job) {
            if self.programs.can_run(contender) {
                let wanted = runs.entry(contender).or_default();
                wanted.sizes.insert(size);
                wanted.collectives.extend(of);
            }
        }
        runs
    }

    fn run(&self, job: &Job, contender: Contender, wanted: &Wanted) -> Result<Vec<Record>> {
        let Some(other) = job.beside else { return self.run_alone(job, contender, wanted) };
        let stream = Wanted { sizes: [4 * MIB].into(), ..Wanted::default() };
        let mut other = self.start(&Job { millis: 60_000, ..*job }, other, &stream)?;
        std::thread::sleep(HEAD_START);
        let records = self.run_alone(job, contender, wanted);
        let ended_early = other.children[0].try_wait()?.is_some();
        self.cluster.stop_all_processes()?;
        match other.finish() {
            Err(error) if ended_early => Err(format!("the stream beside it ended: {error}").into()),
            _ => records,
        }
    }

    fn run_alone(&self, job: &Job, contender: Contender, wanted: &Wanted) -> Result<Vec<Record>> {
        // MPI polls, so its cores never halt.
        let sleeps = matches!(contender, Contender::Rankwire(..) | Contender::Peer(Peer::Sockets));
        let is_shaped = !matches!(job.link, Link::OneHost | Link::Unshaped);
        let _awake = (self.keep_awake && sleeps && is_shaped)
            .then(|| keep_awake(&self.programs.cores))
            .transpose()?;
        let sent_before = self.cluster.bytes_sent_by_first_host()?;
        let overflows_before = self.cluster.overflows_at_first_host()?;
        let start = Instant::now();
        let output = self.start(job, contender, wanted)?.finish();
        let wall_us = start.elapsed().as_secs_f64() * 1e6;
        // Ranks that outlive a failed launcher would spin through later runs.
        let output = output.or_else(|error| self.cluster.stop_all_processes().and(Err(error)))?;
        if self.verbose {
            eprint!("{output}");
        }
        let lines = output.lines().filter(|line| line.starts_with('{'));
        let mut records =
            lines.map(serde_json::from_str).collect::<serde_json::Result<Vec<Record>>>()?;
        let overflows = self.cluster.overflows_at_first_host()? - overflows_before;
        for record in &mut records {
            record.metrics.insert("overflows".into(), overflows as f64);
            record.metrics.insert("wall_us".into(), wall_us);
        }
        if job.link != Link::OneHost && ["latency", "bandwidth"].contains(&job.case) {
            let payload: f64 =
                records.iter().map(|record| record.size as f64 * record.metrics["samples"]).sum();
            if ((self.cluster.bytes_sent_by_first_host()? - sent_before) as f64) < payload {
                return Err("its messages did not cross the link".into());
            }
        }
        Ok(records)
    }

    fn start(&self, job: &Job, contender: Contender, wanted: &Wanted) -> Result<Running> {
        let seconds = f64::from(job.millis) / 1e3;
        let sizes = Vec::from_iter(wanted.sizes.iter().map(usize::to_string)).join(",");
        let mut flags = vec![
            job.case.into(),
            "--json".into(),
            format!("--sizes={sizes}"),
            format!("--seconds={seconds}"),
        ];
        flags.extend(job.period_ms.map(|period| format!("--period-ms={period}")));
        flags.extend(job.rounds.map(|rounds| format!("--rounds={rounds}")));
        if !wanted.collectives.is_empty() {
            flags.push(format!(
                "--of={}",
                Vec::from_iter(wanted.collectives.iter().copied()).join(",")
            ));
        }
        // Every measurement takes at least four rounds, and the longest round, an alltoall on 8 ranks, 0.25 s.
        let measurements = wanted.sizes.len() * wanted.collectives.len().max(1);
        let limit = 10.0 + measurements as f64 * (2.0 + 2.0 * seconds);
        let mut running = Running {
            children: Vec::new(),
            stdout: tempfile::tempfile()?,
            stderr: tempfile::tempfile()?,
        };
        for mut command in self.programs.commands(&self.cluster, job, contender, limit) {
            command
                .args(&flags)
                .stdout(running.stdout.try_clone()?)
                .stderr(running.stderr.try_clone()?);
            if self.verbose {
                eprintln!("{command:?}");
            }
            running.children.push(command.spawn()?);
        }
        Ok(running)
    }
}

/// Output goes to files, so that nothing here wakes during a run or waits for a stray process to close a pipe.
struct Running {
    children: Vec<Child>,
    stdout: File,
    stderr: File,
}

impl Running {
    fn finish(mut self) -> Result<String> {
        let statuses =
            self.children.iter_mut().map(Child::wait).collect::<std::io::Result<Vec<_>>>()?;
        self.stdout.rewind()?;
        self.stderr.rewind()?;
        match statuses.into_iter().find(|status| !status.success()) {
            None => Ok(read_to_string(self.stdout)?),
            Some(status) if status.code() == Some(124) => {
                Err(format!("timed out\n{}", read_to_string(self.stderr)?).into())
            }
            Some(status) => Err(format!("{status}\n{}", read_to_string(self.stderr)?).into()),
        }
    }
}
