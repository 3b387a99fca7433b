//! Which release of PyTorch is loaded, and where it keeps the fields that the agent reads.
//!
//! `scripts/pytorch_layout.cpp` prints the numbers from a release's headers.

use crate::sys::loader::next_definition;
use crate::sys::{self, Once};
use core::ffi::{CStr, c_char};
use core::ops::RangeInclusive;

/// Minor numbers of PyTorch 2.
pub const KNOWN: RangeInclusive<u32> = 4..=16;

/// Offsets in bytes, and the tags of an `IValue`.
pub struct Layout {
    /// Of a `RecordFunction`.
    pub thread: usize,
    pub scope: usize,
    pub sequence: usize,
    pub inputs: usize,
    pub forward_thread: usize,
    pub is_async: usize,
    pub bool_tag: u32,
    pub list_tag: u32,
    /// Of a `TensorImpl`.
    pub sizes: usize,
    pub element_type: usize,
    /// Of a `c10d::Backend`.
    pub group_rank: usize,
    pub group_size: usize,
    pub group_name: usize,
}

static CURRENT: Once<Layout> = Once::new();

/// None unless a known release is loaded.
#[inline(always)]
pub fn current() -> Option<&'static Layout> {
    CURRENT.get()
}

impl Layout {
    /// A string of libstdc++ takes 32 bytes, or 8 in its old ABI, which PyPI's wheels use up to 2.6.
    fn of(minor: u32, string_bytes: usize) -> Self {
        let sizes = if minor < 13 { 64 } else { 56 };
        Self {
            thread: 88,
            scope: 96,
            sequence: 168 + string_bytes,
            inputs: 176 + string_bytes,
            forward_thread: 272 + string_bytes,
            is_async: 288 + string_bytes,
            bool_tag: if minor < 9 { 9 } else { 10 },
            list_tag: if minor < 9 { 13 } else { 14 },
            sizes,
            element_type: sizes + 104,
            group_rank: 16,
            group_size: 20,
            group_name: 32,
        }
    }
}

/// A node of a `std::map` in libstdc++. Its key and its value follow it.
#[repr(C)]
struct Node {
    colour: usize,
    parent: *const Node,
    left: *const Node,
    right: *const Node,
}

/// # Safety
/// `map` is a `std::map<std::string, std::string>` of libstdc++ that never changes.
unsafe fn look_up(map: *const usize, wanted: &CStr, string_bytes: usize) -> Option<&'static CStr> {
    // SAFETY: the caller's promise. The root is the parent of the map's header, which follows its comparator. In both
    // ABIs a string starts with a pointer to its text.
    unsafe {
        let mut node = (*map.add(1).cast::<Node>()).parent;
        while let Some(Node { left, right, .. }) = node.as_ref() {
            let text = |offset| sys::c_string(node.add(1).byte_add(offset).cast::<*const c_char>().read());
            node = match wanted.cmp(text(0)?) {
                core::cmp::Ordering::Less => *left,
                core::cmp::Ordering::Greater => *right,
                core::cmp::Ordering::Equal => return text(string_bytes),
            };
        }
        None
    }
}

/// The version that the library was built as, and the size of its strings.
fn version() -> Option<(&'static CStr, usize)> {
    let new_abi = || Some((next_definition(c"_ZN6caffe215GetBuildOptionsB5cxx11Ev")?, 32));
    // A build with libc++ has the second name too, and not the first.
    let old_abi = || {
        next_definition(c"_ZN2at14RecordFunction6beforeESsl")?;
        Some((next_definition(c"_ZN6caffe215GetBuildOptionsEv")?, 8))
    };
    let (options, string_bytes) = new_abi().or_else(old_abi)?;
    // SAFETY: the function returns a reference to a static map of strings.
    let version = unsafe {
        let map = core::mem::transmute::<usize, extern "C" fn() -> *const usize>(options)();
        look_up(map, c"TORCH_VERSION", string_bytes)
    };
    Some((version?, string_bytes))
}

/// Sets [`current`], or returns the version that is not known.
pub fn find() -> Result<(), &'static [u8]> {
    let (version, string_bytes) = version().ok_or(&b"of an unknown version"[..])?;
    let version = version.to_bytes();
    let minor = version.strip_prefix(b"2.").and_then(|rest| rest.split(|&byte| byte == b'.').next());
    let minor = minor.and_then(sys::parse_decimal).filter(|minor| KNOWN.contains(minor)).ok_or(version)?;
    CURRENT.set(Layout::of(minor, string_bytes));
    Ok(())
}
