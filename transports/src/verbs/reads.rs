//! Reading exposed messages. The receiver's memory is pinned once for a whole message, and each
//! piece is shared among the open paths by their speeds.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use rankwire_runtime::Rank;
use rankwire_runtime::transport::{RemoteKey, Sink};

use super::address::{Key, Note, decode};
use super::device::Use;
use super::exposures::MOST_EXPOSURES;
use super::path::{Path, Stage};
use super::pins::{Extent, HOME, Pin, WORTH_REGISTERING, extent};
use super::port::MOST_PORTS;
use super::state::State;
use super::task::Task;
use super::{BULK, Verbs};

/// A part is whole packets at every MTU.
const GRAIN: usize = 4096;

/// A piece that waits for its pin or for its keys.
struct Piece {
    key: Key,
    offset: u64,
    sink: Sink,
    pin: Option<Arc<Pin>>,
}

#[derive(Default)]
pub(super) struct Reads {
    waiting: VecDeque<Piece>,
    /// The pins of the messages that have more pieces to come.
    pins: HashMap<Extent, Option<Arc<Pin>>>,
    /// The latest for each of the peer's numbers.
    notes: HashMap<u16, Note>,
    /// The path that takes the next piece's first part, so that short pieces use them all too.
    turn: usize,
}

impl Reads {
    pub fn take_note(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (note, _) = decode::<Note>(bytes)?;
        if usize::from(note.number) >= MOST_EXPOSURES || note.keys.len() > MOST_PORTS {
            return Err(io::Error::other("it sent keys for more than it can expose"));
        }
        self.notes.insert(note.number, note);
        Ok(())
    }

    pub fn abandon(&mut self) -> impl Iterator<Item = Sink> {
        self.pins.clear();
        self.waiting.drain(..).map(|piece| piece.sink)
    }

    /// The owner's keys by port, if they are known.
    fn keys(&self, key: Key) -> Option<[Option<u32>; MOST_PORTS]> {
        let own = [Some(key.word)];
        let note = self.notes.get(&key.number).filter(|note| note.serial == key.word);
        let known = if key.has_note { &note?.keys[..] } else { &own };
        Some(std::array::from_fn(|port| *known.get(port)?))
    }
}

impl Verbs {
    pub(super) fn queue_read(&mut self, peer: Rank, key: RemoteKey, offset: u64, mut sink: Sink) {
        let (key, own) = (Key::of(key), extent(&raw mut *sink));
        let whole = sink.message().map_or(own, extent);
        let ports = if key.has_note { self.ports_for(peer, whole.1) } else { HOME };
        let known = self.link(peer).reads.pins.remove(&whole).filter(|_| offset > 0);
        let pin_for = |bytes: Extent| {
            (bytes.1 >= WORTH_REGISTERING).then(|| self.pins.message(bytes, Use::Sink, ports))?
        };
        let of_whole = known.unwrap_or_else(|| pin_for(whole));
        // A piece may fit in locked memory where its message doesn't.
        let pin = of_whole.clone().or_else(|| (own != whole).then(|| pin_for(own))?);
        let reads = &mut self.link(peer).reads;
        if own.0 + own.1 < whole.0 + whole.1 {
            reads.pins.insert(whole, of_whole);
        }
        reads.waiting.push_back(Piece { key, offset, sink, pin });
        self.make_due(peer);
    }

    /// Starts the pieces that have both their pin and their keys.
    pub(super) fn start_reads(&mut self, peer: Rank) {
        let link = self.link(peer);
        let count = if matches!(link.state, State::Open) { link.reads.waiting.len() } else { 0 };
        for _ in 0..count {
            let Some(link) = &mut self.links[peer] else { return };
            let Some(piece) = link.reads.waiting.pop_front() else { return };
            let is_pinning = piece.pin.as_ref().is_some_and(|pin| !pin.is_settled());
            if is_pinning && !self.await_pins.contains(&peer) {
                self.await_pins.push(peer);
            }
            let Some(keys) = link.reads.keys(piece.key).filter(|_| !is_pinning) else {
                link.reads.waiting.push_back(piece);
                continue;
            };
            let Piece { key, offset, sink, pin } = piece;
            let at = key.at(offset, keys[0].unwrap_or(0));
            match (keys[0], pin.filter(|pin| pin.on(0).is_some())) {
                (None, _) => link.relay.queue(Task::Fetch(at, sink, None), Some(key.number)),
                (_, Some(pin)) if keys[1..].iter().any(Option::is_some) => {
                    link.reads.turn += 1;
                    let piece = (key, offset, sink, pin);
                    self.striped_tasks += stripe(&mut link.paths, link.reads.turn, &keys, piece);
                }
                (_, pin) => link.paths[0].lanes[BULK].queue(Task::Fetch(at, sink, pin)),
            }
        }
    }
}

/// Queues a part on each path that both ends have keys for. Returns how many are not on the first.
fn stripe(
    paths: &mut [Path],
    turn: usize,
    keys: &[Option<u32>],
    (key, offset, mut sink, pin): (Key, u64, Sink, Arc<Pin>),
) -> usize {
    let usable = |(index, path): (usize, &Path)| {
        let is_open = matches!(path.stage, Stage::Open) && pin.on(path.ours).is_some();
        Some((index, keys[path.theirs].filter(|_| is_open)?, usize::from(path.speed)))
    };
    let mut usable: Vec<_> = paths.iter().enumerate().filter_map(usable).collect();
    let first = turn % usable.len();
    usable.rotate_left(first);
    let mut speed_left: usize = usable.iter().map(|&(.., speed)| speed).sum();
    let ((address, total), mut done, mut striped) = (extent(&raw mut *sink), 0, 0);
    let sink = Arc::new(Mutex::new(sink));
    for (index, remote_key, speed) in usable {
        let left = total - done;
        let len = (left * speed).div_ceil(speed_left).next_multiple_of(GRAIN).min(left);
        if len > 0 {
            let at = key.at(offset + done as u64, remote_key);
            let lane = if index == 0 { BULK } else { 0 };
            let part = Task::Part(at, (address + done, len), sink.clone(), pin.clone());
            paths[index].lanes[lane].queue(part);
            striped += usize::from(index > 0);
        }
        (done, speed_left) = (done + len, speed_left - speed);
    }
    striped
}
