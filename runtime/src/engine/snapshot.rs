//! Describes what this rank waits for, in a bounded number of lines.

use std::time::Instant;

use super::Protocol;
use crate::base::{Rank, Tag};
use crate::recovery::{Activity, RankSet, Series, Snapshot, Wait};
use crate::request::Owner;
use crate::wire::Label;

/// Lines of each sort. A wait takes up to 700 bytes in the largest job, and a control frame 8 KiB.
const COLLECTIVES: usize = 3;
const MESSAGES: usize = 5;

/// What operations on one line have in common.
#[derive(Clone, Copy, PartialEq)]
struct Sort {
    noun: &'static str,
    context: u64,
    tag: Option<Tag>,
    any_source: bool,
}

#[derive(Default)]
struct Line {
    count: usize,
    peers: RankSet,
}

impl Line {
    fn add(&mut self, peers: impl IntoIterator<Item = Rank>) {
        self.count += 1;
        self.peers.extend(peers);
    }
}

fn place(context: u64) -> String {
    if context == 0 { String::new() } else { format!(" in communicator {context}") }
}

fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
}

/// The entry for `key`, unless it is new and there are too many.
fn entry<K: PartialEq, V: Default>(lines: &mut Vec<(K, V)>, key: K) -> Option<&mut V> {
    let at = lines.iter().position(|(known, _)| *known == key).unwrap_or(lines.len());
    if at == lines.len() && at < MESSAGES {
        lines.push((key, V::default()));
    }
    lines.get_mut(at).map(|(_, value)| value)
}

impl Protocol {
    pub fn activity(&self, now: Instant) -> Activity {
        let lanes = self
            .port
            .links
            .open()
            .flat_map(|(_, link)| [link.counters.priority, link.counters.bulk]);
        Activity {
            messages: lanes.map(|lane| lane.messages_sent + lane.messages_received).sum(),
            waited: self.port.observer.waited(now),
            is_fetching: self.port.fetches().next().is_some(),
            awaits_pongs: !self.are_pings_answered(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let (mut waits, mut rest) = (self.pending_calls(), Line::default());
        for wait in waits.split_off(COLLECTIVES.min(waits.len())) {
            rest.add(wait.on.iter());
        }
        let mut lines = Vec::new();
        self.each_pending_message(|sort, peer| {
            entry(&mut lines, sort).unwrap_or(&mut rest).add(peer)
        });
        waits.extend(lines.into_iter().map(|(sort, Line { count, peers })| {
            let source = if sort.any_source { " from any rank" } else { "" };
            let tag = sort.tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
            let (what, place) = (counted(count, sort.noun), place(sort.context));
            Wait { what: format!("{what}{source} with {tag}{place}"), on: peers, call: None }
        }));

        let mut add = |what, on| waits.push(Wait { what, on, call: None });
        if let Some(users) = self.remote.closing_awaits() {
            add("the closing of a window".into(), users.collect());
        }
        if !self.remote.is_idle() {
            add("accesses to windows".into(), RankSet::default());
        }
        if rest.count > 0 {
            add(counted(rest.count, "other operation"), rest.peers);
        }
        Snapshot { waits, unmatched: self.unmatched_messages() }
    }

    /// Collectives, agreements and shrinks, the earliest of each communicator first.
    fn pending_calls(&self) -> Vec<Wait> {
        let steps = self.port.outbound().iter().filter_map(|(_, outbound)| match outbound.owner {
            Owner::Step(step) => Some((step, outbound.peer)),
            _ => None,
        });
        let mut waits = self.collectives.waits(steps);
        waits.extend(self.agreements.pending.iter().map(|(&call, pending)| {
            let what = if call.series == Series::Shrink { "shrink" } else { "agree" };
            let others = pending.group.peers().iter().copied();
            let on = others
                .filter(|&peer| peer != self.port.rank && self.port.membership.is_active(peer));
            Wait { what: what.into(), on: on.collect(), call: Some(call) }
        }));
        waits.sort_by_key(|wait| wait.call.map(|call| (call.sequence, call)));
        for wait in &mut waits {
            wait.what.extend(wait.call.map(|call| place(call.context)));
        }
        waits
    }

    fn each_pending_message(&self, mut visit: impl FnMut(Sort, Option<Rank>)) {
        let receives = self.queues.receives().map(|(pattern, _)| ("receive", pattern));
        for (noun, pattern) in receives.chain(self.queues.probes().map(|probe| ("probe", probe.0)))
        {
            let (context, tag, peer) = (pattern.context(), pattern.tag(), pattern.peer());
            visit(Sort { noun, context, tag, any_source: peer.is_none() }, peer);
        }
        for (_, outbound) in self.port.outbound() {
            if let Some((context, tag)) = outbound.address {
                let sort = Sort { noun: "send", context, tag: Some(tag), any_source: false };
                visit(sort, Some(outbound.peer));
            }
        }
        for (peer, owner) in self.port.fetches() {
            if let Owner::Receive(_) = owner {
                let sort = Sort { noun: "arrival", context: 0, tag: None, any_source: false };
                visit(sort, Some(peer));
            }
        }
    }

    fn unmatched_messages(&self) -> Vec<String> {
        let (mut lines, mut rest) = (Vec::<(_, (usize, u64))>::new(), (0, 0));
        for arrival in self.queues.unexpected() {
            let Label::Tagged { tag, .. } = arrival.envelope.label else { continue };
            let key = (arrival.peer, tag, arrival.envelope.context);
            let (count, bytes) = entry(&mut lines, key).unwrap_or(&mut rest);
            (*count, *bytes) = (*count + 1, bytes.saturating_add(arrival.envelope.len));
        }
        let described = lines.into_iter().map(|((peer, tag, context), (count, bytes))| {
            let (messages, place) = (counted(count, "message"), place(context));
            format!("{messages} from rank {peer} with tag {tag}{place} ({bytes} bytes)")
        });
        described.chain((rest.0 > 0).then(|| counted(rest.0, "other message"))).collect()
    }
}
