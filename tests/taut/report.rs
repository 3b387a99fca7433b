//! The figures of the report, and its views and filters.

use crate::harness::{SAMPLERS, TestDir, assert_near};

#[test]
fn cpu_and_blocked_time_go_to_the_right_functions() {
    let dir = TestDir::with(&["shares.c"]);
    for sampler in SAMPLERS {
        let report = dir.record(sampler, "shares");
        report.assert_clean();
        for (function, truth) in
            [("heavy", 0.3), ("aside", 0.2), ("recurse", 0.1), ("main", 0.4), ("burn", 0.6)]
        {
            report.assert_cpu(function, truth, 0.25);
        }
        assert!(report.of("functions", "heavy", "self_seconds") < 0.01, "its time is in the inlined `burn`");
        report.assert_elapsed(report.of("functions", "doze", "off_cpu_seconds"), 0.4, 0.25);
        assert_near(report.number("/cpu_seconds"), 0.6, 0.2);
        assert!(report.number("/wall_seconds") >= 1.0 && report.number("/blocked_seconds") >= 0.55);
        let sampled: f64 =
            report.list("functions").iter().map(|row| row["self_seconds"].as_f64().unwrap()).sum();
        assert_near(sampled, report.number("/cpu_seconds"), 0.05);
        assert_eq!(
            (&report["processes"][0]["threads"], &report["processes"][0]["command"]),
            (&2.into(), &"shares".into())
        );
        assert!(
            report.list("waits").iter().any(|wait| wait["caller"]["name"] == "nap"),
            "{}",
            report["waits"]
        );
    }
}

#[test]
fn samples_do_not_fall_into_step_with_work_that_a_clock_paces() {
    let report = TestDir::with(&["shares.c"]).record("", "shares paced");
    report.assert_cpu("first_quarter", 0.25 * report.cpu("main"), 0.4);
}

#[test]
fn time_in_the_kernel_is_shown_to_an_ordinary_user() {
    let dir = TestDir::with(&["shares.c"]);
    for sampler in SAMPLERS {
        dir.record(sampler, "shares kernel").assert_cpu("[kernel]", 0.2, 0.25);
    }
}

