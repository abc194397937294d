//! The targets: every row of `benches/results.csv`, and the plots.

use clap::ValueEnum;

use crate::model::Api::{Async, Blocking, Mpi, OpenMpi, StandardMpi};
use crate::model::Link::{
    CheapSwitch, Gigabit, Lossy, OneHost, SlowSecond, Stock, TwoLinks, Unshaped,
};
use crate::model::Target::{AtLeast, AtMost, MicrosecondsAbove, PointsBelow, TimesBelow, Under};
use crate::model::Transport::{Auto, Quic, Tcp, Udp, UdpPlain};
use crate::model::{
    Against, Api, Contender, Figure, Job, KIB, Link, MIB, Peer, Plot, Row, Target, Transport,
    size_text,
};

const MPI: [Peer; 3] = [Peer::Openmpi, Peer::OpenmpiUcx, Peer::Mpich];
const SOCKETS: Contender = Contender::Peer(Peer::Sockets);

/// TCP's payload on gigabit Ethernet: 1448 of every 1514 bytes.
const GIGABIT_MB_PER_S: f64 = 119.5;

/// What the cost model chooses for 8 B on 4 hosts and on 8, where each has cores of its own.
const ON_SEPARATE_MACHINES: [&str; 2] = [
    "barrier=dissemination,allreduce=doubling,broadcast=flat,allgather=direct,alltoall=direct",
    "barrier=dissemination,allreduce=doubling,broadcast=flat,allgather=bruck,alltoall=bruck",
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    Tcp,
    Udp,
    Quic,
    Shm,
    Collectives,
    Buffers,
    Networks,
    Files,
    Interfaces,
}

/// A suite's rows and plots. The other fields apply to the rows that are added next.
#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    pub plots: Vec<Plot>,
    subjects: Vec<(Transport, Api)>,
    repeats: usize,
}

impl Suite {
    pub fn table(self) -> Table {
        let mut table = Table { repeats: 10, ..Table::default() };
        match self {
            Suite::Tcp => tcp(&mut table),
            Suite::Udp => udp(&mut table),
            Suite::Quic => quic(&mut table),
            Suite::Shm => shm(&mut table),
            Suite::Collectives => collectives(&mut table),
            Suite::Buffers => buffers(&mut table),
            Suite::Networks => networks(&mut table),
            Suite::Files => files(&mut table),
            Suite::Interfaces => interfaces(&mut table),
        }
        table
    }
}

impl Table {
    /// Adds a row for each subject.
    fn row(
        &mut self,
        title: impl Into<String>,
        figure: Figure,
        against: impl Fn(Figure) -> Against,
        target: Target,
    ) {
        let title = title.into();
        for &subject in &self.subjects {
            let ours = figure.by(Contender::Rankwire(subject.0, subject.1));
            let drops_peers = figure.job.case == "loaded" && figure.job.link == Gigabit;
            let (title, against, repeats) = (title.clone(), against(ours), self.repeats);
            self.rows.push(Row { title, ours, subject, against, target, repeats, drops_peers });
        }
    }

    fn bars(&mut self, file: &'static str, title: &'static str, figure: Figure) {
        self.plots.push(Plot { file, title, figure, by_size: false });
    }

    fn lines(&mut self, file: &'static str, title: &'static str, figure: Figure) {
        self.plots.push(Plot { file, title, figure, by_size: true });
    }
}

fn both_apis(transport: Transport) -> Vec<(Transport, Api)> {
    vec![(transport, Async), (transport, Blocking)]
}

fn every_api(transport: Transport) -> Vec<(Transport, Api)> {
    vec![(transport, Async), (transport, Blocking), (transport, Mpi)]
}

fn job(case: &'static str, link: Link, millis: u32) -> Job {
    Job {
        link,
        ranks: 2,
        ranks_per_host: 1,
        algorithm: "",
        threads: 1,
        case,
        millis,
        period_ms: None,
        rounds: None,
        beside: None,
    }
}

fn figure(job: Job, size: usize, metric: &'static str) -> Figure {
    Figure { job, contender: SOCKETS, of: None, size, metric }
}

fn best_mpi(ours: Figure) -> Against {
    Against::Best(MPI.map(|peer| ours.by(Contender::Peer(peer))).to_vec())
}

