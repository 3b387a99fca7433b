//! Hangs among threads and processes: cycles of locks, joins, children and pipes, and waits that nobody is left to end.

use super::Cause;
use super::stall::{STUCK_NS, Stall, Waiter};
use crate::sites::WaitKind;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::Awaited;

/// The threads of a stall by part and id.
type Index<'a> = FxHashMap<(u32, u32), &'a Waiter<'a>>;

/// The id of the one thread that can end a wait. A process goes by its first thread.
fn blocker(waiter: &Waiter) -> Option<u32> {
    match waiter.awaited() {
        Awaited::Futex { holder, .. } => {
            holder.filter(|_| matches!(waiter.site.wait, Some(WaitKind::Lock | WaitKind::Join)))
        }
        Awaited::Child(pid) => pid.or_else(|| {
            let is_living_child = |child: &&taut_recording::ProcessInfo| {
                child.parent == Some(waiter.info().process)
                    && child.end.is_none_or(|end| {
                        Some(end) > waiter.since.map(|since| since.saturating_add(STUCK_NS))
                    })
            };
            let mut children = waiter.catalog.processes.iter().filter(is_living_child);
            children.next().filter(|_| children.next().is_none()).map(|child| child.pid)
        }),
        Awaited::Pipe { peer, .. } => peer,
        Awaited::Other => None,
    }
}

fn what(waiter: &Waiter, other: &str) -> String {
    match waiter.awaited() {
        Awaited::Futex { .. } if waiter.site.wait == Some(WaitKind::Lock) => {
            format!("waiting for a lock that {other} holds")
        }
        Awaited::Pipe { is_writing: true, .. } => format!("waiting for {other} to empty a full pipe"),
        Awaited::Pipe { .. } => format!("waiting for {other} to write to a pipe, or to close it"),
        _ => format!("waiting for {other} to end"),
    }
}

pub fn cause<'a>(stall: &'a Stall<'a>) -> Option<Cause<'a>> {
    let index =
        Index::from_iter(stall.waiters.iter().map(|waiter| ((waiter.part, waiter.info().tid), waiter)));
    cycle(stall, &index)
        .or_else(|| ended_holder(stall, &index))
        .or_else(|| without_waker(stall))
        .or_else(|| silent_peer(stall))
}

/// A cycle of locks is a hang even while other threads work. Any thread of a process may serve a pipe.
fn cycle<'a>(stall: &'a Stall<'a>, index: &Index<'a>) -> Option<Cause<'a>> {
    let next = |waiter: &Waiter| {
        let other =
            index.get(&(waiter.part, blocker(waiter).filter(|_| stall.is_stuck(waiter))?)).copied()?;
        let has_company = || {
            stall.waiters.iter().any(|own| own.is_kin(other) && !own.site.is_idle() && blocker(own).is_none())
        };
        (!matches!(waiter.awaited(), Awaited::Pipe { .. }) || !has_company()).then_some(other)
    };
    let mut visited = FxHashSet::default();
    let members = stall.waiters.iter().find_map(|first| {
        let is_new = |waiter: &&Waiter| visited.insert((waiter.part, waiter.thread));
        let trail =
            Vec::from_iter(std::iter::successors(Some(first), |waiter| next(waiter)).take_while(is_new));
        let again = next(trail.last()?)?;
        Some(trail[trail.iter().position(|waiter| std::ptr::eq(*waiter, again))?..].to_vec())
    })?;
    let has_pipe = members.iter().any(|waiter| matches!(waiter.awaited(), Awaited::Pipe { .. }));
    let (title, remedy) = match members.len() {
        _ if has_pipe => (
            "Deadlock: processes wait for each other through a pipe.".into(),
            "Read the pipe while waiting, and close the ends that are not used",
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
    let link = |waiter: &'a Waiter<'a>| Some((waiter, what(waiter, &next(waiter)?.name(stall))));
    let chain = Vec::from_iter(members.into_iter().filter_map(link));
    let ranks = Vec::from_iter(chain.first().and_then(|(waiter, _)| waiter.rank()));
    Some(Cause { title, evidence: String::new(), remedy, chain, ranks })
}

fn ended_holder<'a>(stall: &'a Stall<'a>, index: &Index<'a>) -> Option<Cause<'a>> {
    let (waiter, tid) = stall.waiters.iter().find_map(|waiter| {
        let tid =
            blocker(waiter).filter(|_| stall.is_stuck(waiter) && waiter.site.wait == Some(WaitKind::Lock))?;
        let holder = waiter.catalog.threads.iter().rfind(|thread| thread.tid == tid)?;
        // A child of `fork` inherits the locks that its parent's other threads held.
        let is_inherited = Some(holder.process) == waiter.process().parent;
        (is_inherited || holder.process == waiter.info().process && !index.contains_key(&(waiter.part, tid)))
            .then_some((waiter, tid))
    })?;
    let (title, remedy) = (
        "A lock's holder is gone, and never released it.".into(),
        "Release the lock on every path, and fork only while no lock is held",
    );
    Some(Cause {
        title,
        evidence: String::new(),
        remedy,
        chain: vec![(waiter, what(waiter, &format!("thread {tid}")))],
        ranks: Vec::from_iter(waiter.rank()),
    })
}

