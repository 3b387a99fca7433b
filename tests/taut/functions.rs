//! Tracing native functions.

use crate::lab::{Lab, Report, SAMPLERS, assert_near, text};
use serde_json::Value;

/// The program counts its own calls, and its output must be that of a bare run.
#[track_caller]
fn trace_leaps(lab: &Lab, pattern: &str, build: &str) -> Report {
    let bare = lab.run("leaps");
    assert_eq!(lab.run(&format!("taut record -fo r.rec --functions '{pattern}' -- leaps")), bare, "{build}");
    let report = lab.report("");
    assert_eq!(report["lost_events"], 0, "{build}");
    for (name, count) in bare.lines().filter_map(|line| line.strip_prefix("count ")?.split_once(' ')) {
        let counted = (report.count(name).to_string(), report.of("spans", name, "unfinished"));
        assert_eq!(
            (&*counted.0, counted.1 == 0.0 || ["t_thread", "t_quit"].contains(&name)),
            (count, true),
            "{name}: {build}"
        );
        // What follows a catch is no time of the calls that were left.
        let is_left = ["t_throw", "t_rethrow", "t_jump"].iter().any(|left| name.ends_with(left));
        assert!(!is_left || report.of("spans", name, "max_seconds") < 0.15, "{name}: {build}");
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
    let lab = Lab::with(&[]);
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
        lab.build(compiler, "leaps.cpp", &format!("{flags} -o leaps"));
        let report = trace_leaps(&lab, "^t_|^own_caller|^next_puts", build);
        assert_eq!([callers(&report, "t_catch"), callers(&report, "t_land")], [[("", 20)]; 2], "{build}");
        assert_eq!(callers(&report, "t_wide"), [("t_vectors", 30_000)], "{build}");
        assert!(report.of("spans", "t_catch", "total_seconds") >= 0.2);
        trace_leaps(&lab, ".", build);
    }
    lab.perfetto(["select count(*) from slice where category = 'function'"]);
}

