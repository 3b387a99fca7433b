//! Machines that forbid things.

use crate::harness::{TestDir, assert_near};
use serde_json::Value;

#[test]
fn h17_no_locked_memory_beyond_the_kernels_allowance() {
    // Other tests would share the user's allowance.
    let (dir, _alone) = (TestDir::with(&["shares.c"]), TestDir::alone());
    dir.run("ulimit -l 64; taut record -o r.rec -- shares");
    let report = dir.report("");
    report.assert_clean();
    assert_near(report.cpu("main") + report.cpu("[unsampled]"), 0.4, 0.4);
    report.assert_elapsed(report.of("functions", "doze", "off_cpu_seconds"), 0.4, 0.25);
}

fn component(listing: &str, name: &str) -> Value {
    let listing: Value = serde_json::from_str(listing).unwrap();
    listing["components"]
        .as_array()
        .unwrap()
        .iter()
        .find(|component| component["name"] == name)
        .unwrap()
        .clone()
}

#[test]
fn h18_timers_take_over_with_one_notice() {
    let dir = TestDir::with(&["shares.c", "no_perf.c"]);
    dir.run("no_perf taut record -o r.rec -- sh -c 'shares; shares short'");
    let report = dir.report("");
    assert_eq!(report.list("warnings").len(), 1);
    report.assert_warns("Timers take over");
    report.assert_cpu("heavy", 0.6, 0.25);
    report.assert_elapsed(report.of("functions", "doze", "off_cpu_seconds"), 0.4, 0.25);

    let (allowed, refused) = (dir.run("taut avail --json"), dir.run("no_perf taut avail --json"));
    assert_eq!(component(&allowed, "perf-events")["available"], true);
    assert_eq!(component(&refused, "perf-events")["available"], false);
    assert_eq!(component(&refused, "sampling")["reason"], "through timers");
    assert!(dir.run("no_perf taut avail perf").contains("unavailable: perf_event_open is refused"));
}

#[test]
fn h19_a_forbidden_counter_reads_as_unavailable_and_the_rest_works() {
    let dir = TestDir::with(&["shares.c", "no_perf.c"]);
    for option in ["--cpu-events", "--sample-on"] {
        dir.run(&format!("no_perf taut record -fo r.rec {option} cycles -- shares short"));
        let report = dir.report("");
        assert_eq!(
            (&report["cpu_events"][0]["name"], &report["cpu_events"][0]["count"]),
            (&"cycles".into(), &Value::Null)
        );
        report.assert_warns("cycles is unavailable");
        report.assert_cpu("heavy", 0.3, 0.25);
        assert!(dir.run("taut report").contains("cycles: unavailable"));
    }
    // Whether this machine has the hardware counter or not, it never reads as zero.
    let report = dir.record("--cpu-events instructions,page-faults", "shares short");
    assert!(report["cpu_events"][0]["count"] != 0 && report.number("/cpu_events/1/count") > 0.0);
}
