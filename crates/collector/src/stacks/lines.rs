//! Source lines and inlined calls, looked up on a thread that runs only when a CPU has nothing better to do.
//!
//! Reading DWARF can take seconds. Locations are written at once under their symbol's name, and refined
//! when the answer comes, so neither the program nor a recording that is cut off depends on it.

use super::shared_lines::{Found, Library, Office, Role, stack_bytes};
use crate::component::{Component, Config, Setting};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;
use taut_recording::{Definition, EventEncoder, Frame, FrameKind, LocationId, StringId};
use taut_symbols::{Binary, SourceFrame};

pub const SOURCE_LINES: Component = Component {
    name: "source-lines",
    summary: "Files, lines and inlined functions, from DWARF in binaries and their debug files",
    settings: &[DEBUG_FOLDERS],
    ..Component::BLANK
};

const DEBUG_FOLDERS: Setting = Setting {
    key: "source-lines.debug-folders",
    default: "/usr/lib/debug",
    summary: "Where separate debug files lie, by build id or debug link; separated by colons",
    range: None,
};

/// At the end, how long the idle thread may go without an answer before another takes up the rest too.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Request {
    pub binary: Arc<Binary>,
    pub address: u64,
    pub location: LocationId,
    pub function: StringId,
    /// If so the function keeps that name, which is the same at each of its addresses.
    pub has_symbol: bool,
}

struct Answer {
    location: LocationId,
    frames: Vec<SourceFrame>,
    warnings: Vec<String>,
}

#[derive(Default)]
pub struct Lines {
    worker: Option<Worker>,
    /// In the order asked, which is the order answered.
    unanswered: VecDeque<Request>,
    sent: usize,
    warned: rustc_hash::FxHashSet<String>,
}

struct Worker {
    folders: Vec<PathBuf>,
    requests: Sender<Vec<Request>>,
    answer_sender: Sender<Answer>,
    answers: Receiver<Answer>,
    is_dismissed: Arc<AtomicBool>,
    thread_id: Receiver<u32>,
    office: Option<Arc<Office>>,
}

impl Lines {
    pub fn new(config: &Config) -> Self {
        let worker = config.is_on(&SOURCE_LINES).then(|| {
            let folders: Vec<_> = std::env::split_paths(config.text(&DEBUG_FOLDERS)).collect();
            let ((answer_sender, answers), is_dismissed) = (channel(), Arc::default());
            let office = config.rank.as_ref().map(|rank| Office::new(rank.duty("lines"), folders.clone()));
            let (requests, thread_id) = spawn(
                folders.clone(),
                office.clone(),
                answer_sender.clone(),
                Arc::clone(&is_dismissed),
                true,
            );
            Worker { folders, requests, answer_sender, answers, is_dismissed, thread_id, office }
        });
        Self { worker, ..Self::default() }
    }

    pub fn request(&mut self, request: Request) {
        if self.worker.is_some() {
            self.unanswered.push_back(request);
        }
    }

    /// Sends what was asked since the last time, and writes what has been answered.
    pub fn exchange(&mut self, encoder: &mut EventEncoder) {
        let Some(worker) = &self.worker else { return };
        if self.sent < self.unanswered.len() {
            let _ = worker.requests.send(self.unanswered.range(self.sent..).cloned().collect());
            self.sent = self.unanswered.len();
        }
        let answers: Vec<_> = worker.answers.try_iter().collect();
        answers.into_iter().for_each(|answer| self.write(answer, encoder));
    }

