//! What a rank costs when it does nothing, and when it starts.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::Result;
use super::link::{Api, Link, PING};
use super::measure::{Plan, Samples};
use super::report::Record;

/// Rank 0 sleeps outside the library while the others wait for its message. The figures are the worst rank's.
pub async fn idle(link: &Link, plan: &Plan) -> Result<Record> {
    let mut message = vec![0];
    link.barrier().await?;
    let (start, cpu_at_start) = (Instant::now(), cpu_seconds());
    if link.rank == 0 {
        let pause = Duration::from_secs_f64(plan.seconds);
        match link.api {
            Api::Async => tokio::time::sleep(pause).await,
            Api::Blocking => std::thread::sleep(pause),
        }
        for peer in 1..link.ranks {
            link.send(peer, PING, &mut message).await?;
        }
    } else {
        link.recv(0, PING, &mut message).await?;
    }
    let share = (cpu_seconds() - cpu_at_start) / start.elapsed().as_secs_f64();
    let worst = link.largest(vec![share, resident_mib()?]).await?;
    Ok(Record::default().with("cpu_percent", 100.0 * worst[0]).with("resident_mib", worst[1]))
}

/// The sample is the job's first barrier.
pub async fn startup(link: &Link) -> Result<Record> {
    let start = Instant::now();
    link.barrier().await?;
    Ok(Record::of(&Samples::new(vec![start.elapsed().as_secs_f64()])))
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn resident_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")
        .map_err(|error| format!("/proc/self/status: {error}"))?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
    Ok(kib.ok_or("/proc/self/status gives no VmRSS")?.parse::<f64>()? / 1024.0)
}
