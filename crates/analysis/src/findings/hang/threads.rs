//! Hangs among threads and processes: cycles of locks, joins, children and pipes, and waits that nobody is left to end.

use super::stall::{STUCK_NS, Stall, Waiter};
use super::{Cause, MAX_GROUPS, SAME_COLLECTIVES};
use crate::sites::WaitKind;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Awaited, ProcessId};

struct Threads<'a> {
    stall: &'a Stall<'a>,
    /// By part and id. A process goes by the id of its first thread.
    by_id: FxHashMap<(u32, u32), &'a Waiter<'a>>,
    processes: FxHashMap<(u32, ProcessId), Process<'a>>,
}

#[derive(Default)]
struct Process<'a> {
    /// The first thread of each living child.
    children: Vec<&'a Waiter<'a>>,
    /// A thread that cannot write, since a pipe is full.
    writer: Option<&'a Waiter<'a>>,
    /// Some thread may yet wake up, by a timer or for something outside the job.
    may_wake: bool,
}

pub fn cause<'a>(stall: &'a Stall<'a>) -> Option<Cause<'a>> {
    let by_id = stall.waiters.iter().map(|waiter| ((waiter.part, waiter.info().tid), waiter)).collect();
    let mut threads = Threads { stall, by_id, processes: FxHashMap::default() };
    for waiter in &stall.waiters {
        let own = threads.processes.entry(waiter.process_key()).or_default();
        own.may_wake |= !waiter.is_endless;
        own.writer =
            own.writer.or(matches!(waiter.awaited, Awaited::Pipe { is_writing: true, .. }).then_some(waiter));
        if let Some(parent) = waiter.process().parent.filter(|_| waiter.info().index == 0) {
            threads.processes.entry((waiter.part, parent)).or_default().children.push(waiter);
        }
    }
    let proven = threads.cycle().or_else(|| threads.ended_holder());
    proven.or_else(|| {
        stall.is_total.then(|| {
            threads.unreleased_locks().or_else(|| threads.collectives()).or_else(|| threads.standstill())
        })?
    })
}

fn cause_of<'a>(
    title: &str,
    evidence: &str,
    remedy: &'static str,
    waiters: Vec<&'a Waiter<'a>>,
) -> Option<Cause<'a>> {
    let ranks = Vec::from_iter(waiters.first()?.rank());
    let chain = waiters.into_iter().take(MAX_GROUPS).map(|waiter| (waiter, waiter.what())).collect();
    Some(Cause { title: title.into(), evidence: evidence.into(), remedy, chain, ranks })
}

/// The id of the thread that holds the lock that a thread waits for, or that it joins.
fn holder(waiter: &Waiter) -> Option<u32> {
    let Awaited::Futex { holder, .. } = waiter.awaited else { return None };
    holder.filter(|_| waiter.is_endless && matches!(waiter.site.wait, Some(WaitKind::Lock | WaitKind::Join)))
}

fn what(waiter: &Waiter, other: &Waiter) -> String {
    match waiter.awaited {
        Awaited::Futex { .. } if waiter.site.wait == Some(WaitKind::Lock) => {
            format!("waiting for a lock that {} holds", other.name())
        }
        Awaited::Futex { .. } => format!("waiting for {} to end", other.name()),
        Awaited::Pipe { is_writing: true, .. } => {
            format!("waiting for {} to empty a full pipe", other.process_name())
        }
        Awaited::Pipe { .. } => {
            format!("waiting for {} to write to a pipe, or to close it", other.process_name())
        }
        _ => format!("waiting for {} to end", other.process_name()),
    }
}

