//! Simulating several hosts with the recordings of one.

use crate::parts::amend;
use std::path::Path;
use taut_recording::{Definition, SyncPoint};

/// Rewrites a part as if another host had recorded it: its wall clock is ahead by the offset, its spans drift, and its first
/// process has pid 7.
pub fn move_to(part: &Path, host: &str, offset_ns: u64, drift: f64) {
    let mut start = 0;
    amend(part, |definition| match definition {
        Definition::Run(run) => {
            (run.host, run.boot_id, start) = (host.into(), host.into(), run.start.monotonic);
            run.start.realtime += offset_ns;
        }
        Definition::Sync(SyncPoint { monotonic, .. }) => {
            *monotonic = start + ((*monotonic - start) as f64 * (1.0 + drift)) as u64
        }
        Definition::Process(process) if process.parent.is_none() => process.pid = 7,
        _ => {}
    });
}
