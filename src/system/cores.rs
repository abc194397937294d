//! Which CPUs a process may use, and how a host's ranks share them.

use std::fs;

use serde::{Deserialize, Serialize};

/// Which of its host's CPUs each rank may run on. Ranks always stay within the CPUs that the
/// launcher, or its agent on that host, may use. Only Linux binds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Binding {
    /// An even share, with physical cores kept whole while there are enough.
    #[default]
    Share,
    /// This many physical cores of its own. A host with too few fails the job.
    Cores(usize),
    /// This many hardware threads of its own. A host with too few fails the job.
    Threads(usize),
    /// A whole socket. The ranks are spread over the sockets in blocks.
    Socket,
    /// A whole NUMA node. The ranks are spread over the nodes in blocks.
    Numa,
    /// All of them.
    None,
}

/// A hardware thread, by the kernel's number.
pub(crate) type Cpu = usize;

/// The CPUs that this thread may run on.
#[cfg(target_os = "linux")]
pub(crate) fn allowed() -> Vec<Cpu> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// The CPUs that this thread may run on.
#[cfg(not(target_os = "linux"))]
pub(crate) fn allowed() -> Vec<Cpu> {
    (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
}

/// The same for processes that share CPUs, even from containers with names of their own.
pub(crate) fn machine() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| super::hostname())
}

/// Where a CPU lies. What the kernel doesn't say is `None`. The order keeps neighbours together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    socket: Option<i64>,
    node: Option<i64>,
    core: Option<i64>,
    cpu: Cpu,
}

impl Place {
    fn of(cpu: Cpu) -> Self {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let topology = |file| {
            fs::read_to_string(format!("{folder}/topology/{file}")).ok()?.trim().parse().ok()
        };
        let node = (fs::read_dir(&folder).into_iter().flatten().flatten())
            .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        Self { socket: topology("physical_package_id"), node, core: topology("core_id"), cpu }
    }
}

/// The allowed CPUs of each of a host's ranks. The error completes a sentence about a rank.
pub(crate) fn shares(
    ranks: usize,
    binding: Binding,
    over: Binding,
) -> Result<Vec<Vec<Cpu>>, String> {
    spread(allowed().into_iter().map(Place::of).collect(), ranks, binding, over)
}

/// Gives each socket or node a block of the ranks that have cores or threads of their own.
fn spread(
    mut places: Vec<Place>,
    ranks: usize,
    binding: Binding,
    over: Binding,
) -> Result<Vec<Vec<Cpu>>, String> {
    if places.is_empty() || !matches!(binding, Binding::Cores(_) | Binding::Threads(_)) {
        return assign(places, ranks, binding);
    }
    places.sort_unstable();
    let parts = Vec::from_iter(places.chunk_by(|a, b| match over {
        Binding::Socket => a.socket == b.socket,
        Binding::Numa => a.node == b.node,
        _ => true,
    }));
    let mut shares = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let count = ((index + 1) * ranks).div_ceil(parts.len()) - shares.len();
        shares.extend(assign(part.to_vec(), count, binding).map_err(
            |cause| match parts.len() {
                1 => cause,
                _ => cause.replacen("its host", "a socket or node of its host", 1),
            },
        )?);
    }
    Ok(shares)
}

fn assign(mut places: Vec<Place>, ranks: usize, binding: Binding) -> Result<Vec<Vec<Cpu>>, String> {
    places.sort_unstable();
    let together = |a: &Place, b: &Place| match binding {
        Binding::Share | Binding::Cores(_) => {
            a.core.is_some() && (a.socket, a.core) == (b.socket, b.core)
        }
        Binding::Threads(_) => false,
        Binding::Socket => a.socket == b.socket,
        Binding::Numa => a.node == b.node,
        Binding::None => true,
    };
    let cpus = |unit: &[Place]| unit.iter().map(|place| place.cpu).collect();
    let units: Vec<Vec<Cpu>> = places.chunk_by(together).map(cpus).collect();
    let exclusive = |each: usize, what: &str| {
        if each == 0 || each.saturating_mul(ranks) > units.len() {
            return Err(format!(
                "cannot be bound: its host has {ranks} ranks and {} {what} for them, which is \
                 not {each} each; start fewer ranks there, or bind them otherwise",
                units.len()
            ));
        }
        Ok(units.chunks(each).take(ranks).map(<[_]>::concat).collect())
    };
    match binding {
        // A kernel with more CPUs than a set holds tells of none.
        _ if units.is_empty() => Ok(vec![Vec::new(); ranks]),
        Binding::Share => Ok(divide(&units, ranks)),
        Binding::Cores(each) => exclusive(each, "cores"),
        Binding::Threads(each) => exclusive(each, "hardware threads"),
        Binding::Socket | Binding::Numa | Binding::None => {
            Ok((0..ranks).map(|rank| units[rank * units.len() / ranks].clone()).collect())
        }
    }
}