/// For the cases in which a progress thread may help.
fn best_mpi_or_thread(ours: Figure) -> Against {
    let peers = MPI.into_iter().chain([Peer::MpichThread]);
    Against::Best(peers.map(|peer| ours.by(Contender::Peer(peer))).collect())
}

fn mpich_with_thread(ours: Figure) -> Against {
    Against::Best(vec![ours.by(Contender::Peer(Peer::MpichThread))])
}

fn sockets(ours: Figure) -> Against {
    Against::Best(vec![ours.by(SOCKETS)])
}

fn latency(link: Link, size: usize) -> Figure {
    figure(job("latency", link, 80), size, "p50_us")
}

fn bandwidth(link: Link) -> Figure {
    figure(job("bandwidth", link, if link == Lossy { 700 } else { 300 }), 4 * MIB, "mb_per_s")
}

fn rate(link: Link) -> Figure {
    figure(job("rate", link, 120), 8, "messages_per_s")
}

fn loaded(link: Link, period_ms: u32) -> Figure {
    let millis = if link == OneHost { 1000 } else { 3000 };
    figure(Job { period_ms: Some(period_ms), ..job("loaded", link, millis) }, 16 * MIB, "p99_us")
}

fn overlap(of: &'static str) -> Figure {
    Figure { of: Some(of), ..figure(job("overlap", Gigabit, 220), 4 * MIB, "overlap_percent") }
}

/// MPI stalls on about 2% of round trips, so a second holds ten stalls and a few hundred samples.
fn lossy(size: usize, metric: &'static str) -> Figure {
    figure(job("latency", Lossy, 1000), size, metric)
}

fn lossy_rows(table: &mut Table) {
    table.row("`latency`, 8 B, mean", lossy(8, "mean_us"), best_mpi, TimesBelow(30.0));
    table.row("`latency`, 8 B, p99", lossy(8, "p99_us"), best_mpi, TimesBelow(100.0));
    table.row("`latency`, 32 KiB, mean", lossy(32 * KIB, "mean_us"), best_mpi, TimesBelow(3.0));
    let lossless = |ours: Figure| Against::Own(bandwidth(Gigabit).by(ours.contender), "no loss");
    table.row("`bandwidth`", bandwidth(Lossy), lossless, AtLeast(0.95));
}

fn loaded_rows(table: &mut Table) {
    let each_ms = loaded(Gigabit, 1);
    table.row("`loaded`, due every 1 ms, p99", each_ms, best_mpi, TimesBelow(100.0));
    table.row(
        "`loaded`, due every 1 ms, p99 against 32 KiB in flight",
        each_ms,
        sockets,
        AtMost(2.0),
    );
    let alone = |ours| Against::Own(Figure { metric: "alone_mb_per_s", ..ours }, "alone");
    table.row(
        "`loaded`, the stream",
        Figure { metric: "mb_per_s", ..each_ms },
        alone,
        AtLeast(0.95),
    );
    table.row("`loaded`, due every 50 ms, p99", loaded(Gigabit, 50), best_mpi, TimesBelow(50.0));
}

fn overlap_row(table: &mut Table, of: &'static str) {
    // On two ranks an allreduce moves the bytes of an alltoall, and bare sockets do nothing but move them.
    let bare = overlap(if of == "allreduce" { "alltoall" } else { of });
    table.row(format!("`overlap`, {of}"), overlap(of), |_| sockets(bare), PointsBelow(5.0));
}

