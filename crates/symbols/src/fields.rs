//! Little-endian fields at any place in bytes that may be damaged.

use std::ffi::CStr;

pub trait Fields {
    fn array_at<const N: usize>(&self, offset: u64) -> Option<[u8; N]>;
    /// Up to the next zero.
    fn text_at(&self, offset: u64) -> Option<&[u8]>;

    fn u32_at(&self, offset: u64) -> Option<u32> {
        self.array_at(offset).map(u32::from_le_bytes)
    }

    fn u64_at(&self, offset: u64) -> Option<u64> {
        self.array_at(offset).map(u64::from_le_bytes)
    }

    fn string_at(&self, offset: u64) -> Option<String> {
        self.text_at(offset).map(|text| String::from_utf8_lossy(text).into())
    }
}

impl Fields for [u8] {
    fn array_at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        self.get(offset as usize..)?.first_chunk().copied()
    }

    fn text_at(&self, offset: u64) -> Option<&[u8]> {
        CStr::from_bytes_until_nul(self.get(offset as usize..)?).ok().map(CStr::to_bytes)
    }
}

/// Seeded copies of `whole`, each with a few bytes changed, and some cut short.
#[cfg(test)]
pub fn damaged_copies(whole: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let damage = move || {
        let mut bytes = whole.to_vec();
        for _ in 0..random.usize(1..6) {
            let (place, length) = (random.usize(..bytes.len()), random.usize(1..9));
            let value = [0, 0xff, random.u8(..)][random.usize(..3)];
            bytes.iter_mut().skip(place).take(length).for_each(|byte| *byte = value);
        }
        bytes.truncate(random.usize(..4 * whole.len()));
        bytes
    };
    std::iter::repeat_with(damage).take(count)
}
