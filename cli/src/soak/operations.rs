//! One round of the soak: operations that all ranks draw alike from a seed, with every byte checked.

use std::fmt::Display;
use std::process;

use fastrand::Rng;
use rankwire::op::{BitXor, Custom};
use rankwire::{Communicator, Layout, Plan, Rank, Result, Source, Tag, TagFilter};

const OPERATIONS: usize = 8;
/// Blocks have up to 2^17 words, which is 1 MiB and beyond every eager limit.
const LONGEST: u32 = 17;

pub fn wrong(what: impl Display) -> ! {
    println!("wrong {what}");
    process::exit(1)
}

pub struct Round<'a> {
    ranks: &'a Communicator,
    random: Rng,
    spoil: bool,
}

/// What the ranks have drawn for one operation.
struct Scene<'a> {
    ranks: &'a Communicator,
    name: &'static str,
    own: Rank,
    size: usize,
    root: Rank,
    len: usize,
    salt: u64,
    spoil: bool,
}

type Operation = fn(&Scene<'_>) -> Result<()>;

const MENU: &[(&str, Operation)] = &[
    ("messages", messages),
    ("wildcards", wildcards),
    ("relay", relay),
    ("broadcast", broadcast),
    ("reductions", reductions),
    ("scans", scans),
    ("gathers", gathers),
    ("alltoall", alltoall),
    ("window", window),
    ("grid", grid),
    ("split", split),
];

impl<'a> Round<'a> {
    pub fn new(ranks: &'a Communicator, seed: u64, spoil: bool) -> Self {
        Self { ranks, random: Rng::with_seed(seed), spoil }
    }

    pub fn run(mut self) -> Result<()> {
        // It runs beside everything else.
        let barrier = self.ranks.barrier();
        (0..OPERATIONS).try_for_each(|_| self.operate())?;
        barrier.wait()
    }

    fn operate(&mut self) -> Result<()> {
        let Self { ranks, ref mut random, spoil } = *self;
        let (name, operation) = MENU[random.usize(..MENU.len())];
        let (own, size, scale) = (ranks.rank(), ranks.size(), random.u32(..=LONGEST));
        let (salt, len) = (random.u64(..), random.usize(..=1 << scale));
        operation(&Scene { ranks, name, own, size, root: salt as usize % size, len, salt, spoil })
    }
}

impl Scene<'_> {
    /// Words that depend on the operation, on both numbers and on their position.
    fn words(&self, from: Rank, to: usize, len: usize) -> Vec<u64> {
        let mut random = Rng::with_seed(self.salt ^ ((from as u64) << 32 | to as u64));
        (0..len).map(|_| random.u64(..)).collect()
    }

    /// A rank's one contribution.
    fn block(&self, from: Rank) -> Vec<u64> {
        self.words(from, 0, self.len)
    }

    /// One of several, which together are about as long as a block.
    fn part(&self, from: Rank, to: usize) -> Vec<u64> {
        self.words(from, to, self.len / self.size)
    }

    /// The same with a length of its own, which may be zero.
    fn ragged(&self, from: Rank, to: usize) -> Vec<u64> {
        self.words(from, to, (2 * self.len / self.size) >> ((from * 5 + to * 3) % 11))
    }

    fn each<T>(&self, make: impl FnMut(Rank) -> T) -> Vec<T> {
        (0..self.size).map(make).collect()
    }

    fn combined(&self, ranks: impl Iterator<Item = Rank>, op: fn(u64, u64) -> u64) -> Vec<u64> {
        let combine = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(&a, b)| op(a, b)).collect();
        ranks.map(|rank| self.block(rank)).reduce(combine).unwrap_or_default()
    }

    #[track_caller]
    fn check(&self, got: &[u64], expected: &[u64]) {
        let spoiled = self.spoil.then(|| got.iter().map(|word| word ^ 1).collect::<Vec<_>>());
        let got = spoiled.as_deref().unwrap_or(got);
        if got != expected {
            let at = got.iter().zip(expected).take_while(|(a, b)| a == b).count();
            let (Self { name, own, size, .. }, line) =
                (self, std::panic::Location::caller().line());
            wrong(format_args!(
                "data in {name} (line {line}) at rank {own} of {size}, from word {at}: \
                 {} words came, and {} were due",
                got.len(),
                expected.len()
            ));
        }
    }

    fn tag(&self) -> Tag {
        (self.salt >> 40) as Tag
    }

    fn neighbours(&self) -> (Rank, Rank) {
        ((self.own + self.size - self.root) % self.size, (self.own + self.root) % self.size)
    }
}

