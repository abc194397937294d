//! What a rank holds while it runs, and that none of it outlives the job or reaches its children.

use std::fs;
use std::process::Command;

use rustix::process::{self, Signal};

use crate::over_shm;

/// The size and name of each shared mapping.
fn shared_mappings() -> Vec<(usize, String)> {
    let address = |text| usize::from_str_radix(text, 16).unwrap();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let rows = maps.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let describe = |row: Vec<_>| {
        let (start, end) = str::split_once(row[0], '-').unwrap();
        (address(end) - address(start), row[5..].join(" "))
    };
    rows.filter(|row| row[1] == "rw-s").map(describe).collect()
}

/// The inode and name of each of Rankwire's Unix sockets on this host.
fn named_sockets() -> Vec<(String, String)> {
    let table = fs::read_to_string("/proc/net/unix").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let ours = rows.filter(|row| row.len() == 8 && row[7].contains("rankwire-"));
    ours.map(|row| (row[6].into(), row[7].into())).collect()
}

#[test]
fn links_open_on_first_use_and_share_one_budget() {
    const RANKS: usize = 20;
    over_shm(RANKS).run(|world| {
        let mapped = || shared_mappings().iter().map(|(len, _)| len).sum::<usize>();
        // Nobody sends to rank 0 before it has spoken.
        if world.rank() == 0 {
            assert!(mapped() <= 64 << 10);
        }
        world.broadcast_slice(0, &mut [1_u8]).unwrap();
        for distance in 1..RANKS {
            let [to, from] = [distance, RANKS - distance].map(|step| (world.rank() + step) % RANKS);
            let mut got = [0];
            world.send_recv_slice(to, 0, &[world.rank() as u8], from, 0, &mut got).unwrap();
            assert_eq!(got, [from as u8]);
        }
        assert!((1 << 20..=16 << 20).contains(&mapped()), "{} bytes are mapped", mapped());
        world.barrier().wait().unwrap();
    });
}

#[test]
fn a_killed_job_leaves_nothing_and_never_used_dev_shm() {
    over_shm(2).observe(
        |world| {
            world.barrier().wait().unwrap();
            let mappings = shared_mappings();
            assert!(!mappings.is_empty());
            assert!(mappings.iter().all(|(_, name)| name == "/memfd:rankwire (deleted)"));
            let files = fs::read_dir("/proc/self/fd").unwrap();
            let held: Vec<_> =
                files.filter_map(|file| file.ok()?.path().read_link().ok()).collect();
            for (inode, name) in named_sockets() {
                if held.contains(&format!("socket:[{inode}]").into()) {
                    println!("held {name}");
                }
            }
            // The peer may be dead before this returns, but it has printed by then.
            let _ = world.barrier().wait();
            process::kill_process(process::getpid(), Signal::KILL).unwrap();
        },
        |endings| {
            for ending in endings {
                assert_eq!(ending.signal(), Some(Signal::KILL.as_raw()), "{}", ending.stderr());
                // The `@` marks a name that is in no file system.
                assert!(ending.stdout().contains("held @rankwire-"));
                assert!(named_sockets().iter().all(|(_, name)| !ending.stdout().contains(name)));
            }
        },
    );
}

#[test]
fn a_child_process_inherits_no_shared_memory_and_disturbs_no_link() {
    over_shm(2).run(|world| {
        world.barrier().wait().unwrap();
        let listing = Command::new("ls").args(["-l", "/proc/self/fd"]).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        assert!(listing.contains("pipe:") && !listing.contains("memfd:rankwire"), "{listing}");
        crate::pass_every_size(&world);
    });
}