/// Python's and Rust's locks do not say who holds them. But a wait never ends if no thread is left that could end it.
fn without_waker<'a>(stall: &'a Stall<'a>) -> Option<Cause<'a>> {
    use WaitKind::*;
    let is_endless = |waiter: &Waiter| {
        let is_untimed = matches!(waiter.awaited(), Awaited::Futex { has_timeout: false, .. });
        stall.is_stuck(waiter) && (is_untimed || blocker(waiter).is_some())
    };
    let may_wake = Vec::from_iter(stall.waiters.iter().filter(|waiter| !is_endless(waiter)));
    let is_lock = |waiter: &&Waiter| {
        is_endless(waiter)
            && matches!(waiter.site.wait, Some(Lock) | None)
            && matches!(waiter.awaited(), Awaited::Futex { .. })
    };
    let locks = Vec::from_iter(stall.notable().filter(is_lock));
    let address =
        |waiter: &&Waiter| if let Awaited::Futex { address, .. } = waiter.awaited() { address } else { 0 };
    let is_cycle =
        locks.iter().any(|waiter| waiter.is_kin(locks[0]) && address(waiter) != address(&locks[0]));
    // A library's own thread holds none of the user's locks, and a timer is seldom what two locks wait for.
    let may_release = |waiter: &&Waiter| {
        waiter.is_kin(locks[0]) && !waiter.site.is_in_pool && !(is_cycle && waiter.site.wait == Some(Sleep))
    };
    let (title, evidence, remedy, waiters) = if !stall.is_total {
        return None;
    } else if !locks.is_empty() && !may_wake.iter().any(may_release) {
        let evidence = "These locks do not record their holders, but no other thread could release them.";
        match is_cycle {
            true => (
                "Deadlock: threads wait for each other's locks.",
                evidence,
                "Take the locks in the same order everywhere",
                locks,
            ),
            false => (
                "Deadlock: a lock is never released.",
                evidence,
                "Release the lock on every path, and do not take it twice",
                locks,
            ),
        }
    } else if may_wake.iter().all(|waiter| waiter.site.wait == Some(Child)) {
        let mut waiters =
            Vec::from_iter(stall.notable().filter(|waiter| !matches!(waiter.site.wait, Some(Join | Child))));
        waiters.sort_by_key(|waiter| std::cmp::Reverse(waiter.since));
        waiters.truncate(1);
        (
            "Every thread waits, and none is left to wake another.",
            "",
            "Find the signal or the item that was never sent",
            waiters,
        )
    } else {
        return None;
    };
    let chain = Vec::from_iter(waiters.into_iter().map(|waiter| (waiter, waiter.what())));
    let ranks = Vec::from_iter(chain.first()?.0.rank());
    Some(Cause { title: title.into(), evidence: evidence.into(), remedy, chain, ranks })
}

/// A client whose peer does not answer. A server that waits for requests is only idle.
fn silent_peer<'a>(stall: &'a Stall<'a>) -> Option<Cause<'a>> {
    let is_listening = |waiter: &Waiter| {
        matches!(waiter.site.wait, Some(WaitKind::Accept | WaitKind::Poll)) && !waiter.site.is_in_pool
    };
    let is_long = |waiter: &&Waiter| {
        stall.waited_ns(waiter) >= (2 * STUCK_NS).max(stall.time.saturating_sub(waiter.process().start) / 2)
    };
    let waiter = stall
        .notable()
        .filter(is_long)
        .find(|waiter| waiter.site.wait == Some(WaitKind::Network) && waiter.info().index == 0)?;
    let (title, remedy) =
        ("A peer does not answer.".into(), "Check that the peer is alive, and give the call a timeout");
    let cause = Cause {
        title,
        evidence: String::new(),
        remedy,
        chain: vec![(waiter, waiter.what())],
        ranks: Vec::new(),
    };
    (stall.is_total && !stall.waiters.iter().any(is_listening)).then_some(cause)
}