/// Three messages to every rank under one tag, which must keep their order.
fn messages(scene: &Scene<'_>) -> Result<()> {
    let (&Scene { ranks, own, size, .. }, tag) = (scene, scene.tag());
    let sends: Vec<_> = (0..3 * size)
        .map(|slot| match slot % 5 {
            0 => ranks.send_sync(slot % size, tag, scene.ragged(own, slot)),
            _ => ranks.send(slot % size, tag, scene.ragged(own, slot)),
        })
        .collect();
    let expected = (0..3 * size).map(|at| (at % size, at / size * size + own));
    let receives: Vec<_> =
        expected.map(|(from, slot)| (ranks.recv(from, tag), scene.ragged(from, slot))).collect();
    for (receive, expected) in receives {
        scene.check(&receive.wait()?.data, &expected);
    }
    sends.into_iter().try_for_each(|send| send.wait().map(drop))
}

/// Receives from any rank, probes, and requests that are dropped.
fn wildcards(scene: &Scene<'_>) -> Result<()> {
    let &Scene { own, size, .. } = scene;
    let ranks = scene.ranks.duplicate().wait()?;
    (0..size).for_each(|to| drop(ranks.send(to, own as Tag, scene.ragged(own, to))));
    drop(ranks.recv::<u64>(Source::Any, TagFilter::Any));
    let mut seen = Vec::new();
    for _ in 0..size {
        let from = ranks.probe(Source::Any, TagFilter::Any).wait()?.source;
        let message = ranks.recv(Source::Any, from as Tag).wait()?;
        scene.check(&message.data, &scene.ragged(message.status.source, own));
        seen.push(from as u64);
    }
    seen.sort_unstable();
    scene.check(&seen, &scene.each(|rank| rank as u64));
    Ok(())
}

/// A block goes round the ranks, so that most wait for a death only through others.
fn relay(scene: &Scene<'_>) -> Result<()> {
    let (&Scene { ranks, own, size, root, len, .. }, tag) = (scene, scene.tag());
    let (previous, next) = ((own + size - 1) % size, (own + 1) % size);
    let mut block = vec![0; len];
    if own == root {
        ranks.send_recv_slice(next, tag, &scene.block(root), previous, tag, &mut block)?;
    } else {
        ranks.recv_slice(previous, tag, &mut block)?;
        ranks.send_slice(next, tag, &block)?;
    }
    scene.check(&block, &scene.block(root));
    Ok(())
}

fn broadcast(scene: &Scene<'_>) -> Result<()> {
    let &Scene { ranks, own, root, .. } = scene;
    let plain = ranks.broadcast(root, scene.block(own));
    let value = ranks.broadcast_value(root, Some(&scene.part(own, 1)));
    scene.check(&value.wait()?, &scene.part(root, 1));
    scene.check(&plain.wait()?, &scene.block(root));
    Ok(())
}

fn reductions(scene: &Scene<'_>) -> Result<()> {
    let &Scene { ranks, own, size, root, len, .. } = scene;
    let (all, share) = (scene.combined(0..size, |a, b| a ^ b), len / size);
    let planned = Plan::allreduce(ranks, BitXor).start_in_place(scene.block(own));
    let rooted = ranks.reduce(root, scene.block(own), BitXor);
    let spread = ranks.reduce_scatter(scene.words(own, 0, share * size), vec![0; share], BitXor);
    scene.check(&spread.wait()?.1, &all[own * share..][..share]);
    scene.check(&rooted.wait()?, &if own == root { all.clone() } else { scene.block(own) });
    scene.check(&planned.wait()?, &all);
    Ok(())
}

/// Composes two maps `x -> a * x + b` of 32 bits, which does not commute.
fn compose(f: u64, g: u64) -> u64 {
    let scale = (g >> 32) as u32 | 1;
    let factor = scale.wrapping_mul((f >> 32) as u32 | 1);
    u64::from(factor) << 32 | u64::from(scale.wrapping_mul(f as u32).wrapping_add(g as u32))
}

