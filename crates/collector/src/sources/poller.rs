//! Sources that are asked at intervals.

use crate::os::clock;
use rustix::time::ClockId;
use taut_config::{Component, Config};
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_recording::EventEncoder;

/// However short its interval, a poller is held to this share of one CPU.
const MAX_DUTY_DIVISOR: u64 = 50;

pub trait Poller: Send {
    fn interval_ms(&self) -> u64;
    fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder);
    fn finish(&mut self, _: &mut EventEncoder) {}
}

/// Returns none if there is nothing to poll on this machine. The flag says whether the collector is one rank of a job.
pub type StartPoller = fn(&Config, bool) -> Option<Box<dyn Poller>>;

/// Each with the time when it is next due.
pub struct Pollers(Vec<(u64, Box<dyn Poller>)>);

impl Pollers {
    pub fn start(all: &[(&Component, StartPoller)], config: &Config, is_rank: bool) -> Self {
        let chosen = all.iter().filter(|(component, _)| config.is_on(component));
        Self(chosen.filter_map(|(_, start)| Some((0, start(config, is_rank)?))).collect())
    }
    pub fn finish(&mut self, encoder: &mut EventEncoder) {
        self.0.iter_mut().for_each(|(_, poller)| poller.finish(encoder));
    }

    pub fn poll_due(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        for (due, poller) in self.0.iter_mut().filter(|(due, _)| *due <= now) {
            let cpu_before = clock::read(ClockId::ThreadCPUTime);
            poller.poll(clock::now(), tasks, encoder);
            let cost = clock::read(ClockId::ThreadCPUTime) - cpu_before;
            *due = now + (poller.interval_ms() * MILLISECOND).max(cost * MAX_DUTY_DIVISOR);
        }
    }
}
