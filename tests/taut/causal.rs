//! Causal profiles of programs whose true gains are known. The tolerances allow for a busy machine;
//! `bench/run.py causal` measures the accuracy.

use crate::lab::{Lab, Report, SAMPLERS, eventually, text};
use serde_json::Value;
use std::time::{Duration, Instant};

/// In points of gain.
const TOLERANCE: f64 = 14.0;

fn lab_with_shapes(flags: &str) -> Lab {
    let lab = Lab::with(&[]);
    lab.build("gcc", "../../bench/programs/causal/shapes.c", &format!("-g -o shapes {flags}"));
    lab
}

/// Runs until Taut is sure enough of each of `targets`, and then ends the job. A noisy machine needs more experiments,
/// and on some the interval never narrows.
#[track_caller]
fn profile(lab: &Lab, options: &str, command: &str, targets: &[&str]) -> Report {
    const EXPERIMENTS: f64 = 7.0;
    const PATIENCE: Duration = Duration::from_secs(12);
    lab.run("rm -rf r.rec");
    let job = lab.start(&format!("taut causal -o r.rec --speedups 0,50 {options} -- {command}"));
    let start = Instant::now();
    let is_done = |point: &Value| {
        let width = point["high"].as_f64().zip(point["low"].as_f64()).map(|(high, low)| high - low);
        let is_sure = width.is_some_and(|width| width < TOLERANCE);
        point["experiments"].as_f64() >= Some(EXPERIMENTS) && (is_sure || start.elapsed() > PATIENCE)
    };
    let are_done = |report: &Report| targets.iter().all(|target| point(report, target).is_some_and(is_done));
    // Asking must not take a core from the job.
    eventually(|| lab.report_so_far("nice -n19").filter(are_done));
    drop(job);
    lab.report("")
}

fn point<'a>(report: &'a Report, target: &str) -> Option<&'a Value> {
    let curve =
        report.list("causal").iter().find(|curve| curve["target"].as_str().unwrap().ends_with(target))?;
    Some(&curve["curve"][1])
}

#[track_caller]
fn assert_gain(report: &Report, target: &str, truth: f64) {
    let point = point(report, target).unwrap();
    assert!(
        (point["gain"].as_f64().unwrap() - truth).abs() < TOLERANCE,
        "{}: {point}, in truth {truth}",
        report["command"]
    );
}

#[test]
fn h30_the_critical_caller_of_a_shared_helper_ranks_first_and_alone_gains() {
    let (lab, _alone) = (lab_with_shapes(""), Lab::alone());
    let report = profile(&lab, "--exclude-function '^work$'", "shapes helper 1000 0", &["target", "other"]);
    assert_eq!(
        (&report["causal"][0]["target"], &report["causal"][0]["progress_point"]),
        (&"target".into(), &"visit".into())
    );
    assert_gain(&report, "target", 50.0);
    assert_gain(&report, "other", 0.0);
    // The job was killed, with Taut.
    assert_eq!((&report["complete"], report.list("causal").len()), (&false.into(), 2));
    assert!(lab.run("taut report").contains(" 1. Making `target` 50% faster gains"));
}

#[test]
fn h29_every_way_of_waiting() {
    let (lab, _alone) = (lab_with_shapes(""), Lab::alone());
    let in_turns = ["condition", "semaphore", "futex", "pipe", "socket", "spin"].map(|shape| (shape, 30.0));
    for (shape, truth) in in_turns.into_iter().chain([("lock", 50.0), ("sleep", 0.0), ("pipeline", 30.0)]) {
        assert_gain(
            &profile(&lab, "--function '^target$'", &format!("shapes {shape} 1000 0"), &["target"]),
            "target",
            truth,
        );
    }
}