fn tcp(table: &mut Table) {
    table.subjects = every_api(Auto);
    for size in [8, 128, KIB, 16 * KIB, 128 * KIB, MIB, 4 * MIB] {
        let target = AtMost(if size == 8 { 1.0 } else { 1.1 });
        table.row(
            format!("`latency`, {}", size_text(size)),
            latency(Unshaped, size),
            best_mpi,
            target,
        );
    }
    table.row("`bandwidth`", bandwidth(Unshaped), best_mpi, AtLeast(1.0));
    table.row("`rate`", rate(Unshaped), best_mpi, AtLeast(20.0));
    table.repeats = 3;
    table.row("`bandwidth`", bandwidth(Gigabit), best_mpi, AtLeast(0.97));
    lossy_rows(table);
    loaded_rows(table);
    overlap_row(table, "alltoall");
    overlap_row(table, "allreduce");
    let matching = figure(job("matching", Unshaped, 100), 30_000, "p50_us");
    let few = |ours| Against::Own(Figure { size: 100, ..ours }, "100 posted");
    table.row("`matching`, 30,000 posted", matching, few, AtMost(1.5));
    table.subjects = both_apis(Auto);
    let job_of_8 = Job { ranks: 8, ranks_per_host: 4, ..loaded(Gigabit, 1).job };
    let one = |ours: Figure| Against::Own(loaded(Gigabit, 1).by(ours.contender), "one stream");
    let crowded = Figure { job: job_of_8, ..loaded(Gigabit, 1) };
    table.row("`loaded`, 4 ranks a host stream, p99", crowded, one, AtMost(2.0));
    let idle = |metric| figure(job("idle", Unshaped, 1000), 8, metric);
    table.row("`idle`, share of a core", idle("cpu_percent"), |_| Against::Nothing, Under(1.0));
    table.row("`idle`, memory", idle("resident_mib"), |_| Against::Nothing, Under(16.0));

    table.subjects = every_api(Auto);
    let startup = figure(Job { ranks: 16, ..job("startup", OneHost, 1000) }, 8, "wall_us");
    table.row("`startup`, 16 ranks", startup, best_mpi, AtMost(0.5));

    let footprint = |ranks| figure(Job { ranks, ..job("footprint", OneHost, 1000) }, 8, "own_mib");
    let pair = |ours: Figure| Against::Own(footprint(2).by(ours.contender), "2 ranks");
    table.subjects = vec![(Auto, Async), (Tcp, Async), (Udp, Async)];
    table.repeats = 2;
    table.row("`footprint`, 256 ranks", footprint(256), pair, Target::KibPerPeer(4.0, 254));

    // Here the length only sets the time limit, about two minutes, which MPI needs on few cores.
    let crowd = figure(Job { ranks: 256, ..job("startup", OneHost, 60_000) }, 8, "wall_us");
    table.subjects = both_apis(Auto);
    table.repeats = 1;
    table.row("`startup`, 256 ranks", crowd, best_mpi, AtMost(0.5));

    table.repeats = 10;
    table.subjects = vec![(Auto, Async)];
    table.row(
        "`latency`, 8 B against polling sockets",
        latency(Unshaped, 8),
        sockets,
        Target::None,
    );
    table.repeats = 3;
    table.row(
        "`overlap`, alltoall against MPI",
        overlap("alltoall"),
        best_mpi_or_thread,
        Target::NoneInPoints,
    );
    table.row(
        "`overlap`, allreduce against MPI",
        overlap("allreduce"),
        best_mpi_or_thread,
        Target::NoneInPoints,
    );
    let title = "`overlap`, alltoall against a progress thread";
    table.row(title, overlap("alltoall"), mpich_with_thread, Target::NoneInPoints);

    table.lines(
        "tcp-latency",
        "Half a round trip, unshaped link (less is better)",
        latency(Unshaped, 8),
    );
    table.bars(
        "tcp-loss",
        "Mean half round trip of 8 B at 1% loss (less is better)",
        lossy(8, "mean_us"),
    );
    table.bars(
        "tcp-loaded",
        "p99 round trip beside a stream, 1 Gbit (less is better)",
        loaded(Gigabit, 1),
    );
    table.bars(
        "tcp-overlap",
        "Share of a 4 MiB alltoall hidden behind arithmetic, 1 Gbit",
        overlap("alltoall"),
    );
}

fn udp(table: &mut Table) {
    table.subjects = vec![(Udp, Async), (Udp, Blocking), (Udp, Mpi), (UdpPlain, Async)];
    table.row("`latency`, 8 B", latency(Unshaped, 8), best_mpi, AtMost(0.8));
    table.row("`bandwidth`", bandwidth(Unshaped), best_mpi, AtLeast(1.15));
    table.row("`rate`", rate(Unshaped), best_mpi, AtLeast(10.0));

    table.repeats = 3;
    table.row("`bandwidth`", bandwidth(Gigabit), best_mpi, AtLeast(0.97));
    overlap_row(table, "alltoall");
    overlap_row(table, "allreduce");
    lossy_rows(table);
    table.subjects = vec![(Udp, Async)];
    loaded_rows(table);

    table.subjects = vec![(Udp, Async), (UdpPlain, Async)];
    let shared = |beside| {
        figure(Job { beside: Some(beside), ..job("bandwidth", Gigabit, 1000) }, 4 * MIB, "mb_per_s")
    };
    let link = |_| Against::Fixed(GIGABIT_MB_PER_S, "the link");
    table.row("a stream beside a TCP stream", shared(SOCKETS), link, AtLeast(0.2));
    table.row("the TCP stream beside it", shared(SOCKETS), link, AtLeast(0.2));
    for row in table.rows.iter_mut().rev().take(table.subjects.len()) {
        row.ours = shared(row.ours.contender).by(SOCKETS);
    }

    table.subjects.push((Auto, Async));
    let incast =
        figure(Job { ranks: 8, rounds: Some(50), ..job("incast", Gigabit, 8000) }, MIB, "max_us");
    let wire = |_| Against::Fixed(wire_us(7.0, MIB), "the wire");
    table.row("`incast`, 7 to 1, slowest of 50 rounds", incast, wire, AtMost(1.15));
}

