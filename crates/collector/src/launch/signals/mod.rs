//! Leaving the program its signals: each reaches it once, whether it was sent to Taut or to the whole job.
//!
//! Taut and the program share a process group, so Ctrl-C and a batch system's time limit reach both, while
//! `kill PID` reaches Taut alone and must be passed on. The [`SignalListener`] tells the two apart.

mod listener;

use super::Descriptors;
use crate::os::{Usage, clock};

use libc::{c_int, sigset_t};
use listener::{SignalListener, is_stopped};
use rustix::process::{Pid, getpgid};
use std::io;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use taut_recording::Exit;

fn passed_on() -> impl Iterator<Item = c_int> {
    use libc::*;
    let ending = [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO,
        SIGPWR,
    ];
    let others = [SIGURG, SIGWINCH, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU];
    ending.into_iter().chain(others).chain(SIGRTMIN()..=SIGRTMAX())
}

const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

const NO_TIME: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so how it was inherited has to be noted sooner.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_PIPE: extern "C" fn() = {
    extern "C" fn note() {
        let disposition = set_disposition(libc::SIGPIPE, libc::SIG_IGN);
        PIPE_WAS_IGNORED.store(disposition == libc::SIG_IGN, Ordering::Relaxed);
    }
    note
};

/// Returns the one before.
fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: callers pass only SIG_IGN and SIG_DFL, so no handler runs.
    unsafe { libc::signal(signal, disposition) }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: all zero is an empty set.
    let mut set = unsafe { std::mem::zeroed() };
    // SAFETY: `set` is initialised.
    signals.into_iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

/// Returns the mask before.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

/// The signal and its sender.
fn take_signal(set: &sigset_t, patience: Option<&libc::timespec>) -> Option<(c_int, u32)> {
    // SAFETY: all zero is a valid `siginfo_t`, and the pointers are null or lead to initialised values.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let signal = libc::sigtimedwait(set, &mut info, patience.map_or(null(), std::ptr::from_ref));
        (signal > 0).then(|| (signal, info.si_pid() as u32))
    }
}

fn take_pending(set: &sigset_t, patience: &libc::timespec) -> bool {
    take_signal(set, Some(patience)).is_some()
}

/// Returns when Taut is continued.
fn stop_self(signal: c_int) {
    let disposition = set_disposition(signal, libc::SIG_DFL);
    // SAFETY: `raise` touches no memory. The stop comes at once, or when the signal is unblocked.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_SETMASK, &change_mask(libc::SIG_UNBLOCK, &set_of([signal])));
    set_disposition(signal, disposition);
}

fn send(pid: u32, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(pid as i32, signal) };
}

/// How Taut's own parent set up the signals that Taut changes.
#[derive(Clone, Copy)]
pub struct Inherited {
    mask: sigset_t,
    dispositions: [(c_int, libc::sighandler_t); 3],
}

impl Inherited {
    pub fn restore(&self) {
        self.dispositions.iter().for_each(|&(signal, disposition)| _ = set_disposition(signal, disposition));
        change_mask(libc::SIG_SETMASK, &self.mask);
    }
}

#[derive(Clone, Copy)]
pub struct Ending {
    pub time: u64,
    pub exit: Exit,
    pub usage: Usage,
    /// The program, and Taut with it.
    pub stopped_ns: u64,
}

impl Ending {
    pub fn unseen(time: u64) -> Self {
        Self { time, exit: Exit::Unknown, usage: Usage::default(), stopped_ns: 0 }
    }
}

pub struct Signals {
    pub inherited: Inherited,
    listener: SignalListener,
    waits_for_descendants: bool,
    was_told_to_end: AtomicBool,
}

impl Signals {
    /// The process must have only one thread.
    pub fn take_over(descriptors: &Descriptors) -> io::Result<Self> {
        let mask = change_mask(libc::SIG_BLOCK, &set_of(passed_on().chain([libc::SIGCHLD])));
        let dispositions = [
            (
                libc::SIGPIPE,
                if PIPE_WAS_IGNORED.load(Ordering::Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL },
            ),
            (libc::SIGCHLD, set_disposition(libc::SIGCHLD, libc::SIG_DFL)),
            // Past `ulimit -f`, a write should fail and not kill.
            (libc::SIGXFSZ, set_disposition(libc::SIGXFSZ, libc::SIG_IGN)),
        ];
        Ok(Self {
            inherited: Inherited { mask, dispositions },
            listener: SignalListener::start(descriptors)?,
            waits_for_descendants: false,
            was_told_to_end: false.into(),
        })
    }

    /// Makes Taut the parent of each process that the program leaves behind, so that it can wait for them all.
    pub fn wait_for_descendants(&mut self) -> io::Result<()> {
        self.waits_for_descendants = true;
        Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
    }

