//! `Element` for the standard types.

use std::marker::PhantomData;

use num_complex::Complex;

use super::{Element, ElementType, Plain};

macro_rules! plain {
    ($($index:literal $type:ty),*) => {$(
        impl Element for $type {
            const SIZE: usize = size_of::<Self>();
            const TYPE: ElementType = ElementType::builtin($index);
            const PLAIN: Option<Plain<Self>> = Plain::PROOF;

            #[inline]
            fn pack(&self, bytes: &mut [u8]) {
                bytes.copy_from_slice(bytemuck::bytes_of(self));
            }

            #[inline]
            fn unpack(bytes: &[u8]) -> Option<Self> {
                bytemuck::try_pod_read_unaligned(bytes).ok()
            }
        }
    )*};
}

plain!(0 u8, 1 i8, 2 u16, 3 i16, 4 u32, 5 i32, 6 u64, 7 i64, 8 u128, 9 i128, 10 usize, 11 isize);
plain!(12 f32, 13 f64, 14 Complex<f32>, 15 Complex<f64>, 19 half::f16, 20 half::bf16);

impl Element for bool {
    const SIZE: usize = 1;
    const TYPE: ElementType = ElementType::builtin(16);

    #[inline]
    fn pack(&self, bytes: &mut [u8]) {
        bytes[0] = u8::from(*self);
    }

    #[inline]
    fn unpack(bytes: &[u8]) -> Option<Self> {
        bytemuck::checked::try_pod_read_unaligned(bytes).ok()
    }
}

impl Element for char {
    const SIZE: usize = 4;
    const TYPE: ElementType = ElementType::builtin(17);

    #[inline]
    fn pack(&self, bytes: &mut [u8]) {
        u32::from(*self).pack(bytes);
    }

    #[inline]
    fn unpack(bytes: &[u8]) -> Option<Self> {
        Self::from_u32(u32::unpack(bytes)?)
    }
}

/// An array has the type of its elements, so `[f64; 3]` may be received as three `f64`.
impl<T: Element, const N: usize> Element for [T; N] {
    const SIZE: usize = T::SIZE * N;
    const TYPE: ElementType = T::TYPE;
    const PLAIN: Option<Plain<Self>> = match T::PLAIN {
        Some(proof) => Some(proof.array()),
        None => None,
    };

    fn pack(&self, bytes: &mut [u8]) {
        for (index, element) in self.iter().enumerate() {
            element.pack(&mut bytes[index * T::SIZE..][..T::SIZE]);
        }
    }

    fn unpack(bytes: &[u8]) -> Option<Self> {
        let elements: [Option<T>; N] =
            std::array::from_fn(|index| T::unpack(&bytes[index * T::SIZE..][..T::SIZE]));
        elements.iter().all(Option::is_some).then(|| elements.map(Option::unwrap))
    }
}

impl<T: Element> Element for Option<T> {
    const SIZE: usize = 1 + T::SIZE;
    const TYPE: ElementType = ElementType::named("Option", Self::SIZE, &[T::TYPE]);

    fn pack(&self, bytes: &mut [u8]) {
        if let Some(value) = self {
            bytes[0] = 1;
            value.pack(&mut bytes[1..]);
        }
    }

    fn unpack(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (0, _) => Some(None),
            (1, value) => T::unpack(value).map(Some),
            _ => None,
        }
    }
}

/// For marker fields of derived types.
impl<T: Send + Sync + 'static> Element for PhantomData<T> {
    const SIZE: usize = 0;
    const TYPE: ElementType = ElementType::named("PhantomData", 0, &[]);

    fn pack(&self, _: &mut [u8]) {}

    fn unpack(_: &[u8]) -> Option<Self> {
        Some(Self)
    }
}

macro_rules! tuple {
    ($($index:tt $type:ident),*) => {
        impl<$($type: Element),*> Element for ($($type,)*) {
            const SIZE: usize = 0 $(+ $type::SIZE)*;
            const TYPE: ElementType = ElementType::named("()", Self::SIZE, &[$($type::TYPE),*]);

            fn pack(&self, mut bytes: &mut [u8]) {
                $(self.$index.pack(bytes.split_off_mut(..$type::SIZE).expect("SIZE bytes"));)*
            }

            fn unpack(mut bytes: &[u8]) -> Option<Self> {
                Some(($($type::unpack(bytes.split_off(..$type::SIZE)?)?,)*))
            }
        }
    };
}

tuple!(0 A, 1 B);
tuple!(0 A, 1 B, 2 C);
tuple!(0 A, 1 B, 2 C, 3 D);
