//! Regions from `taut.h`, the Rust crate and ROCTx.

use crate::harness::{TestDir, assert_near};

#[test]
fn nested_regions_keep_their_names_and_add_up() {
    let dir = TestDir::with(&["regions.c"]);
    let report = dir.record("", "regions nest");
    report.assert_clean();
    assert_eq!(["step", "part 0", "part 1", "overwritten"].map(|name| report.count(name)), [40, 10, 10, 0]);
    assert_eq!(report.of("marks", "steps", "count"), 20.0);
    assert!(report.of("spans", "part 0", "min_seconds") >= 0.005);
    let own: f64 =
        ["step", "part 0", "part 1"].iter().map(|name| report.of("spans", name, "self_seconds")).sum();
    assert_near(own, report.of("spans", "step", "total_seconds"), 1e-6);
    assert!(own < report.number("/wall_seconds"));
    assert!(dir.record("--disable regions", "regions nest").list("spans").is_empty());
}

#[test]
fn the_rust_crate_records_short_and_long_names() {
    let dir = TestDir::with(&[]);
    let source = r#"fn main() {
        let _outer = taut_annotate::region(&"long".repeat(100));
        (0..3).for_each(|_| drop(taut_annotate::region(&"inner!"[..5])));
        taut_annotate::progress("done");
    }"#;
    std::fs::write(dir.path("p.rs"), source).unwrap();
    dir.prepare(
        r#"rustc --edition 2024 --crate-type lib --crate-name taut_annotate "$ROOT/crates/annotate/src/lib.rs"
           rustc --edition 2024 --extern taut_annotate=libtaut_annotate.rlib p.rs"#,
    );
    dir.run("p");
    let report = dir.record("", "p");
    assert_eq!(
        (report.count(&"long".repeat(100)), report.count("inner"), report.of("marks", "done", "count")),
        (1, 3, 1.0)
    );
}

#[test]
fn roctx_works_with_no_rocm() {
    let report = TestDir::with(&["regions.c"]).record("", "regions roctx");
    assert_eq!(["outer", "inner", "handed over"].map(|name| report.count(name)), [1; 3]);
    assert_eq!(
        (report.of("marks", "here", "count"), report.of("spans", "handed over", "unfinished")),
        (1.0, 0.0)
    );
}

#[test]
fn past_the_limit_of_names_the_lightest_regions_share_a_row_and_sql_has_them_all() {
    let (dir, names) = (TestDir::with(&[]), taut_recording::MAX_SUMMED_NAMES as u64 + 500);
    dir.prepare(r#"gcc -O2 -I"$ROOT/include" "$ROOT/bench/programs/distinct.c" -o distinct"#);
    let report = dir.record("--set agent.patience-ms=60000", &format!("./distinct names {names}"));
    assert_eq!(
        (report["spans"].as_array().unwrap().len() as u64, report.count("[other regions]")),
        (names - 499, 500)
    );
    assert_eq!(dir.query("select count(distinct name) from spans"), serde_json::json!([[names]]));
}
