//! What every rank of a job runs, and starting one host's share of it.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::process::Stdio;

use rankwire_runtime::transport::JobKey;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::Job;
use super::children::Children;
use super::decoy::Decoy;
use super::options::Options;
use super::output::Output;
use crate::Rank;
use crate::control::wire::{End, clip};
use crate::system::{cores, process, variables};

/// It holds the key, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Work {
    program: OsString,
    arg0: Option<OsString>,
    args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub options: Options,
    size: usize,
    secret: [u8; 32],
    /// Whether rank 0 reads the input of the process that starts it.
    input: bool,
}

impl Work {
    pub fn new(job: &Job, input: bool) -> io::Result<Self> {
        let ours = [variables::RANK, variables::SIZE, variables::HUB, variables::KEY];
        if let Some((name, _)) = job.env.iter().find(|(name, _)| ours.iter().any(|our| name == our))
        {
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
        let Job { program, arg0, args, options, size, .. } = job.clone();
        Ok(Self { program, arg0, args, env, options, size, secret, input })
    }

    pub fn key(&self) -> JobKey {
        JobKey::new(self.secret)
    }

    /// Has the ranks run this copy of the program, under the name that the user gave.
    pub fn run_copy(&mut self, copy: OsString) {
        self.arg0.get_or_insert(std::mem::replace(&mut self.program, copy));
    }

    /// Starts `ranks` on this host. Returns those that could not be started, each with its reason.
    pub fn start(
        &self,
        ranks: Range<Rank>,
        hub: SocketAddr,
        children: &mut Children,
        output: &mut Output,
    ) -> Vec<(Rank, End)> {
        let unstarted = |first: Rank, cause: String| {
            let end = End::Lost(clip(cause));
            (first..ranks.end).map(|rank| (rank, end.clone())).collect()
        };
        let shares = match cores::shares(ranks.len(), self.options.binding) {
            Ok(shares) => shares,
            Err(cause) => return unstarted(ranks.start, cause),
        };
        if self.options.tag_output {
            output.tagged = ranks.clone();
        }
        let quota = cores::quota();
        children.decoy = Decoy::open(self.size, &self.env);
        for (rank, cpus) in ranks.clone().zip(shares) {
            let mut command = self.command(rank, hub);
            command.envs(quota.map(|quota| (variables::CPU_QUOTA, quota.to_string())));
            children.decoy.advertise(&mut command, rank);
            process::tie_to_parent(&mut command, &cpus, Signal::KILL);
            if let Err(error) = children.spawn(rank, command, output) {
                return unstarted(rank, format!("could not run {:?}: {error}", self.program));
            }
        }
        Vec::new()
    }

    fn command(&self, rank: Rank, hub: SocketAddr) -> Command {
        let mut command = Command::new(&self.program);
        if let Some(arg0) = &self.arg0 {
            command.arg0(arg0);
        }
        for variable in variables::PLACE {
            command.env_remove(variable);
        }
        // Python fills a block before it writes to a pipe, and a rank that is killed loses that.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        command
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .env(variables::RANK, rank.to_string())
            .env(variables::SIZE, self.size.to_string())
            .env(variables::HUB, hub.to_string())
            .env(variables::KEY, hex::encode(self.secret))
            .stdin(if rank == 0 && self.input { Stdio::inherit() } else { Stdio::null() });
        command
    }
}
