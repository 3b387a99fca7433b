//! Making code seem faster by delaying everything else.
//!
//! A thread's virtual time is the real time less its *level*. Running the target raises a thread's level at
//! no cost, so there its virtual time passes more slowly. Every other thread must then pause until its
//! level has caught up with the highest, the *total*.
//!
//! A thread that was blocked until another woke it has waited out that one's pauses, so it takes over the
//! waker's level. No wake-up is intercepted, which is why every way of waiting works: the waker is taken to
//! be among the threads that were running just then, which a shared log tells.

use super::SAMPLE_PERIOD_NS;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

const LOG_ENTRIES: usize = 1024;
/// A thread that is running logs its level at least this often. Timers tick more slowly than perf events.
const RUNNING_NS: u64 = SAMPLE_PERIOD_NS * 5 / 4;
const MAX_WAKERS: usize = 8;

#[repr(C, align(64))]
pub struct Delays {
    pub total: AtomicU64,
    logged: AtomicU64,
    log: [Entry; LOG_ENTRIES],
}

/// A torn entry misleads one estimate, by no more than a stale one would.
#[repr(C)]
#[derive(Default)]
struct Entry {
    time: AtomicU64,
    level: AtomicU64,
    thread: AtomicU32,
    is_pausing: AtomicU32,
}

impl Delays {
    /// The level of whoever woke `sleeper` at `time`: the mean over those who could have.
    fn level_of_waker(&self, sleeper: u32, time: u64) -> u64 {
        let (logged, total) = (self.logged.load(Relaxed) as usize, self.total.load(Relaxed));
        let newest_first = (1..=logged.min(LOG_ENTRIES))
            .filter_map(|age| self.log.get(logged.wrapping_sub(age) % LOG_ENTRIES));
        let earlier = newest_first
            .filter(|entry| entry.time.load(Relaxed) <= time && entry.thread.load(Relaxed) != sleeper);
        let (mut seen, mut sum, mut count, mut latest) = ([0; MAX_WAKERS], 0u64, 0, None);
        for entry in earlier {
            let (thread, level) = (entry.thread.load(Relaxed), entry.level.load(Relaxed).min(total));
            latest.get_or_insert(level);
            if entry.time.load(Relaxed).saturating_add(RUNNING_NS) < time {
                break;
            }
            let Some(place) = seen.iter_mut().find(|seen| [0, thread].contains(seen)) else { break };
            if core::mem::replace(place, thread) == 0 && entry.is_pausing.load(Relaxed) == 0 {
                (sum, count) = (sum.saturating_add(level), count + 1);
            }
        }
        sum.checked_div(count).or(latest).unwrap_or(total)
    }
}

/// One thread's side of the accounting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    thread: u32,
    level: u64,
    /// Slept beyond what was owed, and set against the next pause.
    overslept: u64,
}

impl Account {
    /// A new thread is woken by its creator.
    pub fn open(thread: u32, now: u64, delays: &Delays) -> Self {
        Self { thread, level: delays.level_of_waker(thread, now), overslept: 0 }
    }

    pub fn virtual_time(&self, now: u64) -> u64 {
        now.wrapping_sub(self.level).wrapping_sub(self.overslept)
    }

    /// The thread was blocked, and another thread woke it at `time`.
    pub fn wake(&mut self, time: u64, delays: &Delays) {
        let level = delays.level_of_waker(self.thread, time);
        self.overslept = self.overslept.saturating_sub(level.saturating_sub(self.level));
        self.level = self.level.max(level);
    }

    /// The speed-up has saved the thread `ns`.
    pub fn earn(&mut self, ns: u64, delays: &Delays) {
        self.level = self.level.saturating_add(ns);
        delays.total.fetch_max(self.level, Relaxed);
    }

    /// How long the thread must pause now.
    pub fn debt(&mut self, delays: &Delays) -> u64 {
        let owed = delays.total.load(Relaxed).saturating_sub(self.level);
        let covered = owed.min(self.overslept);
        (self.level, self.overslept) = (self.level + covered, self.overslept - covered);
        owed - covered
    }

    pub fn pay(&mut self, paused_ns: u64) {
        self.overslept = self.overslept.saturating_add(paused_ns);
    }

