//! Exports whose readers are Rust crates, and exports of old recordings.

use crate::harness::{TestDir, assert_near};

/// The SVG that `inferno`, a flame graph tool, draws from the folded stacks.
pub fn flame_graph(dir: &TestDir, options: &str) -> String {
    let (folded, mut picture) =
        (dir.run(&format!("taut export r.rec --format folded -o - {options}")), Vec::new());
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut picture).unwrap();
    String::from_utf8(picture).unwrap()
}

pub fn width(picture: &str, function: &str) -> f64 {
    let (_, rest) =
        picture.split_once(&format!("<title>{function} (")).unwrap_or_else(|| panic!("no {function}"));
    rest.split_once(' ').unwrap().0.replace(',', "").parse().unwrap()
}

#[test]
fn folded_stacks_weigh_what_the_report_says() {
    let dir = TestDir::with(&["shares.c"]);
    let report = dir.record("", "shares");
    assert_near(width(&flame_graph(&dir, ""), "main") / 1e6, report.cpu("main"), 1e-3);
    assert_near(
        width(&flame_graph(&dir, "--metric blocked"), "doze") / 1e6,
        report.of("functions", "doze", "off_cpu_seconds"),
        1e-3,
    );
}

#[test]
fn recordings_of_version_2_give_reports_and_exports() {
    let dir = TestDir::with(&[]);
    dir.prepare("cp -r $ROOT/crates/recording/tests/version-2 old; chmod -R a+rX old");
    let report = |name: &str| {
        dir.run(&format!(
            "rm -rf r.rec; cp -r old/{name} r.rec; taut report r.rec; taut report r.rec --html {name}.html"
        ));
        dir.run(&format!(
            "for to in perfetto ctf sqlite; do taut export r.rec --format $to -o {name}.$to || exit; done"
        ));
        dir.report("")
    };
    let job = report("job");
    job.assert_clean();
    assert_eq!(
        (job.count("MPI_Isend"), job.count("ncclAllReduce"), job.number("/job/linked_messages")),
        (20, 6, 43.0)
    );
    let gpu = report("gpu");
    assert_eq!((gpu.count("inner"), gpu.number("/unified_memory/migrations")), (12, 13.0));
    assert_near(gpu.of("spans", "replays", "gpu_seconds"), 120e-6, 1e-6);
    let tree = report("process-tree");
    assert_eq!(["square", "parallel_for fill", "step"].map(|name| tree.count(name)), [3, 3, 40]);
    assert_eq!(report("causal")["causal"][0]["progress_point"], "visit");
}
