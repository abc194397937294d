//! The limits that cgroups put on this process's CPU time.
//!
//! Containers are usually limited this way, and keep every core in their affinity mask. A group that
//! has used its quota is frozen for the rest of the period, which is 100 ms by default.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Quota {
    /// The cgroup's inode, which is the same in every namespace of the machine.
    pub group: u64,
    /// Whole CPUs' worth of time, for all the group's processes together.
    pub cpus: u64,
}

/// Those of this process's cgroup, and of the groups above it that it can see.
pub(crate) fn quotas() -> Vec<Quota> {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let folders = folders(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
    folders.iter().filter_map(|folder| quota(folder)).collect()
}

fn quota(folder: &Path) -> Option<Quota> {
    let read = |file| fs::read_to_string(folder.join(file)).ok();
    let version_1 = || Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?);
    let text = read("cpu.max").or_else(version_1)?;
    // No limit is `max` or -1.
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    let cpus = numbers.next()??.checked_div(numbers.next()??)?;
    Some(Quota { group: folder.metadata().ok()?.ino(), cpus })
}

/// The folders of those groups, from the texts of `/proc/self/cgroup` and `mountinfo`.
fn folders(groups: &str, mounts: &str) -> Vec<PathBuf> {
    let has_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // Where version 1 has the controller, version 2 can't.
    let version_1 = groups.clone().find(|(controllers, _)| has_cpu(controllers));
    let own = version_1.or(groups.clone().find(|(controllers, _)| controllers.is_empty()));
    let within = |line: &str| {
        // "id parent device root point ... - type source options"
        let (mount, system) = line.split_once(" - ")?;
        let [_, _, _, root, point, ..] = Vec::from_iter(mount.split(' '))[..] else { return None };
        let is_ours = match Vec::from_iter(system.split(' '))[..] {
            ["cgroup", _, options] => has_cpu(options),
            ["cgroup2", ..] => version_1.is_none(),
            _ => false,
        };
        let path = Path::new(own.filter(|_| is_ours)?.1).strip_prefix(root).ok()?;
        Some(path.ancestors().map(|group| Path::new(point).join(group)).collect())
    };
    mounts.lines().rev().find_map(within).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_found_in_both_versions_and_in_containers() {
        let found = |groups: &str, root: &str| {
            let mounts = format!(
                "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                 2 1 0:2 {root} /one rw shared:3 - cgroup cgroup rw,cpu,cpuacct\n\
                 3 1 0:3 {root} /sets rw - cgroup cgroup rw,cpuset\n\
                 4 1 0:4 {root} /two rw - cgroup2 cgroup2 rw\n"
            );
            folders(groups, &mounts)
        };
        assert_eq!(
            found("0::/job/step\n", "/"),
            ["/two/job/step", "/two/job", "/two"].map(Path::new)
        );
        assert_eq!(found("0::/\n", "/"), [Path::new("/two")]);
        let hybrid = "3:cpuset:/x\n2:cpu,cpuacct:/docker/a\n0::/y\n";
        assert_eq!(found(hybrid, "/docker/a"), [Path::new("/one")]);
        assert!(found("", "/").is_empty());
    }

    #[test]
    fn a_quota_counts_in_whole_cpus() {
        let cpus = |files: &[(&str, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            files
                .iter()
                .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            quota(folder.path()).map(|quota| quota.cpus)
        };
        assert_eq!(cpus(&[("cpu.max", "250000 100000\n")]), Some(2));
        assert_eq!(cpus(&[("cpu.max", "max 100000\n")]), None);
        let period = ("cpu.cfs_period_us", "100000\n");
        assert_eq!(cpus(&[("cpu.cfs_quota_us", "50000\n"), period]), Some(0));
        assert_eq!(cpus(&[("cpu.cfs_quota_us", "-1\n"), period]), None);
    }
}
