//! Puts, gets and accumulations.
//!
//! A target datatype becomes one access for each of its runs of bytes. An accumulation reads,
//! combines and writes back under the target's lock, so it takes any predefined operation and has
//! ended when its call returns. So have the calls that return a request.

use std::ops::Range;

use rankwire::{Rank, Request};

use super::locks::{Lock, Mode, serve_others};
use super::{Win, get};
use crate::op::{name_of, predefined};
use crate::prelude::*;

/// A put up to this long is copied as it starts, and so needs no request.
const SMALL_PUT: usize = 4 << 10;

type Buffer<N> = (Address, N, MPI_Datatype);
/// A rank, a displacement, a count and a datatype.
type Remote<N> = (c_int, MPI_Aint, N, MPI_Datatype);

/// Bytes in a window that may be accessed now.
struct Target {
    win: Ref<Win>,
    rank: Rank,
    runs: Vec<Range<usize>>,
    len: usize,
}

impl Target {
    /// Nothing for `MPI_PROC_NULL`.
    fn find<N: Integer>(
        win: MPI_Win,
        (rank, displacement, count, datatype): Remote<N>,
    ) -> Result<Option<Self>> {
        let (win, count, datatype) = (get(win)?, length(count)?, datatype::get(datatype)?);
        let Some(rank) = win.target(rank)? else { return Ok(None) };
        win.epochs().check_open(rank)?;
        if displacement < 0 {
            fail!(MPI_ERR_DISP, "the displacement is {displacement}");
        }
        let (mut runs, len) = (Vec::new(), count.saturating_mul(datatype.size()));
        if len > 0 {
            let base = displacement as i128 * win.units[rank] as i128;
            let (bounds, last) =
                (datatype.true_bounds(), (count - 1) as i128 * datatype.extent() as i128);
            let span =
                base + bounds.start as i128 + last.min(0)..base + bounds.end as i128 + last.max(0);
            let size = win.bytes.len(rank);
            if span.start < 0 || span.end > size as i128 {
                fail!(
                    MPI_ERR_RMA_RANGE,
                    "bytes {span:?} lie outside the {size} of rank {rank}'s window"
                );
            }
            datatype.for_each_run(count, |offset, len| {
                let start = (base + offset as i128) as usize;
                match runs.last_mut() {
                    Some(Range { end, .. }) if *end == start => *end += len,
                    _ => runs.push(start..start + len),
                }
            });
        }
        Ok(Some(Self { win, rank, runs, len }))
    }

    /// Keeps only the first `len` bytes, for a source that is shorter.
    fn shorten(&mut self, len: usize) -> Result {
        check_fit(len, self.len)?;
        let mut left = len;
        self.runs.retain_mut(|run| {
            run.end = run.end.min(run.start + left);
            left -= run.len();
            run.start < run.end
        });
        self.len = len;
        Ok(())
    }

    /// Returns when the bytes are free, which may be before they have arrived.
    fn write(&self, mut bytes: &[u8]) -> Result {
        for run in &self.runs {
            let piece;
            (piece, bytes) = bytes.split_at(run.len());
            self.win.bytes.put_slice(self.rank, run.start, piece)?;
        }
        Ok(())
    }

    fn start_reading(&self) -> Vec<Request<Vec<u8>>> {
        let start = |run: &Range<_>| self.win.bytes.get(self.rank, run.start, vec![0; run.len()]);
        self.runs.iter().map(start).collect()
    }

    /// Replaces the bytes with what `change` makes of them, if anything, as one atomic step.
    fn update(&self, change: impl FnOnce(&[u8]) -> Result<Option<Vec<u8>>>) -> Result {
        let Win { locks, bytes, wire, .. } = &*self.win;
        locks.acquire(self.rank, Lock::Accumulation, Mode::Exclusive)?;
        let old = self.start_reading().into_iter().map(|piece| Ok(piece.wait()?));
        let updated = old.collect::<Result<Vec<_>>>().and_then(|old| {
            let Some(new) = change(&old.concat())? else { return Ok(()) };
            self.write(&new)?;
            Ok(bytes.flush(self.rank).wait()?)
        });
        locks.release(self.rank, Lock::Accumulation, Mode::Exclusive)?;
        serve_others(wire).and(updated)
    }

    fn defer(&self, access: Operation) {
        self.win.epochs().under_way.entry(self.rank).or_default().push(access);
    }
}

fn check_fit(len: usize, room: usize) -> Result {
    if len > room {
        fail!(MPI_ERR_TRUNCATE, "the access moves {len} bytes into room for {room}");
    }
    Ok(())
}

fn view<N: Integer>((address, count, datatype): Buffer<N>) -> Result<View> {
    View::new(address, count, datatype)
}

fn put<N: Integer>(from: Buffer<N>, to: Remote<N>, win: MPI_Win, may_defer: bool) -> Result {
    let (from, Some(mut target)) = (view(from)?, Target::find(win, to)?) else { return Ok(()) };
    target.shorten(from.len())?;
    match &target.runs[..] {
        [run] if may_defer && run.len() > SMALL_PUT => {
            let started = target.win.bytes.put(target.rank, run.start, from.lend()?);
            target.defer(Operation::new(started, |_| Ok(())));
            Ok(())
        }
        _ => target.write(&from.bytes()),
    }
}