    /// Tells those whom this thread may wake where it stands. While it pauses, it wakes nobody.
    pub fn publish(&self, now: u64, is_pausing: bool, delays: &Delays) {
        if let Some(entry) = delays.log.get(delays.logged.fetch_add(1, Relaxed) as usize % LOG_ENTRIES) {
            entry.level.store(self.level, Relaxed);
            entry.thread.store(self.thread, Relaxed);
            entry.is_pausing.store(is_pausing.into(), Relaxed);
            entry.time.store(now, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP_NS: u64 = 10_000;
    const MS: u64 = 1_000_000;

    /// Milliseconds of work in the target, then outside it.
    type Work = (u64, u64);

    #[derive(Default)]
    struct Thread {
        account: Account,
        done_ns: u64,
        since_tick_ns: u64,
        woken_at: Option<u64>,
        paused_until: u64,
    }

    impl Thread {
        /// Runs for one step as the agent would, with pauses that oversleep. Returns whether it has finished.
        fn step(&mut self, (inside, outside): Work, speedup: u64, now: u64, delays: &Delays) -> bool {
            if self.done_ns >= (inside + outside) * MS || now < self.paused_until {
                return now >= self.paused_until;
            }
            let is_resuming = now == self.paused_until;
            (self.done_ns, self.since_tick_ns) = (self.done_ns + STEP_NS, self.since_tick_ns + STEP_NS);
            let is_tick = self.since_tick_ns >= SAMPLE_PERIOD_NS;
            if is_tick {
                self.since_tick_ns -= SAMPLE_PERIOD_NS;
                self.woken_at.take().inspect(|&time| self.account.wake(time, delays));
                self.account.earn(
                    if self.done_ns <= inside * MS { SAMPLE_PERIOD_NS * speedup / 100 } else { 0 },
                    delays,
                );
            }
            if is_tick || is_resuming {
                let debt = self.account.debt(delays);
                self.account.publish(now, debt > 0, delays);
                if debt > 0 {
                    let pause = debt.next_multiple_of(STEP_NS) + 6 * STEP_NS;
                    self.account.pay(pause);
                    self.paused_until = now + STEP_NS + pause;
                }
            }
            false
        }
    }

    /// The virtual milliseconds of a round, in which the groups run in turn and the threads of each at once.
    fn round_ms(groups: &[&[Work]], speedup: u64) -> f64 {
        const ROUNDS: u64 = 300;
        let delays =
            Delays { total: 0.into(), logged: 0.into(), log: core::array::from_fn(|_| Entry::default()) };
        let mut ids = 1..;
        let mut new = |_| {
            let id = ids.next().unwrap();
            Thread {
                account: Account::open(id, 0, &delays),
                since_tick_ns: u64::from(id) * 370_000,
                ..Thread::default()
            }
        };
        let mut threads: Vec<Vec<_>> =
            groups.iter().map(|group| group.iter().map(&mut new).collect()).collect();
        let mut now = STEP_NS;
        for _ in 0..ROUNDS {
            for (group, threads) in groups.iter().zip(&mut threads) {
                threads.iter_mut().for_each(|thread| (thread.done_ns, thread.woken_at) = (0, Some(now)));
                let mut is_running = |now| {
                    let finished = threads
                        .iter_mut()
                        .zip(*group)
                        .map(|(thread, &work)| thread.step(work, speedup, now, &delays));
                    finished.filter(|&has_finished| !has_finished).count() > 0
                };
                while is_running(now) {
                    now += STEP_NS;
                }
            }
        }
        (now - delays.total.load(Relaxed)) as f64 / (ROUNDS * MS) as f64
    }

    #[track_caller]
    fn assert_predicts(groups: &[&[Work]]) {
        for speedup in [0, 20, 50, 80] {
            let length =
                |&(inside, outside): &Work| inside as f64 * (1.0 - speedup as f64 / 100.0) + outside as f64;
            let truth: f64 = groups.iter().map(|group| group.iter().map(length).fold(0.0, f64::max)).sum();
            let predicted = round_ms(groups, speedup);
            assert!((predicted - truth).abs() < 0.2, "at {speedup}%: {predicted} ms, in truth {truth}");
        }
    }

    #[test]
    fn the_gain_at_a_barrier_levels_off_where_the_other_thread_limits() {
        assert_predicts(&[&[(10, 0), (0, 7)]]);
    }

    #[test]
    fn the_thread_with_slack_gains_nothing() {
        assert_predicts(&[&[(0, 10), (7, 0)]]);
    }

    #[test]
    fn threads_that_all_run_the_target_do_not_delay_each_other() {
        assert_predicts(&[&[(6, 3), (6, 3), (6, 3)]]);
    }

    #[test]
    fn a_woken_thread_does_not_pay_again_for_what_it_waited_through() {
        assert_predicts(&[&[(6, 2)], &[(0, 5)]]);
    }
}
