//! Every process and thread appears once, under the names that it had at the time.

use crate::lab::{Lab, SAMPLERS, assert_near, eventually};

#[test]
fn h4_fifty_thousand_threads_then_two_thousand_at_once() {
    let lab = Lab::with(&["crowd.c"]);
    for sampler in SAMPLERS {
        // A timer counts against this limit until it is deleted.
        lab.run(&format!("ulimit -i 20000; taut record -fo r.rec {sampler} -- crowd threads 50000 2000"));
        let report = lab.report("");
        assert_eq!(
            (report.count("brief"), report.count("together")),
            (50_000, 2_000),
            "{}",
            report["losses"]
        );
        assert_near(report.cpu("the_last"), 0.1, 0.3);
        // The kernel drops records of births while a busy machine keeps the collector waiting.
        assert!(report.number("/processes/0/threads") == 52_002.0 || report.number("/lost_events") > 0.0);
        assert!(report.number("/overhead/collector_peak_bytes") < 150e6);
    }
}

#[test]
fn h4_two_thousand_processes_with_few_descriptors() {
    let lab = Lab::with(&["crowd.c"]);
    for sampler in SAMPLERS {
        let build = "sh -c 'for i in $(seq 2000); do crowd worker job; done; crowd last'";
        lab.run(&format!("ulimit -n 128; taut record -fo r.rec {sampler} -- {build}"));
        let report = lab.report("");
        let workers =
            report.list("processes").iter().filter(|process| process["command"] == "crowd worker job");
        assert_eq!((workers.count(), report.count("job")), (2000, 2000));
        assert_near(report.cpu("the_last"), 0.1, 0.3);
    }
}

#[test]
fn h4_the_rings_of_ended_processes_are_freed_while_the_job_runs() {
    let lab = Lab::with(&["crowd.c"]);
    let build = "for i in $(seq 100); do crowd worker job; done; echo built; read word";
    let mut job = lab.start(&format!("taut record -o r.rec -- sh -c '{build}'"));
    assert_eq!(job.line(), "built");
    lab.report_when(|report| report.count("job") == 100);
    let maps = format!("cat /proc/{}/maps", job.child.id());
    eventually(|| (1..10).contains(&lab.run(&maps).matches("memfd:taut").count()).then_some(()));
}

/// Each region is once in the whole recording, and no two are in one process.
#[track_caller]
fn assert_apart(lab: &Lab, regions: &[&str]) {
    let pids: Vec<_> =
        lab.report("").list("processes").iter().map(|process| process["pid"].as_u64().unwrap()).collect();
    let of_process = |pid| {
        let report = lab.report(&format!("--pid {pid}"));
        regions
            .iter()
            .flat_map(|&region| vec![region; report.count(region) as usize])
            .collect::<Vec<_>>()
            .join(" and ")
    };
    let mut found: Vec<_> = pids.iter().map(of_process).filter(|names| !names.is_empty()).collect();
    found.sort();
    assert_eq!(found, regions);
}

#[test]
fn h6_workers_by_fork_vfork_spawn_and_exec() {
    let lab = Lab::with(&["crowd.c"]);
    for sampler in SAMPLERS {
        let report = lab.record(sampler, "./crowd spawn");
        report.assert_clean();
        let mut commands: Vec<_> =
            report.list("processes").iter().map(|process| process["command"].as_str().unwrap()).collect();
        commands.sort_unstable();
        assert_eq!(
            commands,
            ["./crowd spawn", "./crowd worker exec", "./crowd worker posix_spawn", "./crowd worker vfork"]
        );
        assert_eq!((report.count("open in parent"), report.count("exec")), (1, 1));
        assert_apart(&lab, &["fork", "parent", "posix_spawn", "vfork"]);
    }
}

#[test]
fn h6_workers_by_pythons_three_start_methods() {
    let lab = Lab::with(&[]);
    lab.prepare(r#"cp "$ROOT/tests/programs/workers.py" ."#);
    for sampler in SAMPLERS {
        lab.record(sampler, "python3 workers.py");
        assert_apart(&lab, &["fork", "forkserver", "parent", "spawn"]);
    }
}

#[test]
fn h7_addresses_keep_the_names_that_they_had() {
    for sampler in SAMPLERS {
        let lab = Lab::with(&["crowd.c"]);
        ["first", "second", "third"].iter().for_each(|name| lab.plugin(&format!("{name}.so"), name, ""));
        lab.run(&format!("taut record -o r.rec {sampler} -- crowd plugins first second third first"));
        lab.prepare("rm crowd first.so; cp third.so second.so");
        let report = lab.report("");
        for (function, truth) in [("first", 0.3), ("second", 0.15), ("third", 0.15), ("plugins", 0.6)] {
            assert_near(report.cpu(function), truth, 0.25);
        }
    }
}

#[test]
fn h7_a_new_hard_link_to_a_library_with_no_build_id_does_not_replace_it() {
    let lab = Lab::with(&[]);
    lab.plugin("built.so", "linked", "-Wl,--build-id=none");
    lab.run("cp built.so own.so");
    let script = r#"import ctypes, os; own = ctypes.CDLL("./own.so"); os.link("own.so", "link.so"); own.linked(ctypes.c_double(600))"#;
    let report = lab.record("", &format!("python3 -c '{script}'"));
    report.assert_clean();
    assert_near(report.cpu("linked"), 0.6, 0.25);
}

#[test]
fn h8_static_musl_and_go_programs_are_sampled_from_outside() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "shares.c", "-static -o static");
    lab.build("musl-gcc", "shares.c", "-static -o musl-static");
    lab.build("musl-gcc", "shares.c", "-o musl");
    lab.prepare(
        r#"GOCACHE="$ROOT/target/go-cache" GOPATH="$PWD/go" go build -o busy "$ROOT/tests/programs/busy.go""#,
    );
    for program in ["static", "musl-static"] {
        let report = lab.record("", &format!("{program} short"));
        assert_near(report.cpu("heavy"), 0.3, 0.25);
        assert_near(report.cpu("main"), 0.3, 0.25);
        report.assert_warns(&format!("`{program}` (statically linked), so regions"));
        lab.record(SAMPLERS[1], &format!("{program} short")).assert_warns("timer samples are missing");
    }
    assert_near(lab.record("", "musl short").cpu("main"), 0.3, 0.25);
    let go = lab.record("", "busy");
    assert_near(go.cpu("main.heavy"), go.number("/cpu_seconds"), 0.2);
    assert_near(go.cpu("runtime.main"), go.cpu("main.heavy"), 0.05);
    go.assert_warns("`busy` (statically linked)");
}
