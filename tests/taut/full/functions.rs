//! Tracing native functions: other languages and compilers, long runs, and comparisons with other tools.

use crate::harness::{NO_DROPS, Report, SAMPLERS, TestDir, assert_near, text};
use serde_json::Value;

/// The program counts its own calls, and its output must be that of a bare run.
#[track_caller]
fn trace_leaps(dir: &TestDir, pattern: &str, build: &str) -> Report {
    let bare = dir.run("leaps");
    assert_eq!(
        dir.run(&format!("taut record -fo r.rec {NO_DROPS} --functions '{pattern}' -- leaps")),
        bare,
        "{build}"
    );
    let report = dir.report("");
    report.assert_lost_only_perf_records();
    for (name, count) in bare.lines().filter_map(|line| line.strip_prefix("count ")?.split_once(' ')) {
        let counted = (report.count(name).to_string(), report.of("spans", name, "unfinished"));
        assert_eq!(
            (&*counted.0, counted.1 == 0.0 || ["t_thread", "t_quit"].contains(&name)),
            (count, true),
            "{name}: {build}"
        );
        // The function that catches then sleeps for 0.2 s. That time must not go to the calls that were abandoned.
        for (abandoned, catcher) in [("t_throw", "t_catch"), ("t_rethrow", "t_catch"), ("t_jump", "t_land")] {
            if let Some(module) = name.strip_suffix(abandoned) {
                let seconds = |name: &str| report.of("spans", name, "total_seconds");
                assert!(seconds(name) + 0.19 < seconds(&format!("{module}{catcher}")), "{name}: {build}");
            }
        }
    }
    report
}

/// The rows of the tree that have that name, each with the name of its caller.
fn callers<'a>(report: &'a Report, name: &str) -> Vec<(&'a str, u64)> {
    let calls = report.list("calls");
    let caller = |call: &'a Value| {
        call["parent"].as_u64().map_or("", |parent| calls[parent as usize]["name"].as_str().unwrap())
    };
    calls
        .iter()
        .filter(|call| call["name"] == name)
        .map(|call| (caller(call), call["count"].as_u64().unwrap()))
        .collect()
}

#[test]
fn h5_throws_jumps_fibres_tail_calls_and_vectors_in_c_plus_plus() {
    let dir = TestDir::with(&[]);
    let builds = [
        "g++ -O0",
        "g++ -O2 -fcf-protection=full",
        "g++ -O3 -fno-plt -static-libstdc++ -static-libgcc",
        "g++ -Os -no-pie -fno-pie",
        "g++ -O2 -fpatchable-function-entry=5",
        "g++ -O2 -finstrument-functions",
        "clang++ -O0",
        "clang++ -O2",
        "clang++ -O3 -stdlib=libc++ -rtlib=compiler-rt -unwindlib=libunwind -DNO_THREAD_EXIT",
        "clang++ -Os -fpatchable-function-entry=7,2",
        "clang++ -O2 -finstrument-functions",
    ];
    for build in builds {
        let (compiler, flags) = build.split_once(' ').unwrap();
        dir.build(compiler, "leaps.cpp", &format!("{flags} -o leaps"));
        let report = trace_leaps(&dir, "^t_|^own_caller|^next_puts", build);
        assert_eq!([callers(&report, "t_catch"), callers(&report, "t_land")], [[("", 20)]; 2], "{build}");
        assert_eq!(callers(&report, "t_wide"), [("t_vectors", 30_000)], "{build}");
        assert!(report.of("spans", "t_catch", "total_seconds") >= 0.2);
        trace_leaps(&dir, ".", build);
    }
    dir.perfetto(["select count(*) from slice where category = 'function'"]);
}

