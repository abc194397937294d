//! Which CPUs a process may use, and how a host's ranks share them.

use std::fs;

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

/// How many CPUs' worth of time a cgroup grants, if that is less than [`allowed`].
pub(crate) fn quota() -> Option<usize> {
    let usable = std::thread::available_parallelism().ok()?.get();
    (usable < allowed().len()).then_some(usable)
}

/// The same for processes that share CPUs, even from containers with names of their own.
pub(crate) fn machine() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| super::hostname())
}

/// The allowed CPUs of each of a host's ranks.
pub(crate) fn shares(ranks: usize) -> Vec<Vec<Cpu>> {
    let topology = |cpu: Cpu, file: &str| -> Option<i64> {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{file}");
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    let place = |cpu| (topology(cpu, "physical_package_id"), topology(cpu, "core_id"), cpu);
    let mut cpus: Vec<_> = allowed().into_iter().map(place).collect();
    cpus.sort_unstable();
    let cores = cpus.chunk_by(|a, b| a.1.is_some() && (a.0, a.1) == (b.0, b.1));
    divide(&cores.map(|core| core.iter().map(|place| place.2).collect()).collect::<Vec<_>>(), ranks)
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
