//! Very many threads and processes, and programs from other toolchains.

use crate::harness::{NO_DROPS, SAMPLERS, TestDir, assert_near};
use crate::processes::assert_apart;

#[test]
fn h4_fifty_thousand_threads_then_two_thousand_at_once() {
    let dir = TestDir::with(&["crowd.c"]);
    for sampler in SAMPLERS {
        // A timer counts against this limit until it is deleted.
        dir.run(&format!(
            "ulimit -i 20000; taut record -fo r.rec {sampler} {NO_DROPS} -- crowd threads 50000 2000"
        ));
        let report = dir.report("");
        assert_eq!(
            (report.count("brief"), report.count("together")),
            (50_000, 2_000),
            "{}",
            report["losses"]
        );
        report.assert_cpu("the_last", 0.1, 0.3);
        // The kernel drops the records of new threads while a busy machine keeps the collector waiting.
        assert!(report.number("/processes/0/threads") == 52_002.0 || report.number("/lost_events") > 0.0);
        // A collector that has fallen behind also holds its backlog.
        let backlog = if report.number("/lost_events") > 0.0 { f64::from(64 << 20) } else { 0.0 };
        assert!(report.number("/overhead/collector_peak_bytes") < 150e6 + backlog, "{}", report["overhead"]);
    }
}

#[test]
fn h4_two_thousand_processes_with_few_descriptors() {
    let dir = TestDir::with(&["crowd.c"]);
    for sampler in SAMPLERS {
        let build = "sh -c 'for i in $(seq 2000); do crowd worker job; done; crowd last'";
        dir.run(&format!("ulimit -n 128; taut record -fo r.rec {sampler} -- {build}"));
        let report = dir.report("");
        let workers =
            report.list("processes").iter().filter(|process| process["command"] == "crowd worker job");
        assert_eq!((workers.count(), report.count("job")), (2000, 2000));
        report.assert_cpu("the_last", 0.1, 0.3);
    }
}

#[test]
fn h6_workers_by_pythons_three_start_methods() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cp "$ROOT/tests/programs/workers.py" ."#);
    for sampler in SAMPLERS {
        dir.record(sampler, "python3 workers.py");
        assert_apart(&dir, &["fork", "forkserver", "parent", "spawn"]);
    }
}

#[test]
fn h7_a_new_hard_link_to_a_library_with_no_build_id_does_not_replace_it() {
    let dir = TestDir::with(&[]);
    dir.plugin("built.so", "linked", "-Wl,--build-id=none");
    dir.run("cp built.so own.so");
    let script = r#"import ctypes, os; own = ctypes.CDLL("./own.so"); os.link("own.so", "link.so"); own.linked(ctypes.c_double(600))"#;
    let report = dir.record("", &format!("python3 -c '{script}'"));
    report.assert_clean();
    report.assert_cpu("linked", 0.6, 0.25);
}

#[test]
fn h8_static_musl_and_go_programs_are_sampled_from_outside() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "shares.c", "-static -o static");
    dir.build("musl-gcc", "shares.c", "-static -o musl-static");
    dir.build("musl-gcc", "shares.c", "-o musl");
    dir.prepare(
        r#"GOCACHE="$ROOT/target/go-cache" GOPATH="$PWD/go" go build -o busy "$ROOT/tests/programs/busy.go""#,
    );
    for program in ["static", "musl-static"] {
        let report = dir.record("", &format!("{program} short"));
        report.assert_cpu("heavy", 0.3, 0.25);
        report.assert_cpu("main", 0.3, 0.25);
        report.assert_warns(&format!("`{program}` (statically linked), so regions"));
        dir.record(SAMPLERS[1], &format!("{program} short")).assert_warns("timer samples are missing");
    }
    dir.record("", "musl short").assert_cpu("main", 0.3, 0.25);
    let go = dir.record("", "busy");
    go.assert_cpu("main.heavy", go.number("/cpu_seconds"), 0.2);
    assert_near(go.cpu("runtime.main"), go.cpu("main.heavy"), 0.05);
    go.assert_warns("`busy` (statically linked)");
}
