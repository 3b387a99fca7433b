//! Generated code, and libraries that are deleted, in memory or moved.

use crate::harness::{Report, SAMPLERS, TestDir, is_root};
use std::io::Write;

fn dir() -> TestDir {
    let dir = TestDir::with(&[]);
    dir.build("cc", "runtimes/without_files.c", "-g -o program");
    dir
}

/// Lets the program go on once its samples so far are unwound, and removes its map at the end.
fn record_with_pause(dir: &TestDir, options: &str, scenario: &str) -> Report {
    dir.run("rm -rf r.rec");
    let mut job = dir.start(&format!("taut record -o r.rec {options} -- program {scenario}"));
    dir.report_when(|report| report.of("marks", "waiting", "count") == 1.0);
    writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
    let map = job.line();
    assert!(job.wait().success());
    std::fs::remove_file(map.trim()).unwrap();
    dir.report("")
}

#[test]
fn generated_code_has_the_name_that_it_had_then_also_in_a_fork() {
    let dir = dir();
    for sampler in SAMPLERS {
        let report = record_with_pause(&dir, sampler, "replaced");
        report.assert_clean();
        report.assert_cpu("first", 0.3, 0.25);
        report.assert_cpu("second", 0.2, 0.25);
        report.assert_cpu("run_generated", 0.5, 0.25);
    }
}

#[test]
fn a_map_that_is_written_at_the_exit_names_what_ran_before() {
    let report = record_with_pause(&dir(), "", "named-at-exit");
    report.assert_clean();
    report.assert_cpu("late", 0.2, 0.25);
}

#[test]
fn a_damaged_map_or_another_users_is_named_and_skipped() {
    let dir = dir();
    let map = dir.run("taut record -o r.rec -- program damaged");
    std::fs::remove_file(map.trim()).unwrap();
    dir.report("").assert_warns(&format!("{}, since 3 of its lines", map.trim()));
    // Only root can act as two users. Under `scripts/test` it does.
    if is_root() {
        let mut job = dir.start("taut record -fo r.rec -- program foreign");
        let map = job.line();
        std::fs::write(map.trim(), job.line() + "\n").unwrap();
        writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
        assert!(job.wait().success());
        std::fs::remove_file(map.trim()).unwrap();
        let report = dir.report("");
        report.assert_warns("another user (0) owns it");
        assert_eq!(report.cpu("planted"), 0.0);
    }
}

#[test]
fn a_library_keeps_its_names_when_it_is_deleted_in_a_memfd_or_moved() {
    let dir = dir();
    dir.plugin("plugin.so", "unpacked", "-g");
    let ways = [
        ("deleted", ""),
        ("memfd", ""),
        ("memfd", "--disable agent"),
        ("moved", SAMPLERS[0]),
        ("moved", SAMPLERS[1]),
    ];
    for (scenario, options) in ways {
        dir.run("rm -rf r.rec unpacked.so");
        let mut job = dir.start(&format!("taut record -o r.rec {options} -- program {scenario}"));
        job.line();
        dir.report_when(|report| report.cpu("unpacked") > 0.1);
        writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
        assert!(job.wait().success());
        let report = dir.report("");
        report.assert_clean();
        report.assert_cpu("main", 0.2, 0.25);
        // Without the agent, only what is loaded can be read, and that has no lines.
        assert!(
            options == "--disable agent" || report["lines"][0]["function"] == "burn",
            "{scenario} {options}"
        );
    }
}