/// Divides physical cores, each a list of its CPUs, splitting them only if there are too few.
fn divide(cores: &[Vec<Cpu>], ranks: usize) -> Vec<Vec<Cpu>> {
    fn part<T>(all: &[T], index: usize, parts: usize) -> &[T] {
        &all[index * all.len() / parts..(index + 1) * all.len() / parts]
    }
    if ranks <= cores.len() {
        return (0..ranks).map(|rank| part(cores, rank, ranks).concat()).collect();
    }
    // With more ranks than CPUs, every group of CPUs gets the same load, and within a group the
    // scheduler balances. Neighbours, which tend to be busy together, go to different groups.
    let cpus = cores.concat();
    let even = |&groups: &usize| ranks.is_multiple_of(groups) && cpus.len().is_multiple_of(groups);
    let groups =
        if ranks <= cpus.len() { ranks } else { (1..=cpus.len()).rfind(even).unwrap_or(1) };
    (0..ranks).map(|rank| part(&cpus, rank % groups, groups).to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn four_cores_of_two() -> Vec<Vec<Cpu>> {
        (0..4).map(|core| vec![core, core + 4]).collect()
    }

    /// Two sockets, each of two nodes with one core. CPUs 4 to 7 are the second threads of 0 to 3.
    fn places() -> Vec<Place> {
        let place = |cpu: Cpu| {
            let core = cpu as i64 % 4;
            Place { socket: Some(core / 2), node: Some(core), core: Some(core % 2), cpu }
        };
        (0..8).map(place).collect()
    }

    fn bound(ranks: usize, binding: Binding) -> Result<Vec<Vec<Cpu>>, String> {
        spread(places(), ranks, binding, Binding::None)
    }

    #[test]
    fn ranks_with_cores_of_their_own_can_be_spread_over_sockets_or_nodes() {
        let over = |unit, ranks, binding| spread(places(), ranks, binding, unit);
        assert_eq!(over(Binding::Socket, 2, Binding::Cores(1)).unwrap(), [[0, 4], [2, 6]]);
        assert_eq!(over(Binding::Socket, 3, Binding::Threads(1)).unwrap(), [[0], [4], [2]]);
        assert_eq!(over(Binding::Numa, 2, Binding::Threads(1)).unwrap(), [[0], [2]]);
        assert!(over(Binding::Numa, 1, Binding::Cores(2)).unwrap_err().contains("socket or node"));
    }

    #[test]
    fn ranks_are_bound_to_the_unit_that_was_asked_for() {
        assert_eq!(bound(3, Binding::Cores(1)).unwrap(), [[0, 4], [1, 5], [2, 6]]);
        assert_eq!(bound(2, Binding::Cores(2)).unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(bound(2, Binding::Threads(3)).unwrap(), [[0, 4, 1], [5, 2, 6]]);
        let [first, second] = [[0, 4, 1, 5], [2, 6, 3, 7]];
        assert_eq!(bound(4, Binding::Socket).unwrap(), [first, first, second, second]);
        assert_eq!(bound(2, Binding::Numa).unwrap(), [[0, 4], [2, 6]]);
        assert_eq!(bound(2, Binding::None).unwrap(), [[0, 4, 1, 5, 2, 6, 3, 7]; 2]);
    }

    #[test]
    fn cpus_that_a_host_lacks_are_refused() {
        assert!(bound(3, Binding::Cores(2)).unwrap_err().contains("3 ranks and 4 cores"));
        assert!(bound(9, Binding::Threads(1)).unwrap_err().contains("8 hardware threads"));
        assert!(bound(2, Binding::Cores(0)).is_err() && bound(2, Binding::Cores(!0)).is_err());
    }

    #[test]
    fn physical_cores_stay_whole_while_there_are_enough() {
        assert_eq!(divide(&four_cores_of_two(), 2), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(divide(&four_cores_of_two(), 3), [vec![0, 4], vec![1, 5], vec![2, 6, 3, 7]]);
    }

    #[test]
    fn every_cpu_carries_the_same_load_and_every_rank_has_one() {
        for ranks in 1..=40 {
            let shares = divide(&four_cores_of_two(), ranks);
            assert_eq!(shares.len(), ranks);
            assert!(shares.iter().all(|share| !share.is_empty()));
            let users = |cpu| shares.iter().filter(|share| share.contains(&cpu)).count();
            assert!((0..8).all(|cpu| users(cpu) == users(0)), "{shares:?}");
            assert_eq!(users(0) == 1, ranks <= 8);
        }
    }
}
