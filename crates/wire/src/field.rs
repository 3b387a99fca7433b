//! How a field of a message is stored in the 64-bit words of a ring.

use crate::Ticks;

pub(crate) trait Field {
    const WORDS: usize;
    fn write(&self, put: &mut impl FnMut(u64));
    fn read(next: &mut impl FnMut() -> u64) -> Self;
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            const WORDS: usize = 1;
            fn write(&self, put: &mut impl FnMut(u64)) {
                put(*self as u64);
            }
            fn read(next: &mut impl FnMut() -> u64) -> Self {
                next() as Self
            }
        }
    )*};
}
integer_fields!(u8, i32, u32, u64);

impl<T: Field, const N: usize> Field for [T; N] {
    const WORDS: usize = N * T::WORDS;
    fn write(&self, put: &mut impl FnMut(u64)) {
        self.iter().for_each(|item| item.write(put));
    }
    fn read(next: &mut impl FnMut() -> u64) -> Self {
        core::array::from_fn(|_| T::read(next))
    }
}

impl Field for Ticks {
    const WORDS: usize = 1;
    fn write(&self, put: &mut impl FnMut(u64)) {
        put(self.raw());
    }
    fn read(next: &mut impl FnMut() -> u64) -> Self {
        Self::from_raw(next())
    }
}
