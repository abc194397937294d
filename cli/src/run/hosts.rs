//! The flags that say where a job's ranks run, and how those hosts are reached.

use std::collections::{HashMap, HashSet};
use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use rankwire::launch::Job;

use super::allocation::Allocation;
use super::hostfile::{self, Entry};

/// Far beyond the largest job, which the launcher refuses with its own limit.
const MAX_DEALT: usize = 1 << 16;

/// The hosts that a command line names.
#[derive(Debug, clap::Args)]
pub struct Named {
    /// Run on these hosts, each with one slot or as many as follow its colon [default: a batch job's, or this host]
    #[arg(short = 'H', long, alias = "host", value_name = "A,B:4", value_delimiter = ',')]
    hosts: Vec<String>,

    /// Run on the hosts in this file, one a line: "a slots=4" or "a:4"
    #[arg(short = 'f', long, alias = "machinefile", value_name = "FILE", conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
}

/// Where the ranks run.
#[derive(Debug, clap::Args)]
#[group(id = "placement")]
#[command(next_help_heading = "Hosts")]
pub struct Args {
    #[command(flatten)]
    named: Named,

    /// Put this many ranks on each host, whatever its slots
    #[arg(short = 'N', long, visible_alias = "ppn", alias = "npernode", value_name = "N")]
    pub ranks_per_host: Option<NonZeroUsize>,

    /// The command that reaches another host, called as ssh is [default: ssh, or srun within Slurm]
    #[arg(long, value_name = "COMMAND")]
    rsh: Option<String>,

    /// Copy the programs, and rankwire itself, to hosts with no shared disk
    #[arg(long)]
    copy: bool,

    /// The network to use, such as eth1 or 10.1.0.0/16 [default: one that reaches every host]
    #[arg(long, value_name = "NAME|SUBNET")]
    interface: Option<String>,

    /// Listen only on these ports [default: any]
    #[arg(long, value_name = "FIRST-LAST")]
    ports: Option<String>,
}

pub struct Placement {
    /// The ranks of each program.
    pub counts: Vec<usize>,
    /// The host of each rank.
    hosts: Vec<String>,
    allocation: Allocation,
}

impl Named {
    /// Empty if it names none.
    fn entries(&self) -> Result<Vec<Entry>, String> {
        let item =
            |text: &String| text.parse().map_err(|cause| format!("--hosts: {text:?}: {cause}"));
        match &self.hostfile {
            Some(path) => hostfile::read(path),
            None => self.hosts.iter().map(item).collect(),
        }
    }
}

impl Args {
    /// A job of `program` on these hosts. Without `ranks`, it has one for each slot.
    pub fn job(self, program: OsString, ranks: Option<usize>) -> Result<Job, Box<dyn Error>> {
        let placement = self.place(ranks, &[], false)?;
        self.apply(Job::new(program, placement.counts[0]), placement)
    }

    /// Lays out the ranks of the first program and of the `later` ones. Those that name no hosts of
    /// their own go on filling the first's.
    pub fn place(
        &self,
        ranks: Option<usize>,
        later: &[(Option<usize>, &Named)],
        by_node: bool,
    ) -> Result<Placement, String> {
        let mut lists = vec![self.named.entries()?];
        let allocation = match Allocation::find() {
            Err(error) if lists[0].is_empty() => return Err(error),
            found => found.unwrap_or_default(),
        };
        if lists[0].is_empty() {
            lists[0].clone_from(&allocation.entries);
        }
        let mut programs = vec![(ranks, 0)];
        for (ranks, named) in later {
            let own = Some(named.entries()?).filter(|entries| !entries.is_empty());
            programs.push((*ranks, if own.is_some() { lists.len() } else { 0 }));
            lists.extend(own);
        }
        hostfile::unify_spellings(lists.iter_mut().flatten());

        let (mut counts, mut dealt) = (vec![0; programs.len()], Vec::new());
        for (list, entries) in lists.into_iter().enumerate() {
            let entries = self.limited(entries);
            let users = Vec::from_iter((0..programs.len()).filter(|&it| programs[it].1 == list));
            let slots = entries.iter().map(|entry| entry.slots).reduce(usize::saturating_add);
            for &user in &users {
                counts[user] = (programs[user].0.or(slots.filter(|_| users.len() == 1)))
                    .ok_or("say how many ranks to start of each program, as in -n 4")?;
            }
            let total = users.iter().map(|&user| counts[user]).fold(0, usize::saturating_add);
            let entries = if entries.is_empty() { vec![here()] } else { entries };
            dealt.push(deal(&entries, total, by_node)?.into_iter());
        }
        let mut hosts = Vec::new();
        for (&count, (_, list)) in counts.iter().zip(programs) {
            hosts.extend(dealt[list].by_ref().take(count));
        }
        Ok(Placement { counts, hosts, allocation })
    }