#[test]
fn h5_panics_in_rust() {
    let dir = TestDir::with(&[]);
    for level in ["0", "1", "3", "s"] {
        dir.prepare(&format!(r#"rustc --edition 2024 -Copt-level={level} "$ROOT/tests/programs/leaps.rs""#));
        assert_eq!(callers(&trace_leaps(&dir, "::t_", level), "leaps::t_catch"), [("", 60)]);
        trace_leaps(&dir, ".", level);
    }
}

#[test]
fn counts_times_and_the_tree_are_true_and_the_totals_agree_with_the_spans() {
    let dir = TestDir::with(&["calls.c"]);
    let report = dir.record("--functions '^(tiny|nap|step|fibonacci|usleep)$'", "calls steps");
    report.assert_clean();
    assert_eq!(
        ["step", "tiny", "nap", "usleep", "fibonacci"].map(|name| report.count(name)),
        [10, 20, 10, 10, 1973]
    );
    assert_eq!((callers(&report, "usleep"), callers(&report, "fibonacci").len()), (vec![("nap", 10)], 15));
    assert!(report.of("spans", "nap", "min_seconds") >= 0.002);
    assert_near(
        report.of("spans", "fibonacci", "total_seconds"),
        report.of("spans", "fibonacci", "max_seconds"),
        1e-4,
    );
    let streamed = dir.report("--thread calls");
    for key in [
        "count",
        "total_seconds",
        "self_seconds",
        "min_seconds",
        "max_seconds",
        "deviation_seconds",
        "last_end_seconds",
    ] {
        assert_near(streamed.of("spans", "usleep", key), report.of("spans", "usleep", key), 0.01);
    }
    assert_near(
        streamed.of("spans", "fibonacci", "self_seconds"),
        report.of("spans", "fibonacci", "self_seconds"),
        0.02,
    );
    assert!(dir.run("taut report --calls --min-percent 0").contains("      usleep"));
    let [nested] = dir.perfetto(["select count(*) from slice where name = 'usleep' and depth = 2"]);
    assert_eq!(nested[0][0], 10);
}

#[test]
fn threads_forks_and_execs_lose_no_call_and_samples_still_reach_their_root() {
    let dir = TestDir::with(&["calls.c"]);
    for sampler in SAMPLERS {
        let report = dir.record(
            &format!("{sampler} {NO_DROPS} --functions '^(tiny|flood|flooder)$'"),
            "calls workers 1000000",
        );
        assert_eq!(["tiny", "flood"].map(|name| report.count(name)), [8_000_020, 8]);
        let in_calls = report.cpu("taut_function_enter") + report.cpu("taut_function_exit");
        assert!(
            report.share_of_whole_stacks() > 0.9 && report.cpu("flooder") >= 0.9 * in_calls && in_calls > 0.0
        );
        assert!(dir.run("taut report").contains("`tiny` is too small for its 8,000,020 calls"));
    }
}

#[test]
fn throttled_and_dropped_calls_are_still_counted() {
    let dir = TestDir::with(&["calls.c"]);
    let report =
        dir.record(&format!("{NO_DROPS} --functions '^(tiny|nap)$' --throttle"), "calls flood 20000000");
    assert_eq!((report.count("tiny"), report.of("spans", "nap", "untimed")), (20_000_000, 0.0));
    assert!(report.of("spans", "tiny", "untimed") > 10e6);
    let report = dir.record(
        "--functions '^tiny$' --set agent.ring-kib=4 --set agent.patience-ms=0",
        "calls flood 1000000",
    );
    let dropped = report
        .list("losses")
        .iter()
        .find(|loss| loss["cause"].as_str().unwrap().contains("ring full"))
        .unwrap();
    assert_eq!(report.count("tiny") + dropped["count"].as_u64().unwrap(), 1_000_000);
}

#[test]
fn a_summary_has_the_tree_in_a_size_that_does_not_follow_the_calls() {
    let dir = TestDir::with(&["calls.c", "regions.c"]);
    let report = dir
        .record(&format!("{NO_DROPS} --summary-only --functions '^(tiny|flood)$'"), "calls flood 30000000");
    assert_eq!(callers(&report, "tiny"), [("flood", 30_000_000)]);
    // Each checkpoint writes the totals again, so the size follows the wall time.
    let bytes: f64 = dir.run("cat r.rec/* | wc -c").trim().parse().unwrap();
    assert!(bytes < 20_000.0 * (report.number("/wall_seconds") / 2.0).max(1.0), "{bytes}");
    assert!(report.number("/cpu_seconds") > 0.1);
    assert!(text(&dir.attempt("taut report --from 0.1").stderr).contains("only totals"));
    let report = dir.record("--summary-only", "regions nest");
    assert_eq!((report.count("step"), report.of("marks", "steps", "count")), (40, 20.0));
}

#[test]
fn coverage_counts_each_function_and_lcov_reads_it() {
    let dir = TestDir::with(&["calls.c"]);
    let report = dir.record("--coverage", "calls steps");
    assert_eq!(
        ["tiny", "fibonacci", "never", "main"].map(|name| report.of("coverage", name, "calls")),
        [20.0, 1973.0, 0.0, 1.0]
    );
    assert!(report.list("coverage").iter().all(|row| row["module"] == "calls"));
    assert!(dir.run("taut report --coverage").split_once("not seen to run").unwrap().1.contains("never"));
    dir.run("taut export --format lcov -o calls.info");
    assert!(dir.prepare("lcov --summary calls.info 2>&1").contains("(5 of 11 functions)"));
    dir.prepare("genhtml -q calls.info -o html && grep -q fibonacci html/*/calls.c.func.html");
}

#[test]
fn all_of_sqlite_is_traced_with_its_output_unchanged_and_the_counts_of_uftrace() {
    let dir = TestDir::with(&[]);
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000) select count(*), sum(length(printf('%f', i * 1.5))) from n group by i % 3";
    let command = format!(r#"sqlite3 :memory: "{query}""#);
    assert_eq!(
        dir.run(&format!("taut record -qfo r.rec {NO_DROPS} --functions . -- {command}")),
        dir.run(&command)
    );
    let ours = dir.report("");
    dir.run(&format!(
        "uftrace record --no-libcall --no-event -P '^sqlite3_(str_|value_|result_)@libsqlite3' {command}"
    ));
    let theirs = dir.run("uftrace report -f call");
    let rows: Vec<_> = theirs.lines().filter_map(|line| line.trim().split_once("  sqlite3_")).collect();
    ours.assert_lost_only_perf_records();
    assert!(rows.len() >= 5, "{theirs}");
    rows.iter().for_each(|(count, name)| {
        assert_eq!(ours.count(&format!("sqlite3_{name}")).to_string(), *count, "{name}")
    });
}

#[test]
fn a_bad_or_idle_pattern_gets_a_clear_message() {
    let dir = TestDir::with(&["calls.c"]);
    let message = |line: &str| text(&dir.attempt(line).stderr);
    assert!(message("taut record --functions 'step(' -- calls steps").contains("unclosed group"));
    assert!(
        message("taut record --functions fibonaci --dry-run -- calls").contains("Did you mean `fibonacci`?")
    );
    dir.record("--functions fibonaci", "calls steps").assert_warns("Did you mean `fibonacci`?");
    dir.record("--functions step --modules nowhere", "calls steps").assert_warns("matches no function");
    dir.record("--python-functions main", "calls steps")
        .assert_warns("--python-functions `main` matches no function that was traced");
    assert!(message("taut record --modules calls -- calls steps").contains("--functions"));
    dir.build("gcc", "calls.c", "-static -o static 2>/dev/null");
    assert!(message("taut record --functions step --dry-run -- static").contains("statically"));
}

#[test]
fn code_that_the_loader_changes_or_that_may_jump_to_dlopen_is_left_alone() {
    let dir = TestDir::with(&[]);
    dir.prepare(
        r#"mkdir plugins; echo 'long value = 42; long get(void) { return value; }' |
            gcc -xc -O2 -shared -fno-pic -mcmodel=large -Wl,-z,notext - -o plugins/fixed.so
        echo '#include <dlfcn.h>
            void *(*volatile opener)(const char *, int) = dlopen;
            __attribute__((noipa)) void *load(const char *name) { return opener(name, RTLD_NOW); }
            int main(void) { void *library = load("fixed.so"); return !library || ((long (*)(void))dlsym(library, "get"))() != 42; }' |
            gcc -xc -O2 - -Wl,-rpath,$PWD/plugins -o host"#,
    );
    dir.record("--functions '^(get|load)$'", "host")
        .assert_warns("2 of the 2 selected functions are not traced");
}
