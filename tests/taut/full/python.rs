//! Python's frames and calls, in each version of CPython that Taut knows.

use crate::harness::{Report, SAMPLERS, TestDir, repository};

const DEBIAN: &str = "/usr/bin/python3";

pub fn dir_with_python() -> TestDir {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cp -r "$ROOT/tests/programs/snake.py" "$ROOT/python/tautprof" ."#);
    dir
}

/// The folder of one that `scripts/setup` has made. It is copied if an ordinary user cannot reach the repository.
pub fn conda_environment(dir: &TestDir, name: &str) -> String {
    let folder = repository(&format!("target/tools/{name}")).display().to_string();
    if dir.attempt(&format!("test -x '{folder}/bin'")).status.success() {
        return folder;
    }
    dir.prepare(&format!("cp -al '{folder}' . 2>/dev/null || cp -rn '{folder}' ."));
    name.into()
}

/// The Pythons of Debian and conda-forge, which are linked statically, and a program that uses `libpython`.
pub fn interpreters(dir: &TestDir) -> Vec<String> {
    let versions = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"];
    let conda = versions
        .map(|version| conda_environment(dir, &format!("python{version}")) + "/bin/python3")
        .into_iter();
    let source = "int Py_BytesMain(int, char **); int main(int n, char **a) { return Py_BytesMain(n, a); }";
    dir.prepare(&format!("echo '{source}' | gcc -xc - $({DEBIAN}-config --embed --ldflags) -o embedder"));
    conda.chain([DEBIAN.into(), "./embedder".into()]).collect()
}

pub fn line_of(dir: &TestDir, comment: &str) -> u64 {
    dir.run(&format!("grep -n '# {comment}' snake.py | cut -d: -f1")).trim().parse().unwrap()
}

fn blocked(report: &Report, function: &str) -> f64 {
    report.of("functions", function, "off_cpu_seconds")
}

#[test]
fn samples_and_waits_have_names_files_and_lines_in_every_version() {
    let dir = dir_with_python();
    let others = [(DEBIAN.into(), SAMPLERS[1]), (DEBIAN.into(), "--freq 1000")];
    for (python, options) in interpreters(&dir).into_iter().map(|python| (python, "")).chain(others) {
        let report = dir.record(options, &format!("{python} snake.py shares"));
        report.assert_clean();
        // Before 3.11, code does not know its class.
        let class = if python.contains("3.10") { "" } else { "Solver." };
        report.assert_sampled(report.of("functions", &format!("{class}long"), "self_seconds"), 0.6, 0.25);
        report.assert_cpu(&format!("{class}short"), 0.2, 0.3);
        assert!(blocked(&report, "größe") > 0.84 && blocked(&report, "shares") > 0.84, "{python}");
        assert_eq!(
            (&report["functions"][0]["module"], &report["lines"][0]["line"]),
            (&"snake.py".into(), &line_of(&dir, "LONG").into()),
            "{python}"
        );
        assert!(
            dir.run("taut report --lines --metric blocked")
                .contains(&format!("snake.py:{}", line_of(&dir, "SLEEP"))),
            "{python}"
        );
        assert!(options != "--freq 1000" || report.number("/stacks/samples") + report.lost_samples() > 600.0);
    }
}

#[test]
fn a_deep_stack_has_every_frame_in_every_version() {
    let dir = dir_with_python();
    for python in interpreters(&dir) {
        dir.record("", &format!("{python} snake.py ladder"));
        let folded = dir.run("taut export r.rec --format folded -o -");
        let stacks = Vec::from_iter(folded.lines().filter(|line| line.contains(";ground")));
        let is_whole = |stack: &&str| {
            [";ladder;", ";rung", "__call__;"].map(|frame| stack.matches(frame).count()) == [1, 701, 70]
        };
        assert!(!stacks.is_empty() && stacks.iter().all(is_whole), "{python}: {stacks:?}");
    }
}

