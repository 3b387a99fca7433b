//! Tracing native functions.

use crate::harness::{TestDir, assert_near};

#[test]
fn awkward_first_bytes_are_moved_or_refused_with_the_reason() {
    let dir = TestDir::with(&[]);
    dir.build("cc", "calls.c", r#""$ROOT/tests/programs/prologues.s" -o calls"#);
    let options = "--functions '^(good|bad)_|^abs$'";
    let listing = dir.run(&format!("taut record {options} --dry-run -- calls"));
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
    assert!(!dir.path("taut-1.rec").exists());
    for mode in ["", "--coverage"] {
        assert_eq!(
            dir.run(&format!("taut record -fo r.rec {options} {mode} -- calls prologues")),
            dir.run("calls prologues")
        );
    }
    let report = dir.record(options, "calls prologues");
    assert_eq!(
        ["good_short_branch", "good_padded", "good_keeps_registers", "abs"].map(|name| report.count(name)),
        [6, 2, 2, 2]
    );
    report.assert_warns("6 of the 17 selected functions are not traced");
}

#[test]
fn libraries_that_come_and_go_are_traced_from_their_constructor_on() {
    let dir = TestDir::with(&["calls.c"]);
    for name in ["first", "second"] {
        let source = format!(
            "void {name}(void) {{ static volatile int n; n++; }} __attribute__((constructor)) void run(void) {{ {name}(); }}"
        );
        dir.prepare(&format!("echo '{source}' | cc -O0 -shared -fPIC -xc - -o {name}.so"));
    }
    let counts = |options: &str| {
        let report = dir.record(&format!("--functions '^(first|second|run)$' {options}"), "calls plugins");
        ["first", "second", "run"].map(|name| report.count(name))
    };
    assert_eq!(counts(""), [6, 6, 12]);
    assert_eq!(counts("--modules 'second.so$'"), [0, 6, 6]);
    assert_eq!(counts("--exclude-modules second --exclude-functions run"), [6, 0, 0]);
    assert_eq!(counts("--min-size 24"), [0, 0, 0]);
}

#[test]
fn spans_carry_what_their_thread_used() {
    let dir = TestDir::with(&["calls.c"]);
    let components =
        "--enable span-cpu-time,span-memory,span-faults,span-io,span-counters --cpu-events page-faults";
    let whole = dir.record(&format!("{components} --functions '^(nap|burn|touch|copy)$'"), "calls measures");
    for report in [whole, dir.report("--thread calls")] {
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
    assert!(dir.run("taut report").contains("peak growth"));
}
