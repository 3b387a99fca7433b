//! Progress on a terminal, for work that turns out to be long.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::time::Duration;

const QUIET_TIME: Duration = Duration::from_millis(400);

/// A progress bar that appears only after a short while, and clears its line when it is dropped.
pub struct Meter(ProgressBar);

impl Meter {
    pub fn new(what: &'static str, total: u64) -> Self {
        let style =
            ProgressStyle::with_template("taut: {msg} [{bar:30}] {percent}%").expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden());
        Self(
            bar.with_style(style.progress_chars("=> "))
                .with_message(what)
                .with_finish(ProgressFinish::AndClear),
        )
    }

    pub fn advance(&self, amount: u64) {
        if self.0.is_hidden() && self.0.elapsed() > QUIET_TIME {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(amount);
    }

    /// For a replay, which reads each of its segments twice. It takes three quarters of a bar of `total`.
    pub fn of_replay(&self, total: u64) -> impl Fn(usize) + Sync {
        move |segments| self.advance(total / 8 * 3 / segments as u64)
    }

    /// For work that tells its progress as shares of 1, and takes `total` of the bar.
    pub fn of_share(&self, total: u64) -> impl Fn(f64) + Sync {
        move |share| self.advance((total as f64 * share) as u64)
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }

    pub fn set_remaining(&self, amount: u64) {
        self.advance(self.0.length().unwrap_or(0).saturating_sub(amount + self.0.position()));
    }
}
