//! Debug files from the servers in `DEBUGINFOD_URLS`, through elfutils' libdebuginfod.
//!
//! That library has the cache, the limits and the certificates that gdb and perf use. A thread of its own waits for it.

use super::server::stack_bytes;
use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use taut_ingest::stacks::LineRequest;
use taut_symbols::{Binary, DebugInfo, SourceFrame};
use taut_vendors::Library;

const VARIABLE: &str = "DEBUGINFOD_URLS";
/// How long the end of a recording waits for downloads, in all.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Answer {
    pub request: LineRequest,
    pub frames: Vec<SourceFrame>,
    pub warnings: Vec<String>,
}

pub struct Downloads {
    folders: Vec<PathBuf>,
    worker: Option<(Sender<LineRequest>, Receiver<Answer>)>,
    /// The binary of each request that has no answer yet.
    awaited: std::collections::VecDeque<Arc<Binary>>,
    is_dismissed: Arc<AtomicBool>,
}

struct Client {
    handle: *mut c_void,
    find: unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int,
}

impl Client {
    const LIBRARY: &CStr = c"libdebuginfod.so.1";

    fn new() -> Option<Self> {
        let library = Library::open(Self::LIBRARY, libc::RTLD_LOCAL)?;
        // SAFETY: the types are those of `debuginfod.h`.
        unsafe {
            let handle = library.function::<unsafe extern "C" fn() -> *mut c_void>(c"debuginfod_begin")?();
            Some(Self { handle, find: library.function(c"debuginfod_find_debuginfo")? })
                .filter(|_| !handle.is_null())
        }
    }

    fn debug_file(&self, binary: &Binary) -> Result<Option<Binary>, String> {
        // Of the collectors on one host, one downloads and the others then find the file in the cache.
        let _turn = crate::launch::private_folder()
            .ok()
            .and_then(|folder| File::open(folder).ok())
            .inspect(|folder| _ = folder.lock());
        let id = &binary.build_id;
        // SAFETY: the id has that many bytes, and a result that is not negative is a new descriptor.
        let file = unsafe {
            match (self.find)(self.handle, id.as_ptr(), id.len() as c_int, std::ptr::null_mut()) {
                descriptor @ 0.. => File::from_raw_fd(descriptor),
                error if -error == libc::ENOENT => return Ok(None),
                error => {
                    return Err(format!(
                        "a server in {VARIABLE} failed: {}",
                        std::io::Error::from_raw_os_error(-error)
                    ));
                }
            }
        };
        let wrong = || {
            format!("a server in {VARIABLE} sent a file that does not belong to {}", binary.path.display())
        };
        Binary::from_file(&binary.path, file)
            .ok()
            .filter(|debug| debug.build_id == *id)
            .map(Some)
            .ok_or_else(wrong)
    }
}

fn serve(
    requests: Receiver<LineRequest>,
    answers: &Sender<Answer>,
    folders: &[PathBuf],
    is_dismissed: &AtomicBool,
) {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
    let (client, mut read) = (Client::new(), Vec::<(Weak<Binary>, Option<DebugInfo>)>::new());
    for request in requests.into_iter().take_while(|_| !is_dismissed.load(Ordering::Relaxed)) {
        let (binary, mut warnings) = (&request.binary, Vec::new());
        let place =
            read.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(binary)).unwrap_or_else(|| {
                let missing = || format!("{VARIABLE} is not used, since libdebuginfod is not installed");
                let file = client.as_ref().ok_or_else(missing).and_then(|client| client.debug_file(binary));
                let file = file.map_err(|why| warnings.push(why)).ok().flatten();
                read.retain(|(known, _)| known.strong_count() > 0);
                read.push((
                    Arc::downgrade(binary),
                    file.map(|debug| DebugInfo::read_separate(binary, debug, folders)),
                ));
                read.len() - 1
            });
        let frames = read[place].1.as_mut().map(|info| info.frames(request.address)).unwrap_or_default();
        let _ = answers.send(Answer { request, frames, warnings });
    }
}

/// The destructors of curl and of OpenSSL would crash a download that is under way, and so change Taut's exit status.
fn skip_destructors_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn exit_now(status: c_int, _: *mut c_void) {
        // SAFETY: it only ends the process, whose output Rust has flushed by now.
        unsafe { libc::_exit(status) }
    }
    // SAFETY: the handler has the type that glibc calls.
    unsafe { on_exit(exit_now, std::ptr::null_mut()) };
}

impl Downloads {
    /// None unless the user has named a server.
    pub fn new(folders: Vec<PathBuf>) -> Option<Self> {
        std::env::var(VARIABLE).ok().filter(|servers| !servers.trim().is_empty())?;
        Some(Self { folders, worker: None, awaited: Default::default(), is_dismissed: Arc::default() })
    }

    /// For an address whose binary has no debug information here.
    pub fn ask(&mut self, request: LineRequest) {
        let (requests, _) = self.worker.get_or_insert_with(|| {
            let ((requests, queue), (sender, answers)) = (channel(), channel());
            let (folders, is_dismissed) = (self.folders.clone(), self.is_dismissed.clone());
            let thread = std::thread::Builder::new().name("taut-download".into()).stack_size(stack_bytes());
            let _ = thread.spawn(move || serve(queue, &sender, &folders, &is_dismissed));
            (requests, answers)
        });
        let binary = request.binary.clone();
        self.awaited.extend(requests.send(request).ok().map(|()| binary));
    }

    /// Those that have come, or that come by `deadline`.
    pub fn answers(&mut self, deadline: Instant) -> Vec<Answer> {
        let next = || {
            let (_, answers) = self.worker.as_ref().filter(|_| !self.awaited.is_empty())?;
            let answer = answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
            self.awaited.pop_front().map(|_| answer)
        };
        std::iter::from_fn(next).collect()
    }

    /// The last answers, and a warning if some did not come in time.
    pub fn finish(mut self) -> (Vec<Answer>, Option<String>) {
        const NAMED: usize = 4;
        let answers = self.answers(Instant::now() + PATIENCE);
        self.is_dismissed.store(true, Ordering::Relaxed);
        let paths = BTreeSet::from_iter(self.awaited.iter().map(|binary| binary.path.display().to_string()));
        let warning = (!paths.is_empty()).then(|| {
            skip_destructors_at_exit();
            let more = if paths.len() > NAMED { " and others" } else { "" };
            let paths = Vec::from_iter(paths.into_iter().take(NAMED)).join(", ");
            format!("no debug files came from {VARIABLE} in time for {paths}{more}. Fetch them with `debuginfod-find debuginfo PATH`, and record again")
        });
        (answers, warning)
    }
}
