//! Recording a part of a run, with CUPTI's stand-in and Perfetto's reader.

use crate::harness::{TestDir, assert_near};
use crate::windows::ticks;
use serde_json::json;

#[test]
fn the_program_pauses_through_cupti() {
    let dir = crate::full::cuda::dir_with_cupti("13.0");
    assert_eq!(dir.record("--start-paused", "user profiled").count("scale(float*, int)"), 2);
}

#[test]
fn a_flight_recorder_keeps_the_last_seconds_with_their_names_in_a_file_that_shrinks() {
    let dir = TestDir::with(&["phases.c"]);
    let mut job = dir.start("taut record -o r.rec --keep-last 0.5 -- phases flight");
    let growing = dir.report_when(|report| {
        report.count("lasting") == 1 && report.count("old") + report.count("tick 0") == 0
    });
    assert!(growing.number("/wall_seconds") >= 0.5 && growing["complete"] == false);
    drop(job.child.stdin.take());
    assert_eq!(job.wait().code(), Some(3));

    let report = dir.report("");
    report.assert_warns("were dropped");
    assert_eq!(
        (&report["complete"], report.list("threads").len(), report.cpu("helper")),
        (&json!(true), 2, 0.0)
    );
    assert!(ticks(&report).0 > 0 && report.cpu("tick") > 0.0);
    assert_near(report.number("/wall_seconds"), 0.5, 1e-3);
    assert_near(report.of("functions", "sleeper", "off_cpu_seconds"), 0.5, 0.05);
    assert!(report.of("spans", "lasting", "total_seconds") <= 0.5001);
    assert!(dir.run("cat r.rec/* | wc -c").trim().parse::<u64>().unwrap() < 100_000);
    assert_eq!(dir.perfetto(["select count(*) from slice where name in ('old', 'lasting')"]), [json!([[1]])]);
}
