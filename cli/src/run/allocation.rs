//! The hosts that a batch system has given to the script in which `rankwire run` stands.

use std::ffi::OsString;
use std::{env, fs};

use super::hostfile::{self, Entry};
use super::hostlist;

/// Variables that name a file with a line for each slot: PBS's and LSF's.
const NODE_FILES: [&str; 2] = ["PBS_NODEFILE", "LSB_DJOB_HOSTFILE"];

/// A remote shell for Slurm, whose nodes often refuse ssh. The step has all that the job has on its
/// node, whatever the script has set for tasks, and needs no resources that other steps hold.
const SRUN: &str = "unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_EXACT \
    SLURM_EXCLUSIVE SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_GPU SLURM_GPUS_PER_TASK SLURM_GPUS \
    SLURM_HOSTFILE SLURM_DISTRIBUTION SLURM_LABELIO; \
    exec srun --nodes=1 --ntasks=1 --nodelist=\"$0\" --overlap --cpu-bind=none --mpi=none \
    --export=ALL --quiet /bin/sh -c \"exec $1\"";

/// The number of the step in which `salloc` may put its shell.
const INTERACTIVE_STEP: &str = "4294967290";

#[derive(Default)]
pub struct Allocation {
    /// Empty outside an allocation.
    pub entries: Vec<Entry>,
    /// Slurm's names for the nodes.
    slurm_nodes: Vec<String>,
}

fn text(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|text| !text.is_empty())
}

impl Allocation {
    pub fn find() -> Result<Self, String> {
        // A process that a launcher has placed starts its own job where it is. A shell from `srun
        // --pty` or `salloc` is a step too, but stands for the whole allocation.
        let is_interactive = text("SLURM_PTY_PORT").is_some()
            || text("SLURM_STEP_ID").is_some_and(|step| step == INTERACTIVE_STEP);
        let is_task = text("SLURM_STEP_NUM_TASKS").is_some() && !is_interactive;
        let is_rank = ["RANKWIRE_HUB", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_RANK"].map(text);
        if is_task || is_rank.iter().any(Option::is_some) {
            return Ok(Self::default());
        }
        let mut allocation = match text("SLURM_JOB_NODELIST") {
            Some(list) => Self::of_slurm(&list)?,
            None => Self { entries: of_other_systems()?, slurm_nodes: Vec::new() },
        };
        // Scripts for MPICH may set this in place of giving -f.
        if let Some(path) = text("HYDRA_HOST_FILE") {
            allocation.entries = hostfile::read(path.as_ref())?;
        }
        Ok(allocation)
    }

    fn of_slurm(list: &str) -> Result<Self, String> {
        let bad = |variable, text| {
            format!("cannot read Slurm's {variable}={text:?}; name the hosts with --hosts")
        };
        let nodes =
            hostlist::names(list).ok_or_else(|| bad("SLURM_JOB_NODELIST", list.to_owned()))?;
        let variable = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
        let variable = variable[usize::from(text(variable[0]).is_none())];
        let counts = text(variable).unwrap_or_default();
        let slots = hostlist::counts(&counts, nodes.len()).ok_or_else(|| bad(variable, counts))?;
        let entry = |(name, slots): (&String, _)| Entry { name: name.clone(), slots, limit: None };
        let entries = nodes.iter().zip(slots).filter(|&(_, slots)| slots > 0).map(entry).collect();
        Ok(Self { entries, slurm_nodes: nodes })
    }

    /// If Slurm has given the job all of `hosts`, returns the command that reaches them. This node's
    /// name, which need not be its hostname, then becomes `localhost`.
    pub fn reach(&self, hosts: &mut [String]) -> Option<Vec<OsString>> {
        let here = text("SLURMD_NODENAME");
        let is_ours = |host: &String| host == "localhost" || self.slurm_nodes.contains(host);
        (!self.slurm_nodes.is_empty() && hosts.iter().all(is_ours)).then(|| {
            let own = hosts.iter_mut().filter(|host| Some(&**host) == here.as_ref());
            own.for_each(|host| *host = "localhost".into());
            ["sh", "-c", SRUN].map(OsString::from).into()
        })
    }
}

/// These run the script on the first host, so it needs no remote shell whatever its name.
fn of_other_systems() -> Result<Vec<Entry>, String> {
    let mut entries = match (NODE_FILES.into_iter().find_map(text), text("PE_HOSTFILE")) {
        (Some(path), _) => hostfile::read(path.as_ref())?,
        (None, Some(path)) => {
            of_grid_engine(&path).map_err(|cause| format!("PE_HOSTFILE {path}: {cause}"))?
        }
        (None, None) => Vec::new(),
    };
    let here = entries.first().map(|entry| entry.name.clone()).unwrap_or_default();
    entries.iter_mut().filter(|it| it.name == here).for_each(|it| it.name = "localhost".into());
    Ok(entries)
}

/// Each line is a host, its slots, and words that don't matter here.
fn of_grid_engine(path: &str) -> Result<Vec<Entry>, String> {
    let entry =
        |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" slots=").parse();
    let lines = fs::read_to_string(path).map_err(|error| error.to_string())?;
    lines.lines().filter(|line| !line.trim().is_empty()).map(entry).collect()
}