#[test]
fn h26_the_programs_own_frame_evaluator_sees_every_frame() {
    let dir = dir_with_python();
    dir.build("gcc", "evaluator.c", "-shared -fPIC -o evaluator.so");
    for taut in ["", "taut record --", "taut record --python-functions . --"] {
        assert_eq!(dir.run(&format!("{taut} {DEBIAN} snake.py compiled")), "1973\n", "{taut}");
    }
}

#[test]
fn h27_python_calls_c_calls_python_among_200_idle_threads() {
    let dir = dir_with_python();
    dir.build("gcc", "bridge.c", "-shared -fPIC -o bridge.so");
    for python in interpreters(&dir) {
        let report = dir.record("", &format!("{python} snake.py outer"));
        report.assert_cpu("inner", 0.3, 0.3);
        // The standard library has functions of that name too, which run as it is imported.
        let is_own = |line: &&str| line.contains(";inner") && !line.contains("_find_and_load");
        for line in dir.run("taut export --format folded -o -").lines().filter(is_own) {
            let own: Vec<_> = line
                .split([';', ' '])
                .filter(|name| ["outer", "bridge", "inner", "_PyEval_EvalFrameDefault"].contains(name))
                .collect();
            assert_eq!(own, ["outer", "bridge", "inner"], "{python}: {line}");
        }
        assert!(report.list("threads").len() > 200 && report.share_of_whole_stacks() > 0.9, "{python}");
    }
    let report = dir.record("--set python.interpreter-frames=1", &format!("{DEBIAN} snake.py outer"));
    assert!(report.cpu("_PyEval_EvalFrameDefault") >= report.cpu("inner"));
}

#[test]
fn h27_an_unknown_version_has_native_stacks_and_a_notice() {
    let dir = TestDir::with(&[]);
    let source = r#"const char *Py_GetVersion(void) { return "3.27.1 (main)"; }
        char PyCode_Type[512], state[512]; void *PyGILState_GetThisThreadState(void) { return state; }
        int main(void) { for (volatile int i = 0; i < 1e8; i++); }"#;
    dir.prepare(&format!("echo '{source}' | gcc -rdynamic -xc - -o future"));
    let report = dir.record("", "future");
    report.assert_warns("Python 3.27.1 shows as its native frames");
    assert!(report.cpu("main") > 0.0);
}

#[test]
fn workers_of_each_start_method_have_their_frames() {
    let dir = dir_with_python();
    let report = dir.record("", &format!("{DEBIAN} snake.py workers"));
    report.assert_cpu("worker", 0.6, 0.25);
    report.assert_elapsed(blocked(&report, "größe"), 2.7, 0.25);
}

#[test]
fn traced_calls_are_exact_in_every_version_and_follow_the_filters() {
    let dir = dir_with_python();
    for python in interpreters(&dir) {
        let report = dir.record(
            "--python-functions . --modules snake --exclude-functions genexpr",
            &format!("{python} -X dev snake.py calls"),
        );
        report.assert_clean();
        // A generator has a span each time that it is resumed.
        assert_eq!(
            ["fibonacci", "three", "fail", "spin", "<module>"].map(|name| report.count(name)),
            [1973, 4, 5, 5, 1],
            "{python}"
        );
        assert!(
            report.list("spans").iter().all(|span| span["category"] == "python" && span["unfinished"] == 0)
        );
        assert!(
            report.of("spans", "spin", "self_seconds") >= 1.0
                && report.cpu("spin") + report.misplaced_seconds() > 0.7,
            "{python}"
        );

        let traced = dir.run(&format!(
            "taut record -fo r.rec --python-functions 'descend|fibonacci' -- {python} snake.py deep"
        ));
        assert_eq!(
            (traced, dir.report("").count("fibonacci")),
            (dir.run(&format!("{python} snake.py deep")), 1973)
        );
    }
    dir.report("").assert_warns("more than 200 calls deep");
}

