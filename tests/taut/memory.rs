//! The host's heap and the job's resident memory, on a program whose allocations are known.

use crate::harness::{NO_DROPS, Report, TestDir, assert_near};
use serde_json::{Value, json};
use std::io::Write;

pub const MB: f64 = 1e6;

/// The bytes under `key` of the lines in functions whose names start so. `pool` is `host` or `gpu`.
pub fn bytes_of(report: &Report, pool: &str, function: &str, key: &str) -> f64 {
    let lines = report["memory"][pool]["lines"].as_array().unwrap().iter();
    lines
        .filter(|row| row["function"].as_str().unwrap().starts_with(function))
        .map(|row| row[key].as_f64().unwrap())
        .sum()
}

pub fn line_in(dir: &TestDir, program: &str, comment: &str) -> u64 {
    let found =
        dir.prepare(&format!(r#"grep -nE '[#*] {comment}( \*/)?$' "$ROOT/tests/programs/{program}""#));
    found.split(':').next().unwrap().parse().unwrap()
}

/// The kind and the line of each finding about memory.
pub fn findings(report: &Report) -> Value {
    let all = report.columns("/findings", &["kind", "line"]);
    all.as_array()
        .unwrap()
        .iter()
        .filter(|row| row[0].as_str().unwrap().contains("memory"))
        .cloned()
        .collect()
}

/// A busy machine makes samples slow, and so fewer. The small blocks have this much room for that.
pub const SAMPLED: f64 = 0.3;

/// `command` runs the scenario `lines`.
#[track_caller]
pub fn assert_lines(dir: &TestDir, options: &str, command: &str) -> Report {
    let report = dir.record(&format!("--memory {NO_DROPS} {options}"), command);
    let at_peak = |function| bytes_of(&report, "host", function, "peak_bytes") / MB;
    let exact =
        ["spike_500", "realloc_90", "aligned_80", "calloc_leaks_70", "remapped", "mapped", "reserved"];
    assert_eq!(exact.map(at_peak), [500.0, 90.0, 80.0, 70.0, 102.4, 81.92, 0.0], "{command}");
    ["small_100", "new_100", "own_100"]
        .into_iter()
        .for_each(|function| assert_near(at_peak(function), 102.0, SAMPLED));
    assert_near(bytes_of(&report, "host", "temporary", "allocated_bytes"), 300.0 * MB, SAMPLED);
    assert_eq!(bytes_of(&report, "host", "calloc_leaks_70", "end_bytes"), 70.0 * MB);
    assert_near(report.number("/memory/host/end_bytes"), 70.0 * MB, 0.03);
    assert_eq!(at_peak("temporary"), 0.0, "{command}");
    // On a busy machine, building a list lasts long enough to count as growth.
    assert!(findings(&report) == json!([]) || report.number("/wall_seconds") > 1.0, "{command}");
    report
}

#[test]
fn each_line_has_what_it_held_at_the_peak_and_at_the_end() {
    let dir = TestDir::with(&["heap.cpp"]);
    assert_lines(&dir, "--disable perf-events", "heap lines");
    let report = assert_lines(&dir, "", "heap lines");
    report.assert_clean();
    let lines = report.columns("/memory/host/lines", &["function", "line", "peak_bytes"]);
    let lines = lines.as_array().unwrap();
    assert!(lines.iter().any(|row| row[0] == "small_100()" && row[1] == line_in(&dir, "heap.cpp", "SMALL")));
    let peak = report.number("/memory/host/peak_bytes");
    assert_eq!(lines.iter().map(|row| row[2].as_f64().unwrap()).sum::<f64>(), peak);
    assert_eq!(
        dir.query("select sum(peak_bytes), min(kind), max(kind) from memory"),
        json!([[peak as u64, "heap", "heap"]])
    );
    let callers =
        "select function from frames where stack = (select stack from memory where peak_bytes = 500000000)";
    assert!(dir.query(callers).as_array().unwrap().contains(&json!(["main"])));
    for view in [
        "",
        "--memory",
        "--tree --metric memory",
        "--lines --metric memory",
        "--callers spike --metric memory",
    ] {
        let text = dir.run(&format!("taut report r.rec {view}"));
        assert!(text.lines().any(|line| line.contains("500 MB") && line.contains("spike_500")), "{text}");
    }
    let folded = dir.run(
        "taut export r.rec --format folded --metric memory-end -fo r.folded && grep calloc_leaks r.folded",
    );
    assert!(folded.ends_with(" 70000000\n"), "{folded}");

    let report = dir.record("", "heap lines");
    assert_eq!(report["memory"]["host"], Value::Null);
    assert!(dir.refusal("taut report r.rec --tree --metric memory").contains("record --memory"));
}

#[test]
fn forked_workers_add_up_and_their_shared_pages_count_once() {
    let dir = TestDir::with(&["heap.cpp"]);
    let mut job = dir.start(&format!("taut record -fo r.rec --memory {NO_DROPS} -- heap workers"));
    assert_eq!(job.line(), "ready");
    dir.report_when(|report| report["memory"]["host"]["peak_bytes"].as_f64() >= Some(500.0 * MB));
    job.child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(job.wait().success());
    let report = dir.report("");
    let at_peak = |report: &Report, function| bytes_of(report, "host", function, "peak_bytes") / MB;
    assert_eq!(["parent_200", "worker_100"].map(|function| at_peak(&report, function)), [200.0, 300.0]);
    assert_near(report.number("/memory/resident_peak_bytes"), 205.0 * MB, 0.1);
    let worker = dir.report(&format!(
        "--process {}",
        dir.query("select max(pid) from memory where peak_bytes = 100000000")[0][0]
    ));
    assert_eq!(["parent_200", "worker_100"].map(|function| at_peak(&worker, function)), [0.0, 100.0]);
}

#[test]
fn the_children_of_one_process_draw_different_samples() {
    let report = TestDir::with(&["heap.cpp"]).record(&format!("--memory {NO_DROPS}"), "heap siblings");
    for function in ["first_50", "second_50"] {
        assert_near(bytes_of(&report, "host", function, "allocated_bytes"), 50.0 * MB, SAMPLED);
    }
}

#[test]
fn a_free_through_dlsym_or_a_deep_binding_is_seen() {
    let dir = TestDir::with(&["heap.cpp"]);
    dir.prepare("echo 'void free(void *); void release(void *block) { free(block); }' | cc -xc -shared -fPIC -o freeing.so -");
    let report = dir.record(&format!("--memory {NO_DROPS}"), "heap detours");
    let bytes =
        ["allocated_bytes", "end_bytes"].map(|key| bytes_of(&report, "host", "freed_elsewhere", key) / MB);
    assert_eq!(bytes, [100.0, 0.0]);
}

#[test]
fn glibcs_debugging_allocator_still_checks() {
    let dir = TestDir::with(&["heap.cpp"]);
    let checked = "env LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3 heap overruns";
    assert!(dir.refusal(&format!("taut record --memory -- {checked}")).contains("invalid pointer"));
}

#[track_caller]
pub fn assert_survives_hazards(dir: &TestDir, command: &str) {
    let report = dir.record(&format!("--memory {NO_DROPS}"), command);
    let late =
        ["allocated_bytes", "end_bytes"].map(|key| bytes_of(&report, "host", "until_thread_ends", key) / MB);
    assert_eq!((late, findings(&report)), ([7000.0, 0.0], json!([])), "{command}");
}

#[test]
fn forks_loads_signals_and_thread_exits_neither_hang_nor_leak() {
    assert_survives_hazards(&TestDir::with(&["heap.cpp"]), "heap hazards");
}

#[test]
fn a_leak_is_named_with_its_bytes_a_step_and_its_twin_is_not() {
    let dir = TestDir::with(&["heap.cpp"]);
    let report = dir.record("--memory", "heap leaks");
    assert_eq!(findings(&report), json!([["memory_growth", line_in(&dir, "heap.cpp", "LEAK")]]));
    let (title, evidence) =
        (report["findings"][0]["title"].as_str().unwrap(), &report["findings"][0]["evidence"]);
    assert_near(title.split(' ').nth(3).unwrap().parse().unwrap(), 5.0, 0.3);
    assert!(
        title.ends_with("MB a step.") && evidence.to_string().contains("more steps"),
        "{title} {evidence}"
    );
    let early = dir.report(&format!("--to {}", report.number("/steps/to_seconds") / 2.0));
    assert!(early.number("/memory/host/end_bytes") < 190.0 * MB);

    dir.run("mv r.rec leaks.rec");
    assert_eq!(findings(&dir.record("--memory", "heap mended")), json!([]));
    let diff = dir.run("taut diff leaks.rec r.rec");
    let row = diff.lines().find(|line| line.contains("remember") && line.contains("MB"));
    assert!(
        diff.contains("gone: Memory grows") && row.is_some_and(|row| row.trim_start().starts_with("-1")),
        "{diff}"
    );
}

#[test]
fn a_buffer_that_doubles_is_a_leak_at_its_line_and_one_that_is_only_filled_is_none() {
    let dir = TestDir::with(&["heap.cpp"]);
    let doubles = findings(&dir.record("--memory", "heap doubles"));
    assert_eq!(doubles, json!([["memory_growth", line_in(&dir, "heap.cpp", "BUFFER")]]));
    assert_eq!(findings(&dir.record("--memory", "heap fills")), json!([]));
}

#[test]
fn a_failed_allocation_leads_with_the_line_that_held_the_memory() {
    let (dir, command) = (TestDir::with(&["heap.cpp"]), "bash -c 'ulimit -v 400000; heap dies'");
    let closing = dir.refusal(&format!("taut record -fo r.rec --memory -- {command}"));
    let (report, [leak, work]) =
        (dir.report(""), ["LEAK", "WORK"].map(|comment| line_in(&dir, "heap.cpp", comment)));
    assert_eq!(
        report.columns("/findings", &["kind", "line"])[0],
        json!(["out_of_memory", leak]),
        "{closing}"
    );
    assert!(report["findings"][0]["evidence"].to_string().contains(&format!("heap.cpp:{work} in `work")));
    assert_eq!(report["memory"]["limit"], json!({"bytes": 409_600_000, "kind": "address_space"}));

    dir.refusal("taut record -fo r.rec -- bash -c 'ulimit -v 2000000; heap gives-up'");
    assert_eq!(findings(&dir.report("")), json!([]));
}

/// A file stands in for the kernel's count of its kills.
#[test]
fn a_kill_is_taken_for_want_of_memory_only_if_the_kernel_counts_it() {
    let dir = TestDir::with(&["heap.cpp"]);
    let kernel = "bwrap --dev-bind / / --tmpfs /sys/fs/cgroup --bind vmstat /proc/vmstat";
    let leak = json!(["out_of_memory", line_in(&dir, "heap.cpp", "LEAK")]);
    for (options, kills, first) in
        [("--memory", 4, leak), ("", 4, json!(["out_of_memory", null])), ("", 3, Value::Null)]
    {
        dir.run("rm -rf r.rec; echo oom_kill 3 > vmstat");
        let mut job = dir.start(&format!("{kernel} taut record -o r.rec {options} -- heap waits"));
        assert_eq!(job.line(), "ready");
        let pid = dir.report_when(|report| !report["memory"]["limit"].is_null()).number("/processes/0/pid");
        dir.run(&format!("echo oom_kill {kills} 1<> vmstat; kill -KILL {pid}"));
        job.wait();
        let all = findings(&dir.report(""));
        assert_eq!(Some(&all[0]).filter(|own| own[0] == "out_of_memory").unwrap_or(&Value::Null), &first);
    }
}

#[test]
fn what_is_live_outlasts_the_trimming_of_a_recording() {
    let dir = TestDir::with(&["heap.cpp"]);
    let mut job =
        dir.start(&format!("taut record -fo r.rec --memory --keep-last 0.5 {NO_DROPS} -- heap waits"));
    assert_eq!(job.line(), "ready");
    let is_cut = |report: &Report| {
        !report["memory"]["host"].is_null() && report.number("/memory/host/allocated_bytes") == 0.0
    };
    let report = dir.report_when(|report| is_cut(report) && report.count("step") == 0);
    assert_near(bytes_of(&report, "host", "remember", "peak_bytes"), 100.0 * MB, SAMPLED);
}
