//! The kernel's account of what a process used.

use taut_ingest::time::SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub user_ns: u64,
    pub system_ns: u64,
    pub peak_memory_bytes: u64,
}

impl From<libc::rusage> for Usage {
    fn from(usage: libc::rusage) -> Self {
        let ns = |time: libc::timeval| time.tv_sec as u64 * SECOND + time.tv_usec as u64 * 1000;
        Self {
            user_ns: ns(usage.ru_utime),
            system_ns: ns(usage.ru_stime),
            peak_memory_bytes: usage.ru_maxrss as u64 * 1024,
        }
    }
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.user_ns += other.user_ns;
        self.system_ns += other.system_ns;
        self.peak_memory_bytes = self.peak_memory_bytes.max(other.peak_memory_bytes);
    }
}

pub fn own_usage() -> Usage {
    // SAFETY: all zero is a valid `rusage`, and a valid place for the result.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        Usage::from(usage)
    };
    // The peak in `rusage` includes that of whatever this process was before it became Taut.
    let peak_kib = procfs::process::Process::myself()
        .and_then(|myself| myself.status())
        .ok()
        .and_then(|status| status.vmhwm);
    Usage { peak_memory_bytes: peak_kib.map_or(usage.peak_memory_bytes, |kib| kib * 1024), ..usage }
}