#[test]
fn views_and_filters_show_their_part() {
    let dir = TestDir::with(&["shares.c"]);
    let whole = dir.record("", "shares");
    let view = |options: &str| dir.run(&format!("taut report {options}"));
    let in_order = |text: String, words: &[&str]| {
        let rest = words.iter().try_fold(text.as_str(), |rest, word| Some(rest.split_once(word)?.1));
        assert!(rest.is_some(), "{words:?} in\n{text}");
    };
    in_order(
        view(""),
        &["r.rec: shares", "wall", "`burn` takes", "Function", "burn", "Region", "heavy", "reach their root"],
    );
    in_order(view("-n 5"), &["Self CPU", "burn", "Region", "heavy", "Blocked"]);
    crate::findings::assert_fits_one_screen(&view(""));
    in_order(view("--tree"), &["main", "+ heavy", "burn", "+ recurse", "light"]);
    in_order(view("--tree --metric blocked"), &["main", "doze"]);
    in_order(view("--callers burn"), &["burn", "+ heavy", "main", "+ aside", "+ light", "recurse"]);
    in_order(view("--threads"), &["Command", "shares", "Thread", "second"]);
    in_order(view("--metrics"), &["host CPU use", "resident memory"]);
    let hot_line = dir.prepare(r#"grep -n HOT "$ROOT/tests/programs/work.h" | cut -d: -f1"#);
    in_order(view("--lines -n 1"), &[&format!("work.h:{}", hot_line.trim()), "burn"]);

    let second = dir.report("--thread second");
    assert_eq!((second.cpu("heavy"), second.count("heavy")), (0.0, 0));
    // Linux can pass part of a sampling period from one thread to another. A view scales its samples to its own CPU time.
    assert_near(second.cpu("aside"), whole.cpu("aside"), 0.05);
    let end = whole.of("spans", "heavy", "last_end_seconds");
    let (before, after) =
        (dir.report(&format!("--to {end}")), dir.report(&format!("--from {}ms", end * 1e3)));
    assert_eq!(
        (before.cpu("heavy"), before.cpu("aside"), after.cpu("heavy")),
        (whole.cpu("heavy"), 0.0, 0.0)
    );
    for total in ["/wall_seconds", "/cpu_seconds", "/blocked_seconds"] {
        assert_near(before.number(total) + after.number(total), whole.number(total), 1e-6);
    }
}

#[test]
fn a_process_filter_takes_a_pid_or_a_command() {
    let dir = TestDir::with(&["shares.c", "crowd.c"]);
    let whole = dir.record("", "sh -c 'shares short & ./crowd last; wait'");
    let child = whole.list("processes").iter().find(|process| process["command"] == "shares short").unwrap();
    let by_pid = dir.report(&format!("--pid {}", child["pid"]));
    assert_eq!((by_pid.list("processes").len(), by_pid.cpu("the_last")), (1, 0.0));
    // A selection's samples are scaled to its exact CPU time, which on a shared core is not quite their sum.
    assert_near(by_pid.cpu("heavy"), whole.cpu("heavy"), 0.15);
    assert_eq!(by_pid["cpu_seconds"], child["cpu_seconds"]);
    assert_eq!(dir.report("--process ./crowd").cpu("heavy"), 0.0);
    assert!(whole.cpu("the_last") > 0.0);
}

#[test]
fn cpu_events_are_counted_charged_and_can_trigger_samples() {
    let dir = TestDir::with(&["shares.c"]);
    let assert_has_faults = |report: &crate::harness::Report| {
        let row = report.list("functions").iter().find(|row| row["name"] == "touch_pages").unwrap();
        let faults = row["events"]["page-faults"]["self"].as_f64().unwrap();
        assert!((faults - 20_000.0).abs() <= 2000.0 + 199.0 * report.lost_samples(), "{faults}");
    };
    let counted = dir.record("--cpu-events Page_Faults:199", "shares faults");
    assert_near(counted.number("/cpu_events/0/count"), 20_000.0, 0.02);
    assert_has_faults(&counted);
    counted.assert_cpu("light", 0.1, 0.25);
    assert_near(counted.of("metrics", "resident memory", "max"), 20_000.0 * 4096.0, 0.1);

    let triggered = dir.record("--sample-on page-faults:199", "shares faults");
    assert_has_faults(&triggered);
    assert_eq!(triggered.cpu("light"), 0.0);
    assert!(dir.run("taut report --tree").contains("touch_pages"));
}

#[test]
fn the_json_has_the_keys_that_scripts_rely_on() {
    let report = TestDir::with(&["shares.c"]).record("", "shares");
    let promised = "version complete wall_seconds lost_events warnings causal \
        processes/0/pid processes/0/rank processes/0/command processes/0/threads \
        functions/0/name functions/0/module functions/0/self_seconds functions/0/total_seconds functions/0/off_cpu_seconds \
        spans/0/name spans/0/category spans/0/count spans/0/total_seconds spans/0/self_seconds \
        unified_memory/migrations unified_memory/migrated_bytes unified_memory/faults";
    promised
        .split_whitespace()
        .for_each(|key| assert!(report.pointer(&format!("/{key}")).is_some(), "{key}"));
    assert_eq!((&report["version"], &report["functions"][0]["module"]), (&1.into(), &"shares".into()));
}

#[test]
fn the_reference_page_is_what_the_components_declare() {
    let written = std::fs::read_to_string(crate::harness::repository("docs/components.md")).unwrap();
    assert!(
        TestDir::with(&[]).run("taut avail --markdown") == written,
        "run: taut avail --markdown > docs/components.md"
    );
}
