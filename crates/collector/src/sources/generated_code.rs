//! Asking runtimes for the names of the code that they generate, and opening the files in which they write those.

use crate::launch::jit_listener_beside;
use rustix::fs::{Mode, OFlags};
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use taut_config::Component;
use taut_ingest::stacks::{GrowingFile, NameFile};

pub const COMPONENT: Component = Component {
    name: "jit-listeners",
    summary: "Variables that make oneDNN and Julia tell of the code that they generate",
    unsupported_reason: |run| run.needs_launch(),
    environment: |_, agent| {
        let listener = jit_listener_beside(agent.as_ref())
            .map(|path| ("INTEL_JIT_PROFILER64", path.display().to_string()));
        let all = listener.into_iter().chain([("ENABLE_GDBLISTENER", "1".into())]);
        all.filter(|(name, _)| std::env::var_os(name).is_none()).collect()
    },
    ..Component::BLANK
};

/// A jitdump holds the code too.
const MAX_FILE_BYTES: u64 = 4 << 30;
const PIECE_BYTES: u64 = 1 << 20;
/// A file's time is coarser than that of a process.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

pub struct RuntimeFile {
    /// As the process sees it.
    path: PathBuf,
    /// It is opened at once, since the process's root cannot be reached once the process has ended.
    folder: OwnedFd,
    owner: u32,
    /// A file that is older was left by an earlier process with the same id.
    process_start: SystemTime,
    file: Option<File>,
}

impl RuntimeFile {
    pub fn of(pid: u32, kind: NameFile) -> Option<Self> {
        let process = procfs::process::Process::new(pid as i32).ok();
        let status = process.as_ref().and_then(|process| process.status().ok());
        let own_pid =
            status.as_ref().and_then(|status| status.nspid.as_ref()?.last().copied()).unwrap_or(pid as i32);
        let path = match kind {
            NameFile::PerfMap => PathBuf::from(format!("/tmp/perf-{own_pid}.map")),
            NameFile::JitDump(path) => path.into(),
        };
        let open = |folder: &Path| {
            rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
        };
        let in_root = Path::new(&format!("/proc/{pid}/root")).join(path.parent()?.strip_prefix("/").ok()?);
        let age = || {
            let since_boot =
                Duration::from_millis(process?.stat().ok()?.starttime * 1000 / procfs::ticks_per_second());
            Duration::from_nanos(crate::os::clock::read(rustix::time::ClockId::Boottime))
                .checked_sub(since_boot)
        };
        // A process that has ended is no older than Taut.
        let process_start = age()
            .map(|age| SystemTime::now() - age)
            .or_else(|| fs::metadata("/proc/self/").ok()?.modified().ok())?;
        Some(Self {
            folder: open(&in_root).or_else(|| open(path.parent()?))?,
            owner: status.map_or(rustix::process::geteuid().as_raw(), |status| status.euid),
            process_start: process_start - CLOCK_SLACK,
            file: None,
            path,
        })
    }

    /// None if the process has not written it yet.
    fn open(&self) -> Result<Option<File>, String> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(
            &self.folder,
            self.path.file_name().unwrap_or_default(),
            flags,
            Mode::empty(),
        ) {
            Ok(file) => File::from(file),
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            Err(rustix::io::Errno::LOOP) => return Err("it is a symbolic link".into()),
            Err(error) => return Err(format!("it cannot be opened: {error}")),
        };
        let metadata = file.metadata().map_err(|error| error.to_string())?;
        match () {
            _ if metadata.uid() != self.owner => {
                Err(format!("another user ({}) owns it. Have it removed", metadata.uid()))
            }
            _ if !metadata.is_file() => Err("it is no regular file".into()),
            _ => Ok(metadata.modified().is_ok_and(|written| written >= self.process_start).then_some(file)),
        }
    }
}

impl GrowingFile for RuntimeFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read_more(&mut self, into: &mut Vec<u8>) -> Result<bool, String> {
        if self.file.is_none() {
            self.file = self.open()?;
        }
        let Some(file) = &mut self.file else { return Ok(false) };
        let failure = |error| format!("it cannot be read: {error}");
        match file.take(PIECE_BYTES).read_to_end(into).map_err(failure)? {
            0 => Ok(false),
            _ if file.stream_position().map_err(failure)? > MAX_FILE_BYTES => {
                Err("it is larger than 4 GiB".into())
            }
            _ => Ok(true),
        }
    }
}
