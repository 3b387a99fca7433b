//! What spans carry beside wall time, on request: the thread's running totals, read at each start and end.

use crate::ring::arena;
use crate::sys::syscall::syscall;
use crate::sys::{self, File, perf};
use core::cell::Cell;
use core::sync::atomic::Ordering;
use taut_wire::Features;
use taut_wire::control::SPAN_COUNTERS;
use taut_wire::record::{Measures, measure};

/// Counters are kept above the descriptors that programs expect to get.
const FIRST_DESCRIPTOR: i32 = 700;
const PERF_EVENT_IOC_ID: libc::Ioctl = libc::_IOR::<*mut u64>(b'$' as u32, 7);

/// All zero is a thread that has read nothing.
pub struct SpanMeter {
    /// How many bytes the meter itself has read. They are subtracted from the total.
    own_read_bytes: Cell<u64>,
    /// For each counter: a descriptor, and the kernel's id of its event. The id is 0 until the event is opened.
    counters: [Cell<(i32, u64)>; SPAN_COUNTERS],
}

#[inline(always)]
pub fn are_wanted() -> bool {
    arena::is_known_to_record(Features::SPAN_MEASURES)
}

/// The program may have closed the descriptor, and opened something else under its number.
fn event_id(descriptor: i32) -> Option<u64> {
    let mut id = 0u64;
    // SAFETY: the request writes one word, and only a perf event knows it.
    (unsafe { syscall!(SYS_ioctl, descriptor, PERF_EVENT_IOC_ID, &raw mut id) } == 0).then_some(id)
}

impl SpanMeter {
    pub fn read(&self) -> Measures {
        let mut values = [None; measure::COUNT];
        let wants = arena::is_known_to_record;
        if wants(Features::SPAN_MEMORY | Features::SPAN_FAULTS) {
            let usage = sys::thread_usage();
            values[measure::PEAK_BYTES] =
                wants(Features::SPAN_MEMORY).then_some(usage.ru_maxrss as u64 * 1024);
            values[measure::FAULTS] =
                wants(Features::SPAN_FAULTS).then_some((usage.ru_minflt + usage.ru_majflt) as u64);
        }
        if let Some([read, written]) = wants(Features::SPAN_IO).then(|| self.io()).flatten() {
            (values[measure::READ_BYTES], values[measure::WRITTEN_BYTES]) = (Some(read), Some(written));
        }
        for (index, value) in values.iter_mut().skip(measure::COUNTERS).enumerate() {
            *value = self.counter(index);
        }
        values[measure::CPU_NS] = wants(Features::SPAN_CPU).then(sys::thread_cpu_ns).flatten();
        Measures { values: values.map(|value| value.unwrap_or(measure::ABSENT)) }
    }

    fn io(&self) -> Option<[u64; 2]> {
        let mut buffer = [0; 64];
        let text = File::open(c"/proc/thread-self/io", libc::O_RDONLY)?.read(&mut buffer);
        let mut numbers = text
            .split(|byte| !byte.is_ascii_digit())
            .filter_map(|digits| core::str::from_utf8(digits).ok()?.parse().ok());
        let own = self.own_read_bytes.replace(self.own_read_bytes.get() + text.len() as u64);
        Some([numbers.next().map(|read: u64| read.saturating_sub(own))?, numbers.next()?])
    }

    fn counter(&self, index: usize) -> Option<u64> {
        let (counter, [kind, config]) =
            (self.counters.get(index)?, arena::get()?.control.span_counters.get(index)?);
        let kind = kind.load(Ordering::Relaxed).checked_sub(1)?;
        if counter.get().1 == 0 {
            let open = |flags| perf::open(kind, config.load(Ordering::Relaxed), 0, flags);
            // SAFETY: the call only makes another descriptor.
            let moved = open(0).or_else(|| open(perf::EXCLUDE_KERNEL_AND_HV)).map_or(-1, |event| unsafe {
                syscall!(SYS_fcntl, event.descriptor(), libc::F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR) as i32
            });
            counter.set((moved, event_id(moved).unwrap_or(u64::MAX)));
        }
        let ((descriptor, id), mut count) = (counter.get(), 0u64);
        // SAFETY: the call writes at most one word.
        let is_read =
            event_id(descriptor)? == id && unsafe { syscall!(SYS_read, descriptor, &raw mut count, 8) } == 8;
        self.own_read_bytes.set(self.own_read_bytes.get() + 8 * u64::from(is_read));
        is_read.then_some(count)
    }

    /// Readies the meter for another thread.
    pub fn reset(&self) {
        self.own_read_bytes.set(0);
        for (descriptor, id) in self.counters.iter().map(Cell::take).filter(|&(_, id)| id != 0) {
            if event_id(descriptor) == Some(id) {
                // SAFETY: it is still the event that this thread opened.
                drop(unsafe { File::adopt(descriptor.into()) });
            }
        }
    }
}