    /// Passes signals on, and stops whenever the program is stopped, until the program ends.
    pub fn supervise(&self, pid: u32) -> Ending {
        let (mut usage, mut stopped_ns) = (Usage::default(), 0);
        let exit = 'running: loop {
            let (signal, sender) = self.next_signal();
            let mut stop = None;
            while let Some((child, status)) = self.reap(pid, &mut usage) {
                match status {
                    _ if child != pid => {}
                    _ if libc::WIFEXITED(status) => break 'running Exit::Status(libc::WEXITSTATUS(status)),
                    _ if libc::WIFSIGNALED(status) => break 'running Exit::Signal(libc::WTERMSIG(status)),
                    _ => stop = Some(libc::WSTOPSIG(status)),
                }
            }
            self.pass_on(signal, sender, pid);
            stopped_ns += stop.filter(|_| is_stopped(pid)).map_or(0, |signal| self.stop_with(pid, signal));
        };
        if self.waits_for_descendants {
            self.outlast_orphans(pid, &mut usage);
        }
        let time = clock::now();
        // What ended the program was not meant to cut the recording short as well.
        while self.is_interrupted() {}
        Ending { time, exit, usage, stopped_ns }
    }

    /// The signal and its sender.
    fn next_signal(&self) -> (c_int, u32) {
        let awaited = set_of(passed_on().chain([libc::SIGCHLD]));
        let (signal, sender) = take_signal(&awaited, None).unwrap_or_default();
        self.was_told_to_end.fetch_or(ENDING.contains(&signal), Ordering::Relaxed);
        (signal, sender)
    }

    /// A child that has ended or stopped, and its status. What one that has ended used is added to `usage`.
    fn reap(&self, program: u32, usage: &mut Usage) -> Option<(u32, c_int)> {
        let which = if self.waits_for_descendants { -1 } else { program as i32 };
        // SAFETY: all zero is valid for these structures, and the call gets pointers to live ones.
        let (child, status, used) = unsafe {
            let (mut status, mut used) = std::mem::zeroed::<(c_int, libc::rusage)>();
            (libc::wait4(which, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut used), status, used)
        };
        if child > 0 && !libc::WIFSTOPPED(status) {
            usage.add(used.into());
        }
        (child > 0).then_some((child as u32, status))
    }

    fn pass_on(&self, signal: c_int, sender: u32, pid: u32) {
        if passed_on().any(|passed| passed == signal) && sender != self.listener.pid {
            let shares_group = getpgid(Pid::from_raw(pid as i32)) == getpgid(None);
            if !(self.listener.has_received(signal) && shares_group) && sender != pid {
                send(pid, signal);
            }
        }
    }

    /// A shell sees only Taut, and takes the terminal back when that stops. Returns for how long it was stopped.
    fn stop_with(&self, pid: u32, signal: c_int) -> u64 {
        let before = clock::now();
        self.listener.waking_taut_after(pid, || stop_self(signal));
        let stopped_ns = clock::now() - before;
        // Another stop would discard it.
        if let Some((signal, sender)) = take_signal(&set_of([libc::SIGCONT]), Some(&NO_TIME)) {
            self.pass_on(signal, sender, pid);
        }
        stopped_ns
    }

    /// They get no signal from Taut, as they would get none without it. One that ends a job ends the waiting.
    fn outlast_orphans(&self, program: u32, usage: &mut Usage) {
        let is_orphan = |stat: procfs::process::Stat| {
            stat.ppid as u32 == std::process::id() && stat.pid as u32 != self.listener.pid
        };
        let has_orphans = || {
            let all = procfs::process::all_processes().into_iter().flatten().flatten();
            all.filter_map(|process| process.stat().ok()).any(is_orphan)
        };
        while !self.was_told_to_end() && has_orphans() {
            // One that has ended may have been the last, and then no signal follows.
            let has_reaped = std::iter::from_fn(|| self.reap(program, usage)).count() > 0;
            if !has_reaped && self.next_signal().0 == libc::SIGTSTP {
                stop_self(libc::SIGTSTP);
            }
        }
    }

    /// For a program that is not Taut's child, and gets no signal from it: waits until one tells Taut to stop.
    pub fn wait_while(&self, goes_on: impl Fn() -> bool) -> Ending {
        const GAP: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        while goes_on() && !take_pending(&set_of(ENDING), &GAP) {}
        Ending::unseen(clock::now())
    }

    /// Whether Ctrl-C has come since the last call.
    pub fn is_interrupted(&self) -> bool {
        let has_come = take_pending(&set_of([libc::SIGINT]), &NO_TIME);
        self.was_told_to_end.fetch_or(has_come, Ordering::Relaxed);
        has_come
    }

    /// Whether someone has asked the job to end, however the program took it.
    pub fn was_told_to_end(&self) -> bool {
        self.was_told_to_end.load(Ordering::Relaxed)
    }
}

/// For long work after a recording, which has left the signals blocked.
pub fn allow_interruption() {
    change_mask(libc::SIG_UNBLOCK, &set_of(ENDING));
}

/// Ends this process as the program ended, so that a shell or a job script sees no difference.
pub fn exit_like(exit: Exit) -> ! {
    match exit {
        Exit::Status(status) => std::process::exit(status),
        Exit::Unknown => std::process::exit(0),
        Exit::Signal(signal) => {
            // A core dump of Taut would take the place of the program's.
            let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
            set_disposition(signal, libc::SIG_DFL);
            change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
            send(std::process::id(), signal);
            std::process::exit(128 + signal)
        }
    }
}
