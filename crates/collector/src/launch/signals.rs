//! Leaving the program its signals: each reaches it once, whether it was sent to Taut or to the whole job.
//!
//! Taut and the program share a process group, so Ctrl-C and a batch system's time limit reach both, while
//! `kill PID` reaches Taut alone and must be passed on. A signal does not say which way it came. So an idle
//! *witness* process sits in the same group: what it received too, the program already has.

use super::Descriptors;
use super::usage::Usage;
use crate::clock;
use libc::{c_int, sigset_t};
use rustix::process::{Pid, WaitOptions, getpgid, waitpid};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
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

/// A batch system signals a job's processes one after another.
const WITNESS_PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 30_000_000 };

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

fn take_pending(set: &sigset_t, patience: &libc::timespec) -> bool {
    // SAFETY: both pointers lead to initialised values.
    unsafe { libc::sigtimedwait(set, null_mut(), patience) > 0 }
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
    /// By job control, with Taut.
    pub stopped_ns: u64,
}

impl Ending {
    pub fn unseen(time: u64) -> Self {
        Self { time, exit: Exit::Unknown, usage: Usage::default(), stopped_ns: 0 }
    }
}

pub struct Signals {
    pub inherited: Inherited,
    witness: UnixStream,
    witness_pid: u32,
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
        let (witness, its_end) = UnixStream::pair()?;
        // SAFETY: with one thread, the child finds no lock held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                descriptors.let_go();
                be_witness(its_end, &witness)
            }
            pid => Ok(Self {
                inherited: Inherited { mask, dispositions },
                witness,
                witness_pid: pid as u32,
                was_told_to_end: false.into(),
            }),
        }
    }

    fn came_to_whole_group(&self, signal: c_int) -> bool {
        let mut answer = [0];
        (&self.witness)
            .write_all(&[signal as u8])
            .and_then(|()| (&self.witness).read_exact(&mut answer))
            .is_ok()
            && answer == [1]
    }

    /// Passes signals on, and stops when job control stops the program, until the program ends.
    pub fn supervise(&self, pid: u32) -> Ending {
        let awaited = set_of(passed_on().chain([libc::SIGCHLD]));
        let (mut is_told_to_stop, mut has_stopped, mut stopped_ns) = (false, false, 0);
        loop {
            // SAFETY: all zero is valid for these structures, and each call gets pointers to live ones.
            let (signal, sender, changed, status, usage) = unsafe {
                let (mut info, mut status, mut usage) =
                    std::mem::zeroed::<(libc::siginfo_t, c_int, libc::rusage)>();
                let signal = libc::sigwaitinfo(&awaited, &mut info);
                let changed = libc::wait4(
                    pid as i32,
                    &mut status,
                    libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED,
                    &mut usage,
                );
                (signal, info.si_pid() as u32, changed > 0, status, usage)
            };
            self.was_told_to_end.fetch_or(ENDING.contains(&signal), Ordering::Relaxed);
            if changed && (libc::WIFEXITED(status) || libc::WIFSIGNALED(status)) {
                let exit = if libc::WIFEXITED(status) {
                    Exit::Status(libc::WEXITSTATUS(status))
                } else {
                    Exit::Signal(libc::WTERMSIG(status))
                };
                let time = clock::now();
                // What ended the program was not meant to cut the recording short as well.
                while self.is_interrupted() {}
                return Ending { time, exit, usage: usage.into(), stopped_ns };
            }
            has_stopped = if changed { libc::WIFSTOPPED(status) } else { has_stopped };
            if passed_on().any(|passed| passed == signal) {
                let shares_group = getpgid(Pid::from_raw(pid as i32)) == getpgid(None);
                if !(self.came_to_whole_group(signal) && shares_group) && sender != pid {
                    send(pid, signal);
                }
                is_told_to_stop |= [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal);
            }
            if is_told_to_stop && has_stopped {
                (is_told_to_stop, has_stopped) = (false, false);
                let before = clock::now();
                // SAFETY: `raise` touches no memory. Unlike `kill`, it returns only after the stop.
                unsafe { libc::raise(libc::SIGSTOP) };
                stopped_ns += clock::now() - before;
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
        let has_come = take_pending(&set_of([libc::SIGINT]), &libc::timespec { tv_sec: 0, tv_nsec: 0 });
        self.was_told_to_end.fetch_or(has_come, Ordering::Relaxed);
        has_come
    }

    /// Whether someone has asked the job to end, however the program took it.
    pub fn was_told_to_end(&self) -> bool {
        self.was_told_to_end.load(Ordering::Relaxed)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        send(self.witness_pid, libc::SIGKILL);
        let _ = waitpid(Pid::from_raw(self.witness_pid as i32), WaitOptions::empty());
    }
}

/// Answers whether it has received each signal asked about, until Taut is gone.
fn be_witness(mut line: UnixStream, other_end: &UnixStream) -> ! {
    // Not named after Taut, so that `pkill taut` counts as a signal to Taut alone.
    let _ = rustix::thread::set_name(c"signal-witness");
    for descriptor in [2, other_end.as_raw_fd()] {
        // SAFETY: this process never returns to the code that owns it.
        unsafe { libc::close(descriptor) };
    }
    let mut signal = [0];
    while line.read_exact(&mut signal).is_ok() {
        let _ = line.write_all(&[take_pending(&set_of([signal[0].into()]), &WITNESS_PATIENCE).into()]);
    }
    // SAFETY: ends the process without running the parent's exit handlers.
    unsafe { libc::_exit(0) }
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
