//! Emptying the rings until the program has ended, or the recording's time is up.

use super::drain::{Backlog, Drain};
use super::standby::{LATE_NS, Standby};
use crate::launch::Ending;
use crate::os::clock;
use crate::sources::agent::Arena;
use crate::sources::perf::Perf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, OnceLock};
use taut_ingest::input::{Observation, Round};
use taut_ingest::time::MILLISECOND;
use taut_wire::control::Request;

/// How long agents in processes that outlive the recording get to hand in what they hold.
const DETACH_PATIENCE_NS: u64 = 600 * MILLISECOND;

pub struct DrainLoop<'a> {
    pub arena: &'a Arena,
    /// Another thread sets it, and rings the doorbell.
    pub ending: &'a OnceLock<Ending>,
    pub deadline: Option<u64>,
    pub is_urgent: &'a AtomicBool,
}

impl DrainLoop<'_> {
    pub fn follow(&self, perf: Option<Perf>, mut take: impl FnMut(Round)) -> (Ending, Option<Perf>) {
        let (backlog, (rounds, queue)) = (Backlog::default(), channel());
        std::thread::scope(|scope| {
            let drain = || self.drain_until_end(Drain::new(self.arena, perf, &backlog), rounds);
            let drain = std::thread::Builder::new().name("taut-drain".into()).spawn_scoped(scope, drain);
            for round in queue {
                let bytes = round.bytes;
                take(round);
                backlog.remove(bytes);
            }
            drain.expect("a thread can be started").join().expect("the draining thread does not panic")
        })
    }

    fn ending(&self) -> Option<Ending> {
        let time_up = self.deadline.filter(|&deadline| deadline <= clock::now()).map(Ending::unseen);
        self.ending.get().copied().into_iter().chain(time_up).min_by_key(|ending| ending.time)
    }

    fn drain_while_running(&self, drain: &Mutex<Drain>, rounds: &Sender<Round>) -> Ending {
        let make_round = |drain: &mut Drain| {
            if !drain.is_backed_up() {
                let _ = rounds.send(drain.round(false));
            }
        };
        let stand_in = || {
            if let Some(mut drain) = drain.try_lock().ok().filter(|drain| drain.idle_ns() > LATE_NS) {
                make_round(&mut drain);
            }
        };
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let mut standby = Standby::new(scope, &is_over);
            loop {
                if let Some(ending) = self.ending() {
                    return ending;
                }
                let mut drain = drain.lock().expect("no round panics");
                drain.is_urgent = self.is_urgent.load(Ordering::Relaxed);
                let gap_ns = if drain.is_backed_up() { 0 } else { drain.idle_ns() };
                make_round(&mut drain);
                let (living_threads, pause_ns) =
                    (drain.perf.as_ref().map(Perf::living_threads), drain.pause_ns());
                drop(drain);
                living_threads.inspect(|&count| standby.grow(count, gap_ns, stand_in));
                self.arena.wait_for_doorbell(pause_ns);
            }
        })
    }

    fn drain_until_end(&self, drain: Drain, rounds: Sender<Round>) -> (Ending, Option<Perf>) {
        let drain = Mutex::new(drain);
        let ending = self.drain_while_running(&drain, &rounds);
        let mut drain = drain.into_inner().expect("no round panics");
        self.arena.request(Request::Detach);
        let deadline = clock::now() + DETACH_PATIENCE_NS;
        while !self.arena.is_acknowledged() && clock::now() < deadline {
            let _ = rounds.send(drain.round(false));
            self.arena.wait_for_doorbell(drain.pause_ns());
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
