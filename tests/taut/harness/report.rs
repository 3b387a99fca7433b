//! The JSON of `taut report`, and checks of it that hold however busy the machine is.
//!
//! Load changes a recording in two ways, and the recording measures both: the collector loses samples, and the program
//! waits for a CPU. Each check allows for as much as was measured. `bench/run.py accuracy` gives the errors themselves.

use super::assert_near;
use serde_json::Value;

/// At the default rate.
const SAMPLE_PERIOD_SECONDS: f64 = 0.001;

pub struct Report {
    json: Value,
    /// The time that a hypervisor took from the machine since the recording began.
    stolen_seconds: f64,
}

impl std::ops::Deref for Report {
    type Target = Value;
    fn deref(&self) -> &Value {
        &self.json
    }
}

impl Report {
    /// Functions add up to the CPU time, whatever the filter and however the recording ends.
    #[track_caller]
    pub(super) fn checked(json: Value, stolen_seconds: f64) -> Self {
        let report = Self { json, stolen_seconds };
        let functions = report.list("functions").iter().map(|row| row["self_seconds"].as_f64().unwrap());
        if !report.list("components").is_empty() && report["summary_only"] == false {
            assert_near(functions.sum(), report.number("/cpu_seconds"), 0.02);
        }
        report
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().unwrap()
    }

    /// The sum of `key` over the rows of `list` that have that name.
    pub fn of(&self, list: &str, name: &str, key: &str) -> f64 {
        self.list(list).iter().filter(|row| row["name"] == name).map(|row| row[key].as_f64().unwrap()).sum()
    }

    pub fn cpu(&self, function: &str) -> f64 {
        self.of("functions", function, "total_seconds")
    }

    pub fn count(&self, span: &str) -> u64 {
        self.of("spans", span, "count") as u64
    }

    pub fn number(&self, pointer: &str) -> f64 {
        self.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("no number at {pointer}"))
    }

    /// These keys of each row of the list at `pointer`. A key may itself be a pointer, less its first slash.
    #[track_caller]
    pub fn columns(&self, pointer: &str, keys: &[&str]) -> Value {
        let rows =
            self.pointer(pointer).and_then(Value::as_array).unwrap_or_else(|| panic!("no list at {pointer}"));
        let cell = |row: &Value, key| row.pointer(&format!("/{key}")).cloned().unwrap_or_default();
        rows.iter().map(|row| Value::from_iter(keys.iter().map(|key| cell(row, key)))).collect()
    }

    pub fn share_of_whole_stacks(&self) -> f64 {
        self.number("/stacks/reach_root") / self.number("/stacks/samples")
    }

    #[track_caller]
    pub fn assert_warns(&self, words: &str) {
        let warnings = self.list("warnings");
        assert!(
            warnings.iter().any(|warning| warning.as_str().unwrap().contains(words)),
            "{words}: {warnings:?}"
        );
    }

    fn losses(&self) -> impl Iterator<Item = (&str, f64)> {
        self.list("losses")
            .iter()
            .map(|loss| (loss["cause"].as_str().unwrap(), loss["count"].as_f64().unwrap()))
    }

    pub fn lost_samples(&self) -> f64 {
        self.losses().filter(|(cause, _)| cause.starts_with("samples that")).map(|(_, count)| count).sum()
    }

    /// The most CPU time that lost samples can have moved from one function to another.
    pub fn misplaced_seconds(&self) -> f64 {
        match self.lost_samples() {
            0.0 => 0.0,
            lost => lost * SAMPLE_PERIOD_SECONDS + self.cpu("[unsampled]"),
        }
    }

    /// The most that the machine can have held the program up, summed over its threads.
    pub fn delay_seconds(&self) -> f64 {
        self.number("/runnable_seconds") + self.stolen_seconds
    }

    /// `truth` is the CPU time that the function gives itself by its thread's own clock.
    #[track_caller]
    pub fn assert_cpu(&self, function: &str, truth: f64, share: f64) {
        self.assert_sampled(self.cpu(function), truth, share);
    }

    /// For CPU time that samples measure.
    #[track_caller]
    pub fn assert_sampled(&self, found: f64, truth: f64, share: f64) {
        // A tick misses a thread that waits for a CPU, and its next sample then also weighs for an earlier function.
        let has_ticks_only = !self.list("components").contains(&"perf-events".into());
        let between_ticks =
            if has_ticks_only { self.number("/runnable_seconds").min(0.4) / 4.0 } else { 0.0 };
        let misplaced = self.misplaced_seconds() + self.stolen_seconds + between_ticks;
        assert!(
            (found - truth).abs() <= share * truth + misplaced,
            "{found} s is not within {}% of {truth}, with {misplaced} s of lost samples and stolen time",
            share * 100.0
        );
    }

    /// For time by the wall clock, such as a wait. A delay of one thread also makes its partner wait, so it counts twice.
    #[track_caller]
    pub fn assert_elapsed(&self, found: f64, truth: f64, share: f64) {
        let delay = self.delay_seconds();
        assert!(
            found > 0.0 && (found - truth).abs() <= share * truth + 2.0 * delay,
            "{found} s is not within {}% of {truth}, with {delay} s of waiting for a CPU",
            share * 100.0
        );
    }

    /// A busy machine can keep the collector from the kernel's records, but nothing else may be lost.
    #[track_caller]
    pub fn assert_lost_only_perf_records(&self) {
        let is_of_perf =
            |cause: &str| cause.starts_with("samples that") || cause.contains("that the kernel dropped");
        assert!(self.losses().all(|(cause, _)| is_of_perf(cause)), "{}", self["losses"]);
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        self.assert_lost_only_perf_records();
        assert_eq!((&self["complete"], self.list("warnings")), (&Value::Bool(true), &[][..]));
    }
}
