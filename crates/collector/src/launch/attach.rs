//! A process tree that was not started under Taut. It is only watched: nothing is stopped, signalled or loaded.

use crate::error::Error;
use crate::os::read_process;
use procfs::process::{Process, all_processes};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use taut_ingest::input::Mapping;

pub const NOTICE: &str = "Taut attached to a running program, so it has stacks, waits and metrics. Regions, traced calls, \
                          MPI, OpenMP and GPU work need a launch under Taut: `taut record -- CMD`";

#[derive(Clone, Copy)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
    /// The process's, if it is in the tree.
    pub parent: Option<u32>,
}

pub struct ProcessTree {
    /// Each keeps its folder in `/proc` open, so a later process with the same id is not taken for it.
    roots: Vec<Process>,
    pub command: Vec<OsString>,
    pub warnings: Vec<String>,
}

fn is_running(process: &Process) -> bool {
    process.stat().is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}

/// Perf events are refused by the same rule.
fn is_closed(pid: u32) -> bool {
    File::open(format!("/proc/{pid}/maps")).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

/// Standard input, kept after Taut has let go of it.
pub struct Keyboard(File);

impl Keyboard {
    pub fn keep() -> Option<Self> {
        std::io::stdin().as_fd().try_clone_to_owned().ok().map(|input| Self(input.into()))
    }

    /// A terminal has nothing to read until a line is whole.
    pub fn has_had_enter(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0).is_ok_and(|bytes| bytes > 0) && (&self.0).read(&mut [0]).is_ok()
    }
}

impl ProcessTree {
    pub fn find(pids: &[u32]) -> Result<Self, Error> {
        let mut tree = Self { roots: Vec::new(), command: Vec::new(), warnings: vec![NOTICE.into()] };
        for &pid in pids {
            // A thread's id stands for its process.
            let root = Process::new(pid as i32)
                .and_then(|task| Process::new(task.status()?.tgid))
                .ok()
                .filter(is_running);
            let root = root.ok_or_else(|| {
                Error::Usage(format!("no process {pid} is running here. `ps -u $USER` lists yours"))
            })?;
            let maps = std::fs::read(format!("/proc/{pid}/maps")).map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => Error::Usage(format!(
                    "process {pid} is another user's, or has forbidden inspection. Run Taut as its user, or start it under Taut"
                )),
                _ => Error::system("read a process's mappings")(error),
            })?;
            if Mapping::parse_all(&maps)
                .first()
                .is_some_and(|code| read_process(pid, code.start, &mut [0]) == 0)
            {
                tree.warnings.push(format!(
                    "the kernel hides the memory of process {pid} (kernel.yama.ptrace_scope), so Python's frames and \
                     the stacks of blocked threads are missing. A launch under Taut has them"
                ));
            }
            if tree.command.is_empty() {
                tree.command = root.cmdline().unwrap_or_default().into_iter().map(Into::into).collect();
            }
            tree.roots.push(root);
        }
        let closed =
            BTreeSet::from_iter(tree.all_tasks().iter().map(|task| task.pid).filter(|&pid| is_closed(pid)));
        if let Some(first) = closed.first() {
            tree.warnings.push(format!(
                "{} of the children, such as {first}, are another user's or have forbidden inspection, and are left out",
                closed.len()
            ));
        }
        Ok(tree)
    }

    pub fn is_running(&self) -> bool {
        self.roots.iter().any(is_running)
    }

    /// As they are now, parents first. Taut itself may be in the tree, and is left out.
    pub fn tasks(&self) -> Vec<Task> {
        let all = self.all_tasks();
        all.chunk_by(|a, b| a.pid == b.pid)
            .filter(|threads| !is_closed(threads[0].pid))
            .flatten()
            .copied()
            .collect()
    }

    fn all_tasks(&self) -> Vec<Task> {
        let mut children = FxHashMap::<u32, Vec<u32>>::default();
        for stat in all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
            children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
        }
        let mut to_visit = Vec::from_iter(self.roots.iter().rev().map(|root| (root.pid as u32, None)));
        let (mut tasks, mut seen) = (Vec::new(), FxHashSet::from_iter([std::process::id()]));
        while let Some((pid, parent)) = to_visit.pop() {
            if seen.insert(pid) {
                let threads = Process::new(pid as i32)
                    .and_then(|process| process.tasks())
                    .into_iter()
                    .flatten()
                    .flatten();
                tasks.extend(threads.map(|thread| Task { pid, tid: thread.tid as u32, parent }));
                to_visit.extend(children.get(&pid).into_iter().flatten().map(|&child| (child, Some(pid))));
            }
        }
        tasks
    }
}