fn scans(scene: &Scene<'_>) -> Result<()> {
    let &Scene { ranks, own, .. } = scene;
    let inclusive = ranks.scan(scene.block(own), Custom::new(compose));
    let exclusive = ranks.exclusive_scan(scene.block(own), BitXor);
    scene.check(&inclusive.wait()?, &scene.combined(0..=own, compose));
    // A block cancels itself, which gives rank 0 its zeros.
    let before = (0..=own).chain([own]);
    scene.check(&exclusive.wait()?, &scene.combined(before, |a, b| a ^ b));
    Ok(())
}

fn gathers(scene: &Scene<'_>) -> Result<()> {
    let &Scene { ranks, own, root, .. } = scene;
    let (all, part) = (scene.each(|rank| scene.part(rank, 0)).concat(), scene.part(own, 0));
    let gathered = ranks.gather(root, part.clone(), vec![0; all.len()]);
    let scattered = ranks.scatter(root, all.clone(), vec![0; part.len()]);
    let everywhere = ranks.allgather(part.clone(), vec![0; all.len()]);
    let ragged = ranks.allgatherv_alloc(scene.ragged(own, 0));
    scene.check(&gathered.wait()?.1, &if own == root { all.clone() } else { vec![0; all.len()] });
    scene.check(&scattered.wait()?.1, &part);
    scene.check(&everywhere.wait()?.1, &all);
    scene.check(&ragged.wait()?.1.concat(), &scene.each(|rank| scene.ragged(rank, 0)).concat());
    Ok(())
}

fn alltoall(scene: &Scene<'_>) -> Result<()> {
    let &Scene { ranks, own, .. } = scene;
    let (input, blocks) =
        (scene.each(|to| scene.part(own, to)).concat(), scene.each(|to| scene.ragged(own, to)));
    let even = ranks.alltoall(input.clone(), input);
    let ragged =
        ranks.alltoallv_alloc(blocks.concat(), &Layout::from_counts(blocks.iter().map(Vec::len)));
    scene.check(&even.wait()?.1, &scene.each(|from| scene.part(from, own)).concat());
    scene.check(&ragged.wait()?.1.concat(), &scene.each(|from| scene.ragged(from, own)).concat());
    Ok(())
}

/// Each part is a counter and a block. A rank reads its neighbour's block, and replaces it.
fn window(scene: &Scene<'_>) -> Result<()> {
    let (&Scene { ranks, own, size, len, .. }, (previous, next)) = (scene, scene.neighbours());
    let window = ranks.window([vec![0], scene.block(own)].concat()).wait()?;
    let counts = scene.each(|owner| window.fetch_add(owner, 0, 1));
    scene.check(&window.get(next, 1, vec![0; len]).wait()?, &scene.block(next));
    window.put(next, 1, scene.words(own, 1, len)).wait()?;
    window.flush_all().wait()?;
    counts.into_iter().try_for_each(|count| count.wait().map(drop))?;
    let expected = [vec![size as u64], scene.words(previous, 1, len)].concat();
    scene.check(&window.close().wait()?, &expected);
    Ok(())
}

fn grid(scene: &Scene<'_>) -> Result<()> {
    let grid = scene.ranks.grid(&[0, 0], &[true, false]).wait()?;
    let neighbours = grid.neighbours([[1, 0], [0, 1]]);
    let blocks = [0, 1].map(|axis| scene.ragged(scene.own, axis));
    let layout = Layout::from_counts(blocks.iter().map(Vec::len));
    let (_, came) =
        grid.communicator().exchange_alloc(&neighbours, blocks.concat(), &layout).wait()?;
    for (axis, source) in neighbours.sources().iter().enumerate() {
        scene.check(&came[axis], &source.map(|from| scene.ragged(from, axis)).unwrap_or_default());
    }
    Ok(())
}

/// Each half runs an operation of its own, and agrees on it.
fn split(scene: &Scene<'_>) -> Result<()> {
    let colour = (scene.salt >> (scene.own % 64)) & 1;
    let half = scene.ranks.split(Some(colour), -(scene.own as i64)).wait()?;
    half.map_or(Ok(()), |half| {
        Round::new(&half, scene.salt ^ colour, scene.spoil).operate()?;
        half.agree().wait().map(drop)
    })
}
