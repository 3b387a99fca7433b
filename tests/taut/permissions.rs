//! Machines that forbid things.

use crate::lab::{Lab, assert_near};
use serde_json::Value;

#[test]
fn h17_no_locked_memory_beyond_the_kernels_allowance() {
    // Other tests would share the user's allowance.
    let (lab, _alone) = (Lab::with(&["shares.c"]), Lab::alone());
    lab.run("ulimit -l 64; taut record -o r.rec -- shares");
    let report = lab.report("");
    report.assert_clean();
    assert_near(report.cpu("main") + report.cpu("[unsampled]"), 0.4, 0.4);
    assert_near(report.of("functions", "doze", "off_cpu_seconds"), 0.4, 0.25);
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
    let lab = Lab::with(&["shares.c", "no_perf.c"]);
    lab.run("no_perf taut record -o r.rec -- sh -c 'shares; shares short'");
    let report = lab.report("");
    assert_eq!(report.list("warnings").len(), 1);
    report.assert_warns("Timers take over");
    assert_near(report.cpu("heavy"), 0.6, 0.25);
    assert_near(report.of("functions", "doze", "off_cpu_seconds"), 0.4, 0.25);

    let (allowed, refused) = (lab.run("taut avail --json"), lab.run("no_perf taut avail --json"));
    assert_eq!(component(&allowed, "perf-events")["available"], true);
    assert_eq!(component(&refused, "perf-events")["available"], false);
    assert_eq!(component(&refused, "sampling")["reason"], "through timers");
    assert!(lab.run("no_perf taut avail perf").contains("unavailable: perf_event_open is refused"));
}

#[test]
fn h19_a_forbidden_counter_reads_as_unavailable_and_the_rest_works() {
    let lab = Lab::with(&["shares.c", "no_perf.c"]);
    for option in ["--cpu-events", "--sample-on"] {
        lab.run(&format!("no_perf taut record -fo r.rec {option} cycles -- shares short"));
        let report = lab.report("");
        assert_eq!(
            (&report["cpu_events"][0]["name"], &report["cpu_events"][0]["count"]),
            (&"cycles".into(), &Value::Null)
        );
        report.assert_warns("cycles is unavailable");
        assert_near(report.cpu("heavy"), 0.3, 0.25);
        assert!(lab.run("taut report").contains("cycles: unavailable"));
    }
    // Whether this machine has the hardware counter or not, it never reads as zero.
    let report = lab.record("--cpu-events instructions,page-faults", "shares short");
    assert!(report["cpu_events"][0]["count"] != 0 && report.number("/cpu_events/1/count") > 0.0);
}