fn fetch<N: Integer>(into: Buffer<N>, from: Remote<N>, win: MPI_Win, may_defer: bool) -> Result {
    let (into, Some(target)) = (view(into)?, Target::find(win, from)?) else { return Ok(()) };
    check_fit(target.len, into.len())?;
    let access = match &target.runs[..] {
        [run] if run.len() == into.len() => {
            let started = target.win.bytes.get(target.rank, run.start, into.room()?);
            Operation::new(started, move |bytes| {
                into.settle(&bytes);
                Ok(())
            })
        }
        _ => {
            let pieces = target.start_reading();
            Operation::future(async move {
                let mut bytes = Vec::new();
                for piece in pieces {
                    bytes.extend(piece.await?);
                }
                into.unpack(&bytes);
                Ok(())
            })
        }
    };
    if !may_defer {
        return access.wait();
    }
    target.defer(access);
    Ok(())
}

fn accumulate<N: Integer>(
    from: Buffer<N>,
    old: Option<Buffer<N>>,
    to: Remote<N>,
    op: MPI_Op,
    win: MPI_Win,
) -> Result {
    name_of(op)?;
    // With no operands there is nothing that the operation or the types could fail to suit.
    let from = (op != MPI_NO_OP).then(|| view(from)).transpose()?.filter(|from| from.len() > 0);
    let (old, Some(target)) = (old.map(view).transpose()?, Target::find(win, to)?) else {
        return Ok(());
    };
    if from.is_none() && (old.is_none() || target.len == 0) {
        return Ok(());
    }
    let combine =
        (from.is_some() && op != MPI_REPLACE).then(|| predefined(op, to.3)).transpose()?;
    if let Some(from) = &from {
        check_fit(from.len(), target.len)?;
        if from.datatype().basic() != datatype::get(to.3)?.basic() {
            fail!(MPI_ERR_TYPE, "the origin and the target hold different predefined types");
        }
    }
    old.as_ref().map_or(Ok(()), |old| check_fit(target.len, old.len()))?;
    target.update(|before| {
        let new = from.map(|from| {
            let mut new = from.bytes().into_owned();
            let (changed, kept) = before.split_at(new.len());
            if let Some(op) = combine {
                op.apply(changed, &mut new)?;
            }
            new.extend_from_slice(kept);
            Ok(new)
        });
        old.inspect(|old| old.unpack(before));
        new.transpose()
    })
}

fn finished(request: Ptr<MPI_Request>) -> Result {
    request.set(request::start(&communicator::get(MPI_COMM_SELF)?, Operation::done())?)
}

export!(
    #[large]
    fn MPI_Put(
        from: Address,
        from_count: Count,
        from_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        win: MPI_Win,
    ) -> Result {
        put((from, from_count, from_type), (rank, at, count, datatype), win, true)
    }

    #[large]
    fn MPI_Rput(
        from: Address,
        from_count: Count,
        from_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        win: MPI_Win,
        request: Ptr<MPI_Request>,
    ) -> Result {
        put((from, from_count, from_type), (rank, at, count, datatype), win, false)?;
        finished(request)
    }

    #[large]
    fn MPI_Get(
        into: Address,
        into_count: Count,
        into_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        win: MPI_Win,
    ) -> Result {
        fetch((into, into_count, into_type), (rank, at, count, datatype), win, true)
    }

    #[large]
    fn MPI_Rget(
        into: Address,
        into_count: Count,
        into_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        win: MPI_Win,
        request: Ptr<MPI_Request>,
    ) -> Result {
        fetch((into, into_count, into_type), (rank, at, count, datatype), win, false)?;
        finished(request)
    }

    #[large]
    fn MPI_Accumulate(
        from: Address,
        from_count: Count,
        from_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        win: MPI_Win,
    ) -> Result {
        accumulate((from, from_count, from_type), None, (rank, at, count, datatype), op, win)
    }

    #[large]
    fn MPI_Raccumulate(
        from: Address,
        from_count: Count,
        from_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        win: MPI_Win,
        request: Ptr<MPI_Request>,
    ) -> Result {
        accumulate((from, from_count, from_type), None, (rank, at, count, datatype), op, win)?;
        finished(request)
    }

    #[large]
    fn MPI_Get_accumulate(
        from: Address,
        from_count: Count,
        from_type: MPI_Datatype,
        old: Address,
        old_count: Count,
        old_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        win: MPI_Win,
    ) -> Result {
        accumulate(
            (from, from_count, from_type),
            Some((old, old_count, old_type)),
            (rank, at, count, datatype),
            op,
            win,
        )
    }

    #[large]
    fn MPI_Rget_accumulate(
        from: Address,
        from_count: Count,
        from_type: MPI_Datatype,
        old: Address,
        old_count: Count,
        old_type: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        count: Count,
        datatype: MPI_Datatype,
        op: MPI_Op,
        win: MPI_Win,
        request: Ptr<MPI_Request>,
    ) -> Result {
        accumulate(
            (from, from_count, from_type),
            Some((old, old_count, old_type)),
            (rank, at, count, datatype),
            op,
            win,
        )?;
        finished(request)
    }

    fn MPI_Fetch_and_op(
        from: Address,
        old: Address,
        datatype: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        op: MPI_Op,
        win: MPI_Win,
    ) -> Result {
        accumulate((from, 1, datatype), Some((old, 1, datatype)), (rank, at, 1, datatype), op, win)
    }

    fn MPI_Compare_and_swap(
        new: Address,
        expected: Address,
        old: Address,
        datatype: MPI_Datatype,
        rank: c_int,
        at: MPI_Aint,
        win: MPI_Win,
    ) -> Result {
        let Some(target) = Target::find(win, (rank, at, 1, datatype))? else { return Ok(()) };
        let one = |address| view((address, 1, datatype));
        let (new, expected, old) = (one(new)?, one(expected)?, one(old)?);
        target.update(|before| {
            let after = (*expected.bytes() == *before).then(|| new.bytes().into_owned());
            old.unpack(before);
            Ok(after)
        })
    }
);