fn quic(table: &mut Table) {
    let quinn = |ours: Figure| Against::Best(vec![ours.by(Contender::Peer(Peer::Quinn))]);
    table.subjects = both_apis(Quic);
    table.repeats = 5;
    table.row("`latency`, 8 B", latency(Unshaped, 8), quinn, AtMost(1.25));
    table.row("`bandwidth`", bandwidth(Unshaped), quinn, AtLeast(1.0 / 1.25));

    table.repeats = 2;
    table.row("`bandwidth`", bandwidth(Gigabit), |_| Against::Fixed(125.0, "1 Gbit"), AtLeast(0.9));
    table.subjects = vec![(Quic, Async)];
    table.row("`loaded`, due every 1 ms, p99", loaded(Gigabit, 1), best_mpi, TimesBelow(100.0));
}

fn shm(table: &mut Table) {
    table.subjects = vec![(Auto, Mpi)];
    let rust = |ours: Figure| Against::Own(ours.by(Contender::Rankwire(Auto, Blocking)), "in Rust");
    table.row("`latency`, 8 B, the MPI layer", latency(OneHost, 8), rust, MicrosecondsAbove(0.1));

    table.subjects = every_api(Auto);
    table.row("`latency`, 8 B", latency(OneHost, 8), best_mpi, AtMost(1.1));
    let tail = Figure { metric: "p99_us", ..latency(OneHost, 8) };
    table.row("`latency`, 8 B, p99", tail, best_mpi, AtMost(2.0));
    table.row("`bandwidth`", bandwidth(OneHost), best_mpi, AtLeast(1.0));
    table.row("`rate`", rate(OneHost), best_mpi, AtLeast(1.0));
    for threads in [1, 2, 4] {
        let rate =
            figure(Job { threads, ..job("threads", OneHost, 300) }, threads, "messages_per_s");
        table.row(format!("`threads`, {threads} sending"), rate, best_mpi, AtLeast(1.0));
    }
    table.repeats = 5;
    table.row("`loaded`, due every 1 ms, p99", loaded(OneHost, 1), best_mpi, TimesBelow(100.0));
    for ranks in [2, 8] {
        let barrier = collective("barrier", OneHost, ranks, 8);
        table.row(format!("barrier, {ranks} ranks"), barrier, best_mpi, AtMost(1.0));
        for of in ["allreduce", "broadcast", "alltoall", "gather"] {
            for size in [8, 4 * KIB, 64 * KIB, 256 * KIB, 4 * MIB] {
                let title = format!("{of}, {}, {ranks} ranks", size_text(size));
                let most = if of == "allreduce" && size >= 64 * KIB { 0.7 } else { 1.0 };
                table.row(title, collective(of, OneHost, ranks, size), best_mpi, AtMost(most));
            }
        }
    }
}

