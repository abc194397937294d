//! `rankwire bench`: measures a job through the public API, with default settings.
//!
//! Every rank runs the same case and rank 0 prints. The C twins in `benches/twins` do the same, step for step, so a
//! change to a case's method belongs in both.

mod buffers;
mod collectives;
mod comm;
mod loaded;
mod measure;
mod messages;
mod payload;
mod process;
mod remote;
mod report;
mod threads;

use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ValueEnum;

use comm::{Api, Comm};
use measure::{Collective, Plan};
use payload::WORD;
use remote::{Access, Readers};
use report::{Printer, Record};
use threads::MOST_THREADS;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const LARGEST_SIZE: usize = 256 * MIB;
const MOST_POSTED: usize = 1_000_000;

/// The flags of `rankwire bench`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure
    case: Case,
    /// How to call the library
    #[arg(long, value_enum, default_value_t = Api::Async)]
    api: Api,
    /// Message sizes such as 8,64KiB, multiples of 8 bytes; for `matching`, numbers of receives posted; for `threads`, of threads [default: by case]
    #[arg(long, value_delimiter = ',', value_parser = size)]
    sizes: Vec<usize>,
    /// The collectives that `collectives` and `overlap` run [default: by case]
    #[arg(long, value_enum, value_delimiter = ',')]
    of: Vec<Collective>,
    /// How long each measurement lasts [default: by case]
    #[arg(long, value_parser = span)]
    seconds: Option<f64>,
    /// End each measurement early, after this many rounds [default: 50 for `incast`]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The time between the pings of `loaded`
    #[arg(long, default_value_t = 1.0, value_parser = span)]
    period_ms: f64,
    /// Print a line of JSON for each measurement, instead of a table
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> std::result::Result<usize, String> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    bytes
        .filter(|bytes| (1..=LARGEST_SIZE).contains(bytes))
        .ok_or("give a size from 1 to 256MiB".into())
}

fn span(text: &str) -> std::result::Result<f64, String> {
    text.parse()
        .ok()
        .filter(|span| (0.01..=3600.0).contains(span))
        .ok_or("give a number from 0.01 to 3600".into())
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    /// Half a round trip (2 ranks)
    Latency,
    /// A one-way stream, with up to 16 MiB in flight (2 ranks)
    Bandwidth,
    /// The same between `Buffer`s, which RDMA keeps registered (2 ranks)
    BufferBandwidth,
    /// Small messages, 256 in flight (2 ranks)
    Rate,
    /// 8 B messages from several threads of one rank at once (2 ranks)
    Threads,
    /// 8 B round trips beside streams of large messages, from each rank of the first half to one of the second
    Loaded,
    /// Half a round trip while many receives are posted (2 ranks)
    Matching,
    /// All other ranks send to rank 0 at once
    Incast,
    /// Every rank sends to every other at once, by point-to-point calls
    AllPairs,
    /// 26 messages each way, beside arithmetic that lasts as long as they take at 1 Gbit
    Halo,
    /// The time of each collective; a size is what one rank has for one other
    Collectives,
    /// How much of a collective hides behind arithmetic that takes equally long
    Overlap,
    /// Reads from a rank that computes all the time (2 ranks)
    BusyRead,
    /// Every rank computes for 200 us, then reads from a random rank
    Hashtable,
    /// Half a round trip of one word in every eight (2 ranks)
    Column,
    /// The same for rows of 128 B (2 ranks)
    Face,
    /// An allreduce of `bf16`, and one of as many `f32`
    Gradients,
    /// An atomic addition in another rank's window
    FetchAdd,
    /// A sum into another rank's window, and its flush
    Accumulate,
    /// A read of a column of another rank's window
    StridedGet,
    /// The CPU and memory of ranks that do nothing
    Idle,
    /// The memory of a rank that talks to one peer; compare jobs of two sizes
    Footprint,
    /// Start, allreduce and exit; time the launcher from outside for the whole cost
    Startup,
}

