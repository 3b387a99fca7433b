//! Each export, read back by another project's reader.

use crate::exports::{flame_graph, width};
use crate::harness::{TestDir, assert_near, eventually};
use serde_json::{Value, json};

#[test]
fn perfetto_has_the_tracks_counters_and_stacks() {
    let dir = TestDir::with(&["shares.c", "regions.c"]);
    let report = dir.record("", "sh -c 'shares & regions nest; wait'");
    let [threads, regions, steps, running, samples, counters, waits] = dir.perfetto([
        "select p.name, t.name from thread t join process p using (upid) where p.name like 'shares%' order by tid",
        "select name, depth, count(*) from slice where category = 'region' group by 1, 2 order by 1, 2",
        "select sum(dur) / 1e9 from slice where name = 'step' and depth = 0",
        "select sum(dur) / 1e9 from slice where name = 'running'",
        "select count(*) / 1e3 from perf_sample s join stack_profile_callsite leaf on leaf.id = s.callsite_id
         join stack_profile_callsite caller on caller.id = leaf.parent_id
         join stack_profile_frame f on f.id = caller.frame_id where f.name = 'heavy'",
        "select count(distinct name) from counter_track where name in ('resident memory', 'host CPU use')",
        "select count(*) > 0 from slice where extract_arg(arg_set_id, 'debug.stack') like '%doze%main%'",
    ]);
    assert_eq!(threads, json!([["shares", "shares"], ["shares", "second"]]));
    assert_eq!(
        regions,
        json!([["heavy", 0, 1], ["part 0", 1, 10], ["part 1", 1, 10], ["step", 0, 20], ["step", 2, 20]])
    );
    let number = |table: &Value| table[0][0].as_f64().unwrap();
    assert_near(number(&steps), report.of("spans", "step", "total_seconds"), 1e-6);
    assert_near(number(&running), report.number("/cpu_seconds"), 1e-6);
    report.assert_sampled(number(&samples), report.cpu("heavy"), 0.1);
    assert_eq!((number(&counters), number(&waits)), (2.0, 1.0));
}

fn pprof(dir: &TestDir, options: &str) -> String {
    dir.run("taut export r.rec --format pprof -fo r.pprof");
    dir.run(&format!("go tool pprof -unit=ms -nodefraction=0 {options} r.pprof"))
}

