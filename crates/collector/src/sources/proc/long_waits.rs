//! What the threads that have long been blocked are waiting for: the holder of a lock, a child, or a pipe's other end.

use super::descriptors::{descriptor, pipe_peer};
use crate::os::{blocked_call, clock, read_process, thread_stat};
use procfs::process::{FDPermissions, FDTarget};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_recording::{Activity, Awaited, Definition, EventEncoder, ThreadId};
use taut_wire::arch::glibc;

/// A thread is asked once it has not run for a whole period.
const PERIOD_NS: u64 = 250 * MILLISECOND;
const POLL_BUDGET_NS: u64 = 4 * MILLISECOND;
/// A poll of more descriptors is not looked into.
const MAX_POLLED: usize = 16;

#[derive(Default)]
pub struct LongWaitPoller {
    next_poll: u64,
    threads: FxHashMap<ThreadId, Visit>,
}

#[derive(Clone, Copy)]
struct Visit {
    running_ns: u64,
    /// 0 if it has not been asked about its present wait.
    asked_at: u64,
    written: Awaited,
}

impl LongWaitPoller {
    pub fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + PERIOD_NS;
        let (earlier, mut due) = (std::mem::take(&mut self.threads), Vec::new());
        for (&tid, thread) in &tasks.threads {
            let (before, running_ns) = (earlier.get(&thread.id), thread.times.running_ns_at(now));
            let written = before.map_or(Awaited::Other, |before| before.written);
            let unmoved = before.filter(|before| {
                before.running_ns == running_ns && thread.times.activity() != Some(Activity::Runnable)
            });
            let asked_at = unmoved.map_or(0, |before| before.asked_at);
            // A lock can pass from one thread to another while a third sleeps on, and a stop need not wake a thread.
            let may_change = matches!(written, Awaited::Futex { holder: Some(_), .. } | Awaited::Stopped);
            due.extend((unmoved.is_some() && (asked_at == 0 || may_change)).then_some((asked_at, tid)));
            self.threads.insert(thread.id, Visit { running_ns, asked_at, written });
        }
        due.sort_unstable();
        let deadline = clock::now() + POLL_BUDGET_NS;
        for (_, tid) in due.into_iter().take_while(|_| clock::now() < deadline) {
            let thread = &tasks.threads[&tid];
            let awaited = awaited(thread.pid, tid, tasks).unwrap_or(Awaited::Other);
            let Some(visit) = self.threads.get_mut(&thread.id) else { continue };
            visit.asked_at = now;
            if std::mem::replace(&mut visit.written, awaited) != awaited {
                encoder.interner.note(Definition::LongWait {
                    thread: thread.id,
                    time: now - PERIOD_NS,
                    awaited,
                });
            }
        }
    }
}

fn awaited(pid: u32, tid: u32, tasks: &Tasks) -> Option<Awaited> {
    if matches!(thread_stat(pid, tid)?.state, 'T' | 't') {
        return Some(Awaited::Stopped);
    }
    let (number, [first, second, third, fourth]) = blocked_call(pid, tid)?;
    let child = |pid: u64| Awaited::Child(u32::try_from(pid as i32).ok().filter(|&pid| pid > 0));
    let pipe = |is_writing| {
        let FDTarget::Pipe(inode) = descriptor(pid, first as i32)?.target else { return None };
        Some(Awaited::Pipe { is_writing, peer: pipe_peer(pid, inode, is_writing, tasks) })
    };
    match number {
        libc::SYS_futex => Some(Awaited::Futex {
            address: first,
            holder: holder(pid, first, third as u32, tasks),
            has_timeout: fourth != 0,
            is_shared: second as i32 & libc::FUTEX_PRIVATE_FLAG == 0,
        }),
        libc::SYS_wait4 => Some(child(first)),
        libc::SYS_waitid => Some(child(if first == u64::from(libc::P_PID) { second } else { 0 })),
        libc::SYS_read | libc::SYS_readv => pipe(false),
        libc::SYS_write | libc::SYS_writev => pipe(true),
        libc::SYS_poll if (third as i32) < 0 => inner_poll(pid, polled(pid, first, second as usize)?, tasks),
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait if (fourth as i32) < 0 => {
            inner_poll(pid, watched(pid, first)?, tasks)
        }
        _ => None,
    }
}

/// The descriptors in an array of `pollfd`.
fn polled(pid: u32, address: u64, count: usize) -> Option<Vec<i32>> {
    let mut bytes = vec![0; Some(count).filter(|&count| count <= MAX_POLLED)? * size_of::<libc::pollfd>()];
    (read_process(pid, address, &mut bytes) == bytes.len()).then_some(())?;
    bytes
        .chunks(size_of::<libc::pollfd>())
        .map(|own| own.first_chunk().copied().map(i32::from_ne_bytes))
        .collect()
}

/// The descriptors that an `epoll` watches.
fn watched(pid: u32, epoll: u64) -> Option<Vec<i32>> {
    let lines = BufReader::new(File::open(format!("/proc/{pid}/fdinfo/{}", epoll as i32)).ok()?)
        .lines()
        .map_while(Result::ok);
    let numbers = lines.filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next()?.parse().ok());
    Some(Vec::from_iter(numbers.take(MAX_POLLED + 1))).filter(|all| all.len() <= MAX_POLLED)
}

fn inner_poll(pid: u32, numbers: Vec<i32>, tasks: &Tasks) -> Option<Awaited> {
    let mut socket = None;
    for number in numbers.iter().copied() {
        let open = descriptor(pid, number)?;
        match open.target {
            FDTarget::Pipe(inode) => {
                pipe_peer(pid, inode, !open.mode().contains(FDPermissions::READ), tasks).map(drop)?
            }
            FDTarget::Socket(inode) => socket.replace(inode).is_none().then_some(())?,
            FDTarget::AnonInode(kind) => kind.contains("eventfd").then_some(())?,
            _ => return None,
        }
    }
    (!numbers.is_empty()).then_some(Awaited::InnerPoll { socket })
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