    /// `carry_on` is told how many addresses are left, and can give up on them.
    pub fn finish(&mut self, encoder: &mut EventEncoder, mut carry_on: impl FnMut(usize) -> bool) {
        self.exchange(encoder);
        let Some(worker) = self.worker.take() else { return };
        let (mut idle_thread, mut cpu_before) = (worker.thread_id.recv_timeout(PATIENCE).ok(), 0);
        let mut is_relieved = false;
        while !self.unanswered.is_empty() {
            if !carry_on(self.unanswered.len()) {
                encoder.interner.warn("reading debug information was interrupted, so some source lines and inlined calls are missing");
                break;
            }
            match worker.answers.recv_timeout(PATIENCE) {
                Ok(answer) => self.write(answer, encoder),
                Err(RecvTimeoutError::Timeout) if !is_relieved => {
                    // On a busy machine the idle thread starves, and a user cannot raise its priority again.
                    let reader = worker.office.as_ref().map(|office| office.server.load(Ordering::Relaxed));
                    let cpu = reader.map_or_else(|| idle_thread.map_or(0, cpu_ns), process_cpu_ns);
                    if cpu.saturating_sub(std::mem::replace(&mut cpu_before, cpu))
                        < PATIENCE.as_nanos() as u64 / 2
                    {
                        let (requests, _) = spawn(
                            worker.folders.clone(),
                            None,
                            worker.answer_sender.clone(),
                            Arc::default(),
                            false,
                        );
                        let _ = requests.send(self.unanswered.iter().cloned().collect());
                        worker.is_dismissed.store(true, Ordering::Relaxed);
                        (is_relieved, idle_thread) = (true, None);
                    }
                }
                Err(_) => {}
            }
        }
        worker.is_dismissed.store(true, Ordering::Relaxed);
        drop(worker.requests);
        worker.office.inspect(|office| office.linger(|| carry_on(0)));
    }

    fn write(&mut self, answer: Answer, encoder: &mut EventEncoder) {
        const MAX_WARNINGS: usize = 16;
        for warning in answer.warnings {
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
                encoder.interner.warn(warning);
            }
        }
        let Some(request) = self.unanswered.pop_front_if(|request| request.location == answer.location)
        else {
            return;
        };
        self.sent -= 1;
        let frame = |(depth, source): (usize, &SourceFrame)| Frame {
            function: match &source.function {
                Some(name) if depth > 0 || !request.has_symbol => encoder.interner.string(name),
                None if depth > 0 => encoder.interner.string("[inlined]"),
                _ => request.function,
            },
            file: source.file.as_deref().map(|file| encoder.interner.string(file)),
            line: source.line,
            kind: if depth > 0 { FrameKind::Inlined } else { FrameKind::Native },
        };
        let frames: Vec<_> = answer.frames.iter().enumerate().map(frame).collect();
        if !frames.is_empty() {
            encoder.interner.note(Definition::Refine { location: request.location, frames });
        }
    }
}

fn cpu_ns(tid: u32) -> u64 {
    use procfs::FromRead;
    procfs::process::Schedstat::from_file(format!("/proc/self/task/{tid}/schedstat"))
        .map_or(0, |totals| totals.sum_exec_runtime)
}

/// Of this process, if `pid` is 0.
fn process_cpu_ns(pid: u32) -> u64 {
    let process = procfs::process::Process::new(if pid == 0 { std::process::id() } else { pid } as i32);
    let ticks = process.and_then(|process| process.stat()).map_or(0, |stat| stat.utime + stat.stime);
    ticks * crate::clock::SECOND / procfs::ticks_per_second()
}

fn spawn(
    folders: Vec<PathBuf>,
    office: Option<Arc<Office>>,
    answers: Sender<Answer>,
    is_dismissed: Arc<AtomicBool>,
    is_idle: bool,
) -> (Sender<Vec<Request>>, Receiver<u32>) {
    let ((requests, queue), (announce, thread_id)) = (channel::<Vec<Request>>(), channel());
    let work = move || {
        let tid = rustix::thread::gettid();
        let _ = announce.send(tid.as_raw_pid() as u32);
        if is_idle {
            let _ = rustix::process::setpriority_process(Some(tid), 19);
        }
        let (mut library, mut role) = (Library::new(folders), Role::Undecided);
        for request in queue.into_iter().flatten().take_while(|_| !is_dismissed.load(Ordering::Relaxed)) {
            let shared =
                office.as_ref().and_then(|office| office.find(&mut role, &request.binary, request.address));
            let Found { frames, warnings } =
                shared.unwrap_or_else(|| library.find(&request.binary, request.address));
            let _ = answers.send(Answer { location: request.location, frames, warnings });
        }
    };
    std::thread::Builder::new()
        .name("taut-lines".into())
        .stack_size(stack_bytes())
        .spawn(work)
        .expect("a thread can be started");
    (requests, thread_id)
}