/// What the Firefox Profiler's own code makes of the first thread's `functions` and `markers`.
fn firefox(dir: &TestDir) -> [Value; 2] {
    dir.run("taut export r.rec --format firefox -fo r.json");
    let ask = |command: &str| {
        let paths = "$ROOT/target/tools/node/bin:$ROOT/target/tools/node_modules/.bin";
        format!(r#"PATH="{paths}:$PATH" HOME="$PWD" profiler-cli {command} --session test"#)
    };
    // `profiler-cli` gives its daemon half a second, which a busy machine may exceed.
    dir.prepare(&(ask("load r.json") + " || true"));
    eventually(|| dir.prepare(&(ask("thread select t-0") + " || true")).contains("Selected").then_some(()));
    let answers = ["functions", "markers"]
        .map(|list| dir.prepare(&(ask(&format!("thread {list} --json")) + " || true")));
    dir.prepare(&ask("stop"));
    answers.map(|answer| answer.parse().unwrap())
}

/// Each path in Hatchet's tree, with its rank, its inclusive time and its exclusive time.
pub fn hatchet(dir: &TestDir, options: &str) -> Vec<(String, u32, f64, f64)> {
    dir.run(&format!("taut export r.rec --format hatchet -fo r.tree.json {options}"));
    serde_json::from_str(
        &dir.prepare("$ROOT/target/tools/python/bin/python $ROOT/tests/tools/hatchet_tree.py r.tree.json"),
    )
    .unwrap()
}

#[test]
fn pprof_firefox_and_hatchet_weigh_what_the_report_says() {
    let dir = TestDir::with(&["shares.c", "regions.c"]);
    let report = dir.record("", "sh -c 'shares & regions nest; wait'");
    let with_callees = |options: &str, function: &str| {
        let table = pprof(&dir, &format!("-top {options}"));
        let row = table
            .lines()
            .find(|line| line.ends_with(&format!(" {function}")))
            .unwrap_or_else(|| panic!("{table}"));
        row.split_whitespace().nth(3).unwrap().trim_end_matches("ms").parse::<f64>().unwrap() / 1e3
    };
    assert_near(with_callees("", "heavy"), report.cpu("heavy"), 1e-3);
    report.assert_sampled(with_callees("-tagfocus=thread=second", "burn (inline)"), report.cpu("aside"), 0.1);
    assert_near(
        with_callees("-sample_index=blocked", "doze"),
        report.of("functions", "doze", "off_cpu_seconds"),
        1e-3,
    );

    let report = dir.record("", "shares");
    let [functions, markers] = firefox(&dir);
    let seconds = |name: &str| {
        functions["functions"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["totalSamples"].as_f64().unwrap() / 1e3
    };
    assert_near(seconds("heavy"), report.cpu("heavy"), 0.02);
    assert_near(seconds("doze"), report.of("functions", "doze", "off_cpu_seconds"), 0.02);
    let region =
        markers["byType"].as_array().unwrap().iter().find(|row| row["markerName"] == "heavy").unwrap();
    assert_near(
        region["durationStats"]["max"].as_f64().unwrap() / 1e3,
        report.of("spans", "heavy", "total_seconds"),
        1e-6,
    );
}

#[test]
fn hatchet_has_the_tree_of_spans_or_of_samples_by_rank() {
    let dir = TestDir::with(&["shares.c", "regions.c"]);
    let report = dir.record("", "sh -c 'shares short & regions nest; wait'");
    let spans = hatchet(&dir, "");
    assert_eq!(
        Vec::from_iter(spans.iter().map(|row| &*row.0)),
        ["step", "step > part 0", "step > part 0 > step", "step > part 1", "step > part 1 > step"]
    );
    assert_near(spans[0].2, report.of("spans", "step", "total_seconds"), 1e-6);
    assert_near(spans[1].3, report.of("spans", "part 0", "self_seconds"), 1e-3);
    assert_near(
        hatchet(&dir, "--metric cpu").iter().find(|row| row.0.ends_with("main > heavy")).unwrap().2,
        report.cpu("heavy"),
        1e-6,
    );

    let dir = TestDir::with(&[]);
    dir.simulate(4, 50);
    let of_last = hatchet(&dir, "").iter().filter(|row| row.1 == 3).map(|row| row.2).sum();
    assert_near(of_last, dir.report("").number("/job/ranks/3/mpi_seconds"), 1e-6);
}

#[test]
fn h16_hostile_names_stay_text_in_every_output() {
    let dir = TestDir::with(&["regions.c"]);
    dir.prepare(r#"objcopy --redefine-sym "renamed=$(printf 'a;b 7\n\033[1m<i>')" regions"#);
    let report = dir.record("", "regions names");
    let names =
        ["line\nbreak\r\x1b[31m\x07", "<b>&\"';,\t|", "bad \u{fffd}\u{fffd} utf", "=1+1", "(unnamed)"];
    assert_eq!(names.map(|name| report.count(name)), [1; 5]);
    assert!(report.cpu("a;b 7\n\x1b[1m<i>") > 0.0);
    for view in ["", "--tree", "--threads", "--lines", "--callers burn"] {
        let page = dir.run(&format!("taut report {view}"));
        assert!(
            page.lines().all(|line| !line.contains(char::is_control) && line.chars().count() <= 160),
            "{page}"
        );
    }
    let summary = dir.run("taut record --disable source-lines -- regions names 2>&1");
    assert!(summary.contains(r"a;b 7\n\u{1b}[1m<i>"), "{summary}");
    assert_near(
        width(&flame_graph(&dir, ""), r"a:b 7\n\u{1b}[1m&lt;i&gt;") / 1e6,
        report.cpu("a;b 7\n\x1b[1m<i>"),
        1e-3,
    );
    assert!(pprof(&dir, "-raw").contains("a;b 7\n\x1b[1m<i>"));
    let markers = firefox(&dir)[1].to_string();
    assert!(markers.contains(&json!(names[0]).to_string()), "{markers:.2000}");
    assert!(hatchet(&dir, "").iter().any(|row| row.0 == names[1]));
    let [slices, longest] = dir.perfetto([
        "select name from slice where category = 'region' order by ts limit 5",
        "select max(length(name)) from slice",
    ]);
    assert_eq!((slices, longest), (json!(names.map(|name| [name])), json!([[100_000]])));
}

#[test]
fn perfetto_has_every_name_of_more_than_the_export_remembers() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"gcc -O2 -I"$ROOT/include" "$ROOT/bench/programs/distinct.c" -o distinct"#);
    dir.run("taut record -qfo r.rec --set agent.patience-ms=60000 -- ./distinct names 140000");
    let [names] = dir.perfetto(["select count(distinct name) from slice where category = 'region'"]);
    assert_eq!(names, json!([[140_000]]));
}
