//! Building and parsing text without an allocator.

use core::ffi::{CStr, c_char};

/// Text built on the stack. What does not fit is left off, and a zero always ends it.
pub struct Text<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Text<N> {
    pub fn of(parts: &[&[u8]]) -> Self {
        const { assert!(N > 0) };
        let mut text = Self { bytes: [0; N], length: 0 };
        parts.iter().for_each(|part| text.push(part));
        text
    }

    pub fn push(&mut self, part: &[u8]) {
        for (place, &byte) in self.bytes.iter_mut().take(N - 1).skip(self.length).zip(part) {
            *place = byte;
            self.length += 1;
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.bytes.iter_mut().take(self.length).skip(length).for_each(|byte| *byte = 0);
        self.length = self.length.min(length);
    }

    pub fn push_decimal(&mut self, number: u32) {
        let places =
            core::iter::successors(10u32.checked_pow(number.checked_ilog10().unwrap_or(0)), |place| {
                Some(place / 10)
            });
        places
            .map_while(|place| number.checked_div(place))
            .for_each(|digits| self.push(&[b'0' + (digits % 10) as u8]));
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: the last byte is never written, so a zero lies within the array.
        unsafe { CStr::from_ptr(self.bytes.as_ptr().cast()) }
    }
}

pub fn parse_decimal(digits: &[u8]) -> Option<u32> {
    core::str::from_utf8(digits).ok()?.parse().ok()
}

/// # Safety
/// `text` is null, or a string that lives for `'a`.
pub unsafe fn c_string<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}
