//! A command that runs beside the test.

use super::{HANG_SECONDS, eventually};
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

/// Kills its process group when dropped, so that a failed test leaves nothing running.
pub struct Running {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub(super) fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The next line of output. It is empty at the end of the output.
    pub fn line(&mut self) -> String {
        let mut output =
            libc::pollfd { fd: self.output.get_ref().as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call is given one live structure.
        let is_ready = !self.output.buffer().is_empty()
            || unsafe { libc::poll(&mut output, 1, HANG_SECONDS as i32 * 1000) } > 0;
        assert!(is_ready, "the program said nothing");
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Closes the command's input and waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        drop(self.child.stdin.take());
        eventually(|| self.child.try_wait().unwrap())
    }

    /// Has Open MPI's launcher end its ranks, which it has put in process groups of their own.
    /// It may then deadlock in `PMIx_server_finalize`, so it is killed if it stays.
    #[cfg(feature = "full-tests")]
    pub fn end_mpirun(mut self) {
        use std::time::{Duration, Instant};
        self.signal_leader(libc::SIGTERM);
        let deadline = Instant::now() + Duration::from_secs(10);
        eventually(|| (self.child.try_wait().unwrap().is_some() || Instant::now() > deadline).then_some(()));
    }

    pub fn signal_leader(&self, signal: i32) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    pub fn signal_group(&self, signal: i32) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(-(self.child.id() as i32), signal) };
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal_group(libc::SIGKILL);
        let _ = self.child.wait();
    }
}
