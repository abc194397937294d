//! Datatypes: the table of them, and what a program can ask about one.

mod arrays;
mod constructors;
mod fortran;
mod map;
mod predefined;
mod recipe;
mod stored;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rankwire::__scattered::Run;

use crate::boundary::set_or_undefined;
use crate::prelude::*;
use map::Map;
pub use predefined::get as predefined;
use recipe::Recipe;

pub struct Datatype {
    map: Arc<Map>,
    origin: Origin,
    is_committed: AtomicBool,
    pub common: Common,
}

#[derive(Clone)]
enum Origin {
    Named(MPI_Datatype),
    Derived(Arc<Recipe>),
}

impl Origin {
    /// The handle of a datatype that is never freed.
    fn permanent(&self) -> Option<MPI_Datatype> {
        match self {
            Self::Named(handle) => Some(*handle),
            Self::Derived(recipe) => recipe.permanent.get().copied(),
        }
    }
}

static MADE: Table<Datatype> = Table::new(MPI_DATATYPE_NULL.0);

#[inline]
pub fn get(handle: MPI_Datatype) -> Result<Ref<Datatype>> {
    let found = predefined::get(handle).map(Ref::Static).or_else(|| MADE.get(handle.0));
    found.ok_or_else(|| Error::bad_handle(MPI_ERR_TYPE, "a datatype", handle.0))
}

/// A datatype that may describe a buffer.
#[inline]
pub fn committed(handle: MPI_Datatype) -> Result<Ref<Datatype>> {
    let datatype = get(handle)?;
    if !datatype.is_committed.load(Ordering::Relaxed) {
        fail!(MPI_ERR_TYPE, "the datatype has not been committed with MPI_Type_commit");
    }
    Ok(datatype)
}

fn insert(map: Arc<Map>, origin: Origin, is_committed: bool) -> Result<MPI_Datatype> {
    let (is_committed, common) = (is_committed.into(), Common::default());
    MADE.insert(Datatype { map, origin, is_committed, common }).map(MPI_Datatype)
}

impl Datatype {
    pub fn map(&self) -> &Map {
        &self.map
    }

    /// A handle that the program must free, unless the type is predefined.
    pub fn new_handle(&self) -> Result<MPI_Datatype> {
        match self.origin.permanent() {
            Some(handle) => Ok(handle),
            None => insert(self.map.clone(), self.origin.clone(), true),
        }
    }

    /// Lends a handle to one of the program's callbacks.
    pub fn with_handle(&self, visit: impl FnOnce(MPI_Datatype) -> Result) -> Result {
        let handle = self.new_handle()?;
        let result = visit(handle);
        if self.origin.permanent().is_none() {
            MADE.remove(handle.0);
        }
        result
    }

    /// The bytes of one element, without its gaps.
    #[inline]
    pub fn size(&self) -> usize {
        self.map.size
    }

    /// From one element to the next, in bytes.
    #[inline]
    pub fn extent(&self) -> isize {
        self.map.extent()
    }

    /// Where one element's bytes lie.
    #[inline]
    pub fn true_bounds(&self) -> Range<isize> {
        self.map.true_bounds.clone()
    }

    /// The one predefined type that it is made of.
    pub fn basic(&self) -> Option<MPI_Datatype> {
        self.map.basic
    }

    /// Whether this many elements are one run of bytes, in order.
    #[inline]
    pub fn is_contiguous(&self, count: usize) -> bool {
        self.map.is_contiguous(count)
    }

    /// Where the bytes of this many elements lie.
    #[inline]
    pub fn run(&self, count: usize) -> Run {
        self.map.run(count)
    }

    /// The offsets that bound the bytes of at least one element.
    pub fn span(&self, count: usize) -> Range<i128> {
        let (bounds, last) = (self.true_bounds(), (count - 1) as i128 * self.extent() as i128);
        bounds.start as i128 + last.min(0)..bounds.end as i128 + last.max(0)
    }

    /// Visits the offset and length of each stretch of bytes in this many elements, in packing order.
    pub fn for_each_run(&self, count: usize, mut visit: impl FnMut(isize, usize)) {
        let run = self.run(count);
        run.walk(0..run.size(), &mut |rows| {
            (0..rows.count as isize)
                .for_each(|row| visit(rows.offset + row * rows.stride, rows.len));
        });
    }
}

