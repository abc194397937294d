//! What the start of a large job costs its hub. Needs root.
//!
//!     cargo bench --bench start
//!
//! The hub is real, and has a host of the test cluster and a 1 Gbit link to itself. Each other host has
//! one process, whose threads stand in for ranks: they join, and read every rank's endpoint info.

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, ChildStdout, ExitCode, Stdio};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use clap::{Parser, Subcommand};
use rankwire::testing::stand_in;
use rankwire::transport::JobKey;
use rankwire_test_support::cluster::{Cluster, Topology};
use rankwire_test_support::statistics::median;
use rankwire_test_support::{Result, output_of};

const HUB: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
const HOSTS: usize = 64;
const SIZES: [usize; 4] = [512, 1024, 2048, 4096];

/// The targets at the largest size.
const LONGEST: Duration = Duration::from_secs(5);
const MOST_MEBIBYTES: f64 = 256.0;
/// How much more a rank may cost there than at the smallest size. The square would be 8.
const MOST_GROWTH: f64 = 2.0;

#[derive(Parser)]
struct Options {
    /// Runs of each size
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// The length of the hub's accept queue
    #[arg(long, default_value_t = 4096)]
    somaxconn: u32,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Hub { size: usize },
    #[command(hide = true)]
    Host { index: usize, size: usize, port: u16 },
}

/// The cluster is closed to everything else.
fn key() -> JobKey {
    JobKey::new([1; 32])
}

/// Every host is full, so a smaller job has fewer hosts.
const PER_HOST: usize = SIZES[SIZES.len() - 1] / HOSTS;

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    match options.part {
        Some(Part::Hub { size }) => stand_in::hub(HUB.into(), key(), size, |port| {
            println!("{port} {}", std::process::id())
        })?,
        Some(Part::Host { index, size, port }) => host(index, size, (HUB, port).into())?,
        None => return conduct(&options),
    }
    Ok(ExitCode::SUCCESS)
}

/// As long and as varied as a real rank's: what all share, its host's names, its CPUs, the random name
/// of its shared memory, and its port.
fn endpoint(rank: usize) -> Vec<u8> {
    let random = |seed: usize| fastrand::Rng::with_seed(seed as u64).u128(..);
    let (host, cpu) = (rank / PER_HOST, rank % PER_HOST * 4);
    let (machine, port) = (random(!host), 32768 + random(rank) % 28000);
    let text = format!(
        "{rank:4} 9 auto default default default node{host:03}.cluster {machine:036x} \
         {:?} 10.77.0.{host}:{port}",
        [cpu, cpu + 1, cpu + 128, cpu + 129]
    );
    [text.as_bytes(), &random(rank).to_le_bytes()].concat()
}

/// Says when it is ready, starts at a line of input, and says when all its ranks have joined.
fn host(index: usize, size: usize, hub: SocketAddr) -> Result<()> {
    let barrier = Barrier::new(PER_HOST + 1);
    let last = endpoint(size - 1);
    let rank = |rank| {
        let (own, mut count, mut right) = (endpoint(rank), 0, 0);
        barrier.wait();
        let joined = stand_in::join((rank, size), hub, key(), own.clone(), &mut |entry| {
            right += usize::from(count == rank && entry == own);
            right += usize::from(count == size - 1 && entry == last);
            count += 1;
        });
        if joined.is_err() || (count, right) != (size, 2) {
            eprintln!("rank {rank} read {count} entries: {:?}", joined.err());
            std::process::exit(1);
        }
        barrier.wait();
        // Leaving would be a death, and fail the ranks that are still joining.
        loop {
            thread::park();
        }
    };
    thread::scope(|scope| {
        for offset in 0..PER_HOST {
            scope.spawn(move || rank(index * PER_HOST + offset));
        }
        println!("ready");
        io::stdin().read_line(&mut String::new())?;
        barrier.wait();
        barrier.wait();
        println!("joined");
        Ok(())
    })
}

struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Process {
    fn start(cluster: &Cluster, host: usize, part: &str) -> Result<Self> {
        let mut command = cluster.within(120.0, &format!("exec {host}"));
        command.arg(env::current_exe()?).args(part.split(' '));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
        Ok(Self { child, lines })
    }

    fn line(&mut self) -> Result<String> {
        Ok(self.lines.next().ok_or("a stand-in has failed")??)
    }
}

/// Seconds until all have joined, and the hub's CPU seconds, peak MiB of memory and MiB sent.
fn measure(cluster: &Cluster, size: usize) -> Result<[f64; 4]> {
    let mut hub = Process::start(cluster, 1, &format!("hub {size}"))?;
    let line = hub.line()?;
    let (port, pid) = line.split_once(' ').ok_or("the hub gave no port")?;
    let start = |index| Process::start(cluster, index + 2, &format!("host {index} {size} {port}"));
    let mut hosts = (0..size / PER_HOST).map(start).collect::<Result<Vec<_>>>()?;
    hosts.iter_mut().try_for_each(|host| host.line().map(drop))?;

    let (sent_before, began) = (cluster.bytes_sent_by_first_host()?, Instant::now());
    hosts.iter_mut().flat_map(|host| &mut host.child.stdin).try_for_each(|it| writeln!(it))?;
    hosts.iter_mut().try_for_each(|host| host.line().map(drop))?;
    let seconds = began.elapsed().as_secs_f64();

    let sent = (cluster.bytes_sent_by_first_host()? - sent_before) as f64;
    let number = |file: &str, label: &str| -> Result<f64> {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
        let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(word.ok_or("the kernel gave no number")?.parse()?)
    };
    let (cpu, peak) = (number("schedstat", "")? / 1e9, number("status", "VmHWM:")? / 1024.0);
    cluster.stop_all_processes()?;
    hosts.into_iter().chain([hub]).try_for_each(|mut it| it.child.wait().map(drop))?;
    Ok([seconds, cpu, peak, sent / f64::from(1 << 20)])
}

fn conduct(options: &Options) -> Result<ExitCode> {
    let mut cluster = Cluster::new()?;
    cluster.arrange(Topology::gigabit(HOSTS + 1))?;
    let queue = format!("exec 1 sysctl -qw net.core.somaxconn={}", options.somaxconn);
    output_of(&mut cluster.testbed(&queue))?;

    println!("| ranks | hosts | start | hub's CPU | hub's memory | sent by the hub |");
    println!("|---|---|---|---|---|---|");
    let mut rows = Vec::new();
    for size in SIZES {
        let runs = (0..options.repeats).map(|_| measure(&cluster, size));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let [seconds, cpu, peak, sent] =
            std::array::from_fn(|at| median(runs.iter().map(|run| run[at])).unwrap_or(f64::NAN));
        let hosts = size / PER_HOST;
        println!(
            "| {size} | {hosts} | {seconds:.2} s | {cpu:.2} s | {peak:.0} MiB | {sent:.1} MiB |"
        );
        rows.push((seconds, seconds / size as f64, peak));
    }
    let ((_, least, _), (seconds, each, peak)) = (rows[0], rows[rows.len() - 1]);
    let is_met =
        seconds < LONGEST.as_secs_f64() && peak < MOST_MEBIBYTES && each / least <= MOST_GROWTH;
    println!(
        "\nThe time for each rank grows {:.2} times. The targets ({LONGEST:?}, {MOST_MEBIBYTES} MiB, \
         {MOST_GROWTH} times) are {}.",
        each / least,
        if is_met { "met" } else { "missed" }
    );
    Ok(ExitCode::from(u8::from(!is_met)))
}
