//! Readings from a thread of their own, since a call into a GPU's driver can take long, or hang.

use crate::metrics::{Gauges, Poller};
use crate::tasks::Tasks;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};
use taut_recording::{Definition, EventEncoder};

const POLL_MS: u64 = 100;

pub enum Reading {
    Level { name: String, unit: String, time: u64, value: f64 },
    Note(Definition),
}

/// The thread's end of a feed.
pub struct Source {
    readings: Sender<Reading>,
    end: Receiver<()>,
    readiness: Option<Sender<()>>,
}

impl Source {
    pub fn send(&self, reading: Reading) {
        let _ = self.readings.send(reading);
    }

    pub fn warn(&self, text: String) {
        self.send(Reading::Note(Definition::Warning(text)));
    }

    /// Calls `read` now, at each interval, and once more at the recording's end.
    pub fn repeat(mut self, interval: Duration, mut read: impl FnMut(&Self, bool)) {
        read(&self, false);
        self.readiness = None;
        while self.end.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            read(&self, false);
        }
        read(&self, true);
    }
}

pub struct Feed {
    readings: Receiver<Reading>,
    end: Option<Sender<()>>,
    /// Closed once the thread has read for the first time.
    readiness: Receiver<()>,
    /// How long the recording's end waits for the last readings.
    patience: Duration,
    gauges: Gauges,
}

impl Feed {
    pub fn start(name: &str, patience: Duration, work: impl FnOnce(Source) + Send + 'static) -> Option<Self> {
        let ((sender, readings), (end, ended), (ready, readiness)) = (channel(), channel(), channel());
        let source = Source { readings: sender, end: ended, readiness: Some(ready) };
        std::thread::Builder::new().name(name.into()).spawn(|| work(source)).ok()?;
        Some(Self { readings, end: Some(end), readiness, patience, gauges: Gauges::default() })
    }

    pub fn wait_until_ready(&self, patience: Duration) {
        let _ = self.readiness.recv_timeout(patience);
    }

    fn write(&mut self, reading: Reading, encoder: &mut EventEncoder) {
        match reading {
            Reading::Level { name, unit, time, value } => {
                self.gauges.exact(&name, &unit, time, value, encoder)
            }
            Reading::Note(definition) => encoder.interner.note(definition),
        }
    }
}

impl Poller for Feed {
    fn interval_ms(&self) -> u64 {
        POLL_MS
    }

    fn poll(&mut self, _: u64, _: &Tasks, encoder: &mut EventEncoder) {
        while let Ok(reading) = self.readings.try_recv() {
            self.write(reading, encoder);
        }
    }

    fn finish(&mut self, encoder: &mut EventEncoder) {
        self.end = None;
        let is_starting = self.readiness.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty);
        let deadline = Instant::now() + if is_starting { Duration::ZERO } else { self.patience };
        while let Ok(reading) = self.readings.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.write(reading, encoder);
        }
    }
}
