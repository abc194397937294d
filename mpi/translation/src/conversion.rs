//! The traits that generated code implements, and the conversions that need no table.

use std::ffi::c_int;
use std::marker::PhantomData;

/// An integer that the library passes.
pub trait Word: Copy + PartialEq {
    /// A value that it never returns, which shows that it left an output alone.
    const UNSET: Self;
}

impl Word for c_int {
    const UNSET: Self = Self::MIN + 1;
}

impl Word for isize {
    const UNSET: Self = Self::MIN + 1;
}

impl Word for i64 {
    const UNSET: Self = Self::MIN + 1;
}

/// How one kind of value is translated.
pub trait Conversion {
    /// As the program has it.
    type Foreign: Word;
    /// As the library has it.
    type Own: Word;
    /// A value that is wrong in the program's interface is wrong in the library's too.
    fn inward(value: Self::Foreign) -> Self::Own;
    /// Translates a result.
    fn outward(value: Self::Own) -> Self::Foreign;
}

/// The type of a value in the program.
pub type Foreign<C> = <C as Conversion>::Foreign;

/// The conversion of a kind of handle.
pub trait Handle: Conversion {
    /// The library's null handle, which names the kind.
    const NULL: c_int;
}

/// The conversion of an `int`.
pub trait Enumeration: Conversion<Foreign = c_int, Own = c_int> {}

impl<C: Conversion<Foreign = c_int, Own = c_int>> Enumeration for C {}

/// What code that is written once needs to know of an interface. The types convert the families of
/// constants that have their names.
#[allow(missing_docs)]
pub trait Interface: 'static {
    /// Callbacks take their arguments by reference, and attributes are integers.
    const IS_FORTRAN: bool;
    /// It is MPI 5's, and otherwise Open MPI's.
    const IS_STANDARD: bool;
    const LAST_CODE: c_int;
    const UNWEIGHTED: usize;
    const WEIGHTS_EMPTY: usize;
    type Datatype: Conversion<Own = c_int>;
    type Class: Enumeration;
    type Rank: Enumeration;
    type Tag: Enumeration;
    type Keyval: Enumeration;
    type Flavor: Enumeration;
    type Model: Enumeration;
    type Order: Enumeration;
    type Distribution: Enumeration;
    type Darg: Enumeration;
}

/// A handle that the program made is the library's, in the low half of a negative pointer.
#[inline(always)]
pub fn pointer_of(handle: c_int) -> isize {
    handle as isize | -1 << 32
}

/// Undoes [`pointer_of`]. Any other pointer gives a handle of no kind.
#[inline(always)]
pub fn made_handle(pointer: isize) -> c_int {
    if pointer < 0 { pointer as c_int } else { -1 }
}

/// Replaces the first flag of each pair by the second. Unknown flags stay unknown.
pub fn convert_bits(value: c_int, pairs: &[(c_int, c_int)]) -> c_int {
    let set = || pairs.iter().filter(|pair| value & pair.0 != 0);
    let is_known = set().fold(0, |all, pair| all | pair.0) == value;
    set().fold(if is_known { 0 } else { 1 << 30 }, |all, pair| all | pair.1)
}

macro_rules! conversions {
    ($(
        impl[$($generics:tt)*] $name:ty: $foreign:ty => $own:ty,
        |$value:ident| $inward:expr, $outward:expr;
    )*) => {$(
        impl<$($generics)*> Conversion for $name {
            type Foreign = $foreign;
            type Own = $own;

            #[inline(always)]
            fn inward($value: $foreign) -> $own {
                $inward
            }

            #[inline(always)]
            fn outward($value: $own) -> $foreign {
                $outward
            }
        }
    )*};
}

/// Changes nothing.
pub struct Same<T>(PhantomData<T>);
/// An `INTEGER` of Fortran that stands for an address.
pub struct Widened;
/// An index of Fortran, or `MPI_UNDEFINED`.
pub struct FromOne;
/// The room for a string, where C counts its terminator. Zero only asks for the length.
pub struct WithoutTerminator;
/// The length of a string that was cut to fit an array of `ROOM` characters.
pub struct Length<const ROOM: isize>;
/// The library's `MPI_File`, which is a small number with a pointer's size, as a handle like others.
pub struct WideHandle<C>(PhantomData<C>);

/// The bits that MPICH's encoding would give a file that the program opened.
const FILE: c_int = 0xd000_0000_u32.cast_signed();

conversions! {
    impl[T: Word] Same<T>: T => T, |value| value, value;
    impl[] Widened: c_int => isize, |value| value as isize, value as c_int;
    impl[] FromOne: c_int => c_int,
        |value| value - c_int::from(value > 0), value + c_int::from(value >= 0);
    impl[] WithoutTerminator: c_int => c_int,
        |value| value.saturating_add((value > 0).into()), value - c_int::from(value > 0);
    impl[const ROOM: isize] Length<ROOM>: c_int => c_int,
        |value| value, value.min(ROOM as c_int - 1);
    impl[C: Conversion<Own = c_int>] WideHandle<C>: C::Foreign => isize,
        |value| match C::inward(value) { 0 => 0, handle => (handle ^ FILE) as isize },
        C::outward(if value == 0 { 0 } else { value as c_int ^ FILE });
}

impl<C: Handle<Own = c_int>> Handle for WideHandle<C> {
    const NULL: c_int = C::NULL;
}
