//! Regions from other compilers, and through NVIDIA's headers for NVTX.

use crate::harness::{NO_DROPS, TestDir, assert_near};

#[test]
fn the_header_works_in_every_dialect_and_links_nothing() {
    let dir = TestDir::with(&[]);
    let source = "#include \"taut.h\"\nint main(void) { taut_begin(\"r\"); taut_progress(\"p\"); taut_end(); return 0; }\n";
    std::fs::write(dir.path("p.c"), source).unwrap();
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
        dir.prepare(&format!(r#"{compiler} -Wall -Wextra -pedantic -Werror -I"$ROOT/include" p.c -o p"#));
        dir.run("p");
        assert_eq!(dir.record("", "p").count("r"), regions, "{compiler}");
    }
}

#[test]
fn nvtx_works_through_its_real_headers() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "nvtx.c", r#"-I"$ROOT/target/tools/nvtx" -o nvtx"#);
    let report = dir.record("", "nvtx");
    report.assert_clean();
    assert_eq!(["narrow", "widé", "registered", "overlapping"].map(|name| report.count(name)), [3, 3, 3, 2]);
    assert_eq!(report.of("spans", "registered", "unfinished"), 0.0);
    assert_eq!(
        (report.of("marks", "here", "count"), &report["threads"][0]["name"]),
        (1.0, &"named by nvtx".into())
    );
    let [slices] = dir.perfetto(["select count(*) from slice where category = 'region' and dur > 0"]);
    assert_eq!((&slices[0][0], report.list("marks").len()), (&12.into(), 2));
}

#[test]
fn nvtx_keeps_any_number_of_domains_apart_and_many_ranges_open() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "nvtx_domains.c", r#"-I"$ROOT/target/tools/nvtx" -o domains"#);
    let report = dir.record(NO_DROPS, "domains");
    report.assert_clean();
    assert_eq!(["outer", "inner", "second", "request"].map(|name| report.count(name)), [20, 20, 20, 70_000]);
    let seconds = |name, key| report.of("spans", name, key);
    let inside = seconds("outer", "total_seconds") - seconds("outer", "self_seconds");
    assert_near(inside, seconds("inner", "total_seconds"), 0.01);
    let ends =
        Vec::from_iter((0..20).map(|n| report.of("spans", &format!("domain {n:02}"), "last_end_seconds")));
    assert!(ends[0] > 0.0 && ends.is_sorted_by(|a, b| a < b), "{ends:?}");
}
