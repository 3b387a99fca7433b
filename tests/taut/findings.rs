//! The first screen. The faulty programs and their mended twins are those of the benchmark, which checks the gains.

use crate::harness::{Report, TestDir, repository, text};
use serde_json::Value;

pub const SOURCES: &str = "bench/programs/findings";

fn dir_with_faults() -> TestDir {
    let dir = TestDir::with(&[]);
    dir.prepare(&format!(r#"cc -O2 -g -fopenmp "$ROOT/{SOURCES}/faults.c" -o faults"#));
    dir
}

pub fn finding<'a>(report: &'a Report, kind: &str) -> Option<&'a Value> {
    report.list("findings").iter().find(|finding| finding["kind"] == kind)
}

/// The finding's line is one that its source marks with that name.
#[track_caller]
pub fn assert_at_fault(report: &Report, kind: &str, name: &str) {
    let found = finding(report, kind).unwrap_or_else(|| panic!("no {kind} in {}", report["findings"]));
    let file = found["file"].as_str().unwrap().rsplit('/').next().unwrap();
    let source = std::fs::read_to_string(repository(&format!("{SOURCES}/{file}"))).unwrap();
    let line = source.lines().nth(found["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert!(line.split_once("fault: ").is_some_and(|(_, names)| names.contains(name)), "{found}");
}

/// Other tests may take the cores, so only that finding may come sooner.
#[track_caller]
pub fn assert_diagnosed(dir: &TestDir, command: &str, name: &str, kind: &str) -> Report {
    let report = dir.record("", &format!("{command} {name}"));
    let first = report.list("findings").iter().find(|finding| finding["kind"] != "oversubscription");
    assert_eq!(first.map(|first| &first["kind"]), Some(&kind.into()), "{name}: {}", report["findings"]);
    assert_at_fault(&report, kind, name);
    assert_fits_one_screen(&dir.run("taut report r.rec"));
    let mended = dir.record("", &format!("{command} {name} mended"));
    assert_eq!(finding(&mended, kind), None, "{name}");
    report
}

#[track_caller]
pub fn assert_fits_one_screen(screen: &str) {
    assert!(
        screen.lines().count() <= 45 && screen.lines().all(|line| line.chars().count() <= 100),
        "{screen}"
    );
}

/// Reads the recording of a job that is still running, until it shows the hang and its line. On a busy machine the
/// line comes later.
#[track_caller]
pub fn hang_of(dir: &TestDir) -> Report {
    let report = dir.report_when(|report| finding(report, "hang").is_some_and(|hang| hang["line"].is_u64()));
    assert_eq!((report.list("findings").len(), &report["findings"][0]["gain"]), (1, &Value::Null));
    assert_fits_one_screen(&dir.run("taut report r.rec"));
    report
}

#[test]
fn faults_of_threads_are_diagnosed_at_their_lines_and_their_twins_are_not() {
    let (_alone, dir) = (TestDir::alone(), dir_with_faults());
    for (name, kind) in [
        ("lock", "lock_contention"),
        ("shares", "imbalance"),
        ("triangle", "imbalance"),
        ("assembly", "serial_phase"),
    ] {
        assert_diagnosed(&dir, "faults", name, kind);
    }
}

#[test]
fn hot_code_is_named_and_a_diff_leads_with_what_went_away() {
    let dir = dir_with_faults();
    let closing = text(&dir.attempt("taut record -o r.rec -- faults search").stderr);
    // A busy machine may not give the analysis its second.
    assert!(closing.contains("`look_up` takes") || closing.contains("for the findings, run"), "{closing}");
    assert_at_fault(&dir.report(""), "hot_code", "search");
    let diff = dir.run("taut record -qo after.rec -- faults search mended; taut diff r.rec after.rec");
    assert!(diff.lines().take(5).any(|line| line.starts_with("gone: `look_up` takes")), "{diff}");
}

#[test]
fn two_threads_on_one_core_are_too_many_and_their_steps_are_counted() {
    let (_alone, dir) = (TestDir::alone(), dir_with_faults());
    let on_one_core = "env OMP_WAIT_POLICY=passive taskset -c $(taskset -cp $$ | grep -o '[0-9]*$')";
    let report = dir.record("", &format!("env OMP_NUM_THREADS=2 {on_one_core} faults relax"));
    assert!(finding(&report, "oversubscription").is_some(), "{}", report["findings"]);
    assert!(report["steps"].is_null() || report["steps"]["count"] == 300, "{}", report["steps"]);
    let alone = dir.record("", &format!("env OMP_NUM_THREADS=1 {on_one_core} faults relax"));
    assert!(!alone["findings"].to_string().contains("more busy threads"), "{}", alone["findings"]);
}

#[test]
fn a_cycle_of_locks_names_each_holder_in_a_live_a_killed_and_an_attached_job() {
    let dir = dir_with_faults();
    let mut job = dir.start("taut record -o r.rec -- faults cycle");
    assert_at_fault(&hang_of(&dir), "hang", "cycle");
    job.signal_group(libc::SIGTERM);
    job.wait();
    let killed = dir.report("");
    assert_eq!(
        killed["findings"][0]["waits"].to_string().matches("waiting for a lock that thread").count(),
        2
    );

    // Yama lets a process inspect only its own descendants, so Taut becomes the program's parent.
    dir.run("rm -r r.rec");
    let _attached = dir.start("sh -c 'faults cycle & exec taut record -o r.rec --pid $!'");
    assert_at_fault(&hang_of(&dir), "hang", "cycle");
}

#[test]
fn a_program_that_is_killed_while_it_sleeps_or_works_does_not_hang() {
    let dir = TestDir::with(&[]);
    for command in ["sleep 100", "sha1sum /dev/zero"] {
        assert_eq!(
            finding(&dir.record("", &format!("timeout 2 {command} || true")), "hang"),
            None,
            "{command}"
        );
    }
}

#[test]
fn a_pipeline_shows_which_stage_holds_the_others_up() {
    let report = TestDir::with(&[]).record("", "sh -c 'head -c 40000000 /dev/urandom | gzip | wc -c'");
    let stage = |command: &str, key: &str| {
        let own = report
            .list("stages")
            .iter()
            .find(|stage| stage["command"].as_str().unwrap().starts_with(command));
        own.unwrap_or_else(|| panic!("{}", report["stages"]))[key].as_f64().unwrap()
    };
    assert!(stage("head", "held_up_seconds") > stage("head", "starved_seconds"));
    assert!(stage("wc", "starved_seconds") > stage("wc", "held_up_seconds") + stage("wc", "busy_seconds"));
    assert!(finding(&report, "hot_code").unwrap()["title"].as_str().unwrap().starts_with("The stage `gzip`"));
}