impl Case {
    fn default_sizes(self) -> &'static [usize] {
        match self {
            Case::Latency => &[8, 128, KIB, 16 * KIB, 128 * KIB, MIB, 4 * MIB],
            Case::Bandwidth | Case::BufferBandwidth | Case::Overlap => &[4 * MIB],
            Case::Rate | Case::Idle | Case::Footprint | Case::Startup => &[8],
            Case::Threads => &[1, 2, 4],
            Case::Column | Case::Face => &[KIB, 64 * KIB, 4 * MIB],
            Case::Gradients => &[25 * MIB],
            Case::FetchAdd => &[8],
            Case::Accumulate => &[64],
            Case::StridedGet => &[8 * KIB],
            Case::Loaded => &[16 * MIB],
            Case::Matching => &[100, 30_000],
            Case::Incast | Case::AllPairs => &[MIB],
            Case::BusyRead | Case::Hashtable => &[64],
            Case::Halo => &[KIB, 4 * KIB, 16 * KIB, 64 * KIB],
            Case::Collectives => &[8, 64 * KIB, 4 * MIB],
        }
    }

    fn default_seconds(self) -> f64 {
        match self {
            Case::Loaded | Case::Incast => 5.0,
            Case::Latency | Case::Collectives => 0.5,
            _ => 1.0,
        }
    }

    fn check_ranks(self, ranks: usize) -> Result<()> {
        let needed = match self {
            Case::Latency
            | Case::Bandwidth
            | Case::BufferBandwidth
            | Case::Rate
            | Case::Threads
            | Case::Matching
            | Case::BusyRead
            | Case::Column
            | Case::Face
                if ranks != 2 =>
            {
                "exactly"
            }
            Case::Loaded if ranks % 2 == 1 => "a multiple of",
            Case::Idle | Case::Startup => return Ok(()),
            _ if ranks < 2 => "at least",
            _ => return Ok(()),
        };
        let case = name_of(self);
        Err(format!(
            "{case} needs {needed} 2 ranks, and this job has {ranks}; \
             try `rankwire run -n 2 rankwire bench {case}`"
        )
        .into())
    }

    fn check_size(self, size: usize) -> Result<()> {
        let fault = match self {
            Case::Matching if size > MOST_POSTED => format!("is over {MOST_POSTED} receives"),
            Case::Threads if size > MOST_THREADS => format!("is over {MOST_THREADS} threads"),
            Case::Matching | Case::Threads => return Ok(()),
            Case::BusyRead | Case::Hashtable if size > LARGEST_SIZE / remote::ENTRIES => {
                format!("is over the largest entry, {} bytes", LARGEST_SIZE / remote::ENTRIES)
            }
            _ if !size.is_multiple_of(WORD) => format!("is not a multiple of {WORD} bytes"),
            _ => return Ok(()),
        };
        Err(format!("--sizes: {size} {fault}").into())
    }

    async fn run(self, comm: &Comm, plan: &Plan) -> Result<Record> {
        match self {
            Case::Latency => messages::latency(comm, plan).await,
            Case::Bandwidth => messages::windows::<Vec<u64>>(comm, plan, 64).await,
            Case::BufferBandwidth => {
                messages::windows::<rankwire::Buffer<u64>>(comm, plan, 64).await
            }
            Case::Rate => messages::windows::<Vec<u64>>(comm, plan, 256).await,
            Case::Threads => threads::rate(comm, plan).await,
            Case::Loaded => loaded::loaded(comm, plan).await,
            Case::Matching => messages::matching(comm, plan).await,
            Case::Incast => messages::incast(comm, plan).await,
            Case::AllPairs => messages::all_pairs(comm, plan).await,
            Case::Halo => messages::halo(comm, plan).await,
            Case::Collectives => collectives::alone(comm, plan).await,
            Case::Overlap => collectives::overlap(comm, plan).await,
            Case::BusyRead => remote::probe(comm, plan, Readers::First).await,
            Case::Hashtable => remote::probe(comm, plan, Readers::All).await,
            Case::Column => buffers::strided(comm, plan, buffers::COLUMN).await,
            Case::Face => buffers::strided(comm, plan, buffers::FACE).await,
            Case::Gradients => buffers::gradients(comm, plan).await,
            Case::FetchAdd => remote::update(comm, plan, Access::FetchAdd).await,
            Case::Accumulate => remote::update(comm, plan, Access::Accumulate).await,
            Case::StridedGet => remote::update(comm, plan, Access::StridedGet).await,
            Case::Idle => process::idle(comm, plan).await,
            Case::Footprint => process::footprint(comm).await,
            Case::Startup => process::startup(comm).await,
        }
    }
}

fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
}

impl Args {
    /// One plan for each size and collective.
    fn plans(&self, ranks: usize, printer: &Printer) -> Result<Vec<Plan>> {
        self.case.check_ranks(ranks)?;
        let sizes = if self.sizes.is_empty() { self.case.default_sizes() } else { &self.sizes };
        sizes.iter().try_for_each(|&size| self.case.check_size(size))?;
        let collectives: Vec<_> = match (self.case, self.of.as_slice()) {
            (Case::Collectives, []) => {
                Collective::value_variants().iter().copied().map(Some).collect()
            }
            (Case::Overlap, []) => vec![Some(Collective::Alltoall), Some(Collective::Allreduce)],
            (Case::Collectives | Case::Overlap, named) => named.iter().copied().map(Some).collect(),
            (_, []) => vec![None],
            _ => return Err("--of applies only to collectives and overlap".into()),
        };
        let default_rounds = if self.case == Case::Incast { 50 } else { u32::MAX };
        let plan = |of, size| Plan {
            of,
            size,
            seconds: self.seconds.unwrap_or(self.case.default_seconds()),
            rounds: self.rounds.unwrap_or(default_rounds) as usize,
            period: Duration::from_secs_f64(self.period_ms / 1e3),
            progress: printer.progress(),
        };
        Ok(collectives
            .iter()
            .flat_map(|&of| sizes.iter().map(move |&size| plan(of, size)))
            .collect())
    }
}

async fn run_rank(args: &Args) -> Result<ExitCode> {
    let comm = Comm::open(args.api).await?;
    let mut printer = Printer::new(name_of(args.case), &comm, args.json);
    let plans = match args.plans(comm.ranks, &printer) {
        Ok(plans) => plans,
        // All ranks find the same fault. One says so, before any rank's exit can end the job.
        Err(error) => {
            if comm.rank == 0 {
                eprintln!("rankwire bench: {error}");
            }
            comm.close().await?;
            return Ok(ExitCode::from(2));
        }
    };
    for (index, plan) in plans.iter().enumerate() {
        printer.begin(plan, index, plans.len());
        printer.add(plan, args.case.run(&comm, plan).await?)?;
    }
    printer.finish()?;
    comm.close().await?;
    Ok(ExitCode::SUCCESS)
}

/// Runs this rank's part of the benchmark. Call it outside any tokio runtime.
pub fn run(args: Args) -> ExitCode {
    let outcome = match args.api {
        // The runtime that `#[tokio::main]` builds.
        Api::Async => tokio::runtime::Runtime::new()
            .map_err(Into::into)
            .and_then(|tokio| tokio.block_on(run_rank(&args))),
        Api::Blocking => comm::run_blocking(run_rank(&args)),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("rankwire bench: {error}");
        ExitCode::FAILURE
    })
}
