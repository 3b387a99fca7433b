//! Causal profiles of programs whose true gains are known. `bench/run.py causal` measures their accuracy.

use crate::causal::{PROFILE, dir_with_shapes};
use crate::harness::{Report, Running, SAMPLERS, TestDir, eventually, text};
use serde_json::Value;
use std::time::{Duration, Instant};

/// In points of gain, on a machine that never holds the program up.
const TOLERANCE: f64 = 14.0;

fn start_profile(dir: &TestDir, options: &str, command: &str) -> Running {
    dir.run("rm -rf r.rec");
    dir.start(&format!("taut causal -o r.rec --speedups 0,50 {options} -- {command}"))
}

/// Waits until each of `targets` has a narrow confidence interval. On a noisy machine the interval may never narrow,
/// so after `PATIENCE` a number of experiments is enough.
#[track_caller]
fn wait_for_experiments(dir: &TestDir, targets: &[&str]) {
    const EXPERIMENTS: f64 = 7.0;
    const PATIENCE: Duration = Duration::from_secs(12);
    let start = Instant::now();
    let is_done = |point: &Value| {
        let width = point["high"].as_f64().zip(point["low"].as_f64()).map(|(high, low)| high - low);
        let is_sure = width.is_some_and(|width| width < TOLERANCE);
        point["experiments"].as_f64() >= Some(EXPERIMENTS) && (is_sure || start.elapsed() > PATIENCE)
    };
    let are_done = |report: &Report| targets.iter().all(|target| point(report, target).is_some_and(is_done));
    // The report must not take a core from the job.
    eventually(|| dir.report_so_far("nice -n19").filter(are_done));
}

#[track_caller]
fn profile(dir: &TestDir, options: &str, command: &str, targets: &[&str]) -> Report {
    let job = start_profile(dir, options, command);
    wait_for_experiments(dir, targets);
    drop(job);
    dir.report("")
}

fn point<'a>(report: &'a Report, target: &str) -> Option<&'a Value> {
    let curve =
        report.list("causal").iter().find(|curve| curve["target"].as_str().unwrap().ends_with(target))?;
    Some(&curve["curve"][1])
}

/// Waiting for a CPU changes the true gain and adds noise, so the tolerance grows with both.
#[track_caller]
fn assert_gain(report: &Report, target: &str, truth: f64) {
    let point = point(report, target).unwrap();
    let number = |key: &str| point[key].as_f64();
    let width = number("high").zip(number("low")).map_or(0.0, |(high, low)| high - low);
    let delay_percent = 100.0 * report.delay_seconds() / report.number("/wall_seconds");
    let tolerance = TOLERANCE.max(width) + 2.0 * delay_percent;
    assert!(
        (number("gain").unwrap() - truth).abs() < tolerance,
        "{}: {point}, in truth {truth}, with {delay_percent}% of delay",
        report["command"]
    );
}

#[test]
fn h30_the_critical_caller_of_a_shared_helper_ranks_first_and_alone_gains() {
    let (dir, _alone) = (dir_with_shapes(""), TestDir::alone());
    let job = start_profile(&dir, "--exclude-function '^work$'", "shapes helper 1000 0");
    wait_for_experiments(&dir, &["target", "other"]);
    // A busy machine needs more experiments to tell the two apart.
    let ranking = || text(&dir.attempt("nice -n19 taut report r.rec").stdout);
    eventually(|| ranking().contains(" 1. Making `target` 50% faster gains").then_some(()));
    drop(job);
    let report = dir.report("");
    assert_eq!(report["causal"][0]["progress_point"], "visit");
    assert_gain(&report, "target", 50.0);
    assert_gain(&report, "other", 0.0);
    // The job was killed, with Taut.
    assert_eq!((&report["complete"], report.list("causal").len()), (&false.into(), 2));
}

#[test]
fn h29_every_way_of_waiting() {
    let (dir, _alone) = (dir_with_shapes(""), TestDir::alone());
    let in_turns = ["condition", "semaphore", "futex", "pipe", "socket", "spin"].map(|shape| (shape, 30.0));
    for (shape, truth) in in_turns.into_iter().chain([("lock", 50.0), ("sleep", 0.0), ("pipeline", 30.0)]) {
        assert_gain(
            &profile(&dir, "--function '^target$'", &format!("shapes {shape} 1000 0"), &["target"]),
            "target",
            truth,
        );
    }
}

