//! The words of the comparison: who runs what over which link, and how a row of the table judges the result.

use std::fmt;

use clap::ValueEnum;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Link {
    OneHost,
    Unshaped,
    Gigabit,
    /// Gigabit, losing 1% of packets
    Lossy,
    /// Gigabit, through a switch with 128 KiB for each port
    CheapSwitch,
    /// Gigabit, between hosts with 208 KiB socket buffers, a somaxconn of 128 and pfifo_fast
    Stock,
    /// Two gigabit networks
    TwoLinks,
    /// Gigabit, beside a network of 100 Mbit that reports no speed
    SlowSecond,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Transport {
    Auto,
    Tcp,
    Udp,
    /// UDP on plain sockets, without io_uring
    UdpPlain,
    Quic,
    Shm,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Api {
    Async,
    Blocking,
    /// The C twin, built with MPICH and run with `--mpi`
    Mpi,
    /// The same, built with Open MPI
    OpenMpi,
    /// The same, built for MPI 5's standard interface
    StandardMpi,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Peer {
    Openmpi,
    OpenmpiUcx,
    Mpich,
    /// MPICH with its progress thread
    MpichThread,
    Sockets,
    Quinn,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Rankwire(Transport, Api),
    Peer(Peer),
}

/// A case of `rankwire bench` on a cluster, as every contender runs it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Job {
    pub link: Link,
    pub ranks: usize,
    pub ranks_per_host: usize,
    /// Rankwire's `RANKWIRE_ALGORITHM`.
    pub algorithm: &'static str,
    /// The threads that rank 0 sends from.
    pub threads: usize,
    pub case: &'static str,
    /// The length of each measurement.
    pub millis: u32,
    pub period_ms: Option<u32>,
    pub rounds: Option<u32>,
    /// Streams over the same link for the whole run.
    pub beside: Option<Contender>,
}

/// One number that each repeat of a job gives.
#[derive(Clone, Copy, PartialEq)]
pub struct Figure {
    pub job: Job,
    pub contender: Contender,
    pub of: Option<&'static str>,
    pub size: usize,
    pub metric: &'static str,
}

pub enum Against {
    /// The one of these with the best median.
    Best(Vec<Figure>),
    /// Another of our own figures, and its name.
    Own(Figure, &'static str),
    /// A constant in the metric's unit, and its name.
    Fixed(f64, &'static str),
    /// The wire's time in microseconds, which binds only where this figure of bare sockets meets the target too.
    WireBound(f64, Figure),
    Nothing,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    TimesBelow(f64),
    MicrosecondsAbove(f64),
    PointsBelow(f64),
    Under(f64),
    /// A limit on the difference of two figures in MiB, as KiB for each of this many peers.
    KibPerPeer(f64, usize),
    /// A ratio that is only shown.
    None,
    /// A difference that is only shown.
    NoneInPoints,
}

pub struct Row {
    pub title: String,
    pub ours: Figure,
    /// The contender that the row is about, which differs from `ours` where that is the stream beside it.
    pub subject: (Transport, Api),
    pub against: Against,
    pub target: Target,
    pub repeats: usize,
    /// The job is long, so only the peer that is best in the first repeat runs again.
    pub drops_peers: bool,
}

/// Every contender's median of one figure: as bars, or as lines over all sizes measured.
#[derive(Clone, Copy)]
pub struct Plot {
    pub file: &'static str,
    pub title: &'static str,
    pub figure: Figure,
    pub by_size: bool,
}

pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
}

pub fn size_text(bytes: usize) -> String {
    match bytes {
        MIB.. => format!("{} MiB", bytes / MIB),
        KIB.. => format!("{} KiB", bytes / KIB),
        _ => format!("{bytes} B"),
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

impl Job {
    pub fn hosts(&self) -> usize {
        self.ranks / self.ranks_per_host
    }
}

impl Figure {
    pub fn by(self, contender: Contender) -> Figure {
        Figure { contender, ..self }
    }

    pub fn more_is_better(&self) -> bool {
        self.metric.ends_with("_per_s") || self.metric == "overlap_percent"
    }

    /// A value of this figure, with its unit.
    pub fn text(&self, value: f64) -> String {
        let (value, unit) = match self.metric {
            "messages_per_s" => (value / 1e6, " M/s"),
            "steps_per_s" => (value, " steps/s"),
            "overflows" => return format!("{value} datagrams"),
            "resident_mib" | "own_mib" => (value, " MiB"),
            metric if metric.ends_with("mb_per_s") => (value, " MB/s"),
            metric if metric.ends_with("_percent") => (value, "%"),
            _ if value >= 1e3 => (value / 1e3, " ms"),
            _ => (value, " us"),
        };
        three_digits(value) + unit
    }
}

impl Plot {
    pub fn shows(&self, figure: &Figure) -> bool {
        let size = if self.by_size { figure.size } else { self.figure.size };
        *figure == Figure { size, ..self.figure.by(figure.contender) }
    }
}

impl Row {
    pub fn figures(&self) -> Vec<Figure> {
        let others = match &self.against {
            Against::Best(figures) => figures.as_slice(),
            Against::Own(figure, _) | Against::WireBound(_, figure) => std::slice::from_ref(figure),
            Against::Fixed(..) | Against::Nothing => &[],
        };
        [&[self.ours], others].concat()
    }

    pub fn figures_mut(&mut self) -> impl Iterator<Item = &mut Figure> {
        let others = match &mut self.against {
            Against::Best(figures) => figures.as_mut_slice(),
            Against::Own(figure, _) | Against::WireBound(_, figure) => std::slice::from_mut(figure),
            Against::Fixed(..) | Against::Nothing => &mut [],
        };
        others.iter_mut().chain([&mut self.ours])
    }
}

impl Target {
    /// What the target bounds, for one pair of runs.
    pub fn score(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Target::AtMost(_) | Target::AtLeast(_) | Target::None => ours / theirs,
            Target::TimesBelow(_) => theirs / ours,
            Target::MicrosecondsAbove(_) | Target::PointsBelow(_) | Target::NoneInPoints => {
                ours - theirs
            }
            Target::Under(_) => ours,
            Target::KibPerPeer(_, peers) => (ours - theirs) * 1024.0 / peers as f64,
        }
    }

    pub fn is_met(self, score: f64) -> Option<bool> {
        match self {
            Target::AtMost(most) | Target::MicrosecondsAbove(most) => Some(score <= most),
            Target::AtLeast(least) | Target::TimesBelow(least) => Some(score >= least),
            Target::PointsBelow(most) => Some(score >= -most),
            Target::Under(limit) | Target::KibPerPeer(limit, _) => Some(score < limit),
            Target::None | Target::NoneInPoints => None,
        }
    }

    pub fn score_text(self, score: f64) -> String {
        match self {
            Target::AtMost(_) | Target::AtLeast(_) | Target::None => {
                format!("{}x", three_digits(score))
            }
            Target::TimesBelow(_) => format!("{}x below", three_digits(score)),
            Target::MicrosecondsAbove(_) => format!("{score:+.2} us"),
            Target::PointsBelow(_) | Target::NoneInPoints => format!("{score:+.1} points"),
            Target::Under(_) => String::new(),
            Target::KibPerPeer(..) => format!("{score:+.2} KiB a peer"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Target::AtMost(most) => write!(f, "<= {most}x"),
            Target::AtLeast(least) => write!(f, ">= {least}x"),
            Target::TimesBelow(least) => write!(f, ">= {least}x below"),
            Target::MicrosecondsAbove(most) => write!(f, "<= +{most} us"),
            Target::PointsBelow(most) => write!(f, ">= -{most} points"),
            Target::Under(limit) => write!(f, "< {limit}"),
            Target::KibPerPeer(limit, _) => write!(f, "< +{limit} KiB"),
            Target::None | Target::NoneInPoints => Ok(()),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Link::OneHost => "one host",
            Link::Unshaped => "unshaped",
            Link::Gigabit => "1 Gbit",
            Link::Lossy => "1 Gbit, 1% loss",
            Link::CheapSwitch => "1 Gbit, 128 KiB a port",
            Link::Stock => "1 Gbit, stock hosts",
            Link::TwoLinks => "2 x 1 Gbit",
            Link::SlowSecond => "1 Gbit and 100 Mbit",
        })
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Contender::Rankwire(transport, api) => {
                write!(f, "Rankwire {} {}", name_of(transport), name_of(api))
            }
            Contender::Peer(Peer::Openmpi) => f.write_str("Open MPI"),
            Contender::Peer(Peer::OpenmpiUcx) => f.write_str("Open MPI on UCX"),
            Contender::Peer(Peer::Mpich) => f.write_str("MPICH"),
            Contender::Peer(Peer::MpichThread) => f.write_str("MPICH with thread"),
            Contender::Peer(Peer::Sockets) => f.write_str("bare sockets"),
            Contender::Peer(Peer::Quinn) => f.write_str("bare quinn"),
        }
    }
}
