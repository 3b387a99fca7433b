//! An idle process in Taut's process group.
//!
//! A signal does not say whether it was sent to Taut alone or to the whole group. If the listener got it too, the
//! program already has it. And while Taut is stopped with the program, only another process can see the program go on.

use super::{NO_TIME, send, set_of, take_pending};
use crate::launch::Descriptors;
use libc::c_int;
use rustix::process::{Pid, WaitOptions, waitpid};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A batch system signals a job's processes one after another.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 30_000_000 };
const WATCH_PERIOD: Duration = Duration::from_millis(20);

/// A request is one of these, and a number.
const HAS_RECEIVED: u32 = 0;
/// The number is the stopped program's pid, or 0 for none.
const WATCH: u32 = 1;

pub struct SignalListener {
    line: UnixStream,
    pub pid: u32,
}

impl SignalListener {
    /// The process must have only one thread.
    pub fn start(descriptors: &Descriptors) -> io::Result<Self> {
        let ((line, its_end), taut) = (UnixStream::pair()?, std::process::id());
        // SAFETY: with one thread, the child finds no lock held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                descriptors.let_go();
                serve(its_end, &line, taut)
            }
            pid => Ok(Self { line, pid: pid as u32 }),
        }
    }

    fn request(&self, kind: u32, number: u32) -> io::Result<()> {
        (&self.line).write_all([kind, number].map(u32::to_ne_bytes).as_flattened())
    }

    pub fn has_received(&self, signal: c_int) -> bool {
        let mut answer = [0];
        self.request(HAS_RECEIVED, signal as u32).and_then(|()| (&self.line).read_exact(&mut answer)).is_ok()
            && answer == [1]
    }

    /// Runs `stop`, which the listener ends with SIGCONT if `program` goes on or dies first.
    pub fn waking_taut_after(&self, program: u32, stop: impl FnOnce()) {
        if self.request(WATCH, program).is_ok() {
            stop();
            let _ = self.request(WATCH, 0);
        }
    }
}

impl Drop for SignalListener {
    fn drop(&mut self) {
        send(self.pid, libc::SIGKILL);
        let _ = waitpid(Pid::from_raw(self.pid as i32), WaitOptions::empty());
    }
}

pub fn is_stopped(pid: u32) -> bool {
    procfs::process::Process::new(pid as i32)
        .and_then(|process| process.stat())
        .is_ok_and(|stat| stat.state == 'T')
}

/// Until Taut is gone.
fn serve(mut line: UnixStream, other_end: &UnixStream, taut: u32) -> ! {
    // Not named after Taut, so that `pkill taut` counts as a signal to Taut alone.
    let _ = rustix::thread::set_name(c"signal-listener");
    for descriptor in [2, other_end.as_raw_fd()] {
        // SAFETY: this process never returns to the code that owns it.
        unsafe { libc::close(descriptor) };
    }
    let (mut request, mut watched) = ([[0; 4]; 2], 0);
    loop {
        match line.read_exact(request.as_flattened_mut()).map(|()| request.map(u32::from_ne_bytes)) {
            Ok([HAS_RECEIVED, signal]) => {
                let _ = line.write_all(&[take_pending(&set_of([signal as c_int]), &PATIENCE).into()]);
            }
            Ok([_, program]) => {
                // Taut's stop uses up its own copy of such a signal, so it will not ask about this one.
                take_pending(
                    &set_of(
                        [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].into_iter().filter(|_| program != 0),
                    ),
                    &NO_TIME,
                );
                watched = program;
                let _ = line.set_read_timeout((watched != 0).then_some(WATCH_PERIOD));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if !is_stopped(watched) && is_stopped(taut) {
                    send(taut, libc::SIGCONT);
                }
            }
            // SAFETY: ends the process without running the parent's exit handlers.
            Err(_) => unsafe { libc::_exit(0) },
        }
    }
}
