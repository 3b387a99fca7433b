//! The wrappers that record who woke whom, which are in every program.

use crate::harness::{SAMPLERS, TestDir};

#[test]
fn results_errno_cancellation_and_old_symbol_versions_are_as_bare() {
    let dir = TestDir::with(&["wakeups.c"]);
    let bare = dir.run("wakeups");
    assert!(bare.contains("cancelled 1, with 5 cleanups"), "{bare}");
    for options in SAMPLERS.into_iter().chain(["--enable locks,file-io"]) {
        assert_eq!(dir.run(&format!("taut record -qfo r.rec {options} -- wakeups")), bare, "{options}");
    }
}

#[test]
fn stacks_do_not_show_the_wrappers() {
    let dir = TestDir::with(&["wakeups.c"]);
    let report = dir.record("", "wakeups");
    assert!(report.of("functions", "wait_in_a_wrapper", "off_cpu_seconds") > 0.1);
    let is_wrapper = |row: &&serde_json::Value| row["name"].as_str().unwrap().contains("wrappers::");
    let waits = report.list("functions").iter().filter(|row| row["off_cpu_seconds"].as_f64() > Some(0.1));
    assert_eq!(waits.clone().find(is_wrapper), None);
}
