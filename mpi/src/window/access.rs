//! Puts, gets and accumulations. Each is one operation of the runtime, or is done in place where the
//! ranks share the window's memory. The calls that return a request have ended when they return.

use rankwire::__scattered::{Alteration, Run};
use rankwire::{Foreign, Rank, Request};

use super::direct::Direct;
use super::{Win, exotic, get, quick};
use crate::op::{name_of, predefined};
use crate::prelude::*;
use crate::view;

type Buffer<N> = (Address, N, MPI_Datatype);
/// A rank, a displacement, a count and a datatype.
type Remote<N> = (c_int, MPI_Aint, N, MPI_Datatype);

/// Bytes in a window that may be accessed now.
struct Target {
    win: Ref<Win>,
    rank: Rank,
    offset: usize,
    run: Run,
    datatype: Ref<Datatype>,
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
        let base = displacement as i128 * win.units[rank] as i128;
        let Some(len) = count.checked_mul(datatype.size()) else {
            fail!(MPI_ERR_COUNT, "{count} elements are too many bytes")
        };
        if len > 0 {
            let (span, size) = (datatype.span(count), win.bytes.len(rank));
            let span = base + span.start..base + span.end;
            if span.start < 0 || span.end > size as i128 {
                fail!(
                    MPI_ERR_RMA_RANGE,
                    "bytes {span:?} lie outside the {size} of rank {rank}'s window"
                );
            }
        }
        Ok(Some(Self { offset: base as usize, run: datatype.run(count), win, rank, datatype, len }))
    }

    fn direct(&self) -> Option<Direct<'_>> {
        self.win
            .shared
            .as_ref()
            .map(|bases| Direct::new(bases[self.rank].wrapping_add(self.offset), &self.run))
    }

    /// Changes as many bytes as the operand has, and leaves all the old ones in `old`.
    fn start(
        &self,
        how: Alteration<'_>,
        operand: Foreign<u8>,
        old: Option<View>,
        may_defer: bool,
    ) -> Result {
        let room = match &old {
            Some(old) if old.len() == self.len => old.room::<u8>()?,
            Some(_) => vec![0; self.len].into(),
            None => Vec::new().into(),
        };
        let started =
            self.win.bytes.update((self.rank, self.offset, &self.run), how, operand, room);
        self.finish(started, move |bytes| old.map_or(Ok(()), |old| old.settle(&bytes)), may_defer)
    }

    fn finish(
        &self,
        mut request: Request<Foreign<u8>>,
        settle: impl FnOnce(Foreign<u8>) -> Result + Send + 'static,
        may_defer: bool,
    ) -> Result {
        self.win.note_request();
        match request.check() {
            Some(ended) => settle(ended?),
            None if may_defer => {
                lock(&self.win.under_way)
                    .entry(self.rank)
                    .or_default()
                    .push(Operation::new(request, settle));
                Ok(())
            }
            None => settle(request.wait()?),
        }
    }

    /// The predefined type that it is made of, and that type's size.
    fn element(&self) -> Result<(MPI_Datatype, usize)> {
        let Some(basic) = self.datatype.basic() else {
            fail!(MPI_ERR_TYPE, "the target holds several predefined types")
        };
        Ok((basic, datatype::get(basic)?.size()))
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
    let (from, Some(target)) = (view(from)?, Target::find(win, to)?) else { return Ok(()) };
    check_fit(from.len(), target.len)?;
    match target.direct() {
        Some(direct) => direct.write(&from.bytes()?),
        None => target.start(Alteration::Move, from.lend()?, None, may_defer),
    }
}

fn fetch<N: Integer>(into: Buffer<N>, from: Remote<N>, win: MPI_Win, may_defer: bool) -> Result {
    let (into, Some(target)) = (view(into)?, Target::find(win, from)?) else { return Ok(()) };
    check_fit(target.len, into.len())?;
    let Some(direct) = target.direct() else {
        return target.start(Alteration::Move, Vec::new().into(), Some(into), may_defer);
    };
    let mut room = into.room::<u8>()?;
    direct.read(&mut room[..target.len])?;
    into.settle(&room[..target.len])
}

fn accumulate<N: Integer>(
    (from, old): (Buffer<N>, Option<Buffer<N>>),
    to: Remote<N>,
    op: MPI_Op,
    win: MPI_Win,
    may_defer: bool,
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
        if from.datatype().basic() != target.datatype.basic() {
            fail!(MPI_ERR_TYPE, "the origin and the target hold different predefined types");
        }
    }
    old.as_ref().map_or(Ok(()), |old| check_fit(target.len, old.len()))?;
    let (basic, size) = target.element()?;
    if let Some(direct) = target.direct().filter(|direct| direct.has_atomics(size)) {
        let operand = from.as_ref().map(View::bytes).transpose()?.unwrap_or_default();
        let Some(old) = old else {
            return direct.accumulate(size, combine.as_ref(), &operand, &mut []);
        };
        let before = &mut old.room::<u8>()?[..target.len];
        direct.accumulate(size, combine.as_ref(), &operand, before)?;
        return old.settle(before);
    }
    let operand = from.map_or_else(|| Ok(Vec::new().into()), |from| from.lend::<u8>())?;
    match &combine {
        None if basic != MPI_SHORT_INT => {
            target.start(Alteration::Replace(size), operand, old, may_defer)
        }
        Some(op) if Alteration::can_combine(op) => {
            target.start(Alteration::Combine(op), operand, old, may_defer)
        }
        _ => {
            let place = (target.rank, target.offset, &target.run);
            let before = exotic::accumulate(&target.win, place, basic, combine.as_ref(), &operand)?;
            old.map_or(Ok(()), |old| old.unpack(&before))
        }
    }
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
        if (op, from_count, from_type) == (MPI_SUM, count, datatype)
            && quick::add(view::plain(from, count, datatype), &mut [], (rank, at), datatype, win)
        {
            return Ok(());
        }
        accumulate(
            ((from, from_count, from_type), None),
            (rank, at, count, datatype),
            op,
            win,
            true,
        )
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
        accumulate(
            ((from, from_count, from_type), None),
            (rank, at, count, datatype),
            op,
            win,
            false,
        )?;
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
        let buffers = ((from, from_count, from_type), Some((old, old_count, old_type)));
        accumulate(buffers, (rank, at, count, datatype), op, win, true)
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
        let buffers = ((from, from_count, from_type), Some((old, old_count, old_type)));
        accumulate(buffers, (rank, at, count, datatype), op, win, false)?;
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
        if op == MPI_SUM
            && from.get() != old.get()
            && let Some(mut old) = view::plain(old, 1, datatype)
            && quick::add(view::plain(from, 1, datatype), &mut old, (rank, at), datatype, win)
        {
            return Ok(());
        }
        let buffers = ((from, 1, datatype), Some((old, 1, datatype)));
        accumulate(buffers, (rank, at, 1, datatype), op, win, false)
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
        let (new, expected) = (new.bytes()?, expected.bytes()?);
        match target.direct().filter(|direct| direct.has_atomics(target.len)) {
            Some(direct) => old.unpack(&direct.compare_and_swap(&expected, &new)[..target.len]),
            None => target.start(
                Alteration::Swap(target.len),
                [new, expected].concat().into(),
                Some(old),
                false,
            ),
        }
    }
);
