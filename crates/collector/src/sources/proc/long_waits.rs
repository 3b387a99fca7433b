//! What the threads that have long been blocked are waiting for: the holder of a lock, a child, or a pipe's other end.

use crate::os::{blocked_call, clock, read_process};
use procfs::process::{FDPermissions, FDTarget, Process};
use rustc_hash::FxHashMap;
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_recording::{Activity, Awaited, Definition, EventEncoder, ThreadId};
use taut_wire::arch::glibc;

/// A thread is asked once it has not run for a whole period.
const PERIOD_NS: u64 = 250 * MILLISECOND;
const POLL_BUDGET_NS: u64 = 2 * MILLISECOND;
/// How many processes are searched for the other end of a pipe.
const SEARCHED_PROCESSES: usize = 32;

#[derive(Default)]
pub struct LongWaitPoller {
    next_poll: u64,
    threads: FxHashMap<ThreadId, Visit>,
}

#[derive(Clone, Copy)]
struct Visit {
    running_ns: u64,
    is_asked: bool,
    written: Awaited,
}

impl LongWaitPoller {
    pub fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + PERIOD_NS;
        let (earlier, mut spent_ns) = (std::mem::take(&mut self.threads), 0);
        for (&tid, thread) in &tasks.threads {
            let (before, running_ns) = (earlier.get(&thread.id), thread.times.running_ns_at(now));
            let written = before.map_or(Awaited::Other, |before| before.written);
            let mut visit = Visit { running_ns, is_asked: false, written };
            if let Some(before) = before.filter(|before| before.running_ns == running_ns) {
                // A lock can pass from one thread to another while a third sleeps on.
                let may_change = matches!(written, Awaited::Futex { holder: Some(_), .. });
                let is_waiting = thread.times.activity() != Some(Activity::Runnable);
                visit.is_asked = before.is_asked;
                if (!before.is_asked || may_change) && is_waiting && spent_ns < POLL_BUDGET_NS {
                    let start = clock::now();
                    (visit.written, visit.is_asked) =
                        (awaited(thread.pid, tid, tasks).unwrap_or(Awaited::Other), true);
                    spent_ns += clock::now() - start;
                }
            }
            if visit.written != written {
                encoder.interner.note(Definition::LongWait { thread: thread.id, awaited: visit.written });
            }
            self.threads.insert(thread.id, visit);
        }
    }
}

fn awaited(pid: u32, tid: u32, tasks: &Tasks) -> Option<Awaited> {
    let (number, [first, second, third, fourth]) = blocked_call(pid, tid)?;
    let child = |pid: u64| Awaited::Child(u32::try_from(pid as i32).ok().filter(|&pid| pid > 0));
    match number {
        libc::SYS_futex => Some(Awaited::Futex {
            address: first,
            holder: holder(pid, first, third as u32, tasks),
            has_timeout: fourth != 0,
        }),
        libc::SYS_wait4 => Some(child(first)),
        libc::SYS_waitid => Some(child(if first == u64::from(libc::P_PID) { second } else { 0 })),
        libc::SYS_read | libc::SYS_readv => pipe(pid, first as i32, false, tasks),
        libc::SYS_write | libc::SYS_writev => pipe(pid, first as i32, true, tasks),
        _ => None,
    }
}

/// The value that a thread waits on tells what the word may be part of.
fn holder(pid: u32, address: u64, value: u32, tasks: &Tasks) -> Option<u32> {
    const CONTENDED_MUTEX: u32 = 2;
    const WRITTEN_RWLOCK: u32 = 3;
    /// Robust mutexes, and the word that a join waits on, hold a thread's id below some flags.
    const TID_BITS: u32 = 0x3fff_ffff;
    let word = |index: usize| {
        let mut bytes = [0; 4];
        read_process(pid, address.wrapping_add(4 * index as u64), &mut bytes);
        u32::from_ne_bytes(bytes)
    };
    let is_thread = |tid: &u32| tasks.threads.contains_key(tid);
    match value {
        CONTENDED_MUTEX => Some(word(glibc::MUTEX_OWNER)).filter(|&tid| tid > 0),
        WRITTEN_RWLOCK => {
            glibc::RWLOCK_FUTEXES.map(|own| word(glibc::RWLOCK_WRITER - own)).into_iter().find(is_thread)
        }
        _ => Some(value & TID_BITS).filter(is_thread),
    }
}

fn pipe(pid: u32, descriptor: i32, is_writing: bool, tasks: &Tasks) -> Option<Awaited> {
    let own = Process::new(pid as i32).ok()?.fd_from_fd(descriptor).ok()?;
    let FDTarget::Pipe(inode) = own.target else { return None };
    let wanted = if is_writing { FDPermissions::READ } else { FDPermissions::WRITE };
    let has_other_end = |&other: &u32| {
        let mut all =
            Process::new(other as i32).and_then(|process| process.fd()).into_iter().flatten().flatten();
        all.any(|open| {
            matches!(open.target, FDTarget::Pipe(own) if own == inode) && open.mode().contains(wanted)
        })
    };
    // Relatives have the nearest pids. A process that has both ends comes last, since it often only forgot to close one.
    let mut pids = Vec::from_iter(tasks.processes.keys().copied());
    pids.sort_by_key(|&other| other.abs_diff(pid));
    pids.truncate(SEARCHED_PROCESSES);
    pids.sort_by_key(|&other| other == pid);
    Some(Awaited::Pipe { is_writing, peer: pids.into_iter().find(has_other_end) })
}