impl<'a> Threads<'a> {
    /// The one thread that must go on before this one can. Any thread of a process may serve a pipe.
    fn blocker(&self, waiter: &Waiter) -> Option<&'a Waiter<'a>> {
        let with_id = |id: u32| self.by_id.get(&(waiter.part, id)).copied();
        let process = |waiter: &Waiter| &self.processes[&waiter.process_key()];
        let child = match waiter.awaited {
            _ if !waiter.is_endless => return None,
            Awaited::Pipe { peer, .. } => return with_id(peer?).filter(|peer| !process(peer).may_wake),
            Awaited::Child(Some(pid)) => with_id(pid)?,
            Awaited::Child(None) => {
                if let [only] = process(waiter).children[..] {
                    only
                } else {
                    return None;
                }
            }
            _ => return with_id(holder(waiter)?),
        };
        Some(process(child).writer.filter(|_| !process(child).may_wake).unwrap_or(child))
    }

    /// A cycle is a hang even while other threads work.
    fn cycle(&self) -> Option<Cause<'a>> {
        let mut visited = FxHashSet::default();
        let members = self.stall.waiters.iter().find_map(|first| {
            let is_new = |waiter: &&Waiter| visited.insert((waiter.part, waiter.thread));
            let trail = Vec::from_iter(
                std::iter::successors(Some(first), |waiter| self.blocker(waiter)).take_while(is_new),
            );
            let again = self.blocker(trail.last()?)?;
            Some(trail[trail.iter().position(|waiter| std::ptr::eq(*waiter, again))?..].to_vec())
        })?;
        let has_pipe = members.iter().any(|waiter| matches!(waiter.awaited, Awaited::Pipe { .. }));
        let (title, remedy) = match members.len() {
            _ if has_pipe => (
                "Deadlock: processes wait for each other through a pipe.".into(),
                "Read the pipe or the queue before waiting, and close the ends that are not used",
            ),
            1 => (
                "Deadlock: a thread waits for a lock that it holds itself.".into(),
                "Release the lock first, or make it recursive",
            ),
            count => (
                format!("Deadlock: {count} threads wait for each other."),
                "Take the locks in the same order everywhere, and hold none while joining",
            ),
        };
        let chain = members
            .iter()
            .take(MAX_GROUPS)
            .filter_map(|&waiter| Some((waiter, what(waiter, self.blocker(waiter)?))));
        Some(Cause {
            title,
            evidence: String::new(),
            remedy,
            chain: chain.collect(),
            ranks: Vec::from_iter(members[0].rank()),
        })
    }

    /// A child of `fork` has no thread for the locks that its parent's other threads held.
    fn ended_holder(&self) -> Option<Cause<'a>> {
        let is_abandoned = |waiter: &&Waiter| {
            let is_private = matches!(waiter.awaited, Awaited::Futex { is_shared: false, .. })
                && waiter.site.wait == Some(WaitKind::Lock);
            let is_gone = |tid| {
                self.by_id
                    .get(&(waiter.part, tid))
                    .is_none_or(|other| other.process_key() != waiter.process_key())
            };
            is_private && holder(waiter).is_some_and(is_gone)
        };
        let waiter = self.stall.waiters.iter().find(is_abandoned)?;
        let tid =
            holder(waiter).filter(|&tid| waiter.catalog.threads.iter().any(|thread| thread.tid == tid))?;
        let remedy = "Release the lock on every path, and fork only while no lock is held";
        cause_of(
            "A lock's holder is gone, and never released it.",
            &format!("That was thread {tid}."),
            remedy,
            vec![waiter],
        )
    }

    /// Python's and Rust's locks do not say who holds them. But one is never released if no thread is left to do it.
    fn unreleased_locks(&self) -> Option<Cause<'a>> {
        let address = |waiter: &Waiter| {
            if let Awaited::Futex { address, is_shared: false, .. } = waiter.awaited {
                Some(address)
            } else {
                None
            }
        };
        // Without libc's debug information, a wait for one of Python's locks has no name, and no call after the line.
        let is_lock = |waiter: &Waiter| {
            waiter
                .site
                .wait
                .map_or(waiter.site.is_users && waiter.site.call.is_none(), |kind| kind == WaitKind::Lock)
        };
        let mut locks = Vec::from_iter(
            self.stall
                .notable()
                .filter(|waiter| waiter.is_endless && is_lock(waiter) && address(waiter).is_some()),
        );
        let (process, first) = locks.first().map(|first| (first.process_key(), address(first)))?;
        locks.retain(|waiter| waiter.process_key() == process);
        let is_cycle = locks.iter().any(|waiter| address(waiter) != first);
        // A timer, or a library's idle thread, is seldom what two locks wait for.
        let is_bystander = |waiter: &Waiter| {
            is_cycle
                && (waiter.site.is_idle()
                    || matches!(waiter.site.wait, Some(WaitKind::Sleep | WaitKind::Signal | WaitKind::Join)))
        };
        let mut kin = self.stall.waiters.iter().filter(|waiter| waiter.process_key() == process);
        kin.all(|waiter| {
            waiter.is_endless && matches!(waiter.awaited, Awaited::Futex { .. }) || is_bystander(waiter)
        })
        .then_some(())?;
        let evidence = "These locks do not record their holders, but no other thread could release them.";
        match is_cycle {
            true => cause_of(
                "Deadlock: threads wait for each other's locks.",
                evidence,
                "Take the locks in the same order everywhere",
                locks,
            ),
            false => cause_of(
                "Deadlock: a lock is never released.",
                evidence,
                "Release the lock on every path, and do not take it twice",
                locks,
            ),
        }
    }

    /// Processes that use Gloo, and that no launcher gave ranks.
    fn collectives(&self) -> Option<Cause<'a>> {
        let is_collective = |waiter: &Waiter| waiter.site.wait == Some(WaitKind::Collective);
        let members = FxHashSet::from_iter(
            self.stall.waiters.iter().filter(|waiter| is_collective(waiter)).map(Waiter::process_key),
        );
        let mut own =
            Vec::from_iter(self.stall.notable().filter(|waiter| members.contains(&waiter.process_key())));
        own.sort_by_key(|waiter| is_collective(waiter));
        let is_stuck = |waiter: &&Waiter| {
            waiter.is_endless || is_collective(waiter) && self.stall.waited_ns(waiter) >= 2 * STUCK_NS
        };
        (members.len() > 1 && own.iter().all(is_stuck) && is_collective(own.last()?)).then_some(())?;
        match is_collective(own[0]) {
            true if own.iter().all(|waiter| waiter.site.place == own[0].site.place) => None,
            true => cause_of("Processes wait in different collectives.", "", SAME_COLLECTIVES, own),
            false => cause_of(
                "A process does not come to the collective that the others wait in.",
                "",
                SAME_COLLECTIVES,
                vec![own[0]],
            ),
        }
    }

    /// No thread of the job waits for a timer or for anything outside it.
    fn standstill(&self) -> Option<Cause<'a>> {
        // `timeout` and its kin wait for their child or for a signal.
        self.stall
            .waiters
            .iter()
            .all(|waiter| waiter.is_endless || waiter.site.wait == Some(WaitKind::Child))
            .then_some(())?;
        // Workers wait for work as a matter of course, so the oldest process tells more.
        let waiter = self.stall.notable().max_by_key(|waiter| {
            let age = std::cmp::Reverse(waiter.catalog[waiter.info().process].start);
            (!matches!(waiter.site.wait, Some(WaitKind::Join | WaitKind::Child)), age, waiter.since)
        })?;
        let is_near = |end: u64| {
            Some(end) > waiter.since.map(|since| since.saturating_sub(STUCK_NS / 10)) && end < self.stall.time
        };
        let ended = waiter
            .catalog
            .threads
            .iter()
            .filter(|thread| !thread.is_helper && thread.end.is_some_and(is_near))
            .max_by_key(|thread| thread.end);
        let ended = ended.map(|thread| {
            format!(
                "{} {} ended as the wait began, or after.",
                if thread.index == 0 { "Process" } else { "Thread" },
                thread.tid
            )
        });
        let remedy = "Find the signal or the item that was never sent, or the worker that died";
        cause_of(
            "Every thread waits, and none is left to wake another.",
            &ended.unwrap_or_default(),
            remedy,
            vec![waiter],
        )
    }
}
