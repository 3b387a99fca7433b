//! What the collector tells the agent about GPUs in variables, and what both must work out alike.

use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each a list of [`Choice`]s.
pub const CUDA_COUNTERS: &core::ffi::CStr = c"TAUT_CUDA_COUNTERS";
pub const ROCM_COUNTERS: &core::ffi::CStr = c"TAUT_ROCM_COUNTERS";
/// Kernels to count, separated by commas. Each is words, separated by spaces, that its symbol has in that order.
pub const KERNELS: &core::ffi::CStr = c"TAUT_GPU_KERNELS";
/// How many launches of each kernel to count, or 0 for all.
pub const LAUNCHES: &core::ffi::CStr = c"TAUT_GPU_LAUNCHES";
/// After how many seconds in which no counted kernel has ended, counting is given up.
pub const PATIENCE_S: &core::ffi::CStr = c"TAUT_GPU_PATIENCE_S";
pub const INTERVAL_US: &core::ffi::CStr = c"TAUT_GPU_INTERVAL_US";
/// How the names of further calls to trace start, separated by commas.
pub const ROCM_CALLS: &core::ffi::CStr = c"TAUT_ROCM_CALLS";
/// The library that ROCm loads in place of its own choice of SDK.
pub const ROCM_SDK: &core::ffi::CStr = c"ROCPROFILER_REGISTER_LIBRARY";
/// The same path, if it is only meant for a program whose ROCm has no SDK of its own.
pub const ROCM_FALLBACK: &core::ffi::CStr = c"TAUT_ROCM_FALLBACK";
/// The SDK's file names. ROCm asks for the first, which Python's packages lack.
pub const ROCM_SDK_NAMES: [&str; 3] =
    ["librocprofiler-sdk.so", "librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0"];

/// For one device.
pub const MAX_COUNTERS: usize = 128;

/// A counter to collect, written `?NAME@DEVICE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice<'a> {
    pub name: &'a [u8],
    /// None for all.
    pub device: Option<u32>,
    /// It is part of a preset, and not every device has it.
    pub is_optional: bool,
}

pub fn items(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    list.split(move |&byte| byte == separator).filter(|item| !item.is_empty())
}

pub fn choices_for(list: &[u8], device: u32) -> impl Iterator<Item = Choice<'_>> {
    let choices = items(list, b',').filter_map(|item| {
        let plain = item.strip_prefix(b"?");
        let mut parts = items(plain.unwrap_or(item), b'@');
        let name = parts.next()?;
        let device = parts.next().and_then(|digits| core::str::from_utf8(digits).ok()?.parse().ok());
        Some(Choice { name, device, is_optional: plain.is_some() })
    });
    choices.filter(move |choice| choice.device.is_none_or(|own| own == device))
}

impl fmt::Display for Choice<'_> {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        write!(output, "{}{}", if self.is_optional { "?" } else { "" }, self.name.escape_ascii())?;
        self.device.map_or(Ok(()), |device| write!(output, "@{device}"))
    }
}

/// How far the boot clock, which AMD uses, is ahead of the monotonic one. It is read first, so this is never too much.
/// The result stays the same until the host is suspended, so that a start and its end move alike.
pub fn suspended_ns(boot: u64, monotonic: u64) -> u64 {
    const NOISE_NS: u64 = 1_000_000;
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    let measured = boot.saturating_sub(monotonic);
    let has_grown = |known: u64| (measured > known.saturating_add(NOISE_NS)).then_some(measured);
    KNOWN.fetch_update(Relaxed, Relaxed, has_grown).map_or_else(|known| known, |_| measured)
}

/// What follows the first `word` in `text`.
pub fn after<'a>(text: &'a [u8], word: &[u8]) -> Option<&'a [u8]> {
    (0..=text.len()).find_map(|start| text.get(start..)?.strip_prefix(word))
}

/// Whether a list of [`KERNELS`] takes this symbol. An empty one takes all.
pub fn takes_kernel(list: &[u8], symbol: &[u8]) -> bool {
    list.is_empty() || items(list, b',').any(|words| items(words, b' ').try_fold(symbol, after).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_read_back_for_their_device() {
        let one = Choice { name: b"SQ_WAVES", device: Some(1), is_optional: false };
        let all = Choice { name: b"VALUBusy", device: None, is_optional: true };
        let list = format!("{one},{all}");
        assert_eq!(Vec::from_iter(choices_for(list.as_bytes(), 1)), [one, all]);
        assert_eq!(Vec::from_iter(choices_for(list.as_bytes(), 0)), [all]);
    }

    #[test]
    fn a_kernel_is_taken_by_words_in_order() {
        let lists = ["", "native fill", "fill native", "gemm,fill", "gemm"];
        let taken = lists.map(|list| takes_kernel(list.as_bytes(), b"_ZN2at6native4fillEv"));
        assert_eq!(taken, [true, true, false, true, false]);
    }
}
