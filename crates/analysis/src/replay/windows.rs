//! Dividing a run into segments that each fit in memory.

use taut_recording::{Recording, Window};

const BINS: u64 = 1 << 16;
/// A collector ends its chunks this often, so a chunk's events lie within about this time before its end.
const CHUNK_NS: u64 = 400_000_000;

/// In order and without gaps. Each has about `events` events or fewer, or is as short as the run allows.
pub fn divide(recording: &Recording, whole: Window, events: u64) -> Vec<Window> {
    let width = (whole.to - whole.from).div_ceil(BINS);
    let bin = |time: u64| (time.clamp(whole.from, whole.to - 1) - whole.from) / width;
    // The change in events per bin, at each bin.
    let mut changes = vec![0.0; BINS as usize + 1];
    for (end, count) in recording.parts.iter().flat_map(|part| part.chunk_ends()) {
        let start = end.saturating_sub(CHUNK_NS);
        if let Some((from, to)) = whole.clip(start, end) {
            let inside = count as f64 * (to - from + 1) as f64 / (end - start + 1) as f64;
            let (first, last) = (bin(from), bin(to));
            changes[first as usize] += inside / (last - first + 1) as f64;
            changes[last as usize + 1] -= inside / (last - first + 1) as f64;
        }
    }
    let (mut windows, mut from, mut rate, mut sum) = (Vec::new(), whole.from, 0.0, 0.0);
    for (to, change) in (1..=bin(whole.to)).map(|bins| whole.from + bins * width).zip(changes) {
        rate += change;
        sum += rate;
        if sum >= events as f64 {
            windows.push(Window { from: std::mem::replace(&mut from, to), to });
            sum = 0.0;
        }
    }
    windows.push(Window { from, to: whole.to });
    windows
}
