//! Counts the instructions that it takes to send and to receive 8 B over shared memory, with
//! callgrind. Unlike times, these don't depend on what else the machine does.
//!
//!     cargo bench --bench instructions
//!
//! It runs itself as a job of two. Only `send` and `receive` are counted, with this file's loops, and
//! the progress thread. The profiles stay in the folder that it names, for `callgrind_annotate`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rankwire::{Communicator, Message, Request, Tag};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Within a peer's credit and its ring.
const WINDOW: usize = 4096;
const ROUNDS: usize = 20;
/// Between rounds. Without them, valgrind's slowness would pass for computing.
const BARRIERS: usize = 16;
const POSTED: Tag = 1;

fn main() -> Result<()> {
    if env::var_os("RANKWIRE_RANK").is_some() {
        return exchange(rankwire::init().wait()?);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("instructions");
    fs::create_dir_all(&folder)?;
    for (count, verb) in count(&folder)?.into_iter().zip(["send", "receive"]) {
        println!("{} instructions to {verb} 8 B", count / (ROUNDS * WINDOW));
    }
    println!("profiles: {}", folder.display());
    Ok(())
}

fn count(folder: &Path) -> Result<[usize; 2]> {
    let mut job =
        Command::new(env::current_exe()?.ancestors().nth(2).ok_or("no folder")?.join("rankwire"));
    job.args(["run", "-n", "2", "--transport", "shm", "valgrind", "--quiet", "--tool=callgrind"]);
    job.arg("--callgrind-out-file=rank%q{RANKWIRE_RANK}").current_dir(folder);
    let counted = ["instructions::send", "instructions::receive", "*Shared::serve"];
    job.args(counted.map(|function| format!("--toggle-collect={function}")));
    let status = job.arg(env::current_exe()?).status();
    if !status.is_ok_and(|status| status.success()) {
        return Err(
            "the job failed; it needs valgrind, and `cargo build --release --workspace`".into()
        );
    }
    let total = |rank: usize| -> Result<usize> {
        let profile = fs::read_to_string(folder.join(format!("rank{rank}")))?;
        let line = profile.lines().find_map(|line| line.strip_prefix("totals: "));
        Ok(line.ok_or("callgrind gave no total")?.parse()?)
    };
    Ok([total(0)?, total(1)?])
}

fn exchange(world: Communicator) -> Result<()> {
    let (mut buffers, mut receives) = (vec![vec![0_u64]; WINDOW], Vec::with_capacity(WINDOW));
    for round in 0..ROUNDS as u64 {
        (0..BARRIERS).try_for_each(|_| world.barrier().wait())?;
        match world.rank() {
            0 => {
                world.recv::<u8>(1, POSTED).wait()?;
                send(&world, round)?
            }
            _ => receive(&world, round, &mut buffers, &mut receives)?,
        }
    }
    Ok(world.shutdown().wait()?)
}

#[inline(never)]
fn send(world: &Communicator, round: u64) -> Result<()> {
    let mut buffer = vec![round];
    for _ in 0..WINDOW {
        buffer = world.send(1, 0, buffer).wait()?;
    }
    Ok(())
}

#[inline(never)]
fn receive(
    world: &Communicator,
    round: u64,
    buffers: &mut Vec<Vec<u64>>,
    receives: &mut Vec<Request<Message<Vec<u64>>>>,
) -> Result<()> {
    for buffer in buffers.drain(..) {
        receives.push(world.recv_into(0, 0, buffer));
    }
    // So that every message finds its receive. This one is a 4,096th of the count.
    drop(world.send(0, POSTED, vec![0_u8]));
    for receive in receives.drain(..) {
        let buffer = receive.wait()?.data;
        assert_eq!(buffer[0], round);
        buffers.push(buffer);
    }
    Ok(())
}
