//! `taut diff`

use crate::harness::{Report, TestDir, text};
use serde_json::{Value, json};

#[test]
fn a_real_change_is_ranked_and_fails_a_job_and_noise_does_not() {
    let dir = TestDir::with(&["versions.c"]);
    dir.run("taut record -o a.rec -- versions 100; taut record -o b.rec -- versions 400 400");
    let changes =
        dir.run("taut diff a.rec b.rec --callees --json").parse::<Value>().unwrap()["changes"].take();
    let of = |name: &str| changes.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    let [before, after] = ["a.rec", "b.rec"].map(|name| {
        dir.run(&format!("rm -rf r.rec; cp -r {name} r.rec"));
        dir.report("")
    });
    let change = |name: &str| of(name)["change_seconds"].as_f64().unwrap();
    let step_seconds = |report: &Report| report.of("spans", "step", "total_seconds");
    assert_eq!(["solve", "same"].map(|name| of(name)["verdict"].as_str().unwrap()), ["slower", "noise"]);
    assert!((change("solve") - 0.3).abs() <= 0.045 + before.misplaced_seconds() + after.misplaced_seconds());
    // A region is timed by the wall clock, so waiting for a CPU can hide its change.
    let delay = before.delay_seconds() + after.delay_seconds();
    assert!((change("step") - (step_seconds(&after) - step_seconds(&before))).abs() < 1e-6);
    assert!(of("step")["verdict"] == "slower" || delay > 0.1, "{}", of("step"));
    let sleep = changes.as_array().unwrap().iter().find(|row| row["kind"] == "blocked").unwrap();
    assert!(sleep["name"].as_str().unwrap().contains("sleep") && sleep["verdict"] == "slower", "{sleep}");
    after.assert_elapsed(sleep["change_seconds"].as_f64().unwrap(), 0.4, 0.25);

    let status = |arguments: &str| dir.attempt(&format!("taut diff --callees {arguments}")).status.code();
    assert_eq!(status("a.rec b.rec --only '^solve$' --fail-above 50%"), Some(3));
    assert_eq!(status("a.rec b.rec --only '^solve$' --fail-above 500"), Some(0));
    assert_eq!(status("b.rec a.rec --only '^solve$' --fail-above 0"), Some(0));
    assert_eq!(status("a.rec b.rec --only '^same$' --fail-above 5"), Some(0));
    assert_eq!(status("a.rec a.rec --fail-above 0"), Some(0));
    assert!(dir.refusal("taut diff a.rec b.rec --callees --only slove").contains("`solve`"));
    dir.run("truncate -s -20 b.rec/*");
    let cut_off = dir.attempt("taut diff a.rec b.rec --fail-above 500");
    assert!(cut_off.status.code() == Some(1) && text(&cut_off.stderr).contains("incomplete"));
}

fn record_job(dir: &TestDir, name: &str, options: &str) {
    dir.run(&format!("for r in 0 1; do RANK=$r WORLD_SIZE=2 taut record -o {name} {options} -- true; done"));
}

#[test]
fn a_missing_rank_or_a_failed_program_never_passes() {
    let dir = TestDir::with(&[]);
    let [passes, lacks, fails] = [(Some(0), ""), (Some(1), "incomplete"), (Some(1), "the program failed")];
    let assert_gives = |pair: &str, (status, words): (Option<i32>, &str)| {
        let output = dir.attempt(&format!("taut diff {pair} --fail-above 1e9 --only 'wall time'"));
        assert!(output.status.code() == status && text(&output.stderr).contains(words), "{pair}: {output:?}");
    };
    ["whole.rec", "r.rec"].iter().for_each(|name| record_job(&dir, name, ""));
    assert_gives("whole.rec r.rec", passes);
    dir.run("rm r.rec/*rank1*");
    assert_eq!(dir.report("")["complete"], false);
    ["whole.rec r.rec", "r.rec whole.rec"].iter().for_each(|pair| assert_gives(pair, lacks));

    record_job(&dir, "chosen.rec", "--ranks 0");
    assert_gives("chosen.rec chosen.rec", passes);
    assert_gives("whole.rec chosen.rec", (Some(1), "lacks a rank"));

    dir.run("taut record -o good.rec true; taut record -o status.rec false; taut record -o signal.rec sh -c 'kill $$'; :");
    for pair in ["good.rec status.rec", "good.rec signal.rec", "signal.rec good.rec"] {
        assert_gives(pair, fails);
    }
}

#[test]
fn a_part_that_is_there_twice_counts_once_and_its_longer_copy_is_read() {
    let dir = TestDir::with(&[]);
    record_job(&dir, "r.rec", "");
    let figures = |report: &Report| json!([report["processes"], report["cpu_seconds"], report["complete"]]);
    let once = figures(&dir.report(""));
    dir.run("cd r.rec; cp *rank0* 'z (1).taut'; head -c -20 *rank1* > a.taut");
    let report = dir.report("");
    report.assert_warns("counts once");
    assert_eq!(figures(&report), once);
}
