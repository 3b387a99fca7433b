//! What is recorded is kept, and what is lost is counted.

use crate::lab::{Lab, Report, SAMPLERS, assert_near, eventually};
use std::io::Write;

#[test]
fn h11_all_that_reached_a_ring_survives_the_programs_death() {
    let lab = Lab::with(&["regions.c"]);
    for sampler in SAMPLERS {
        for (way, status) in [("kill", 137), ("segv", 139), ("abort", 134), ("_exit", 7)] {
            let said = lab
                .run(&format!("ulimit -c 0; taut record -fo r.rec {sampler} -- regions {way} 1000; echo $?"));
            assert_eq!(said.trim(), status.to_string());
            let report = lab.report("");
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
    let lab = Lab::with(&["regions.c"]);
    for launcher in ["", "env WORLD_SIZE=2 RANK=0"] {
        for is_alive in [true, false] {
            lab.run("taut record -fo r.rec -- true");
            let part = std::fs::read_dir(lab.path("r.rec")).unwrap().next().unwrap().unwrap().path();
            let mut recorder = std::fs::File::options().append(true).open(&part).unwrap();
            recorder.lock().unwrap();
            let mut job = lab.start(&format!("{launcher} taut record -fo r.rec -- regions nest"));
            let waits_in = format!("/proc/{}/wchan", job.child.id());
            eventually(|| {
                assert!(job.child.try_wait().unwrap().is_none(), "it did not wait");
                std::fs::read_to_string(&waits_in).unwrap().contains("nanosleep").then_some(())
            });
            if is_alive {
                writeln!(recorder).unwrap();
            }
            recorder.unlock().unwrap();
            // A rank that may have been restarted records beside a live recorder.
            let runs = !is_alive || !launcher.is_empty();
            assert_eq!((job.child.wait().unwrap().success(), part.exists()), (runs, is_alive));
        }
        assert!(lab.report("").count("step") > 0);
    }
}

#[test]
fn h12_a_time_limit_kills_the_recorder_too() {
    let lab = Lab::with(&["regions.c"]);
    let mut job = lab.start("taut record -o r.rec -- regions wait 1000");
    job.line();
    lab.report_when(|report| report.count("tick") == 1000).assert_warns("still being written");
    drop(job);
    let report = lab.report("");
    assert_eq!(
        (&report["complete"], report.count("tick"), report.of("spans", "open", "unfinished")),
        (&false.into(), 1000, 1.0)
    );
    report.assert_warns("the recorder was cut off");
    assert!(lab.run("taut report").contains("INCOMPLETE"));
}

#[test]
fn h12_the_program_runs_on_when_only_the_recorder_is_killed() {
    for sampler in SAMPLERS {
        let lab = Lab::with(&["regions.c"]);
        let mut job =
            lab.start(&format!("env TMPDIR=$PWD taut record -o r.rec {sampler} -- regions wait 2000000"));
        job.line();
        let mut input = job.child.stdin.take().unwrap();
        job.signal_leader(libc::SIGKILL);
        job.child.wait().unwrap();
        writeln!(input).unwrap();
        assert_eq!([job.line(), job.line()], ["done", ""]);
        let group = job.child.id();
        eventually(|| {
            lab.prepare(&format!("cat /proc/[0-9]*/stat 2>/dev/null | awk '$5 == {group} && $3 != \"Z\"'"))
                .is_empty()
                .then_some(())
        });
        assert_eq!(lab.run("ls -A /dev/shm | grep taut; ls -A | grep -e taut -e tmp"), "taut\n");
    }
}

#[test]
fn h13_a_growing_recording_shows_where_a_deadlocked_job_waits() {
    for sampler in SAMPLERS {
        let lab = Lab::with(&["crowd.c"]);
        let _job = lab.start(&format!("taut record -o r.rec {sampler} -- crowd deadlock"));
        let waits_in = |report: &Report, function: &str| {
            let mut stacks =
                report.list("threads").iter().map(|thread| thread["waiting"]["stack"].to_string());
            stacks.any(|stack| stack.contains(function) && stack.contains("mutex_lock"))
        };
        let report = lab
            .report_when(|report| waits_in(report, "left_then_right") && waits_in(report, "right_then_left"));
        assert_eq!((&report["complete"], report.of("spans", "stuck", "unfinished")), (&false.into(), 1.0));
        assert_eq!(lab.run("taut report").matches("has been waiting for").count(), 2);
    }
}

fn lost(report: &Report, cause: &str) -> u64 {
    let of_cause =
        report.list("losses").iter().filter(|loss| loss["cause"].as_str().unwrap().starts_with(cause));
    of_cause.map(|loss| loss["count"].as_u64().unwrap()).sum()
}

#[test]
fn h14_a_tiny_ring_counts_what_it_drops() {
    let lab = Lab::with(&["regions.c"]);
    let report = lab.record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions flood 1000000");
    let dropped = lost(&report, "events that found their ring full");
    assert!(dropped > 0 && report.number("/lost_events") >= dropped as f64);
    assert_eq!(report.count("tick") + dropped, 1_000_000);
    assert!(lab.run("taut report").contains("lost: "));
    assert!(lab.run("taut export --format folded -o -").contains(&format!("lost {dropped} events")));
    let [notes] = lab.perfetto(["select name from slice where category = 'warning'"]);
    assert!(notes.to_string().contains(&format!("lost {dropped} events")));

    let patient = lab.record("--set agent.ring-kib=4 --set agent.patience-ms=60000", "regions flood 100000");
    assert_eq!(patient.count("tick"), 100_000);
}

#[test]
fn h14_a_full_ring_has_room_for_the_ends_of_open_regions() {
    let lab = Lab::with(&["regions.c"]);
    let report = lab.record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions towers 1000000");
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
fn h14_a_full_disk_counts_what_it_could_not_take() {
    let lab = Lab::with(&["regions.c"]);
    // A limit on file size fails a write as a full disk does, and needs no mount.
    assert_eq!(
        lab.run(
            "ulimit -f 2000; taut record -o r.rec --set agent.patience-ms=60000 -- regions flood 8000000"
        ),
        "done\n"
    );
    let report = lab.report("");
    let unwritten = lost(&report, "spans that could not be written");
    assert!(unwritten > 0 && report.count("tick") > 0);
    assert_eq!((report.count("tick") + unwritten, &report["complete"]), (8_000_000, &false.into()));
    report.assert_warns("writing the recording failed");
}

#[test]
fn h15_memory_is_flat_and_size_is_linear_in_the_events() {
    let lab = Lab::with(&["regions.c"]);
    let [(few_peak, few_bytes), (many_peak, many_bytes)] = [10_000_000, 100_000_000].map(|regions| {
        let report = lab.record(
            "--set agent.patience-ms=60000 --disable source-lines",
            &format!("regions flood {regions}"),
        );
        assert_eq!(report.count("tick"), regions);
        (
            report.number("/overhead/collector_peak_bytes"),
            lab.run("cat r.rec/* | wc -c").trim().parse::<f64>().unwrap(),
        )
    });
    // The queue between the collector's threads may or may not fill.
    assert!(many_peak < few_peak + 80e6, "{few_peak} grew to {many_peak}");
    assert_near(many_bytes / few_bytes, 10.0, 0.6);
}

#[test]
fn a_cut_or_flipped_recording_reads_in_part_and_says_so() {
    let lab = Lab::with(&["regions.c"]);
    lab.record("--set agent.patience-ms=60000", "regions flood 1000000");
    let part = std::fs::read_dir(lab.path("r.rec")).unwrap().next().unwrap().unwrap().path();
    let whole = std::fs::read(&part).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&whole[..whole.len() * 2 / 3], &flipped] {
        std::fs::write(&part, bytes).unwrap();
        let report = lab.report("");
        report.assert_warns("damaged");
        assert!(report["complete"] == false && (1..1_000_000).contains(&report.count("tick")));
    }
}

#[test]
fn h14_a_range_whose_stop_was_dropped_is_lost_and_not_endless() {
    let lab = Lab::with(&["regions.c"]);
    let report = lab.record("--set agent.ring-kib=4 --set agent.patience-ms=0", "regions ranges 300000");
    assert_eq!(report.count("tick") + lost(&report, "events that found their ring full"), 300_000);
    assert!(report.of("spans", "tick", "total_seconds") < report.number("/wall_seconds"));
}

#[test]
fn regions_that_never_stop_overlapping_are_all_kept() {
    let report =
        Lab::with(&["regions.c"]).record("--set agent.patience-ms=60000", "regions leapfrog 9000000");
    assert_eq!((report.count("tick"), report.count("tock")), (9_000_001, 9_000_000));
}

#[test]
fn h13_a_deadlocked_job_that_a_time_limit_ends_shows_where_it_waited() {
    let lab = Lab::with(&["crowd.c"]);
    let mut job = lab.start("taut record -o r.rec -- crowd deadlock");
    lab.report_when(|report| {
        report
            .list("threads")
            .iter()
            .filter(|thread| thread["waiting"]["seconds"].as_f64() > Some(0.3))
            .count()
            == 2
    });
    assert!(crate::lab::text(&lab.attempt("taut record -fo r.rec true").stderr).contains("still writing"));
    job.signal_group(libc::SIGTERM);
    job.child.wait().unwrap();
    let page = lab.run("taut report");
    assert!(
        page.contains("killed by signal 15")
            && page.contains("left_then_right")
            && page.contains("right_then_left"),
        "{page}"
    );
}
