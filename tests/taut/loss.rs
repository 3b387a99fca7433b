//! What is recorded is kept, and what is lost is counted.

use crate::harness::{NO_DROPS, Report, SAMPLERS, TestDir, eventually};
use std::io::Write;

#[test]
fn h11_all_that_reached_a_ring_survives_the_programs_death() {
    let dir = TestDir::with(&["regions.c"]);
    for sampler in SAMPLERS {
        for (way, status) in [("kill", 137), ("segv", 139), ("abort", 134), ("_exit", 7)] {
            let said = dir
                .run(&format!("ulimit -c 0; taut record -fo r.rec {sampler} -- regions {way} 1000; echo $?"));
            assert_eq!(said.trim(), status.to_string());
            let report = dir.report("");
            report.assert_clean();
            assert_eq!(
                (report.count("tick"), report.of("spans", "open", "unfinished")),
                (1000, 1.0),
                "{way}"
            );
        }
    }
}

#[test]
fn h12_a_job_that_is_run_again_waits_for_a_dying_recorder_and_spares_a_live_one() {
    let dir = TestDir::with(&["regions.c"]);
    for launcher in ["", "env WORLD_SIZE=2 RANK=0"] {
        for is_alive in [true, false] {
            dir.run("taut record -fo r.rec -- true");
            let part = std::fs::read_dir(dir.path("r.rec")).unwrap().next().unwrap().unwrap().path();
            let mut recorder = std::fs::File::options().append(true).open(&part).unwrap();
            recorder.lock().unwrap();
            let mut job = dir.start(&format!("{launcher} taut record -fo r.rec -- regions nest"));
            let waits_in = format!("/proc/{}/wchan", job.child.id());
            eventually(|| {
                assert!(job.child.try_wait().unwrap().is_none(), "the new job did not wait for the recorder");
                std::fs::read_to_string(&waits_in).unwrap().contains("nanosleep").then_some(())
            });
            if is_alive {
                writeln!(recorder).unwrap();
            }
            recorder.unlock().unwrap();
            // A rank may be a restart, so it runs and records beside a live recorder. Any other job is refused.
            let runs = !is_alive || !launcher.is_empty();
            assert_eq!((job.wait().success(), part.exists()), (runs, is_alive));
        }
        assert!(dir.report("").count("step") > 0);
    }
}

#[test]
fn h12_a_time_limit_kills_the_recorder_too() {
    let dir = TestDir::with(&["regions.c"]);
    let mut job = dir.start("taut record -o r.rec -- regions wait 1000");
    job.line();
    dir.report_when(|report| report.count("tick") == 1000).assert_warns("still being written");
    drop(job);
    let report = dir.report("");
    assert_eq!(
        (&report["complete"], report.count("tick"), report.of("spans", "open", "unfinished")),
        (&false.into(), 1000, 1.0)
    );
    report.assert_warns("the recorder was cut off");
    assert!(dir.run("taut report").contains("INCOMPLETE"));
}

#[test]
fn h13_a_growing_recording_shows_where_a_deadlocked_job_waits() {
    for sampler in SAMPLERS {
        let dir = TestDir::with(&["crowd.c"]);
        let _job = dir.start(&format!("taut record -o r.rec {sampler} -- crowd deadlock"));
        let waits_in = |report: &Report, function: &str| {
            let mut stacks =
                report.list("threads").iter().map(|thread| thread["waiting"]["stack"].to_string());
            stacks.any(|stack| stack.contains(function) && stack.contains("mutex_lock"))
        };
        let report = dir
            .report_when(|report| waits_in(report, "left_then_right") && waits_in(report, "right_then_left"));
        assert_eq!((&report["complete"], report.of("spans", "stuck", "unfinished")), (&false.into(), 1.0));
        assert_eq!(dir.run("taut report -n 9").matches("has been waiting for").count(), 2);
    }
}

pub fn lost(report: &Report, cause: &str) -> u64 {
    let of_cause =
        report.list("losses").iter().filter(|loss| loss["cause"].as_str().unwrap().starts_with(cause));
    of_cause.map(|loss| loss["count"].as_u64().unwrap()).sum()
}

#[test]
fn h14_a_full_ring_has_room_for_the_ends_of_open_regions() {
    let dir = TestDir::with(&["regions.c"]);
    let report = dir.record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions towers 1000000");
    let kept = report.count("tick") + report.of("marks", "towers", "count") as u64;
    assert_eq!(
        kept + lost(&report, "events that found their ring full"),
        10_000_000,
        "{}",
        report["warnings"]
    );
    assert_eq!(report.of("spans", "tick", "unfinished"), 0.0);
}

#[test]
fn a_cut_or_flipped_recording_reads_in_part_and_says_so() {
    let dir = TestDir::with(&["regions.c"]);
    dir.record(NO_DROPS, "regions flood 1000000");
    let part = std::fs::read_dir(dir.path("r.rec")).unwrap().next().unwrap().unwrap().path();
    let whole = std::fs::read(&part).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() * 2 / 3], &flipped] {
        std::fs::write(&part, bytes).unwrap();
        let report = dir.report("");
        report.assert_warns("damaged");
        assert!(report["complete"] == false && (1..1_000_000).contains(&report.count("tick")));
    }
}

#[test]
fn h14_a_range_whose_stop_was_dropped_is_lost_and_not_endless() {
    let dir = TestDir::with(&["regions.c"]);
    let report = dir.record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions ranges 300000");
    assert_eq!(report.count("tick") + lost(&report, "events that found their ring full"), 300_000);
    assert!(report.of("spans", "tick", "total_seconds") < report.number("/wall_seconds"));
}

#[test]
fn h13_a_deadlocked_job_that_a_time_limit_ends_shows_where_it_waited() {
    let dir = TestDir::with(&["crowd.c"]);
    let mut job = dir.start("taut record -o r.rec -- crowd deadlock");
    dir.report_when(|report| {
        report
            .list("threads")
            .iter()
            .filter(|thread| thread["waiting"]["seconds"].as_f64() > Some(0.3))
            .count()
            == 2
    });
    assert!(
        crate::harness::text(&dir.attempt("taut record -fo r.rec true").stderr).contains("still writing")
    );
    job.signal_group(libc::SIGTERM);
    job.wait();
    let page = dir.run("taut report -n 9");
    assert!(
        page.contains("killed by signal 15")
            && page.contains("left_then_right")
            && page.contains("right_then_left"),
        "{page}"
    );
}