fn buffers(table: &mut Table) {
    for link in [OneHost, Unshaped] {
        let timed = |case, size| figure(job(case, link, 60), size, "p50_us");
        for (case, size) in ["column", "face"]
            .into_iter()
            .flat_map(|case| [KIB, 64 * KIB, 4 * MIB].map(|size| (case, size)))
        {
            let title = format!("`{case}`, {}", size_text(size));
            table.subjects = vec![(Auto, Blocking), (Auto, Mpi)];
            table.row(&title, timed(case, size), best_mpi, AtMost(1.0));
            table.subjects.pop();
            let by_hand = |ours| Against::Own(Figure { metric: "by_hand_us", ..ours }, "by hand");
            table.row(title + " against packing by hand", timed(case, size), by_hand, AtMost(1.0));
        }
        // Within a host the target is for windows that the library allocates, which only MPI has.
        table.subjects = vec![(Auto, Mpi)];
        table.subjects.extend((link == Unshaped).then_some((Auto, Blocking)));
        for (case, size) in [("fetch-add", 8), ("accumulate", 64), ("strided-get", 8 * KIB)] {
            table.row(
                format!("`{case}`, {}", size_text(size)),
                timed(case, size),
                best_mpi,
                AtMost(1.0),
            );
        }
    }
    (table.subjects, table.repeats) = (vec![(Auto, Blocking)], 3);
    let gradients = figure(Job { ranks: 4, ..job("gradients", Gigabit, 1000) }, 25 * MIB, "p50_us");
    let wide = |ours| Against::Own(Figure { metric: "f32_us", ..ours }, "as many f32");
    table.row("`gradients`, 25 MiB of bf16, 4 ranks", gradients, wide, AtMost(0.55));
}

fn files(table: &mut Table) {
    (table.subjects, table.repeats) = (vec![(Auto, Mpi)], 5);
    let mpich = |ours: Figure| Against::Best(vec![ours.by(Contender::Peer(Peer::Mpich))]);
    for case in ["write-blocks", "write-rows"] {
        for size in [2 * MIB, 128 * MIB] {
            let speed = figure(Job { ranks: 4, ..job(case, OneHost, 500) }, size, "mb_per_s");
            table.row(
                format!("`{case}`, {}, 4 ranks", size_text(size)),
                speed,
                mpich,
                AtLeast(1.0),
            );
        }
    }
}

fn interfaces(table: &mut Table) {
    table.subjects = vec![(Auto, OpenMpi), (Auto, StandardMpi)];
    let direct = |ours: Figure| Against::Own(ours.by(Contender::Rankwire(Auto, Mpi)), "MPICH's");
    for link in [OneHost, Unshaped] {
        table.row("`latency`, 8 B, by interface", latency(link, 8), direct, AtMost(1.05));
        table.row("`rate`, by interface", rate(link), direct, AtLeast(0.95));
    }
}

/// Several NICs, and a distribution's defaults.
fn networks(table: &mut Table) {
    (table.subjects, table.repeats) = (vec![(Auto, Async)], 3);
    let on_gigabit = |name| {
        move |ours: Figure| {
            Against::Own(Figure { job: Job { link: Gigabit, ..ours.job }, ..ours }, name)
        }
    };
    let stream = |link| figure(job("bandwidth", link, 1000), 4 * MIB, "mb_per_s");
    table.row("`bandwidth`", stream(TwoLinks), on_gigabit("one link"), AtLeast(1.9));
    table.row("`bandwidth`", stream(SlowSecond), on_gigabit("one link"), AtLeast(0.95));

    table.subjects.push((Udp, Async));
    let (each_ms, usual) = (loaded(Stock, 1), on_gigabit("one FIFO, large buffers"));
    table.row("`loaded`, due every 1 ms, p99", each_ms, usual, AtMost(1.1));
    table.row(
        "`loaded`, the stream",
        Figure { metric: "mb_per_s", ..each_ms },
        usual,
        AtLeast(0.97),
    );

    table.subjects = vec![(Udp, Async)];
    let mut gather = collective("gather", Stock, 32, 64 * KIB);
    gather.job.millis = 1000;
    let wire = |_| Against::Fixed(wire_us(31.0, 64 * KIB), "the wire");
    table.row("gather, 64 KiB, 32 ranks", gather, wire, AtMost(1.2));
    let overflows = Figure { metric: "overflows", ..gather };
    table.row("gather, 64 KiB, 32 ranks, overflows", overflows, |_| Against::Nothing, Under(1.0));
}

fn collective(of: &'static str, link: Link, ranks: usize, size: usize) -> Figure {
    Figure { of: Some(of), ..figure(Job { ranks, ..job("collectives", link, 80) }, size, "p50_us") }
}

fn wire_us(blocks: f64, size: usize) -> f64 {
    blocks * size as f64 / GIGABIT_MB_PER_S
}

/// The blocks that must cross the busiest link in one direction.
fn blocks_on_the_wire(of: &str, ranks: usize) -> f64 {
    let others = (ranks - 1) as f64;
    match of {
        "allreduce" => 2.0 * others / ranks as f64,
        "broadcast" => 1.0,
        _ => others,
    }
}

