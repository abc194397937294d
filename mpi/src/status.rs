//! What a program learns of a completed operation.

use crate::boundary::set_or_undefined;
use crate::prelude::*;

impl MPI_Status {
    /// Of a send, a collective or a null request.
    pub const EMPTY: Self = Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    pub const OF_PROC_NULL: Self = Self::new(MPI_PROC_NULL, MPI_ANY_TAG, 0);
    pub const CANCELLED: Self = Self { count_hi_and_cancelled: 1, ..Self::EMPTY };

    #[inline]
    pub const fn new(source: c_int, tag: c_int, bytes: usize) -> Self {
        Self {
            count_lo: bytes as c_int,
            count_hi_and_cancelled: (bytes as u64 >> 32 << 1) as c_int,
            MPI_SOURCE: source,
            MPI_TAG: tag,
            MPI_ERROR: MPI_SUCCESS,
        }
    }

    #[inline]
    pub fn of(status: rankwire::Status) -> Self {
        Self::new(status.source as c_int, status.tag as c_int, status.len)
    }

    /// Of an access to a file.
    pub fn of_bytes(bytes: usize) -> Self {
        Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, bytes)
    }

    fn bytes(&self) -> usize {
        let high = u64::from(self.count_hi_and_cancelled as u32 >> 1);
        (high << 32 | u64::from(self.count_lo as u32)) as usize
    }

    /// Leaves the error field alone, as MPI asks of every call that completes one operation.
    #[inline]
    pub fn assign(&mut self, from: Self) {
        *self = Self { MPI_ERROR: self.MPI_ERROR, ..from };
    }
}

impl Ptr<MPI_Status> {
    /// Nothing if the program ignores them.
    #[inline]
    pub fn statuses(&self, len: usize) -> Result<&mut [MPI_Status]> {
        self.slice_mut(if self.address() == MPI_STATUS_IGNORE { 0 } else { len })
    }

    #[inline]
    pub fn report(self, status: MPI_Status) -> Result {
        self.statuses(1)?.iter_mut().for_each(|place| place.assign(status));
        Ok(())
    }

    fn change(self, change: impl FnOnce(&mut MPI_Status)) -> Result {
        self.slice_mut(1).map(|status| change(&mut status[0]))
    }
}

fn get_elements(
    status: Ptr<MPI_Status>,
    datatype: MPI_Datatype,
    count: Ptr<impl Integer>,
) -> Result {
    set_or_undefined(count, datatype::get(datatype)?.map().elements_in(status.get()?.bytes()))
}

fn set_elements(status: Ptr<MPI_Status>, datatype: MPI_Datatype, count: impl Integer) -> Result {
    let new = MPI_Status::new(0, 0, datatype::get(datatype)?.map().bytes_of(length(count)?));
    status.change(|status| {
        status.count_lo = new.count_lo;
        status.count_hi_and_cancelled =
            new.count_hi_and_cancelled | status.count_hi_and_cancelled & 1;
    })
}

export!(
    #[large]
    fn MPI_Get_count(status: Ptr<MPI_Status>, datatype: MPI_Datatype, count: Ptr<Count>) -> Result {
        let (bytes, size) = (status.get()?.bytes(), datatype::get(datatype)?.size());
        set_or_undefined(count, bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
    }

    #[large]
    fn MPI_Get_elements(
        status: Ptr<MPI_Status>,
        datatype: MPI_Datatype,
        count: Ptr<Count>,
    ) -> Result {
        get_elements(status, datatype, count)
    }

    fn MPI_Get_elements_x(
        status: Ptr<MPI_Status>,
        datatype: MPI_Datatype,
        count: Ptr<MPI_Count>,
    ) -> Result {
        get_elements(status, datatype, count)
    }

    #[large]
    fn MPI_Status_set_elements(
        status: Ptr<MPI_Status>,
        datatype: MPI_Datatype,
        count: Count,
    ) -> Result {
        set_elements(status, datatype, count)
    }

    fn MPI_Status_set_elements_x(
        status: Ptr<MPI_Status>,
        datatype: MPI_Datatype,
        count: MPI_Count,
    ) -> Result {
        set_elements(status, datatype, count)
    }

    fn MPI_Test_cancelled(status: Ptr<MPI_Status>, flag: Ptr<c_int>) -> Result {
        flag.set(status.get()?.count_hi_and_cancelled & 1)
    }

    fn MPI_Status_set_cancelled(status: Ptr<MPI_Status>, flag: c_int) -> Result {
        let bit = c_int::from(flag != 0);
        status.change(|status| {
            status.count_hi_and_cancelled = status.count_hi_and_cancelled & !1 | bit
        })
    }

    fn MPI_Status_c2f(status: Ptr<MPI_Status>, integers: Ptr<MPI_Status>) -> Result {
        integers.set(status.get()?)
    }

    fn MPI_Status_f2c(integers: Ptr<MPI_Status>, status: Ptr<MPI_Status>) -> Result {
        status.set(integers.get()?)
    }

    fn MPI_Status_c2f08(from: Ptr<MPI_Status>, to: Ptr<MPI_Status>) -> Result {
        to.set(from.get()?)
    }

    fn MPI_Status_f082c(from: Ptr<MPI_Status>, to: Ptr<MPI_Status>) -> Result {
        to.set(from.get()?)
    }

    fn MPI_Status_f2f08(from: Ptr<MPI_Status>, to: Ptr<MPI_Status>) -> Result {
        to.set(from.get()?)
    }

    fn MPI_Status_f082f(from: Ptr<MPI_Status>, to: Ptr<MPI_Status>) -> Result {
        to.set(from.get()?)
    }

    fn MPI_Status_get_source(status: Ptr<MPI_Status>, source: Ptr<c_int>) -> Result {
        source.set(status.get()?.MPI_SOURCE)
    }

    fn MPI_Status_set_source(status: Ptr<MPI_Status>, source: c_int) -> Result {
        status.change(|status| status.MPI_SOURCE = source)
    }

    fn MPI_Status_get_tag(status: Ptr<MPI_Status>, tag: Ptr<c_int>) -> Result {
        tag.set(status.get()?.MPI_TAG)
    }

    fn MPI_Status_set_tag(status: Ptr<MPI_Status>, tag: c_int) -> Result {
        status.change(|status| status.MPI_TAG = tag)
    }

    fn MPI_Status_get_error(status: Ptr<MPI_Status>, error: Ptr<c_int>) -> Result {
        error.set(status.get()?.MPI_ERROR)
    }

    fn MPI_Status_set_error(status: Ptr<MPI_Status>, error: c_int) -> Result {
        status.change(|status| status.MPI_ERROR = error)
    }
);
