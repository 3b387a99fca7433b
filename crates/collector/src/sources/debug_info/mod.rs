//! Source lines and inlined calls, looked up on a thread that runs only when a CPU has nothing better to do.
//!
//! Reading DWARF can take seconds. Locations are written at once under their symbol's name, and refined
//! when the answer comes, so neither the program nor a recording that is cut off depends on it.

mod downloads;
mod server;

use crate::job::Rank;
use downloads::Downloads;
use server::{DebugInfoCache, FoundLines, LineServer, Role, stack_bytes};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};
use taut_config::{Component, Config, Setting};
use taut_ingest::stacks::{LineRequest, recorded_frames};
use taut_ingest::time::SECOND;
use taut_recording::{Definition, Interner, LocationId};
use taut_symbols::SourceFrame;

pub const SOURCE_LINES: Component = Component {
    name: "source-lines",
    summary: "Files, lines and inlined functions, from DWARF in binaries, in their debug files, and on the servers in DEBUGINFOD_URLS",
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

struct Answer {
    location: LocationId,
    found: FoundLines,
}

#[derive(Default)]
pub struct SourceLines {
    worker: Option<Worker>,
    /// In the order asked, which is the order answered.
    unanswered: VecDeque<LineRequest>,
    sent: usize,
    downloads: Option<Downloads>,
    warned: rustc_hash::FxHashSet<String>,
}

struct Worker {
    folders: Vec<PathBuf>,
    requests: Sender<Vec<LineRequest>>,
    answer_sender: Sender<Answer>,
    answers: Receiver<Answer>,
    is_dismissed: Arc<AtomicBool>,
    thread_id: Receiver<u32>,
    server: Option<Arc<LineServer>>,
}

impl SourceLines {
    pub fn new(config: &Config, rank: Option<&Rank>) -> Self {
        let worker = config.is_on(&SOURCE_LINES).then(|| {
            let folders: Vec<_> = std::env::split_paths(config.text(&DEBUG_FOLDERS)).collect();
            let ((answer_sender, answers), is_dismissed) = (channel(), Arc::default());
            let server = rank.map(|rank| LineServer::new(rank.host_leader("lines"), folders.clone()));
            let (requests, thread_id) = spawn(
                folders.clone(),
                server.clone(),
                answer_sender.clone(),
                Arc::clone(&is_dismissed),
                true,
            );
            Worker { folders, requests, answer_sender, answers, is_dismissed, thread_id, server }
        });
        let downloads = worker.as_ref().and_then(|worker| Downloads::new(worker.folders.clone()));
        Self { worker, downloads, ..Self::default() }
    }

    /// Sends what was asked since the last time, and writes what has been answered.
    pub fn exchange(&mut self, requests: Vec<LineRequest>, interner: &Interner) {
        let Some(worker) = &self.worker else { return };
        self.unanswered.extend(requests);
        if self.sent < self.unanswered.len() {
            let _ = worker.requests.send(self.unanswered.range(self.sent..).cloned().collect());
            self.sent = self.unanswered.len();
        }
        let answers: Vec<_> = worker.answers.try_iter().collect();
        answers.into_iter().for_each(|answer| self.write(answer, interner));
        let downloaded = self.downloads.as_mut().map(|downloads| downloads.answers(Instant::now()));
        self.write_downloaded(downloaded.unwrap_or_default(), interner);
    }

    /// `carry_on` is told how many addresses are left, and can give up on them.
    pub fn finish(
        &mut self,
        requests: Vec<LineRequest>,
        interner: &Interner,
        mut carry_on: impl FnMut(usize) -> bool,
    ) {
        self.exchange(requests, interner);
        let Some(worker) = self.worker.take() else { return };
        let (mut idle_thread, mut cpu_before) = (worker.thread_id.recv_timeout(PATIENCE).ok(), 0);
        let mut is_relieved = false;
        while !self.unanswered.is_empty() {
            if !carry_on(self.unanswered.len()) {
                interner.warn("reading debug information was interrupted, so some source lines and inlined calls are missing");
                break;
            }
            match worker.answers.recv_timeout(PATIENCE) {
                Ok(answer) => self.write(answer, interner),
                Err(RecvTimeoutError::Timeout) if !is_relieved => {
                    // On a busy machine the idle thread starves, and a user cannot raise its priority again.
                    let reader = worker.server.as_ref().map(|server| server.server.load(Ordering::Relaxed));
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
        if let Some((answers, warning)) = self.downloads.take().map(Downloads::finish) {
            self.write_downloaded(answers, interner);
            self.warn(warning, interner);
        }
        worker.server.inspect(|server| server.linger(|| carry_on(0)));
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = String>, interner: &Interner) {
        const MAX_WARNINGS: usize = 16;
        for warning in warnings {
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.clone()) {
                interner.warn(warning);
            }
        }
    }

    fn write(&mut self, Answer { location, found }: Answer, interner: &Interner) {
        self.warn(found.warnings, interner);
        let Some(request) = self.unanswered.pop_front_if(|request| request.location == location) else {
            return;
        };
        self.sent -= 1;
        refine(&request, &found.frames, interner);
        if let Some(downloads) =
            self.downloads.as_mut().filter(|_| found.lacks_lines && !request.binary.build_id.is_empty())
        {
            downloads.ask(request);
        }
    }

    fn write_downloaded(&mut self, answers: Vec<downloads::Answer>, interner: &Interner) {
        for answer in answers {
            self.warn(answer.warnings, interner);
            refine(&answer.request, &answer.frames, interner);
        }
    }
}

fn refine(request: &LineRequest, sources: &[SourceFrame], interner: &Interner) {
    let Some(outermost) = sources.first() else { return };
    let mut frames = recorded_frames(sources, interner);
    if request.has_symbol || outermost.function.is_none() {
        frames[0].function = request.function;
    }
    interner.note(Definition::Refine { location: request.location, frames });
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
    ticks * SECOND / procfs::ticks_per_second()
}

fn spawn(
    folders: Vec<PathBuf>,
    server: Option<Arc<LineServer>>,
    answers: Sender<Answer>,
    is_dismissed: Arc<AtomicBool>,
    is_idle: bool,
) -> (Sender<Vec<LineRequest>>, Receiver<u32>) {
    let ((requests, queue), (announce, thread_id)) = (channel::<Vec<LineRequest>>(), channel());
    let work = move || {
        let tid = rustix::thread::gettid();
        let _ = announce.send(tid.as_raw_pid() as u32);
        if is_idle {
            let _ = rustix::process::setpriority_process(Some(tid), 19);
        }
        let (mut library, mut role) = (DebugInfoCache::new(folders), Role::Undecided);
        for request in queue.into_iter().flatten().take_while(|_| !is_dismissed.load(Ordering::Relaxed)) {
            let shared =
                server.as_ref().and_then(|server| server.find(&mut role, &request.binary, request.address));
            let found = shared.unwrap_or_else(|| library.find(&request.binary, request.address));
            let _ = answers.send(Answer { location: request.location, found });
        }
    };
    std::thread::Builder::new()
        .name("taut-lines".into())
        .stack_size(stack_bytes())
        .spawn(work)
        .expect("a thread can be started");
    (requests, thread_id)
}
