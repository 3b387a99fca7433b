//! Watching a program that was not started under Taut.

use crate::harness::{TestDir, assert_near};
use std::io::Write;

#[test]
fn a_running_tree_is_sampled_once_and_goes_on_unharmed() {
    let dir = TestDir::with(&["phases.c", "no_perf.c"]);
    let mut job = dir.start("phases tree");
    assert_eq!(job.line(), "ready");
    let attach = format!("taut record -fo r.rec --pid {}", job.child.id());
    for _ in 0..2 {
        dir.run(&format!("{attach} --duration 0.7"));
        let report = dir.report("");
        report.assert_warns("need a launch under Taut");
        assert_eq!((report.list("processes").len(), report.list("warnings").len()), (2, 1));
        report.assert_sampled(report.cpu("tick") + report.cpu("helper"), report.number("/cpu_seconds"), 0.15);
        assert!(
            report.cpu("tick") > 0.0 && report.cpu("helper") > 0.0 && report.share_of_whole_stacks() > 0.99
        );
        assert_near(report.of("functions", "sleeper", "off_cpu_seconds"), 0.7, 0.02);
    }

    dir.run(&format!("no_perf {attach} --duration 0.7"));
    let report = dir.report("");
    report.assert_warns("Timers cannot sample either: they need a launch");
    assert_near(report.of("functions", "sleeper", "off_cpu_seconds"), report.number("/wall_seconds"), 0.1);
    // Two threads are busy.
    assert!(
        report.number("/cpu_seconds") > 0.0
            && report.number("/cpu_seconds") < 2.1 * report.number("/wall_seconds")
    );

    for has_program_end in [false, true] {
        dir.run("rm -r r.rec");
        let mut taut = dir.start(&attach);
        dir.report_when(|report| report.cpu("tick") > 0.0);
        match has_program_end {
            true => job.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap(),
            false => taut.signal_leader(libc::SIGINT),
        }
        assert!(taut.wait().success() && dir.report("")["complete"] == true);
    }
    dir.report("").assert_cpu("shown", 0.1, 0.3);
    assert_eq!((job.line(), job.wait().code()), ("done".into(), Some(3)));
}

#[test]
fn what_cannot_be_watched_gets_its_cause() {
    let dir = TestDir::with(&["phases.c"]);
    for (options, cause) in [
        ("--pid 4194304", "no process 4194304 is running"),
        ("--pid $$ --start-paused", "need a launch"),
        ("--pid $$ --functions main", "cannot be used with"),
        ("--pid $$ -- true", "cannot be used with"),
    ] {
        assert!(dir.refusal(&format!("taut record {options}; exit")).contains(cause), "{options}");
    }
    // The kernel treats a process that may not be dumped as another user's.
    let mut job = dir.start("phases undumpable");
    assert_eq!(job.line(), "ready");
    assert!(dir.refusal(&format!("taut record --pid {}", job.child.id())).contains("another user's"));
    assert_eq!(dir.run("ls"), "phases\ntaut\n");
}