fn report_bounds(bounds: &Range<isize>, lower: Ptr<MPI_Aint>, extent: Ptr<MPI_Aint>) -> Result {
    lower.set(bounds.start)?;
    extent.set(bounds.end - bounds.start)
}

export!(
    fn MPI_Type_commit(datatype: Ptr<MPI_Datatype>) -> Result {
        get(datatype.get()?)?.is_committed.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn MPI_Type_free(datatype: Ptr<MPI_Datatype>) -> Result {
        let handle = datatype.get()?;
        let freed = get(handle)?;
        if freed.origin.permanent().is_some() {
            fail!(MPI_ERR_TYPE, "a predefined datatype can't be freed");
        }
        freed.common.attributes.clear(handle.0)?;
        MADE.remove(handle.0);
        datatype.set(MPI_DATATYPE_NULL)
    }

    fn MPI_Type_dup(datatype: MPI_Datatype, duplicate: Ptr<MPI_Datatype>) -> Result {
        let old = get(datatype)?;
        duplicate.set(MPI_DATATYPE_NULL)?;
        let recipe = Recipe::new::<c_int>(MPI_COMBINER_DUP).datatype(&old);
        let is_committed = old.is_committed.load(Ordering::Relaxed);
        let new = insert(old.map.clone(), Origin::Derived(recipe.into()), is_committed)?;
        let copied = old.common.attributes.copy_to(datatype.0, &get(new)?.common.attributes, new.0);
        copied.inspect_err(|_| _ = MADE.remove(new.0))?;
        duplicate.set(new)
    }

    #[large]
    fn MPI_Type_size(datatype: MPI_Datatype, size: Ptr<Count>) -> Result {
        set_or_undefined(size, Some(get(datatype)?.size()))
    }

    fn MPI_Type_size_x(datatype: MPI_Datatype, size: Ptr<MPI_Count>) -> Result {
        size.set(int(get(datatype)?.size())?)
    }

    #[large]
    fn MPI_Type_get_extent(
        of: MPI_Datatype,
        lower: Ptr<MPI_Aint>,
        extent: Ptr<MPI_Aint>,
    ) -> Result {
        report_bounds(&get(of)?.map.bounds, lower, extent)
    }

    fn MPI_Type_get_extent_x(
        of: MPI_Datatype,
        lower: Ptr<MPI_Aint>,
        extent: Ptr<MPI_Aint>,
    ) -> Result {
        report_bounds(&get(of)?.map.bounds, lower, extent)
    }

    #[large]
    fn MPI_Type_get_true_extent(
        of: MPI_Datatype,
        lower: Ptr<MPI_Aint>,
        extent: Ptr<MPI_Aint>,
    ) -> Result {
        report_bounds(&get(of)?.map.true_bounds, lower, extent)
    }

    fn MPI_Type_get_true_extent_x(
        of: MPI_Datatype,
        lower: Ptr<MPI_Aint>,
        extent: Ptr<MPI_Aint>,
    ) -> Result {
        report_bounds(&get(of)?.map.true_bounds, lower, extent)
    }

    fn MPI_Type_extent(datatype: MPI_Datatype, extent: Ptr<MPI_Aint>) -> Result {
        extent.set(get(datatype)?.extent())
    }

    fn MPI_Type_lb(datatype: MPI_Datatype, lower: Ptr<MPI_Aint>) -> Result {
        lower.set(get(datatype)?.map.bounds.start)
    }

    fn MPI_Type_ub(datatype: MPI_Datatype, upper: Ptr<MPI_Aint>) -> Result {
        upper.set(get(datatype)?.map.bounds.end)
    }

    // MPI lets the pairs that have no name be null.
    fn MPI_Type_get_value_index(
        value: MPI_Datatype,
        index: MPI_Datatype,
        pair: Ptr<MPI_Datatype>,
    ) -> Result {
        get(value).and(get(index))?;
        let named = predefined::PAIRS.iter().find(|pair| pair.1 == [value, index]);
        pair.set(named.map_or(MPI_DATATYPE_NULL, |pair| pair.0))
    }

    fn MPI_Get_address(location: Address, address: Ptr<Address>) -> Result {
        address.set(location)
    }

    fn MPI_Address(location: Address, address: Ptr<Address>) -> Result {
        address.set(location)
    }
);
