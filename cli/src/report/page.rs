//! The page. Text from a trace enters it only through `html!`, which escapes it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use bytesize::ByteSize;
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use rankwire::Rank;

use super::matrix::{Matrix, ticks};
use super::regions;
use super::straggler::{self, Straggler};
use super::trace::{Peer, Totals, Trace, time};

/// Beyond this many ranks, a chart comes first and their table is folded away.
const MAX_OPEN_TABLE: usize = 16;
/// The length of a list of the worst or the busiest.
const TOP: usize = 8;

fn bytes(count: u64) -> String {
    ByteSize(count).to_string()
}

fn sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A sentence for each of the first few ranks that did not end well.
pub fn endings(trace: &Trace) -> Vec<String> {
    let mut dead: Vec<_> =
        trace.ranks.iter().filter_map(|it| Some((it, it.death.as_ref()?))).collect();
    dead.sort_by_key(|(totals, _)| totals.until_ns);
    let sentence =
        |(totals, death): &(&Totals, _)| format!("Rank {} ({}) {death}.", totals.rank, totals.host);
    let mut sentences: Vec<_> = dead.iter().take(TOP).map(sentence).collect();
    if dead.len() > TOP {
        sentences.push(format!("{} failed later.", plural(dead.len() - TOP, "more rank")));
    }
    let unfinished = trace.ranks.iter().filter(|it| !it.exited && it.death.is_none()).count();
    if unfinished > 0 {
        sentences
            .push(format!("The trace stops before the end of {}.", plural(unfinished, "rank")));
    }
    sentences
}

pub fn render(trace: &Trace, straggler: Option<&Straggler>) -> Markup {
    let (ranks, slow) = (&trace.ranks, straggler.map(|straggler| straggler.rank));
    let hosts = ranks.iter().map(|it| &it.host).filter(|host| !host.is_empty());
    let hosts = hosts.collect::<HashSet<_>>().len();
    let longest = ranks.iter().map(Totals::lifetime_ns).max().unwrap_or(0);
    let of_ranks = |value: fn(&Totals) -> u64| sum(ranks.iter().map(value));
    let of_pairs = |value: fn(&Peer) -> u64| sum(ranks.iter().flat_map(|it| &it.peers).map(value));
    let waiting = percent(of_ranks(|it| it.waiting_ns), of_ranks(Totals::lifetime_ns));
    let figures = [
        (ranks.len().to_string(), format!("ranks on {}", plural(hosts, "host"))),
        (time(longest), "from init to the end".into()),
        (format!("{waiting:.0}%"), "of it spent waiting".into()),
        (HumanCount(of_pairs(|it| it.messages)).to_string(), "messages".into()),
        (bytes(of_pairs(|it| it.bytes)), "of payload".into()),
        (HumanCount(of_pairs(|it| it.retransmits)).to_string(), "packets sent again".into()),
    ];
    let sends = Matrix {
        relation: "sends to",
        hue: "blue",
        value: |it| (it.messages > 0).then_some(it.bytes),
        show: bytes,
    };
    let waits = Matrix {
        relation: "waits for",
        hue: "amber",
        value: |it| (it.waited_ns > 0).then_some(it.waited_ns),
        show: time,
    };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Rankwire: " (trace.program) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Rankwire report" }
                p.quiet { code { (trace.program) } ", started " (trace.started) }
                @for ending in endings(trace) { p.ending { (ending) } }
                p #verdict { (straggler::verdict(trace, straggler)) }
                div.figures { @for (figure, what) in figures { div { b { (figure) } (what) } } }

                h2 { "Computing and waiting" }
                p.legend { span { i.computing {} "computing" } span { i.waiting {} "waiting" } }
                @if ranks.len() <= MAX_OPEN_TABLE {
                    (rank_table(ranks.iter(), longest, slow))
                } @else {
                    (columns(ranks, longest, slow))
                    h3 { "The ranks that compute longest" }
                    (rank_table(busiest(ranks), longest, slow))
                    details {
                        summary { "All " (ranks.len()) " ranks" }
                        (rank_table(ranks.iter(), longest, slow))
                    }
                }

                (regions::render(ranks))

                h2 { "Who talks to whom" }
                div.pair { (sends.render(trace)) (waits.render(trace)) }
                h3 { "The busiest pairs" }
                (pairs(ranks))

                h2 { "Message sizes" }
                (sizes(ranks))

                (footer(ranks))
            }
        }
    }
}

fn busiest(ranks: &[Totals]) -> impl Iterator<Item = &Totals> {
    let mut ranks: Vec<_> = ranks.iter().collect();
    ranks.sort_by_key(|totals| Reverse(totals.computing_ns()));
    ranks.into_iter().take(TOP)
}

fn bar(class: &str, part: u64, whole: u64) -> Markup {
    html! { i class=(class) style=(format!("width:{:.2}%", percent(part, whole))) {} }
}