#[test]
fn timers_lines_latency_and_coz_macros() {
    let (lab, with_coz, _alone) = (lab_with_shapes(""), lab_with_shapes("-DWITH_COZ"), Lab::alone());
    let by_timers =
        profile(&lab, &format!("{} --function target", SAMPLERS[1]), "shapes futex 1000 0", &["target"]);
    assert_gain(&by_timers, "target", 30.0);

    let line = lab.prepare(r#"grep -n TARGET "$ROOT/bench/programs/causal/shape.h" | cut -d: -f1"#);
    let line = format!("shape.h:{}", line.trim());
    assert_gain(
        &profile(&with_coz, &format!("--lines --source '{line}$'"), "shapes futex 1000 0", &[&line]),
        &line,
        30.0,
    );

    for lab in [&lab, &with_coz] {
        let report = profile(lab, "--function target", "shapes latency 1000 0", &["target"]);
        assert_eq!(report["causal"][0]["kind"], "latency");
        assert_gain(&report, "target", 37.5);
    }
}

#[test]
fn h28_work_in_a_stripped_plug_in_with_a_region_for_progress() {
    let lab = Lab::with(&["crowd.c"]);
    lab.plugin("late.so", "late", "-s");
    let _alone = Lab::alone();
    let report = profile(&lab, "--progress round --binary late", "crowd rounds late", &["late"]);
    assert_eq!(report["causal"][0]["progress_point"], "round");
    assert_gain(&report, "late", 50.0);
}

#[test]
fn whole_runs_are_timed_and_accumulate() {
    let (lab, _alone) = (Lab::with(&["shares.c"]), Lab::alone());
    for experiments in [2, 4] {
        lab.run("taut causal --append -o r.rec --end-to-end --runs 5 --function heavy --speedups 50 -- shares short");
        let report = lab.report("");
        assert_eq!(
            (&report["causal"][0]["progress_point"], &point(&report, "heavy").unwrap()["experiments"]),
            (&"end-to-end".into(), &experiments.into())
        );
        assert_gain(&report, "heavy", 50.0);
    }
}

#[test]
fn h28_no_result_comes_with_its_cause_and_remedy() {
    let lab = lab_with_shapes("");
    lab.build("gcc", "shares.c", "-o shares");
    lab.prepare("objcopy --strip-debug shapes bare");
    for (arguments, status, words) in [
        ("-- shares short", 0, "no progress point was visited. Call taut_progress"),
        ("--lines -- bare futex 1 0", 0, "no sampled code has source lines. Build with -g"),
        ("-- shapes futex 0.05 0", 0, "the run was too short"),
        ("--function traget -- shapes futex 0.5 0", 2, "Did you mean `target`?"),
        ("--function '(' -- shapes futex 0.5 0", 2, "unclosed group"),
        ("--progress haevy -- shares", 2, "Did you mean `heavy`?"),
        ("--speedups 0 -- shapes futex 0.5 0", 2, "needs one above 0"),
        ("--end-to-end -- sh -c 'echo ran >> runs; exit 5'", 5, "no experiment was finished"),
    ] {
        let output = lab.attempt(&format!("taut causal {arguments}"));
        assert!(
            output.status.code() == Some(status) && text(&output.stderr).contains(words),
            "{arguments}: {output:?}"
        );
    }
    assert_eq!(lab.run("cat runs"), "ran\n");
    assert_eq!(
        lab.run("taut causal --end-to-end --function absent -- sh -c 'shares short; echo ran' | wc -l"),
        "2\n"
    );
}

#[test]
fn more_threads_than_cores_is_flagged() {
    let (lab, _alone) = (lab_with_shapes(""), Lab::alone());
    let report = profile(
        &lab,
        "--function target",
        "taskset -c $(cut -d' ' -f39 /proc/self/stat) shapes barrier 1000 0",
        &["target"],
    );
    assert!(
        report["causal"][0]["cautions"].to_string().contains("More threads were runnable"),
        "{}",
        report["causal"]
    );
}

#[test]
fn h3_a_program_cannot_tell_that_it_takes_part() {
    let lab = Lab::with(&["unruly.c", "shares.c"]);
    for scenario in ["sleeps", "signals", "descriptors", "threads"] {
        let job = format!("sh -c 'shares short & unruly {scenario}; echo $?; wait'");
        let bare = lab.run(&job);
        for sampler in SAMPLERS {
            // In the second run, the program pauses for the one beside it.
            let causal = format!(
                "taut causal -fo r.rec --end-to-end --runs 2 --function heavy --speedups 50 {sampler}"
            );
            let tried = lab.run(&format!("{causal} -- {job}"));
            assert_eq!(tried, bare.repeat(2), "{scenario} {sampler}");
            assert_eq!(lab.report("")["causal"][0]["curve"][1]["experiments"], 1);
        }
    }
}

#[test]
fn time_in_system_calls_belongs_to_the_function_that_makes_them() {
    let (lab, _alone) = (Lab::with(&["shares.c"]), Lab::alone());
    let report = profile(&lab, "--function '^(load|parse)$'", "shares rounds", &["load", "parse"]);
    assert_gain(&report, "load", 40.0);
    assert_gain(&report, "parse", 10.0);
}

pub const PROFILE: &str = "startup\ttime=1\n\
    experiment\tselected=a.c:7\tspeedup=0.00\tduration=1000000\tselected-samples=9\n\
    throughput-point\tname=done\tdelta=100\n\
    latency-point\tname=request\tarrivals=100\tdepartures=99\tdifference=4\n\
    experiment\tselected=a.c:7\tspeedup=0.50\tduration=1000000\tselected-samples=9\n\
    throughput-point\tname=done\tdelta=125\n\
    latency-point\tname=request\tarrivals=125\tdepartures=125\tdifference=3\n";

#[test]
fn coz_profiles_are_imported_and_exported_for_cozs_own_viewer() {
    let lab = Lab::with(&[]);
    for profile in [PROFILE.into(), format!("\u{feff}{}", PROFILE.replace('\n', "\r\n\r\n"))] {
        std::fs::write(lab.path("in.coz"), profile).unwrap();
        lab.run("taut import in.coz -fo r.rec");
        let gains = lab
            .report("")
            .list("causal")
            .iter()
            .map(|curve| curve["curve"][1]["gain"].as_f64().unwrap().round())
            .collect::<Vec<_>>();
        assert_eq!(gains, [40.0, 20.0]);
    }
    lab.run("taut export r.rec --format coz -o out.coz");
    let viewer = r#"node "$ROOT/tests/tools/coz_viewer.js""#;
    let seen = lab.prepare(&format!("{viewer} out.coz"));
    assert!(
        seen.contains("a.c:7 done 0.5 0.20") && seen == lab.prepare(&format!("{viewer} in.coz")),
        "{seen}"
    );

    std::fs::write(lab.path("in.coz"), PROFILE.replace("delta=125", "delta=many")).unwrap();
    assert!(
        text(&lab.attempt("taut import in.coz -fo r.rec").stderr)
            .contains("in.coz, line 6: `delta=many` is not a number")
    );
    assert_eq!(lab.report("").list("causal").len(), 2);
}