#[test]
fn the_module_marks_regions_pauses_and_does_nothing_outside_taut() {
    let dir = dir_with_python();
    assert_eq!(dir.run(&format!("{DEBIAN} snake.py marked")), "False [0, 1, 2]\n");
    for sampler in SAMPLERS {
        assert_eq!(
            dir.run(&format!("taut record -fo r.rec {sampler} -- {DEBIAN} snake.py marked")),
            "True [0, 1, 2]\n"
        );
        let report = dir.report("");
        assert_eq!(
            ["marked.<locals>.decorated", "inside", "task", "three"].map(|name| report.count(name)),
            [3, 3, 2, 1]
        );
        assert!(
            report.of("spans", "task", "min_seconds") >= 0.05
                && report.of("spans", "task", "max_seconds") >= 0.2
        );
        assert_eq!((report.of("marks", "rounds", "count"), report.cpu("Solver.long")), (3.0, 0.0));
        assert!(report.cpu("Solver.short") > 0.1 && report.number("/cpu_seconds") < 0.7);
        report.assert_warns("paused");
    }
}

#[test]
fn a_small_stack_is_left_to_the_program() {
    let dir = dir_with_python();
    for python in interpreters(&dir).iter().filter(|python| !python.contains("3.10")) {
        assert_eq!(
            dir.run(&format!("taut record -fo r.rec --python-functions . -- {python} snake.py small_stack")),
            "150\n"
        );
    }
}

#[test]
fn generated_code_that_takes_the_place_of_other_keeps_its_name() {
    let dir = dir_with_python();
    for python in interpreters(&dir) {
        let report = dir.record("--python-functions ^made", &format!("{python} snake.py generated"));
        for name in (0..4).map(|number| format!("made_{number}")) {
            assert!(
                report.count(&name) == 1 && report.cpu(&name) + report.misplaced_seconds() > 0.1,
                "{python} {name}"
            );
        }
    }
}

#[test]
fn a_region_nests_among_traced_calls() {
    let dir = dir_with_python();
    let report = dir.record("--python-functions decorated$", &format!("{DEBIAN} snake.py marked"));
    let inside: Vec<_> = report.list("calls").iter().filter(|call| call["name"] == "inside").collect();
    assert!(matches!(inside[..], [call] if call["count"] == 3 && call["parent"].is_u64()), "{inside:?}");
}

#[test]
fn samples_on_an_event_have_pythons_frames_and_count_once() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cp "$ROOT/tests/programs/pages.py" ."#);
    for option in ["--sample-on", "--cpu-events", "--freq 2000 --cpu-events"] {
        dir.record(&format!("{option} page-faults:37"), &format!("{DEBIAN} pages.py"));
        let folded = dir.run("taut export r.rec --format folded --metric page-faults -o -");
        let faults_under = |function: &str| -> f64 {
            let stacks = folded.lines().filter(|line| line.contains(function));
            stacks.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
        };
        let report = dir.report("");
        let (all, lost) = (report.number("/cpu_events/0/count"), 37.0 * report.lost_samples());
        for (function, truth, share) in [(";many", 30_000.0, 0.1), (";few", 10_000.0, 0.1), ("", all, 0.05)] {
            let found = faults_under(function);
            assert!(
                (found - truth).abs() <= share * truth + lost,
                "{option} {function}: {found}, {lost} lost"
            );
        }
    }
}

#[test]
fn before_linux_5_10_python_gets_no_timer_and_keeps_its_frames() {
    let dir = dir_with_python();
    dir.prepare(r#"cp "$ROOT/tests/programs/pages.py" ."#);
    let record = "setarch --uname-2.6 taut record -qfo r.rec";
    let timers = |options: &str| dir.run(&format!("{record} {options} -- {DEBIAN} pages.py"));
    assert_eq!(
        [timers(""), timers(SAMPLERS[1]), timers("--set timers.on-old-kernels=1")],
        ["0\n", "0\n", "1\n"]
    );
    dir.run(&format!("{record} -- {DEBIAN} snake.py shares"));
    dir.report("").assert_cpu("Solver.long", 0.6, 0.25);
}