fn rank_table<'a>(
    ranks: impl Iterator<Item = &'a Totals>,
    longest: u64,
    slow: Option<Rank>,
) -> Markup {
    html! {
        table {
            tr {
                th { "rank" } th.text { "host" } th {} th { "computing" } th { "waiting" }
                th { "mostly for" } th { "sent" }
            }
            @for totals in ranks {
                tr.slow[slow == Some(totals.rank)] {
                    td { (totals.rank) }
                    td.text { (totals.host) }
                    td.bar { div {
                        (bar("computing", totals.computing_ns(), longest))
                        (bar("waiting", totals.waiting_ns, longest))
                    } }
                    td { (time(totals.computing_ns())) }
                    td { (time(totals.waiting_ns)) }
                    td { @if let Some(peer) = totals.most_awaited() { "rank " (peer.rank) } }
                    td { (bytes(sum(totals.peers.iter().map(|peer| peer.bytes)))) }
                }
            }
        }
    }
}

/// One column for each rank, with its computing at the bottom.
fn columns(ranks: &[Totals], longest: u64, slow: Option<Rank>) -> Markup {
    let width = 900.0 / ranks.len() as f64;
    let middle = |rank: Rank| format!("{:.1}", (rank as f64 + 0.5) * width);
    html! {
        svg viewBox="-62 -22 992 244" role="img" aria-label="each rank's computing and waiting" {
            @for totals in ranks {
                @let (computing, whole) = (totals.computing_ns(), totals.lifetime_ns());
                g shape-rendering="crispEdges" {
                    title {
                        "rank " (totals.rank) " (" (totals.host) ") computes for " (time(computing))
                        " and waits for " (time(totals.waiting_ns))
                    }
                    @for (class, nanos) in [("waiting", whole), ("computing", computing)] {
                        @let height = 2.0 * percent(nanos, longest);
                        rect class=(class) x=(format!("{:.2}", totals.rank as f64 * width))
                            y=(format!("{:.1}", 200.0 - height))
                            width=(format!("{:.2}", width + 0.05)) height=(format!("{height:.1}")) {}
                    }
                }
            }
            @for rank in ticks(ranks.len()) {
                text x=(middle(rank)) y="216" text-anchor="middle" { (rank) }
            }
            @for (y, nanos) in [(8, longest), (104, longest / 2), (200, 0)] {
                text x="-6" y=(y) text-anchor="end" { (time(nanos)) }
            }
            @if let Some(rank) = slow {
                text.slow x=(middle(rank)) y="-7" text-anchor="middle" { "rank " (rank) }
            }
        }
    }
}

fn pairs(ranks: &[Totals]) -> Markup {
    let all = ranks.iter().flat_map(|from| from.peers.iter().map(move |to| (from, to)));
    let mut pairs: Vec<_> = all.filter(|(_, to)| to.messages > 0).collect();
    pairs.sort_by_key(|(_, to)| Reverse((to.bytes, to.messages)));
    html! {
        table {
            tr {
                th.text { "from" } th.text { "to" } th { "payload" } th { "messages" }
                th { "packets sent again" }
            }
            @for (from, to) in pairs.into_iter().take(TOP) {
                tr {
                    td.text { "rank " (from.rank) " " span.quiet { (from.host) } }
                    td.text { "rank " (to.rank) " " span.quiet { (ranks[to.rank].host) } }
                    td { (bytes(to.bytes)) }
                    td { (HumanCount(to.messages)) }
                    td { (HumanCount(to.retransmits)) }
                }
            }
        }
    }
}

fn sizes(ranks: &[Totals]) -> Markup {
    let mut sizes = BTreeMap::<u8, [u64; 2]>::new();
    for size in ranks.iter().flat_map(|totals| &totals.sizes) {
        let both = sizes.entry(size.bits).or_default();
        *both = [both[0].saturating_add(size.messages), both[1].saturating_add(size.bytes)];
    }
    let [all_messages, all_bytes] = [0, 1].map(|at| sum(sizes.values().map(|both| both[at])));
    html! {
        table {
            tr { th.text { "length" } th { "messages" } th {} th { "payload" } th {} }
            @for (bits, [messages, payload]) in sizes {
                tr {
                    td.text {
                        @match bits.checked_sub(1).map(|power| 1_u64 << power) {
                            None => "empty",
                            Some(least) => {
                                (bytes(least)) " to under " (bytes(least.saturating_mul(2)))
                            }
                        }
                    }
                    td { (HumanCount(messages)) }
                    td.bar.short { div { (bar("computing", messages, all_messages)) } }
                    td { (bytes(payload)) }
                    td.bar.short { div { (bar("computing", payload, all_bytes)) } }
                }
            }
        }
    }
}

fn footer(ranks: &[Totals]) -> Markup {
    let left_out = sum(ranks.iter().map(|totals| totals.events_left_out));
    let error = ranks.iter().map(|totals| totals.clock_error_ns).max().unwrap_or(0);
    html! {
        footer.quiet {
            "Computing is all the time in which a rank was not waiting. Messages include those "
            "within collectives. For the timeline, open " code { "trace.json" } " in Perfetto."
            @if error > 0 { " Its clocks are within " (time(error)) " of the launcher's." }
            @if left_out > 0 {
                " It leaves out " (HumanCount(left_out)) " events, which this page includes; "
                code { "RANKWIRE_TRACE_EVENTS" } " makes room for more."
            }
        }
    }
}
