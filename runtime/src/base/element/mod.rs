//! The types that messages are made of.
//!
//! A plain type travels as the bytes it already is. Any other type is packed into a fixed number of
//! bytes and checked when it is unpacked, so no peer can make an invalid value.

mod builtin;
mod kind;
mod names;
mod plain;

pub use kind::ElementType;
pub use plain::Plain;

/// A type that can be sent. Derive it for your own structs and enums.
///
/// Numbers, complex numbers and arrays of them are sent without a copy. `bool`, `char`, `Option`
/// and tuples are packed. `u8` stands for plain bytes, and matches every other type.
pub trait Element: Sized + Send + Sync + 'static {
    /// The bytes that [`pack`](Self::pack) writes.
    const SIZE: usize;

    /// What the sender and the receiver compare.
    const TYPE: ElementType;

    /// [`Plain::PROOF`] if the type's memory can be sent as it is.
    const PLAIN: Option<Plain<Self>> = None;

    /// Writes the value into `bytes`, which are [`SIZE`](Self::SIZE) zeros.
    fn pack(&self, bytes: &mut [u8]);

    /// Reads a value from [`SIZE`](Self::SIZE) bytes, or finds that they hold none.
    fn unpack(bytes: &[u8]) -> Option<Self>;
}

/// An element type as the engine sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub kind: ElementType,
    /// Bytes on the wire, never zero.
    pub size: usize,
    /// What memory that receives it must be aligned to.
    pub align: usize,
}

impl Shape {
    #[inline(always)]
    pub fn of<T: Element>() -> &'static Self {
        ElementType::of::<T>();
        const { &Self::new::<T>() }
    }

    const fn new<T: Element>() -> Self {
        let (size, align) = match T::PLAIN {
            Some(_) => (size_of::<T>(), align_of::<T>()),
            None => (T::SIZE, 1),
        };
        assert!(size > 0, "a type with no bytes can't be sent; send an empty slice of u8");
        Self { kind: T::TYPE, size, align }
    }
}

pub(crate) fn pack_all<T: Element>(elements: &[T]) -> Vec<u8> {
    let mut bytes = vec![0; elements.len() * T::SIZE];
    for (element, place) in elements.iter().zip(bytes.chunks_exact_mut(T::SIZE)) {
        element.pack(place);
    }
    bytes
}

/// Unpacks each element, or says which one is invalid.
pub(crate) fn unpack_all<T: Element>(bytes: &[u8]) -> impl Iterator<Item = Result<T, usize>> {
    bytes.chunks_exact(T::SIZE).enumerate().map(|(index, bytes)| T::unpack(bytes).ok_or(index))
}
