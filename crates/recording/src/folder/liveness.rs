//! Whether a part is still being written.
//!
//! A writer holds its file's lock. But Lustre may have no locks, or keep them to one host. Even an idle
//! recorder appends twice a second, so the file's time decides wherever a free lock proves nothing.

use crate::format::part_header::PartHeader;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// A writer that has not touched its file for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(5);
/// More than the clocks of two hosts differ by.
const CLOCK_ERROR: Duration = Duration::from_secs(600);

static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into());

#[derive(Clone, Copy, PartialEq)]
enum WriterState {
    Present,
    Gone,
    /// Only the file's time can tell.
    Unknown,
}

fn writer(path: &Path, file: &File, start: Option<&PartHeader>) -> WriterState {
    let is_local = start.is_none_or(|start| start.run.boot_id == *BOOT_ID);
    let has_finished = start.and_then(|start| start.status.as_ref()?.final_length).is_some();
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => WriterState::Present,
        _ if has_finished => WriterState::Gone,
        // An empty part may have been made a moment ago, and be about to be locked.
        Ok(()) if is_local && file.metadata().is_ok_and(|file| file.len() > 0) => WriterState::Gone,
        _ if is_local && is_open_in_its_recorder(path, file) => WriterState::Present,
        _ => WriterState::Unknown,
    }
}

/// A recorder that is stopped changes nothing, but its pid is in the part's name.
fn is_open_in_its_recorder(path: &Path, file: &File) -> bool {
    let pid = path.to_str().and_then(|name| name.rsplit('-').nth(1)?.parse::<u32>().ok());
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let (Some(pid), Ok(own)) = (pid, file.metadata().map(identity)) else { return false };
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::metadata(descriptor.path()).is_ok_and(|open| identity(open) == own))
}

fn has_changed_within(file: &File, time: Duration) -> bool {
    let modified = file.metadata().and_then(|file| file.modified());
    modified.is_ok_and(|modified| modified.elapsed().unwrap_or_else(|ahead| ahead.duration()) <= time)
}

/// For a reader, who does not wait.
pub(crate) fn is_being_written(path: &Path, file: &File, start: &PartHeader) -> bool {
    match writer(path, file, Some(start)) {
        WriterState::Unknown => has_changed_within(file, SILENCE),
        known => known == WriterState::Present,
    }
}

/// A launcher does not wait for the recorders that it has killed, and on a busy machine they keep their locks until
/// their last thread gets a CPU. So one who may replace their parts waits a while. A part that changes meanwhile has
/// a live recorder, whose job may go on after it has let go of this part.
pub fn stays_in_use(parts: &[PathBuf], may_replace: bool) -> bool {
    // NFS asks its server for a file's length and time only when the file is opened.
    let look = |path: &PathBuf| {
        let file = File::open(path).ok()?;
        let writer = match writer(path, &file, PartHeader::read(path).ok().as_ref().map(|(start, _)| start)) {
            WriterState::Unknown
                if !has_changed_within(&file, if may_replace { CLOCK_ERROR } else { SILENCE }) =>
            {
                WriterState::Gone
            }
            writer => writer,
        };
        Some((writer, file.metadata().ok().map(|file| (file.len(), file.modified().ok()))))
    };
    let mut watched = Vec::from_iter(parts.iter().filter_map(|path| Some((path, look(path)?))));
    watched.retain(|(_, (writer, _))| *writer != WriterState::Gone);
    let start = Instant::now();
    while may_replace && !watched.is_empty() {
        std::thread::sleep(Duration::from_millis(100));
        let (is_late, mut is_in_use) = (start.elapsed() > SILENCE, false);
        watched.retain(|(path, (_, before))| {
            let Some((writer, now)) = look(path) else { return false };
            is_in_use |= now != *before || is_late && writer == WriterState::Present;
            writer != WriterState::Gone && !is_late
        });
        if is_in_use {
            return true;
        }
    }
    !watched.is_empty()
}
