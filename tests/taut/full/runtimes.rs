//! The names and callers of code in each runtime. In each program `heavy` takes three times as long as `light`.

use super::python::{conda_environment, dir_with_python, interpreters};
use super::pytorch::pythons;
use crate::harness::{Report, SAMPLERS, TestDir};
use std::io::Write;

fn dir_with(source: &str) -> TestDir {
    let dir = TestDir::with(&[]);
    dir.prepare(&format!(r#"cp "$ROOT/tests/programs/runtimes/{source}" ."#));
    dir
}

/// The share of the samples in stacks with `function` that reach their root.
fn share_whole(dir: &TestDir, function: &str) -> f64 {
    let folded = dir.run("taut export r.rec --format folded -o -");
    let stacks = folded.lines().filter(|line| line.contains(function));
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    stacks.clone().filter(|line| !line.starts_with("[cut")).map(weight).sum::<f64>()
        / stacks.map(weight).sum::<f64>()
}

/// `prefix` comes before each function's name. The hottest line of `source` is marked.
#[track_caller]
fn assert_shares(dir: &TestDir, report: &Report, prefix: &str, source: Option<&str>) {
    let [heavy, light, driver] = ["heavy", "light", "driver"].map(|name| format!("{prefix}{name}"));
    let both = report.cpu(&heavy) + report.cpu(&light);
    assert!(both > 0.2, "{}", report["functions"][0]);
    report.assert_cpu(&heavy, 0.75 * both, 0.05 / 0.75);
    assert!(report.cpu(&driver) + report.cpu("driver") > 0.95 * both);
    assert!(share_whole(dir, &heavy) >= 0.99);
    if let Some(source) = source {
        let (hottest, line) = (&report["lines"][0], dir.run(&format!("grep -n HOT {source} | cut -d: -f1")));
        assert!(hottest["file"].as_str().unwrap().ends_with(source), "{hottest}");
        // A loop's counting may be most of its time.
        assert!(hottest["line"].as_u64().unwrap().abs_diff(line.trim().parse().unwrap()) <= 1, "{hottest}");
    }
}

#[test]
fn go_has_lines_inlined_calls_and_callers_however_it_is_built() {
    let dir = dir_with("shares.go");
    dir.prepare(r#"cp "$ROOT/tests/programs/runtimes/calls_c.go" ."#);
    let go = r#"GOCACHE="$ROOT/target/go" go build"#;
    for flags in ["-ldflags='-s -w'", "-ldflags='-s -w -linkmode=external'"] {
        dir.prepare(&format!("{go} {flags} -o shares shares.go"));
        assert_shares(&dir, &dir.record("", "shares"), "main.", Some("shares.go"));
    }
    dir.prepare(&format!("{go} -ldflags='-s -w' -o calls_c calls_c.go"));
    dir.run("taut record -fo r.rec -- timeout 1 calls_c || true");
    let report = dir.report("");
    assert!(
        report.of("functions", "main.main", "total_seconds")
            > 0.7 * report.of("functions", "runtime.asmcgocall", "total_seconds")
    );
    dir.prepare("rm -r r.rec");
    let mut job = dir.start("taut record -fo r.rec -- calls_c wait");
    dir.report_when(|report| report.of("functions", "main.main", "off_cpu_seconds") > 0.0);
    writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
    assert!(job.wait().success());
}

#[test]
fn java_needs_no_flag_compiled_or_interpreted() {
    let dir = dir_with("Shares.java");
    dir.prepare("javac Shares.java");
    for flags in ["", "-Xint"] {
        let report = dir.record("", &format!("java {flags} Shares"));
        report.assert_clean();
        assert_shares(&dir, &report, "Shares.", Some("Shares.java"));
        assert!(report.of("functions", "java.lang.Thread.sleep", "off_cpu_seconds") > 0.25);
    }
}

#[test]
fn a_java_method_does_not_get_the_name_of_an_unloaded_one() {
    let dir = dir_with("Unloading.java");
    dir.prepare("javac Unloading.java");
    let report = dir.record("", "java Unloading");
    let [first, second] = ["Unloading$First.run", "Unloading$Second.run"]
        .map(|name| report.of("functions", name, "total_seconds"));
    assert!(first > 0.25 && second > 0.25, "{first} {second}");
}

#[test]
fn node_has_names_from_its_map_or_its_dump_and_otherwise_the_flag_is_named() {
    let dir = dir_with("shares.cjs");
    let node = format!(
        "{}/bin/node --no-turbo-inlining --interpreted-frames-native-stack",
        conda_environment(&dir, "node")
    );
    assert_shares(
        &dir,
        &dir.record("", &format!("{node} --perf-basic-prof shares.cjs")),
        "",
        Some("shares.cjs"),
    );
    dir.prepare("rm $(grep -l \"$PWD/shares.cjs\" /tmp/perf-*.map)");
    let report = dir.record("", &format!("{node} --perf-prof shares.cjs"));
    report.assert_clean();
    assert_shares(&dir, &report, "", None);
    let report = dir.record("", &format!("{node} shares.cjs"));
    report.assert_warns("--perf-basic-prof");
    assert!(
        report.list("findings").iter().all(|finding| finding["kind"] != "hot_code"),
        "{}",
        report["findings"]
    );
}

#[test]
fn numba_cython_and_greenlets_have_the_names_in_their_source() {
    let dir = dir_with("shares.py");
    let tools = format!("{}/bin", conda_environment(&dir, "compilers"));
    for (runtime, source) in [("numba", None), ("greenlet", Some("shares.py"))] {
        assert_shares(
            &dir,
            &dir.record("--freq 1000", &format!("{tools}/python3 shares.py {runtime}")),
            "",
            source,
        );
    }
    dir.prepare(&format!(
        r#"cp "$ROOT/tests/programs/runtimes/shares.pyx" . && rm shares.py && {tools}/python3 -m cython -3 shares.pyx
           gcc -O2 -g -shared -fPIC -I{tools}/../include/python3.12 shares.c -o shares.so"#
    ));
    assert_shares(
        &dir,
        &dir.record("--freq 1000", &format!("{tools}/python3 -c 'import shares'")),
        "",
        Some("shares.pyx"),
    );
}

#[test]
fn code_that_cpython_compiles_is_its_functions_own_time() {
    let dir = dir_with("shares.py");
    for version in ["python3.14", "python3.15"] {
        let report = dir.record(
            "--freq 1000",
            &format!("env PYTHON_JIT=1 {}/bin/python3 shares.py", conda_environment(&dir, version)),
        );
        report.assert_clean();
        assert_shares(&dir, &report, "", None);
        report.assert_sampled(report.of("functions", "heavy", "self_seconds"), report.cpu("heavy"), 0.1);
    }
}

#[test]
fn a_free_threaded_pythons_second_thread_has_its_lines() {
    let dir = dir_with("shares.py");
    let python = conda_environment(&dir, "python3.14t");
    assert_shares(
        &dir,
        &dir.record("--freq 1000", &format!("{python}/bin/python3 shares.py thread")),
        "",
        Some("shares.py"),
    );
}

#[test]
fn an_interpreter_that_is_loaded_late_has_frames_on_an_older_thread() {
    let dir = dir_with("shares.py");
    dir.build("cc", "runtimes/host.c", "-o host");
    let library = dir.prepare("ls /usr/lib/*/libpython3*.so.1.0 | head -1");
    assert_shares(
        &dir,
        &dir.record("--freq 1000", &format!("host {} shares.py", library.trim())),
        "",
        Some("shares.py"),
    );
}

#[test]
fn fortran_has_the_names_of_its_modules_and_its_program() {
    let dir = dir_with("shares.f90");
    dir.prepare("gfortran -O1 -fno-inline -g shares.f90 -o shares");
    assert_shares(&dir, &dir.record("", "shares"), "solver::", Some("shares.f90"));
    for (pattern, name) in [("^solver::heavy", "solver::heavy"), ("MOD_heavy", "__solver_MOD_heavy")] {
        assert_eq!(dir.record(&format!("--functions {pattern}"), "shares").count(name), 20);
    }
}

#[test]
fn the_kernels_of_onednn_have_names() {
    let dir = TestDir::with(&[]);
    let script = "import torch; [torch.conv2d(torch.ones(8, 64, 56, 56), torch.ones(64, 64, 3, 3)) for _ in range(30)]";
    let report = dir.record("", &format!("{} -c '{script}'", pythons(&dir).last().unwrap()));
    let kernels = report.list("functions").iter().filter(|row| row["module"] == "[generated kernels]");
    assert!(
        kernels.map(|row| row["self_seconds"].as_f64().unwrap()).sum::<f64>()
            > 10.0 * report.cpu("[generated code]") + 0.02
    );
}

#[test]
fn an_idle_event_loop_waits_in_each_task_that_awaits_no_other() {
    let dir = dir_with_python();
    dir.prepare(r#"cp "$ROOT/tests/programs/runtimes/tasks.py" ."#);
    for python in interpreters(&dir) {
        dir.run("rm -rf r.rec");
        let mut job = dir.start(&format!("taut record -o r.rec -- {python} tasks.py"));
        let blocked = |report: &Report, function| report.of("functions", function, "off_cpu_seconds");
        let report = dir.report_when(|report| blocked(report, "first") > 0.0);
        let shares = ["first", "receive", "second", "both"]
            .map(|function| (blocked(&report, function) / blocked(&report, "first")).round());
        assert_eq!(shares, [1.0, 1.0, 1.0, 0.0], "{python}");
        writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
        assert!(job.wait().success());
    }
}

#[test]
fn a_python_function_is_a_target_of_experiments() {
    let dir = dir_with("shares.py");
    dir.prepare("sed -i s/250_000/50_000/ shares.py");
    dir.run("taut causal -o r.rec --end-to-end --runs 2 --function '^heavy$' -- /usr/bin/python3 shares.py");
    let recording = taut_recording::Recording::open(&dir.path("r.rec")).unwrap();
    let mut experiments = recording.parts.iter().flat_map(|part| &part.catalog.experiments);
    let trial = experiments.find(|experiment| experiment.speedup_percent > 0).unwrap();
    let share = trial.checks.target_ns as f64 / trial.checks.busy_ns as f64;
    assert!(trial.target == "heavy" && trial.delay_ns > 0 && (0.3..0.9).contains(&share), "{trial:?}");
}

#[test]
fn the_stacks_of_fibres_and_of_musl_are_whole() {
    let dir = TestDir::with(&[]);
    dir.build("cc", "runtimes/without_files.c", "-o fibres");
    for sampler in SAMPLERS {
        dir.record(sampler, "fibres fibre");
        assert!(share_whole(&dir, "hidden") >= 0.99, "{sampler}");
    }
    for linking in ["", "-static"] {
        dir.build("musl-gcc", "runtimes/under_musl.c", &format!("{linking} -o musl"));
        let report = dir.record("", "musl");
        assert!(
            ["compare", "in_handler"].iter().all(|function| share_whole(&dir, function) >= 0.99),
            "{linking}"
        );
        report.assert_cpu("in_thread", 0.1, 0.3);
        report.assert_cpu("main", 0.1, 0.3);
    }
}
