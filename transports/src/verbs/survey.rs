//! Listing this host's ports, with what the library and the kernel's files say of them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::{fs, io, mem, slice};

use rustix::thread::{CpuSet, sched_getaffinity};

use super::library::{Functions, Handle, check};
use super::port::{Gid, Limits, Mtu, Port};
use super::sys::*;

/// Reads and atomics in flight on one queue pair. Common NICs allow no more.
const MOST_READS: i32 = 16;

/// A device that the library lists.
pub(super) struct Listed {
    pub name: String,
    /// Its folder in sysfs.
    folder: PathBuf,
    pub context: io::Result<Handle<ibv_context>>,
}

/// Opens the devices with a wanted name.
pub(super) fn open(verbs: &Functions, is_wanted: impl Fn(&str) -> bool) -> Vec<Listed> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, whose names end in a zero. Those that are open stay
    // valid without the list.
    unsafe {
        let list = (verbs.ibv_get_device_list)(&mut count);
        // So it is where the kernel has no RDMA at all.
        if list.is_null() {
            return Vec::new();
        }
        let text = |text: &[c_char]| CStr::from_ptr(text.as_ptr()).to_string_lossy().into_owned();
        let open = |&device: &*mut ibv_device| {
            let (name, folder) = (text(&(*device).name), text(&(*device).ibdev_path).into());
            let context = is_wanted(&name)
                .then(|| Handle::new((verbs.ibv_open_device)(device), verbs.ibv_close_device))?;
            Some(Listed { name, folder, context })
        };
        let opened = slice::from_raw_parts(list, count as usize).iter().filter_map(open).collect();
        (verbs.ibv_free_device_list)(list);
        opened
    }
}

pub(super) fn query_port(
    verbs: &Functions,
    context: &Handle<ibv_context>,
    number: u8,
) -> io::Result<ibv_port_attr> {
    // SAFETY: the attributes are plain numbers, and the context is open.
    unsafe {
        let mut port = mem::zeroed();
        check((verbs.ibv_query_port)(context.get(), number, &mut port)).map(|()| port)
    }
}

/// The CPUs that this rank may run on.
pub(super) fn own_cpus() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

impl Listed {
    pub fn ports(self, verbs: &Functions) -> io::Result<Vec<Port>> {
        let context = self.context?;
        // SAFETY: the attributes are plain numbers, and the context is open.
        let device = unsafe {
            let mut device: ibv_device_attr = mem::zeroed();
            check((verbs.ibv_query_device)(context.get(), &mut device)).map(|()| device)?
        };
        let ports = (1..=device.phys_port_cnt).map(|number| query_port(verbs, &context, number));
        let ports = ports.collect::<io::Result<Vec<_>>>()?;
        let most = ports.iter().map(|port| port.gid_tbl_len.max(0) as usize).sum();
        let table = gid_table(verbs, &context, most)?;

        let count = |reported: i32| reported.max(0) as usize;
        let limits = Limits {
            pairs: count(device.max_qp),
            completions: count(device.max_cqe),
            shared_receives: if device.max_srq > 0 { count(device.max_srq_wr) } else { 0 },
            reads_started: device.max_qp_init_rd_atom.clamp(1, MOST_READS) as u8,
            reads_served: device.max_qp_rd_atom.clamp(1, MOST_READS) as u8,
            has_atomics: device.atomic_cap != IBV_ATOMIC_NONE,
        };
        let local = fs::read_to_string(self.folder.join("device/local_cpus")).unwrap_or_default();
        let near_cpus = own_cpus().into_iter().filter(|&cpu| mask_has(&local, cpu)).count();
        let gid = |entry: &ibv_gid_entry| {
            let (index, address) = (entry.gid_index.try_into().ok()?, Ipv6Addr::from(entry.gid));
            (entry.gid_type == IBV_GID_TYPE_ROCE_V2).then_some(Gid { index, address })
        };
        let describe = |(number, port): (u8, ibv_port_attr)| {
            let entries = table.iter().filter(|entry| entry.port_num == u32::from(number));
            Some(Port {
                device: self.name.clone(),
                number,
                is_up: port.state == IBV_PORT_ACTIVE,
                mtu: Mtu::try_from(port.active_mtu.max(1) as u8).ok()?,
                max_message: port.max_msg_sz as usize,
                gids: entries.filter_map(gid).collect(),
                speed: speed(&port),
                near_cpus,
                traffic_class: traffic_class(&self.folder, &self.name, number),
                limits,
            })
        };
        Ok((1..=u8::MAX).zip(ports).filter_map(describe).collect())
    }
}

fn gid_table(
    verbs: &Functions,
    context: &Handle<ibv_context>,
    most: usize,
) -> io::Result<Vec<ibv_gid_entry>> {
    let (mut table, size) = (Vec::with_capacity(most), size_of::<ibv_gid_entry>());
    // SAFETY: there is room for `most` entries, and it says how many it has filled.
    unsafe {
        let filled = (verbs._ibv_query_gid_table)(context.get(), table.as_mut_ptr(), most, 0, size);
        table.set_len(filled.try_into().map_err(|_| io::Error::from_raw_os_error(-filled as i32))?);
    }
    Ok(table)
}

/// In gigabits a second. Each of the two fields has one bit set, which indexes its table.
fn speed(port: &ibv_port_attr) -> u16 {
    let pick = |bit: u8, table: &[u16]| *table.get(bit.trailing_zeros() as usize).unwrap_or(&1);
    pick(port.active_width, &[1, 4, 8, 12, 2])
        * pick(port.active_speed, &[2, 5, 10, 10, 14, 25, 50, 100])
}

/// Reads a mask such as `00ff,ffff0000`.
fn mask_has(mask: &str, cpu: usize) -> bool {
    let digit = mask.chars().rev().filter_map(|digit| digit.to_digit(16)).nth(cpu / 4);
    digit.is_some_and(|digit| digit >> (cpu % 4) & 1 == 1)
}

/// The class that the administrator has given the port: in NVIDIA's driver, or else for the kernel's
/// connection manager, where zero means none.
fn traffic_class(folder: &Path, device: &str, port: u8) -> Option<u8> {
    let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let driver = read(folder.join(format!("tc/{port}/traffic_class")));
    let global = driver.lines().find_map(|line| line.strip_prefix("Global tclass=")?.parse().ok());
    global.or_else(|| {
        // The folder is /sys/class/infiniband/DEVICE.
        let file = format!("kernel/config/rdma_cm/{device}/ports/{port}/default_roce_tos");
        read(folder.ancestors().nth(3)?.join(file)).trim().parse().ok().filter(|&class| class > 0)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mask_is_read_from_its_right_end() {
        let cpus = (0..70).filter(|&cpu| super::mask_has("21,00000104\n", cpu));
        assert_eq!(Vec::from_iter(cpus), [2, 8, 32, 37]);
    }
}
