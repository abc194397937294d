//! Counts the instructions that it takes to send and to receive 8 B over shared memory, with
//! callgrind. Unlike times, these don't depend on what else the machine does.
//!
//!     cargo bench --bench instructions
//!
//! It runs itself twice as a job of two, with few and with more messages, and divides the difference.
//! The larger run's profiles stay in the folder that it names, for `callgrind_annotate`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rankwire::{Communicator, Request};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Within a peer's credit, and enough that waiting for a round to begin counts for little.
const WINDOW: usize = 4096;
const ROUNDS: [usize; 2] = [10, 60];

fn main() -> Result<()> {
    if let Some(rounds) = env::args().skip_while(|it| it != "--rounds").nth(1) {
        return exchange(rankwire::init().wait()?, rounds.parse()?);
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("instructions");
    fs::create_dir_all(&folder)?;
    let [few, more] = [count(&folder, ROUNDS[0])?, count(&folder, ROUNDS[1])?];
    for (rank, verb) in ["send", "receive"].into_iter().enumerate() {
        let each = (more[rank] - few[rank]) / ((ROUNDS[1] - ROUNDS[0]) * WINDOW);
        println!("{each} instructions to {verb} 8 B");
    }
    println!("profiles: {}", folder.display());
    Ok(())
}

/// Each rank's instructions, those of its progress thread and of this file's loops included.
fn count(folder: &Path, rounds: usize) -> Result<[usize; 2]> {
    let mut job =
        Command::new(env::current_exe()?.ancestors().nth(2).ok_or("no folder")?.join("rankwire"));
    job.args(["run", "-n", "2", "--transport", "shm", "valgrind", "--quiet", "--tool=callgrind"]);
    job.arg("--callgrind-out-file=rank%q{RANKWIRE_RANK}").current_dir(folder);
    let status = job.arg(env::current_exe()?).args(["--rounds", &rounds.to_string()]).status();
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

fn exchange(world: Communicator, rounds: u64) -> Result<()> {
    let mut buffers = vec![vec![0_u64]; WINDOW];
    let mut receives: Vec<Request<_>> = Vec::with_capacity(WINDOW);
    for round in 0..rounds {
        if world.rank() == 0 {
            world.barrier().wait()?;
            let mut buffer = vec![round];
            for _ in 0..WINDOW {
                buffer = world.send(1, 0, buffer).wait()?;
            }
        } else {
            receives.extend(buffers.drain(..).map(|buffer| world.recv_into(0, 0, buffer)));
            world.barrier().wait()?;
            for receive in receives.drain(..) {
                let buffer = receive.wait()?.data;
                assert_eq!(buffer[0], round);
                buffers.push(buffer);
            }
        }
    }
    Ok(world.shutdown().wait()?)
}
