//! What the ranks of a job run, and starting one host's share of it.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use rankwire_runtime::transport::JobKey;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::Job;
use super::children::Children;
use super::decoy::Decoy;
use super::environment::{self, Place};
use super::options::Options;
use super::output::Output;
use super::program::Program;
use crate::Rank;
use crate::control::wire::{End, clip};
use crate::system::{self, cores, process, variables};

/// It holds the key, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Work {
    programs: Vec<Program>,
    /// The launcher's environment, if it is forwarded. `env` is set after it.
    forwarded: Vec<(OsString, OsString)>,
    pub env: Vec<(OsString, OsString)>,
    pub options: Options,
    size: usize,
    secret: [u8; 32],
    /// Whether rank 0 reads the input of the process that starts it.
    input: bool,
}

impl Work {
    pub fn new(job: &Job, input: bool) -> io::Result<Self> {
        use variables::{HUB, KEY, LOCAL_RANK, LOCAL_SIZE, PROGRAM, RANK, SIZE};

        let ours = [RANK, SIZE, LOCAL_RANK, LOCAL_SIZE, PROGRAM, HUB, KEY];
        let mut given = job.env.iter().chain(job.programs.iter().flat_map(|it| &it.env));
        if let Some((name, _)) = given.find(|(name, _)| ours.iter().any(|our| name == our)) {
            return Err(io::Error::other(format!("only the launcher may set {}", name.display())));
        }
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)
            .map_err(|error| io::Error::other(format!("cannot make the job's key: {error}")))?;
        let inherited = std::env::vars_os().filter(|(name, _)| {
            let text = name.to_string_lossy();
            text.starts_with(variables::PREFIX)
                && !variables::PLACE.contains(&&*text)
                && job.env.iter().all(|(own, _)| own != name)
        });
        let env = inherited.chain(job.env.iter().cloned()).collect();
        let (programs, options, size) = (job.programs.clone(), job.options, job.size());
        let forwarded = if options.forward_env { environment::portable() } else { Vec::new() };
        Ok(Self { programs, forwarded, env, options, size, secret, input })
    }

    pub fn key(&self) -> JobKey {
        JobKey::new(self.secret)
    }

    /// Has the ranks run the copies in this folder, under the names that the user gave.
    pub fn run_copies(&mut self, folder: &Path) {
        for (index, program) in self.programs.iter_mut().enumerate() {
            let name = Path::new(&program.path).file_name().unwrap_or_default();
            let copy = folder.join(index.to_string()).join(name).into();
            program.arg0.get_or_insert(std::mem::replace(&mut program.path, copy));
        }
    }

    /// Starts `ranks` on this host. Returns those that could not be started, each with its reason.
    pub fn start(
        &self,
        ranks: &[Rank],
        hub: SocketAddr,
        children: &mut Children,
        output: &mut Output,
    ) -> Vec<(Rank, End)> {
        let unstarted = |first: usize, cause: String| {
            let end = End::Lost(clip(cause));
            ranks[first..].iter().map(|&rank| (rank, end.clone())).collect()
        };
        let shares = match cores::shares(ranks.len(), self.options.binding, self.options.spread) {
            Ok(shares) => shares,
            Err(cause) => return unstarted(0, cause),
        };
        if self.options.tag_output {
            output.tagged = ranks.iter().copied().collect();
        }
        children.decoy = Decoy::open(self.size, &self.env);
        for (local_rank, (&rank, cpus)) in ranks.iter().zip(shares).enumerate() {
            let (size, local_size, program) = (self.size, ranks.len(), self.program_of(rank));
            let mut command =
                self.command(&Place { rank, size, local_rank, local_size, program }, hub);
            children.decoy.advertise(&mut command, rank);
            process::tie_to_parent(&mut command, &cpus, Signal::KILL);
            if let Err(error) = children.spawn(rank, command, output) {
                let cause = match &self.programs[program] {
                    Program { directory: Some(directory), .. }
                        if !Path::new(directory).is_dir() =>
                    {
                        format!("could not enter the directory {directory:?}: {error}")
                    }
                    Program { path, .. } => format!("could not run {path:?}: {error}"),
                };
                return unstarted(local_rank, cause);
            }
            if self.options.report_bindings {
                let cpus = Vec::from_iter(cpus.iter().map(usize::to_string)).join(",");
                output
                    .say(format!("rank {rank} ({}) may run on CPUs {cpus}\n", system::hostname()));
            }
        }
        Vec::new()
    }

    fn program_of(&self, rank: Rank) -> usize {
        let mut end = 0;
        let holds = |program: &Program| {
            end += program.ranks;
            rank < end
        };
        self.programs.iter().position(holds).expect("the programs' ranks make up the job")
    }

    fn command(&self, place: &Place, hub: SocketAddr) -> Command {
        let program = &self.programs[place.program];
        let mut command = Command::new(&program.path);
        if let Some(arg0) = &program.arg0 {
            command.arg0(arg0);
        }
        if let Some(directory) = &program.directory {
            command.current_dir(directory);
            command.envs(std::path::absolute(directory).ok().map(|path| ("PWD", path)));
        }
        for variable in variables::PLACE {
            command.env_remove(variable);
        }
        // Python fills a block before it writes to a pipe, and a rank that is killed loses that.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        command
            .args(&program.args)
            .envs(self.forwarded.iter().chain(&self.env).chain(&program.env).cloned())
            .envs(place.variables())
            .env(variables::HUB, hub.to_string())
            .env(variables::KEY, hex::encode(self.secret))
            .stdin(if place.rank == 0 && self.input { Stdio::inherit() } else { Stdio::null() });
        command
    }
}