    pub fn apply(self, job: Job, placement: Placement) -> Result<Job, Box<dyn Error>> {
        let Placement { mut hosts, allocation, .. } = placement;
        let (srun, mut job) = (allocation.reach(&mut hosts), job);
        if let Some(text) = &self.rsh {
            let rsh = shlex::split(text).filter(|words| !words.is_empty());
            job = job.rsh(rsh.ok_or(format!("--rsh {text:?} is empty or has an unclosed quote"))?);
        } else if let Some(srun) = srun {
            // Slurm passes the environment on, with each node's own values for its GPUs and the like.
            job = job.rsh(srun).forward_env(false);
            // Scripts size their threads by it, and the agent's step must not see it.
            let cpus = "SLURM_CPUS_PER_TASK";
            job = env::var_os(cpus).into_iter().fold(job, |job, it| job.env(cpus, it));
        }
        let agent = [env::current_exe()?.into_os_string(), "agent".into()];
        let job = job.host_of_each(hosts).agent(agent).copy(self.copy);
        let settings = [("RANKWIRE_INTERFACE", self.interface), ("RANKWIRE_PORTS", self.ports)];
        let given = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        Ok(given.fold(job, |job, (name, value)| job.env(name, value)))
    }

    /// The entries as `--ranks-per-host` leaves them.
    fn limited(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        let Some(count) = self.ranks_per_host else { return entries };
        if entries.is_empty() {
            entries.push(here());
        }
        let mut seen = HashSet::new();
        entries.retain(|entry| seen.insert(entry.name.clone()));
        for entry in &mut entries {
            entry.slots = count.get().min(entry.limit.unwrap_or(usize::MAX));
            entry.limit = Some(entry.slots);
        }
        entries
    }
}

fn here() -> Entry {
    Entry { name: "localhost".into(), slots: 1, limit: None }
}

/// A host's name for each rank. Slots are filled in order, and then again while ranks remain. An
/// entry's ranks are consecutive, unless the hosts take turns.
fn deal(entries: &[Entry], ranks: usize, by_node: bool) -> Result<Vec<String>, String> {
    let entries = if by_node { in_turns(entries) } else { entries.to_vec() };
    let (mut counts, mut left) = (vec![0; entries.len()], ranks.min(MAX_DEALT));
    let (mut names, mut has_free_slots) = (Vec::new(), true);
    while left > 0 {
        let before = left;
        for (Entry { name, slots, limit }, count) in entries.iter().zip(&mut counts) {
            let room = if has_free_slots { *slots } else { limit.unwrap_or(usize::MAX) } - *count;
            let more = if by_node { 1 } else { *slots }.min(room).min(left);
            (*count, left) = (*count + more, left - more);
            names.extend(by_node.then(|| vec![name.clone(); more]).into_iter().flatten());
        }
        if left == before && !std::mem::take(&mut has_free_slots) {
            return Err(format!(
                "the hosts have room for {} ranks and not {ranks}; add hosts, or raise \
                 --ranks-per-host or max_slots",
                counts.iter().sum::<usize>()
            ));
        }
    }
    if !by_node {
        names.extend(entries.into_iter().zip(counts).flat_map(|(it, count)| vec![it.name; count]));
    }
    Ok(names)
}

/// One entry for each host, with the slots of all its lines.
fn in_turns(entries: &[Entry]) -> Vec<Entry> {
    let (mut hosts, mut index_of) = (Vec::new(), HashMap::new());
    for Entry { name, slots, limit } in entries {
        let index = *index_of.entry(name).or_insert_with(|| {
            hosts.push(Entry { name: name.clone(), slots: 0, limit: Some(0) });
            hosts.len() - 1
        });
        let host = &mut hosts[index];
        host.slots = host.slots.saturating_add(*slots);
        host.limit = host.limit.zip(*limit).map(|(sum, limit)| sum.saturating_add(limit));
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dealt(lines: &str, ranks: usize, by_node: bool) -> Result<String, String> {
        let entries: Vec<_> = lines.split(',').map(|line| line.parse().unwrap()).collect();
        deal(&entries, ranks, by_node).map(|names| names.concat())
    }

    #[test]
    fn slots_are_filled_in_order_and_then_again() {
        assert_eq!(dealt("a:2,b:4", 3, false).unwrap(), "aab");
        assert_eq!(dealt("a,b:2", 7, false).unwrap(), "aaabbbb");
        assert_eq!(dealt("a,b,a,c", 4, false).unwrap(), "abac");
        assert_eq!(dealt(&format!("a:{},b", usize::MAX), 2, false).unwrap(), "aa");
    }

    #[test]
    fn by_node_hosts_take_turns_while_they_have_slots() {
        assert_eq!(dealt("a:3,b,c,c", 6, true).unwrap(), "abcaca");
        assert_eq!(dealt("a,b max_slots=1,c", 6, true).unwrap(), "abcaca");
    }

    #[test]
    fn no_host_gets_more_than_its_limit() {
        assert_eq!(dealt("a slots=2 max_slots=3,b", 7, false).unwrap(), "aaabbbb");
        for by_node in [false, true] {
            let error = dealt("a max_slots=2,b max_slots=1", 4, by_node).unwrap_err();
            assert!(error.contains("3 ranks and not 4"));
        }
    }
}
