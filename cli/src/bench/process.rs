//! What a rank costs when it does nothing, and when it starts.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::Result;
use super::comm::{Api, Comm, PING};
use super::measure::{Plan, Samples};
use super::report::Record;

/// Rank 0 sleeps outside the library while the others wait for its message. The figures are the worst rank's.
pub async fn idle(comm: &Comm, plan: &Plan) -> Result<Record> {
    let mut message = vec![0];
    comm.barrier().await?;
    let (start, cpu_at_start) = (Instant::now(), cpu_seconds());
    if comm.rank == 0 {
        let pause = Duration::from_secs_f64(plan.seconds);
        match comm.api {
            Api::Async => tokio::time::sleep(pause).await,
            Api::Blocking => std::thread::sleep(pause),
        }
        for peer in 1..comm.ranks {
            comm.send(peer, PING, &mut message).await?;
        }
    } else {
        comm.recv(0, PING, &mut message).await?;
    }
    let share = (cpu_seconds() - cpu_at_start) / start.elapsed().as_secs_f64();
    let worst = comm.largest(vec![share, status_mib("VmRSS")?]).await?;
    Ok(Record::default().with("cpu_percent", 100.0 * worst[0]).with("resident_mib", worst[1]))
}

/// The sample is the job's first allreduce.
pub async fn startup(comm: &Comm) -> Result<Record> {
    let start = Instant::now();
    let last = comm.largest(vec![comm.rank as f64]).await?;
    if last != [(comm.ranks - 1) as f64] {
        return Err(format!("the allreduce gave {last:?} as the last rank").into());
    }
    Ok(Record::of(&Samples::new(vec![start.elapsed().as_secs_f64()])))
}

/// Rank 0's memory, less what files back, after a round trip with rank 1. No other rank talks to it.
pub async fn footprint(comm: &Comm) -> Result<Record> {
    let mut message = vec![comm.ranks as u64];
    if comm.rank == 0 {
        comm.send(1, PING, &mut message).await?;
        comm.recv(1, PING, &mut message).await?;
        if message != [comm.ranks as u64 + 1] {
            return Err("rank 1's answer is wrong".into());
        }
    } else if comm.rank == 1 {
        comm.recv(0, PING, &mut message).await?;
        message[0] += 1;
        comm.send(0, PING, &mut message).await?;
    }
    let own = status_mib("RssAnon")? + status_mib("RssShmem")? + status_mib("VmPTE")?;
    Ok(Record::default().with("own_mib", own))
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn status_mib(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")
        .map_err(|error| format!("/proc/self/status: {error}"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(kib.ok_or(format!("/proc/self/status gives no {field}"))?.parse::<f64>()? / 1024.0)
}
