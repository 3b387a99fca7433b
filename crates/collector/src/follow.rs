//! Emptying the rings until the program has ended, or the recording's time is up.

use crate::arena::Arena;
use crate::clock::{self, MILLISECOND};
use crate::drain::{Drain, Round};
use crate::launch::Ending;
use crate::observation::Observation;
use crate::perf::Perf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use taut_wire::control::Request;

/// How long agents in processes that outlive the recording get to hand in what they hold.
const DETACH_PATIENCE_NS: u64 = 600 * MILLISECOND;

pub struct Follower<'a> {
    pub arena: &'a Arena,
    /// Another thread sets it, and rings the doorbell.
    pub ending: &'a OnceLock<Ending>,
    pub deadline: Option<u64>,
    pub is_in_haste: &'a AtomicBool,
}

impl Follower<'_> {
    pub fn follow(&self, perf: Option<Perf>, mut take: impl FnMut(Round)) -> (Ending, Option<Perf>) {
        let (backlog, (rounds, queue)) = (AtomicUsize::new(0), channel());
        std::thread::scope(|scope| {
            let drain = || self.drain_until_end(Drain::new(self.arena, perf, &backlog), rounds);
            let drain = std::thread::Builder::new().name("taut-drain".into()).spawn_scoped(scope, drain);
            for round in queue {
                let bytes = round.bytes;
                take(round);
                backlog.fetch_sub(bytes, Ordering::Relaxed);
            }
            drain.expect("a thread can be started").join().expect("the draining thread does not panic")
        })
    }

    fn ending(&self) -> Option<Ending> {
        let time_up = self.deadline.filter(|&deadline| deadline <= clock::now()).map(Ending::unseen);
        self.ending.get().copied().into_iter().chain(time_up).min_by_key(|ending| ending.time)
    }

    fn drain_until_end(&self, mut drain: Drain, rounds: Sender<Round>) -> (Ending, Option<Perf>) {
        crate::drain::ask_for_short_slices();
        let ending = loop {
            drain.is_in_haste = self.is_in_haste.load(Ordering::Relaxed);
            if let Some(ending) = self.ending() {
                break ending;
            }
            if !drain.is_backed_up() {
                let _ = rounds.send(drain.round(false));
            }
            drain.pause();
        };
        self.arena.request(Request::Detach);
        let deadline = clock::now() + DETACH_PATIENCE_NS;
        while !self.arena.is_acknowledged() && clock::now() < deadline {
            let _ = rounds.send(drain.round(false));
            drain.pause();
        }
        let mut last = drain.round(true);
        let losses = drain.perf.iter().flat_map(Perf::unreported_losses);
        last.observations.extend(losses.map(|what| Observation {
            time: last.watermark,
            pid: 0,
            tid: 0,
            what,
        }));
        let _ = rounds.send(last);
        (ending, drain.perf)
    }
}