fn collectives(table: &mut Table) {
    table.subjects = every_api(Auto);
    table.repeats = 3;
    for of in ["allreduce", "broadcast", "allgather", "alltoall", "gatherv", "scatter"] {
        for ranks in [2, 4, 8] {
            let timed = |size| collective(of, Gigabit, ranks, size);
            for size in [8, 64 * KIB, 4 * MIB] {
                table.row(
                    format!("{of}, {}, {ranks} ranks", size_text(size)),
                    timed(size),
                    best_mpi,
                    AtMost(if size == 8 { 1.0 } else { 1.1 }),
                );
            }
            let bound = wire_us(blocks_on_the_wire(of, ranks), 4 * MIB);
            let wire = |ours: Figure| Against::WireBound(bound, ours.by(SOCKETS));
            table.row(
                format!("{of}, 4 MiB, {ranks} ranks against the wire"),
                timed(4 * MIB),
                wire,
                AtMost(1.15),
            );
        }
    }
    for size in [16 * KIB, 256 * KIB, MIB] {
        let title = format!("alltoall, {}, 4 ranks", size_text(size));
        table.row(title, collective("alltoall", Gigabit, 4, size), best_mpi, AtMost(1.0));
    }
    for of in ["gatherv", "scatter"] {
        overlap_row(table, of);
    }
    let halo = |size| figure(job("halo", Gigabit, 150), size, "steps_per_s");
    for size in [KIB, 4 * KIB, 16 * KIB, 64 * KIB] {
        table.row(
            format!("`halo`, {}", size_text(size)),
            halo(size),
            best_mpi_or_thread,
            AtLeast(1.0),
        );
    }
    // 64 KiB and a header is just past the eager limit of Open MPI's own TCP. UCX's and MPICH's can be higher.
    let past_its_limit =
        |ours: Figure| Against::Best(vec![ours.by(Contender::Peer(Peer::Openmpi))]);
    table.row("`halo`, 64 KiB, past the eager limit", halo(64 * KIB), past_its_limit, AtLeast(1.5));
    table.row("`halo`, 256 KiB", halo(256 * KIB), best_mpi_or_thread, AtLeast(1.5));
    table.row(
        "`halo`, 16 KiB against a progress thread",
        halo(16 * KIB),
        mpich_with_thread,
        Target::None,
    );
    let read = |case, metric| figure(job(case, Unshaped, 300), 64, metric);
    table.row("`busy-read`, p50", read("busy-read", "p50_us"), sockets, AtMost(2.0));
    table.row(
        "`busy-read`, p50 against MPI",
        read("busy-read", "p50_us"),
        best_mpi_or_thread,
        Target::None,
    );
    table.row("`hashtable`, mean", read("hashtable", "mean_us"), best_mpi, TimesBelow(3.0));
    table.row("`hashtable`, p50", read("hashtable", "p50_us"), best_mpi, Target::None);
    table.row("`hashtable`, p99", read("hashtable", "p99_us"), best_mpi, Target::None);

    table.subjects = vec![(Auto, Async)];
    for (link, ranks, least) in [(Gigabit, 4, 0.9), (Gigabit, 8, 0.9), (CheapSwitch, 4, 0.85)] {
        let all = figure(Job { ranks, ..job("all-pairs", link, 500) }, MIB, "mb_per_s");
        let wire = |_| Against::Fixed(GIGABIT_MB_PER_S, "the wire");
        table.row(format!("`all-pairs`, {ranks} ranks"), all, wire, AtLeast(least));
        table.row(format!("`all-pairs`, {ranks} ranks against MPI"), all, best_mpi, Target::None);
    }
    // Hosts that share cores get other algorithms for short messages.
    for of in ["allreduce", "broadcast", "allgather", "alltoall"] {
        for ranks in [4, 8] {
            let mut apart = collective(of, Gigabit, ranks, 8);
            apart.job.algorithm = ON_SEPARATE_MACHINES[ranks / 8];
            table.row(
                format!("{of}, 8 B, {ranks} ranks, as on separate machines"),
                apart,
                best_mpi,
                Target::None,
            );
        }
    }

    table.lines("halo", "Halo exchange with equal compute, 1 Gbit (more is better)", halo(KIB));
}