#[test]
fn h5_panics_in_rust() {
    let lab = Lab::with(&[]);
    for level in ["0", "1", "3", "s"] {
        lab.prepare(&format!(r#"rustc --edition 2024 -Copt-level={level} "$ROOT/tests/programs/leaps.rs""#));
        assert_eq!(callers(&trace_leaps(&lab, "::t_", level), "leaps::t_catch"), [("", 60)]);
        trace_leaps(&lab, ".", level);
    }
}

#[test]
fn awkward_first_bytes_are_moved_or_refused_with_the_reason() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "calls.c", r#""$ROOT/tests/programs/prologues.s" -o calls"#);
    let options = "--functions '^(good|bad)_|^abs$'";
    let listing = lab.run(&format!("taut record {options} --dry-run -- calls"));
    let (traced, refused) = listing.split_once("Not traced").unwrap();
    assert!(!traced.contains("bad_") && !refused.contains("good_"), "{listing}");
    for (name, reason) in [
        ("tiny", "shorter"),
        ("loop_inside", "jumps into"),
        ("loop_at_start", "a loop"),
        ("table", "jumps into"),
        ("counting_branch", "moved"),
    ] {
        assert!(
            refused.lines().any(|line| line.contains(&format!("bad_{name} ")) && line.contains(reason)),
            "{listing}"
        );
    }
    assert!(!lab.path("taut-1.rec").exists());
    for mode in ["", "--coverage"] {
        assert_eq!(
            lab.run(&format!("taut record -fo r.rec {options} {mode} -- calls prologues")),
            lab.run("calls prologues")
        );
    }
    let report = lab.record(options, "calls prologues");
    assert_eq!(
        ["good_short_branch", "good_padded", "good_keeps_registers", "abs"].map(|name| report.count(name)),
        [6, 2, 2, 2]
    );
    report.assert_warns("6 of the 17 selected functions are not traced");
}

#[test]
fn counts_times_and_the_tree_are_true_and_the_totals_agree_with_the_spans() {
    let lab = Lab::with(&["calls.c"]);
    let report = lab.record("--functions '^(tiny|nap|step|fibonacci|usleep)$'", "calls steps");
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
    let streamed = lab.report("--thread calls");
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
    assert!(lab.run("taut report --calls --min-percent 0").contains("      usleep"));
    let [nested] = lab.perfetto(["select count(*) from slice where name = 'usleep' and depth = 2"]);
    assert_eq!(nested[0][0], 10);
}

#[test]
fn threads_forks_and_execs_lose_no_call_and_samples_still_reach_their_root() {
    let lab = Lab::with(&["calls.c"]);
    for sampler in SAMPLERS {
        let report = lab.record(
            &format!("{sampler} --set agent.patience-ms=60000 --functions '^(tiny|flood|flooder)$'"),
            "calls workers 1000000",
        );
        assert_eq!(["tiny", "flood"].map(|name| report.count(name)), [8_000_020, 8]);
        let in_calls = report.cpu("taut_function_enter") + report.cpu("taut_function_exit");
        assert!(
            report.share_of_whole_stacks() > 0.9 && report.cpu("flooder") >= 0.9 * in_calls && in_calls > 0.0
        );
        assert!(lab.run("taut report").contains("`tiny` is too small for its 8,000,020 calls"));
    }
}

#[test]
fn libraries_that_come_and_go_are_traced_from_their_constructor_on() {
    let lab = Lab::with(&["calls.c"]);
    for name in ["first", "second"] {
        let source = format!(
            "void {name}(void) {{ static volatile int n; n++; }} __attribute__((constructor)) void run(void) {{ {name}(); }}"
        );
        lab.prepare(&format!("echo '{source}' | gcc -O0 -shared -fPIC -xc - -o {name}.so"));
    }
    let counts = |options: &str| {
        let report = lab.record(&format!("--functions '^(first|second|run)$' {options}"), "calls plugins");
        ["first", "second", "run"].map(|name| report.count(name))
    };
    assert_eq!(counts(""), [6, 6, 12]);
    assert_eq!(counts("--modules 'second.so$'"), [0, 6, 6]);
    assert_eq!(counts("--exclude-modules second --exclude-functions run"), [6, 0, 0]);
    assert_eq!(counts("--min-size 24"), [0, 0, 0]);
}

#[test]
fn throttled_and_dropped_calls_are_still_counted() {
    let lab = Lab::with(&["calls.c"]);
    let report = lab.record("--functions '^(tiny|nap)$' --throttle", "calls flood 20000000");
    assert_eq!((report.count("tiny"), report.of("spans", "nap", "untimed")), (20_000_000, 0.0));
    assert!(report.of("spans", "tiny", "untimed") > 10e6);
    let report = lab.record(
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
    let lab = Lab::with(&["calls.c", "regions.c"]);
    let report = lab.record("--summary-only --functions '^(tiny|flood)$'", "calls flood 30000000");
    assert_eq!(callers(&report, "tiny"), [("flood", 30_000_000)]);
    assert!(lab.run("cat r.rec/* | wc -c").trim().parse::<u64>().unwrap() < 20_000);
    assert!(report.number("/cpu_seconds") > 0.1);
    assert!(text(&lab.attempt("taut report --from 0.1").stderr).contains("only totals"));
    let report = lab.record("--summary-only", "regions nest");
    assert_eq!((report.count("step"), report.of("marks", "steps", "count")), (40, 20.0));
}

#[test]
fn spans_carry_what_their_thread_used() {
    let lab = Lab::with(&["calls.c"]);
    let components =
        "--enable span-cpu-time,span-memory,span-faults,span-io,span-counters --cpu-events page-faults";
    let whole = lab.record(&format!("{components} --functions '^(nap|burn|touch|copy)$'"), "calls measures");
    for report in [whole, lab.report("--thread calls")] {
        let of = |name: &str, key: &str| {
            report.list("spans").iter().find(|span| span["name"] == name).unwrap()["measures"][key]
                .as_f64()
                .unwrap()
        };
        assert!((0.05e9..0.11e9).contains(&of("burn", "cpu_ns")) && of("nap", "cpu_ns") < 1.5e6);
        [of("touch", "faults"), of("touch", "page-faults"), of("touch", "peak_growth_bytes") / 4096.0]
            .iter()
            .for_each(|&pages| assert_near(pages, 4000.0, 0.15));
        assert_eq!(
            [of("copy", "read_bytes"), of("copy", "written_bytes"), of("nap", "read_bytes")],
            [3000.0, 900.0, 0.0]
        );
    }
    assert!(lab.run("taut report").contains("peak growth"));
}

#[test]
fn coverage_counts_each_function_and_lcov_reads_it() {
    let lab = Lab::with(&["calls.c"]);
    let report = lab.record("--coverage", "calls steps");
    assert_eq!(
        ["tiny", "fibonacci", "never", "main"].map(|name| report.of("coverage", name, "calls")),
        [20.0, 1973.0, 0.0, 1.0]
    );
    assert!(report.list("coverage").iter().all(|row| row["module"] == "calls"));
    assert!(lab.run("taut report --coverage").split_once("not seen to run").unwrap().1.contains("never"));
    lab.run("taut export --format lcov -o calls.info");
    assert!(lab.prepare("lcov --summary calls.info 2>&1").contains("(5 of 11 functions)"));
    lab.prepare("genhtml -q calls.info -o html && grep -q fibonacci html/*/calls.c.func.html");
}

#[test]
fn all_of_sqlite_is_traced_with_its_output_unchanged_and_the_counts_of_uftrace() {
    let lab = Lab::with(&[]);
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000) select count(*), sum(length(printf('%f', i * 1.5))) from n group by i % 3";
    let command = format!(r#"sqlite3 :memory: "{query}""#);
    assert_eq!(lab.run(&format!("taut record -qfo r.rec --functions . -- {command}")), lab.run(&command));
    let ours = lab.report("");
    lab.run(&format!(
        "uftrace record --no-libcall --no-event -P '^sqlite3_(str_|value_|result_)@libsqlite3' {command}"
    ));
    let theirs = lab.run("uftrace report -f call");
    let rows: Vec<_> = theirs.lines().filter_map(|line| line.trim().split_once("  sqlite3_")).collect();
    assert!(rows.len() >= 5 && ours["lost_events"] == 0, "{theirs}");
    rows.iter().for_each(|(count, name)| {
        assert_eq!(ours.count(&format!("sqlite3_{name}")).to_string(), *count, "{name}")
    });
}

#[test]
fn a_bad_or_idle_pattern_gets_a_clear_message() {
    let lab = Lab::with(&["calls.c"]);
    let message = |line: &str| text(&lab.attempt(line).stderr);
    assert!(message("taut record --functions 'step(' -- calls steps").contains("unclosed group"));
    assert!(
        message("taut record --functions fibonaci --dry-run -- calls").contains("Did you mean `fibonacci`?")
    );
    lab.record("--functions fibonaci", "calls steps").assert_warns("Did you mean `fibonacci`?");
    lab.record("--functions step --modules nowhere", "calls steps").assert_warns("matches no function");
    lab.record("--python-functions main", "calls steps")
        .assert_warns("--python-functions `main` matches no function that was traced");
    assert!(message("taut record --modules calls -- calls steps").contains("--functions"));
    lab.build("gcc", "calls.c", "-static -o static 2>/dev/null");
    assert!(message("taut record --functions step --dry-run -- static").contains("statically"));
}

#[test]
fn code_that_the_loader_changes_or_that_may_jump_to_dlopen_is_left_alone() {
    let lab = Lab::with(&[]);
    lab.prepare(
        r#"mkdir plugins; echo 'long value = 42; long get(void) { return value; }' |
            gcc -xc -O2 -shared -fno-pic -mcmodel=large -Wl,-z,notext - -o plugins/fixed.so
        echo '#include <dlfcn.h>
            void *(*volatile opener)(const char *, int) = dlopen;
            __attribute__((noipa)) void *load(const char *name) { return opener(name, RTLD_NOW); }
            int main(void) { void *library = load("fixed.so"); return !library || ((long (*)(void))dlsym(library, "get"))() != 42; }' |
            gcc -xc -O2 - -Wl,-rpath,$PWD/plugins -o host"#,
    );
    lab.record("--functions '^(get|load)$'", "host")
        .assert_warns("2 of the 2 selected functions are not traced");
}
