//! Recording only a part of a run.

use crate::lab::{Lab, Report, SAMPLERS, assert_near};
use serde_json::json;

/// The numbers of the first and the last, which have no gap between them.
#[track_caller]
fn ticks(report: &Report) -> (usize, usize) {
    let number = |span: &serde_json::Value| span["name"].as_str()?.strip_prefix("tick ")?.parse().ok();
    let numbers =
        std::collections::BTreeSet::<usize>::from_iter(report.list("spans").iter().filter_map(number));
    let (first, last) = (*numbers.first().unwrap(), *numbers.last().unwrap());
    assert_eq!(numbers.len(), last + 1 - first);
    (first, last)
}

#[test]
fn the_program_pauses_and_resumes_through_each_interface() {
    let lab = Lab::with(&["phases.c"]);
    for sampler in SAMPLERS {
        let report = lab.record(&format!("--start-paused {sampler}"), "phases pauses || true");
        assert_eq!((report.count("shown"), report.count("hidden")), (2, 0));
        assert_near(report.cpu("shown"), 0.2, 0.2);
        assert!(report.cpu("hidden") < 0.02, "{sampler}");
        report.assert_warns("the program paused");
    }
    assert_eq!(lab.record("", "phases pauses || true").count("hidden"), 1);
    assert_eq!(lab.record("--disable window", "phases pauses || true").count("hidden"), 3);
    lab.record("--start-paused", "true").assert_warns("never ended the pause");

    let lab = crate::cuda::lab_with_cupti("13.0");
    assert_eq!(lab.record("--start-paused", "user profiled").count("scale(float*, int)"), 2);
}

#[test]
fn workers_and_the_shell_around_a_program_share_its_pauses() {
    let lab = Lab::with(&["phases.c"]);
    let report = lab.record("--start-paused", "sh -c 'phases pool; phases regions; true'");
    assert_eq!((report.count("shown"), report.count("hidden")), (1, 0));
    assert_near(report.cpu("shown"), 0.1, 0.2);
    let verdict = lab.run("taut whatif r.rec --speedup shown=50");
    assert!(verdict.contains("faster gains") && !verdict.contains("gains nothing"), "{verdict}");

    lab.record("--start-paused", "phases regions || true");
    assert!(!lab.run("taut report r.rec").contains("% CPU work"));
}

#[test]
fn only_the_time_in_chosen_regions_is_recorded_of_all_threads_and_processes() {
    let lab = Lab::with(&["phases.c"]);
    let report = lab.record("--only-in chosen,range", "phases regions || true");
    assert_eq!(["chosen", "shown", "helper", "hidden"].map(|name| report.count(name)), [5, 4, 2, 0]);
    assert_near(report.cpu("shown"), 0.4, 0.2);
    assert_near(report.cpu("helper"), 0.1, 0.3);
    assert_eq!(report.cpu("hidden"), 0.0);
    report.assert_warns("only the time in `chosen` or `range`");
    lab.record("", "phases regions || true");
    let during = lab.report("--during range");
    assert_eq!(["shown", "hidden"].map(|name| during.count(name)), [1, 0]);
    assert_near(during.cpu("shown"), 0.1, 0.2);
    assert!(lab.refusal("taut report r.rec --during rnage").contains("is named `rnage`"));
    lab.record("--only-in absent", "true").assert_warns("no region named `absent`");
    lab.record("--only-in chosen,typo", "phases regions || true").assert_warns("no region named `typo`");
}

#[test]
fn a_delay_and_a_duration_give_a_whole_recording_while_the_program_runs_on() {
    let lab = Lab::with(&["phases.c"]);
    for sampler in SAMPLERS {
        lab.run("rm -rf r.rec");
        let mut job =
            lab.start(&format!("taut record -o r.rec --delay 1 --duration 500ms {sampler} -- phases ticks"));
        let report = lab.report_when(|report| report["complete"] == true);
        report.assert_clean();
        assert!(ticks(&report).0 > 0 && report["detached"] == true && report["exit_status"].is_null());
        assert_near(report.number("/wall_seconds"), 0.5, 1e-3);
        assert!(report.number("/cpu_seconds") < 0.53 && report.cpu("tick") > 0.0, "{sampler}");
        drop(job.child.stdin.take());
        assert_eq!(job.child.wait().unwrap().code(), Some(3));
    }
    lab.record("--delay 1h", "true").assert_warns("ended before the delay did");
    assert_eq!(lab.record("--duration 1h", "true")["exit_status"], 0);
    assert!(
        lab.run("TAUT_WINDOW_DURATION=1h taut record -- true 2>&1").contains("window.duration=1h comes from")
    );
}

#[test]
fn a_flight_recorder_keeps_the_last_seconds_with_their_names_in_a_file_that_shrinks() {
    let lab = Lab::with(&["phases.c"]);
    let mut job = lab.start("taut record -o r.rec --keep-last 0.5 -- phases flight");
    let growing = lab.report_when(|report| {
        report.count("lasting") == 1 && report.count("old") + report.count("tick 0") == 0
    });
    assert!(growing.number("/wall_seconds") >= 0.5 && growing["complete"] == false);
    drop(job.child.stdin.take());
    assert_eq!(job.child.wait().unwrap().code(), Some(3));

    let report = lab.report("");
    report.assert_warns("were dropped");
    assert_eq!(
        (&report["complete"], report.list("threads").len(), report.cpu("helper")),
        (&json!(true), 2, 0.0)
    );
    assert!(ticks(&report).0 > 0 && report.cpu("tick") > 0.0);
    assert_near(report.number("/wall_seconds"), 0.5, 1e-3);
    assert_near(report.of("functions", "sleeper", "off_cpu_seconds"), 0.5, 0.05);
    assert!(report.of("spans", "lasting", "total_seconds") <= 0.5001);
    assert!(lab.run("cat r.rec/* | wc -c").trim().parse::<u64>().unwrap() < 100_000);
    assert_eq!(lab.perfetto(["select count(*) from slice where name in ('old', 'lasting')"]), [json!([[1]])]);
}

#[test]
fn a_choice_that_cannot_work_is_refused_before_the_program_runs() {
    let lab = Lab::with(&[]);
    for (options, cause) in [
        ("--delay soon", "give seconds"),
        ("--set window.keep-last=-1", "window.keep-last cannot be `-1`"),
        ("--keep-last 1 --summary-only", "Leave one of the two out"),
        ("--ranks 3-1", "rising ranges"),
        ("--start-paused --disable window", "nothing could end the pause"),
    ] {
        assert!(lab.refusal(&format!("taut record {options} -- touch ran")).contains(cause), "{options}");
    }
    assert_eq!(lab.run("ls"), "taut\n");
}
