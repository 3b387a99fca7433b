//! Each export, read back by another project's reader.

use crate::lab::{Lab, assert_near};
use serde_json::{Value, json};

#[test]
fn perfetto_has_the_tracks_counters_and_stacks() {
    let lab = Lab::with(&["shares.c", "regions.c"]);
    let report = lab.record("", "sh -c 'shares & regions nest; wait'");
    let [threads, regions, steps, running, samples, counters, waits] = lab.perfetto([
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
    assert_near(number(&samples), report.cpu("heavy"), 0.1);
    assert_eq!((number(&counters), number(&waits)), (2.0, 1.0));
}

/// By `inferno`, the flame graph tool.
fn flame_graph(lab: &Lab, options: &str) -> String {
    let (folded, mut picture) =
        (lab.run(&format!("taut export r.rec --format folded -o - {options}")), Vec::new());
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut picture).unwrap();
    String::from_utf8(picture).unwrap()
}

fn width(picture: &str, function: &str) -> f64 {
    let (_, rest) =
        picture.split_once(&format!("<title>{function} (")).unwrap_or_else(|| panic!("no {function}"));
    rest.split_once(' ').unwrap().0.replace(',', "").parse().unwrap()
}

#[test]
fn folded_stacks_weigh_what_the_report_says() {
    let lab = Lab::with(&["shares.c"]);
    let report = lab.record("", "shares");
    assert_near(width(&flame_graph(&lab, ""), "main") / 1e6, report.cpu("main"), 1e-3);
    assert_near(
        width(&flame_graph(&lab, "--metric blocked"), "doze") / 1e6,
        report.of("functions", "doze", "off_cpu_seconds"),
        1e-3,
    );
}

#[test]
fn h16_hostile_names_stay_text_in_every_output() {
    let lab = Lab::with(&["regions.c"]);
    lab.prepare(r#"objcopy --redefine-sym "renamed=$(printf 'a;b 7\n\033[1m<i>')" regions"#);
    let report = lab.record("", "regions names");
    let names =
        ["line\nbreak\r\x1b[31m\x07", "<b>&\"';,\t|", "bad \u{fffd}\u{fffd} utf", "=1+1", "(unnamed)"];
    assert_eq!(names.map(|name| report.count(name)), [1; 5]);
    assert!(report.cpu("a;b 7\n\x1b[1m<i>") > 0.0);
    for view in ["", "--tree", "--threads", "--lines", "--callers burn"] {
        let page = lab.run(&format!("taut report {view}"));
        assert!(
            page.lines().all(|line| !line.contains(char::is_control) && line.chars().count() <= 160),
            "{page}"
        );
    }
    let summary = lab.run("taut record --disable source-lines -- regions names 2>&1");
    assert!(summary.contains(r"a;b 7\n\u{1b}[1m<i>"), "{summary}");
    assert_near(width(&flame_graph(&lab, ""), r"a:b 7\n\u{1b}[1m&lt;i&gt;") / 1e6, 0.1, 0.3);
    let [slices, longest] = lab.perfetto([
        "select name from slice where category = 'region' order by ts limit 5",
        "select max(length(name)) from slice",
    ]);
    assert_eq!((slices, longest), (json!(names.map(|name| [name])), json!([[100_000]])));
}
