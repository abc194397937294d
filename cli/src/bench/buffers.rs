//! Messages with gaps, and reductions of half floats.

use std::mem::take;
use std::time::Instant;

use rankwire::op::{Reduce, Sum};
use rankwire::{Element, Strided, bf16};

use super::Result;
use super::comm::{Comm, DATA, finish};
use super::measure::{Plan, Samples};
use super::report::Record;

/// A row's length and its stride, in words.
pub const COLUMN: (usize, usize) = (1, 8);
pub const FACE: (usize, usize) = (16, 32);

/// Half a round trip as a view, and packed by hand. Rank 1 adds one to the last word and sends it all back.
pub async fn strided(comm: &Comm, plan: &Plan, (width, stride): (usize, usize)) -> Result<Record> {
    let (rows, peer) = (plan.words().div_ceil(width), 1 - comm.rank);
    let (axes, last) = ([(rows, stride), (width, 1)], (rows - 1) * stride + width - 1);
    let mut figures = Vec::new();
    for is_by_hand in [false, true] {
        let mut array =
            Vec::from_iter((0..rows * stride).map(|index| (index * (1 - comm.rank)) as u64));
        let (mut packed, mut rounds) = (vec![0; rows * width], 0);
        let samples = plan.measure(comm, async |_| {
            let start = Instant::now();
            for sends in [comm.rank == 0, comm.rank == 1] {
                array[last] += u64::from(sends && comm.rank == 1);
                let view = |array: &mut Vec<u64>| Strided::new(take(array), 0, &axes);
                match (sends, is_by_hand) {
                    (true, false) => {
                        array = finish!(comm, comm.world.send(peer, DATA, view(&mut array)))?
                            .into_inner()
                    }
                    (false, false) => {
                        array = finish!(comm, comm.world.recv_into(peer, DATA, view(&mut array)))?
                            .data
                            .into_inner()
                    }
                    (true, true) => {
                        copy_rows((&array, stride), (&mut packed, width), width);
                        comm.send(peer, DATA, &mut packed).await?;
                    }
                    (false, true) => {
                        comm.recv(peer, DATA, &mut packed).await?;
                        copy_rows((&packed, width), (&mut array, stride), width);
                    }
                }
            }
            rounds += 1;
            Ok(if comm.rank == 0 { start.elapsed().as_secs_f64() / 2.0 } else { 0.0 })
        });
        figures.push(samples.await?);
        array[last] -= rounds;
        let expected =
            |index: usize| if comm.rank == 0 || index % stride < width { index as u64 } else { 0 };
        if !array.into_iter().eq((0..rows * stride).map(expected)) {
            return Err("a strided message arrived wrong".into());
        }
    }
    Ok(Record::of(&figures[0]).with("by_hand_us", figures[1].quantile(0.5) * 1e6))
}

fn copy_rows(
    (from, from_stride): (&[u64], usize),
    (into, into_stride): (&mut [u64], usize),
    width: usize,
) {
    let rows = into.chunks_exact_mut(into_stride).zip(from.chunks_exact(from_stride));
    match width {
        1 => rows.for_each(|(into, from)| into[0] = from[0]),
        _ => rows.for_each(|(into, from)| into[..width].copy_from_slice(&from[..width])),
    }
}

/// An allreduce of `bf16`, and one of as many `f32`.
pub async fn gradients(comm: &Comm, plan: &Plan) -> Result<Record> {
    let (narrow, wide) =
        (sum(comm, plan, bf16::from_f32).await?, sum(comm, plan, |value| value).await?);
    Ok(Record::of(&narrow).with("f32_us", wide.quantile(0.5) * 1e6))
}

async fn sum<T: Element + PartialEq>(
    comm: &Comm,
    plan: &Plan,
    convert: fn(f32) -> T,
) -> Result<Samples>
where
    Sum: Reduce<T>,
{
    plan.measure(comm, async |round| {
        let terms = |copies: usize| {
            (0..plan.size / 2).map(move |index| convert(((index + round) % 7 * copies) as f32))
        };
        let own = Vec::from_iter(terms(1));
        comm.barrier().await?;
        let start = Instant::now();
        let sums = finish!(comm, comm.world.allreduce(own, Sum))?;
        let seconds = start.elapsed().as_secs_f64();
        comm.barrier().await?;
        sums.into_iter().eq(terms(comm.ranks)).then_some(seconds).ok_or("a sum is wrong".into())
    })
    .await
}
