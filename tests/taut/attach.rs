//! Watching a program that was not started under Taut.

use crate::lab::{Lab, assert_near};
use crate::python::{interpreters, lab_with_python};
use std::io::Write;

#[test]
fn a_running_tree_is_sampled_once_and_goes_on_unharmed() {
    let lab = Lab::with(&["phases.c", "no_perf.c"]);
    let mut job = lab.start("phases tree");
    assert_eq!(job.line(), "ready");
    let attach = format!("taut record -fo r.rec --pid {}", job.child.id());
    for _ in 0..2 {
        lab.run(&format!("{attach} --duration 0.7"));
        let report = lab.report("");
        report.assert_warns("need a launch under Taut");
        assert_eq!((report.list("processes").len(), report.list("warnings").len()), (2, 1));
        assert_near(report.cpu("tick") + report.cpu("helper"), report.number("/cpu_seconds"), 0.15);
        assert!(
            report.cpu("tick") > 0.0 && report.cpu("helper") > 0.0 && report.share_of_whole_stacks() > 0.99
        );
        assert_near(report.of("functions", "sleeper", "off_cpu_seconds"), 0.7, 0.02);
    }

    lab.run(&format!("no_perf {attach} --duration 0.7"));
    let report = lab.report("");
    report.assert_warns("Timers cannot sample either: they need a launch");
    assert_near(report.of("functions", "sleeper", "off_cpu_seconds"), 0.7, 0.1);
    assert!((0.01..1.5).contains(&report.number("/cpu_seconds")));

    for has_program_end in [false, true] {
        lab.run("rm -r r.rec");
        let mut taut = lab.start(&attach);
        lab.report_when(|report| report.cpu("tick") > 0.0);
        match has_program_end {
            true => job.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap(),
            false => taut.signal_leader(libc::SIGINT),
        }
        assert!(taut.child.wait().unwrap().success() && lab.report("")["complete"] == true);
    }
    assert_near(lab.report("").cpu("shown"), 0.1, 0.3);
    assert_eq!((job.line(), job.child.wait().unwrap().code()), ("done".into(), Some(3)));
}

#[test]
fn each_python_has_its_frames_with_no_agent() {
    let lab = lab_with_python();
    for python in interpreters(&lab) {
        let mut job = lab.start(&format!("{python} snake.py serve"));
        assert_eq!(job.line(), "ready");
        lab.run(&format!(
            "taut record -fo r.rec --disable source-lines --pid {} --duration 0.6",
            job.child.id()
        ));
        let report = lab.report("");
        assert!(report.cpu("serve") > 0.7 * report.number("/cpu_seconds"), "{python}");
        assert!(
            report.cpu("long") + report.cpu("Solver.long") + report.cpu("spin") > 0.9 * report.cpu("serve"),
            "{python}"
        );
        assert!(report.of("functions", "idle", "off_cpu_seconds") > 0.4, "{python}");
    }
}

#[test]
fn a_generator_that_yields_while_it_is_read_keeps_its_callers() {
    let lab = lab_with_python();
    let mut job = lab.start("/usr/bin/python3 snake.py generate");
    assert_eq!(job.line(), "ready");
    lab.run(&format!("taut record -o r.rec --disable source-lines --pid {} --duration 0.6", job.child.id()));
    let stacks = lab.run("taut export r.rec --format folded -o out; cat out");
    let count = |wanted: &[&str]| {
        stacks
            .lines()
            .filter(|line| wanted.iter().all(|name| line.contains(name)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    let (all, whole): (f64, f64) = (count(&["squares"]), count(&["squares", "generate;"]));
    assert!(all > 0.0 && whole > 0.97 * all, "{stacks}");
}

#[test]
fn what_cannot_be_watched_gets_its_cause() {
    let lab = Lab::with(&[]);
    for (options, cause) in [
        ("--pid 4194304", "no process 4194304 is running"),
        ("--pid $$ --start-paused", "need a launch"),
        ("--pid $$ --functions main", "cannot be used with"),
        ("--pid $$ -- true", "cannot be used with"),
    ] {
        assert!(lab.refusal(&format!("taut record {options}; exit")).contains(cause), "{options}");
    }
    // The kernel treats a process that may not be dumped as another user's.
    let mut job =
        lab.start("/usr/bin/python3 -uc 'import ctypes; print(ctypes.CDLL(None).prctl(4, 0)); input()'");
    assert_eq!(job.line(), "0");
    assert!(lab.refusal(&format!("taut record --pid {}", job.child.id())).contains("another user's"));
    assert_eq!(lab.run("ls"), "taut\n");
}
