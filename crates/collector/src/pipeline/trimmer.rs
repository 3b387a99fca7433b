//! Cuts off what comes before the window opened, and what a flight recorder no longer needs.

use taut_config::window::Window;
use taut_ingest::time::{SECOND, TscCalibration};
use taut_recording::{Trim, Writer};

pub struct Trimmer {
    kept_ns: Option<u64>,
    /// Where the file begins.
    start: u64,
    has_totals: bool,
}

impl Trimmer {
    pub fn new(window: &Window, start: u64) -> Self {
        Self { kept_ns: window.kept_ns, start, has_totals: true }
    }

    /// Each cut copies what stays, so one is made only when half as much again has gathered.
    pub fn follow(&mut self, opened: Option<u64>, now: u64, calibration: TscCalibration, writer: &Writer) {
        let slack_ns = self.kept_ns.map_or(0, |ns| (ns / 2).max(SECOND));
        self.cut(opened, now, slack_ns, calibration, writer);
    }

    pub fn finish(&mut self, opened: Option<u64>, end: u64, calibration: TscCalibration, writer: &Writer) {
        self.cut(opened, end, 0, calibration, writer);
    }

    fn cut(
        &mut self,
        opened: Option<u64>,
        now: u64,
        slack_ns: u64,
        calibration: TscCalibration,
        writer: &Writer,
    ) {
        let start = opened.map_or(self.start, |opened| opened.max(self.start));
        let horizon = self.kept_ns.map(|ns| now.saturating_sub(ns));
        let horizon = horizon.filter(|&horizon| horizon > start.saturating_add(slack_ns));
        self.has_totals &= horizon.is_none();
        if std::mem::replace(&mut self.start, horizon.unwrap_or(start)) != self.start {
            let seconds = (self.start - calibration.start.monotonic) as f64 / SECOND as f64;
            let warning = (!self.has_totals).then(|| {
                format!(
                    "the first {seconds:.1} s were dropped, and with them the tree of calls. \
                     Counts of CPU events, coverage, energy and losses are of the whole run"
                )
            });
            writer.trim(Trim {
                start: calibration.point_at(self.start),
                has_totals: self.has_totals,
                warning,
            });
        }
    }
}
