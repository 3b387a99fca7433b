//! Names as the program gives them, and a thread's cache of the names that the collector knows already.

use crate::arch;
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use taut_wire::arch::PAGE_BYTES;

/// Longer names are sent with every event.
const KEPT_BYTES: usize = 112;

/// A string that may change after the call.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a c_char);

impl<'a> Name<'a> {
    /// # Safety
    /// `text` is null, or a string that lives for `'a`.
    #[inline(always)]
    pub unsafe fn new(text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        unsafe { text.as_ref() }.map_or(Self::from(c""), Self)
    }

    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: a `Name` starts a string.
        match unsafe { CStr::from_ptr(self.0) }.to_bytes() {
            b"" => b"(unnamed)",
            text => text,
        }
    }

    #[inline(always)]
    fn address(self) -> usize {
        core::ptr::from_ref(self.0) as usize
    }

    /// The address picks the place in the cache; only the text decides whether it is a hit.
    #[inline(always)]
    pub fn slot(self) -> u8 {
        ((self.address() as u32).wrapping_mul(0x9e37_79b9) >> 24) as u8
    }
}

impl<'a> From<&'a CStr> for Name<'a> {
    #[inline(always)]
    fn from(text: &'a CStr) -> Self {
        // SAFETY: a C string has at least its final zero.
        Self(unsafe { &*text.as_ptr() })
    }
}

/// The name that the collector has for one name slot. All zero matches nothing.
#[repr(C, align(128))]
pub struct CachedName {
    text: Cell<[u8; KEPT_BYTES]>,
    /// Where the name was, if it is short and a wide read at that address stays within one page. Otherwise 0.
    address: Cell<usize>,
    /// A bit for each byte of that read which lies past the name's end.
    past_end: Cell<u32>,
}

impl CachedName {
    pub fn remember(&self, name: Name) {
        let (text, mut copy) = (name.bytes(), [0; KEPT_BYTES]);
        if text.len() < KEPT_BYTES {
            copy.iter_mut().zip(text).for_each(|(place, &byte)| *place = byte);
        }
        self.text.set(copy);
        let is_short =
            text.len() < arch::WIDE_BYTES && name.address() % PAGE_BYTES <= PAGE_BYTES - arch::WIDE_BYTES;
        self.address.set(if is_short { name.address() } else { 0 });
        self.past_end.set(u32::MAX.unbounded_shl(text.len() as u32 + 1));
    }

    pub fn matches(&self, name: Name) -> bool {
        // SAFETY: both are strings, since the last byte that is kept is always zero.
        *name.0 != 0 && unsafe { libc::strcmp(self.text.as_ptr().cast(), name.0) } == 0
    }

    /// As [`Self::matches`] with no call and no loop, but it may miss a match.
    #[inline(always)]
    pub fn matches_fast(&self, name: Name) -> bool {
        // SAFETY: the first byte at this address can be read, and `remember` saw that the rest share its page.
        let equal = || unsafe { arch::equal_bytes(name.0, self.text.as_ptr().cast()) };
        self.address.get() == name.address() && equal() | self.past_end.get() == u32::MAX
    }
}
