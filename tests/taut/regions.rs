//! Regions from `taut.h`, the Rust crate, ROCTx and NVTX.

use crate::lab::{Lab, assert_near};

#[test]
fn nested_regions_keep_their_names_and_add_up() {
    let lab = Lab::with(&["regions.c"]);
    let report = lab.record("", "regions nest");
    report.assert_clean();
    assert_eq!(["step", "part 0", "part 1", "overwritten"].map(|name| report.count(name)), [40, 10, 10, 0]);
    assert_eq!(report.of("marks", "steps", "count"), 20.0);
    assert!(report.of("spans", "part 0", "min_seconds") >= 0.005);
    let own: f64 =
        ["step", "part 0", "part 1"].iter().map(|name| report.of("spans", name, "self_seconds")).sum();
    assert_near(own, report.of("spans", "step", "total_seconds"), 1e-6);
    assert!(own < report.number("/wall_seconds"));
    assert!(lab.record("--disable regions", "regions nest").list("spans").is_empty());
}

#[test]
fn the_header_works_in_every_dialect_and_links_nothing() {
    let lab = Lab::with(&[]);
    let source = "#include \"taut.h\"\nint main(void) { taut_begin(\"r\"); taut_progress(\"p\"); taut_end(); return 0; }\n";
    std::fs::write(lab.path("p.c"), source).unwrap();
    let dialects = [
        "gcc -std=c89",
        "gcc -no-pie -fno-pie",
        "clang -std=c17 -fvisibility=hidden",
        "g++ -std=c++98",
        "clang++ -xc++",
    ];
    for (compiler, regions) in dialects
        .map(|compiler| (compiler, 1))
        .into_iter()
        .chain([("gcc -DTAUT_DISABLE", 0), ("gcc -static", 0)])
    {
        lab.prepare(&format!(r#"{compiler} -Wall -Wextra -pedantic -Werror -I"$ROOT/include" p.c -o p"#));
        lab.run("p");
        assert_eq!(lab.record("", "p").count("r"), regions, "{compiler}");
    }
}

#[test]
fn the_rust_crate_records_short_and_long_names() {
    let lab = Lab::with(&[]);
    let source = r#"fn main() {
        let _outer = taut_annotate::region(&"long".repeat(100));
        (0..3).for_each(|_| drop(taut_annotate::region(&"inner!"[..5])));
        taut_annotate::progress("done");
    }"#;
    std::fs::write(lab.path("p.rs"), source).unwrap();
    lab.prepare(
        r#"rustc --edition 2024 --crate-type lib --crate-name taut_annotate "$ROOT/crates/annotate/src/lib.rs"
           rustc --edition 2024 --extern taut_annotate=libtaut_annotate.rlib p.rs"#,
    );
    lab.run("p");
    let report = lab.record("", "p");
    assert_eq!(
        (report.count(&"long".repeat(100)), report.count("inner"), report.of("marks", "done", "count")),
        (1, 3, 1.0)
    );
}

#[test]
fn roctx_works_with_no_rocm() {
    let report = Lab::with(&["regions.c"]).record("", "regions roctx");
    assert_eq!(["outer", "inner", "handed over"].map(|name| report.count(name)), [1; 3]);
    assert_eq!(
        (report.of("marks", "here", "count"), report.of("spans", "handed over", "unfinished")),
        (1.0, 0.0)
    );
}

#[test]
fn nvtx_works_through_its_real_headers() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "nvtx.c", r#"-I"$ROOT/target/tools/nvtx" -o nvtx"#);
    let report = lab.record("", "nvtx");
    report.assert_clean();
    assert_eq!(["narrow", "widé", "registered", "overlapping"].map(|name| report.count(name)), [3, 3, 3, 2]);
    assert_eq!(report.of("spans", "registered", "unfinished"), 0.0);
    assert_eq!(
        (report.of("marks", "here", "count"), &report["threads"][0]["name"]),
        (1.0, &"named by nvtx".into())
    );
    let [slices] = lab.perfetto(["select count(*) from slice where category = 'region' and dur > 0"]);
    assert_eq!(slices[0][0], 11);
}

#[test]
fn nvtx_keeps_any_number_of_domains_apart_and_many_ranges_open() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "nvtx_domains.c", r#"-I"$ROOT/target/tools/nvtx" -o domains"#);
    let report = lab.record("", "domains");
    report.assert_clean();
    assert_eq!(["outer", "inner", "second", "request"].map(|name| report.count(name)), [20, 20, 20, 70_000]);
    let seconds = |name, key| report.of("spans", name, key);
    let inside = seconds("outer", "total_seconds") - seconds("outer", "self_seconds");
    assert_near(inside, seconds("inner", "total_seconds"), 0.01);
    let ends =
        Vec::from_iter((0..20).map(|n| report.of("spans", &format!("domain {n:02}"), "last_end_seconds")));
    assert!(ends[0] > 0.0 && ends.is_sorted_by(|a, b| a < b), "{ends:?}");
}
