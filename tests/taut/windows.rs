//! Recording only a part of a run.

use crate::harness::{Report, SAMPLERS, TestDir, assert_near};

/// The numbers of the first and the last `tick` region. No region between them may be missing.
#[track_caller]
pub fn ticks(report: &Report) -> (usize, usize) {
    let number = |span: &serde_json::Value| span["name"].as_str()?.strip_prefix("tick ")?.parse().ok();
    let numbers =
        std::collections::BTreeSet::<usize>::from_iter(report.list("spans").iter().filter_map(number));
    let (first, last) = (*numbers.first().unwrap(), *numbers.last().unwrap());
    assert_eq!(numbers.len(), last + 1 - first);
    (first, last)
}

#[test]
fn the_program_pauses_and_resumes_through_each_interface() {
    let dir = TestDir::with(&["phases.c"]);
    for sampler in SAMPLERS {
        let report = dir.record(&format!("--start-paused {sampler}"), "phases pauses || true");
        assert_eq!((report.count("shown"), report.count("hidden")), (2, 0));
        report.assert_cpu("shown", 0.2, 0.2);
        assert!(report.cpu("hidden") < 0.02, "{sampler}");
        report.assert_warns("the program paused");
    }
    assert_eq!(dir.record("", "phases pauses || true").count("hidden"), 1);
    assert_eq!(dir.record("--disable window", "phases pauses || true").count("hidden"), 3);
    dir.record("--start-paused", "true").assert_warns("never ended the pause");
}

#[test]
fn workers_and_the_shell_around_a_program_share_its_pauses() {
    let _alone = TestDir::alone();
    let dir = TestDir::with(&["phases.c"]);
    let report = dir.record("--start-paused", "sh -c 'phases pool; phases regions; true'");
    assert_eq!((report.count("shown"), report.count("hidden")), (1, 0));
    report.assert_cpu("shown", 0.1, 0.2);
    let verdict = dir.run("taut whatif r.rec --speedup shown=50");
    assert!(verdict.contains("faster gains") && !verdict.contains("gains nothing"), "{verdict}");

    dir.record("--start-paused", "phases regions || true");
    assert!(!dir.run("taut report r.rec --critical-path").contains("% CPU work"));
}

#[test]
fn only_the_time_in_chosen_regions_is_recorded_of_all_threads_and_processes() {
    let dir = TestDir::with(&["phases.c"]);
    let report = dir.record("--only-in chosen,range", "phases regions || true");
    assert_eq!(["chosen", "shown", "helper", "hidden"].map(|name| report.count(name)), [5, 4, 2, 0]);
    report.assert_cpu("shown", 0.4, 0.2);
    report.assert_cpu("helper", 0.1, 0.3);
    assert_eq!(report.cpu("hidden"), 0.0);
    report.assert_warns("only the time in `chosen` or `range`");
    dir.record("", "phases regions || true");
    let during = dir.report("--during range");
    assert_eq!(["shown", "hidden"].map(|name| during.count(name)), [1, 0]);
    during.assert_cpu("shown", 0.1, 0.2);
    assert!(dir.refusal("taut report r.rec --during rnage").contains("is named `rnage`"));
    dir.record("--only-in absent", "true").assert_warns("no region named `absent`");
    dir.record("--only-in chosen,typo", "phases regions || true").assert_warns("no region named `typo`");
}

#[test]
fn a_delay_and_a_duration_give_a_whole_recording_while_the_program_runs_on() {
    let dir = TestDir::with(&["phases.c"]);
    for sampler in SAMPLERS {
        dir.run("rm -rf r.rec");
        let mut job =
            dir.start(&format!("taut record -o r.rec --delay 1 --duration 500ms {sampler} -- phases ticks"));
        let report = dir.report_when(|report| report["complete"] == true);
        report.assert_clean();
        assert!(ticks(&report).0 > 0 && report["detached"] == true && report["exit_status"].is_null());
        assert_near(report.number("/wall_seconds"), 0.5, 1e-3);
        assert!(report.number("/cpu_seconds") < 0.53 && report.cpu("tick") > 0.0, "{sampler}");
        drop(job.child.stdin.take());
        assert_eq!(job.wait().code(), Some(3));
    }
    dir.record("--delay 1h", "true").assert_warns("ended before the delay did");
    assert_eq!(dir.record("--duration 1h", "true")["exit_status"], 0);
    assert!(
        dir.run("TAUT_WINDOW_DURATION=1h taut record -- true 2>&1").contains("window.duration=1h comes from")
    );
}

#[test]
fn a_choice_that_cannot_work_is_refused_before_the_program_runs() {
    let dir = TestDir::with(&[]);
    for (options, cause) in [
        ("--delay soon", "give seconds"),
        ("--set window.keep-last=-1", "window.keep-last cannot be `-1`"),
        ("--keep-last 1 --summary-only", "Leave one of the two out"),
        ("--ranks 3-1", "rising ranges"),
        ("--start-paused --disable window", "nothing could end the pause"),
    ] {
        assert!(dir.refusal(&format!("taut record {options} -- touch ran")).contains(cause), "{options}");
    }
    assert_eq!(dir.run("ls"), "taut\n");
}