#[test]
fn timers_lines_latency_and_coz_macros() {
    let (dir, with_coz, _alone) = (dir_with_shapes(""), dir_with_shapes("-DWITH_COZ"), TestDir::alone());
    let by_timers =
        profile(&dir, &format!("{} --function target", SAMPLERS[1]), "shapes futex 1000 0", &["target"]);
    assert_gain(&by_timers, "target", 30.0);

    let line = dir.prepare(r#"grep -n TARGET "$ROOT/bench/programs/causal/shape.h" | cut -d: -f1"#);
    let line = format!("shape.h:{}", line.trim());
    assert_gain(
        &profile(&with_coz, &format!("--lines --source '{line}$'"), "shapes futex 1000 0", &[&line]),
        &line,
        30.0,
    );

    for dir in [&dir, &with_coz] {
        let report = profile(dir, "--function target", "shapes latency 1000 0", &["target"]);
        assert_eq!(report["causal"][0]["kind"], "latency");
        assert_gain(&report, "target", 37.5);
    }
}

#[test]
fn h28_work_in_a_stripped_plug_in_with_a_region_for_progress() {
    let dir = TestDir::with(&["crowd.c"]);
    dir.plugin("late.so", "late", "-s");
    let _alone = TestDir::alone();
    let report = profile(&dir, "--progress round --binary late", "crowd rounds late", &["late"]);
    assert_eq!(report["causal"][0]["progress_point"], "round");
    assert_gain(&report, "late", 50.0);
}

#[test]
fn whole_runs_are_timed_and_accumulate() {
    let (dir, _alone) = (TestDir::with(&["shares.c"]), TestDir::alone());
    for experiments in [2, 4] {
        dir.run("taut causal --append -o r.rec --end-to-end --runs 5 --function heavy --speedups 50 -- shares short");
        let report = dir.report("");
        assert_eq!(
            (&report["causal"][0]["progress_point"], &point(&report, "heavy").unwrap()["experiments"]),
            (&"end-to-end".into(), &experiments.into())
        );
        assert_gain(&report, "heavy", 50.0);
    }
}

#[test]
fn more_threads_than_cores_is_flagged() {
    let dir = dir_with_shapes("");
    let on_one_core = "taskset -c $(cut -d' ' -f39 /proc/self/stat) shapes barrier 1000 0";
    let _job = start_profile(&dir, "--function target", on_one_core);
    dir.report_when(|report| {
        report["causal"][0]["cautions"].to_string().contains("More threads were runnable")
    });
}

#[test]
fn h3_a_program_cannot_tell_that_it_takes_part() {
    let dir = TestDir::with(&["unruly.c", "shares.c"]);
    for scenario in ["sleeps", "signals", "descriptors", "threads"] {
        let job = format!("sh -c 'shares short & unruly {scenario}; echo $?; wait'");
        let bare = dir.run(&job);
        for sampler in SAMPLERS {
            // In the second run, `unruly` pauses while `shares` is in the target.
            let causal = format!(
                "taut causal -fo r.rec --end-to-end --runs 2 --function heavy --speedups 50 {sampler}"
            );
            let tried = dir.run(&format!("{causal} -- {job}"));
            assert_eq!(tried, bare.repeat(2), "{scenario} {sampler}");
            assert_eq!(dir.report("")["causal"][0]["curve"][1]["experiments"], 1);
        }
    }
}

#[test]
fn time_in_system_calls_belongs_to_the_function_that_makes_them() {
    let (dir, _alone) = (TestDir::with(&["shares.c"]), TestDir::alone());
    let report = profile(&dir, "--function '^(load|parse)$'", "shares rounds", &["load", "parse"]);
    assert_gain(&report, "load", 40.0);
    assert_gain(&report, "parse", 10.0);
}

#[test]
fn coz_profiles_are_imported_and_exported_for_cozs_own_viewer() {
    let dir = TestDir::with(&[]);
    for profile in [PROFILE.into(), format!("\u{feff}{}", PROFILE.replace('\n', "\r\n\r\n"))] {
        std::fs::write(dir.path("in.coz"), profile).unwrap();
        dir.run("taut import in.coz -fo r.rec");
        let gains = dir
            .report("")
            .list("causal")
            .iter()
            .map(|curve| curve["curve"][1]["gain"].as_f64().unwrap().round())
            .collect::<Vec<_>>();
        assert_eq!(gains, [40.0, 20.0]);
    }
    dir.run("taut export r.rec --format coz -o out.coz");
    let viewer = r#"node "$ROOT/tests/tools/coz_viewer.js""#;
    let seen = dir.prepare(&format!("{viewer} out.coz"));
    assert!(
        seen.contains("a.c:7 done 0.5 0.20") && seen == dir.prepare(&format!("{viewer} in.coz")),
        "{seen}"
    );

    std::fs::write(dir.path("in.coz"), PROFILE.replace("delta=125", "delta=many")).unwrap();
    assert!(
        text(&dir.attempt("taut import in.coz -fo r.rec").stderr)
            .contains("in.coz, line 6: `delta=many` is not a number")
    );
    assert_eq!(dir.report("").list("causal").len(), 2);
}
