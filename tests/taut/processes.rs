//! Every process and thread appears once, under the names that it had at the time.

use crate::harness::{SAMPLERS, TestDir, eventually};

#[test]
fn h4_the_rings_of_ended_processes_are_freed_while_the_job_runs() {
    let dir = TestDir::with(&["crowd.c"]);
    let build = "for i in $(seq 100); do crowd worker job; done; echo built; read word";
    let mut job = dir.start(&format!("taut record -o r.rec -- sh -c '{build}'"));
    assert_eq!(job.line(), "built");
    dir.report_when(|report| report.count("job") == 100);
    let maps = format!("cat /proc/{}/maps", job.child.id());
    eventually(|| (1..10).contains(&dir.run(&maps).matches("memfd:taut").count()).then_some(()));
}

/// Each region is once in the whole recording, and no two are in one process.
#[track_caller]
pub fn assert_apart(dir: &TestDir, regions: &[&str]) {
    let pids: Vec<_> =
        dir.report("").list("processes").iter().map(|process| process["pid"].as_u64().unwrap()).collect();
    let of_process = |pid| {
        let report = dir.report(&format!("--pid {pid}"));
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
    let dir = TestDir::with(&["crowd.c"]);
    for sampler in SAMPLERS {
        let report = dir.record(sampler, "./crowd spawn");
        report.assert_clean();
        let mut commands: Vec<_> =
            report.list("processes").iter().map(|process| process["command"].as_str().unwrap()).collect();
        commands.sort_unstable();
        assert_eq!(
            commands,
            ["./crowd spawn", "./crowd worker exec", "./crowd worker posix_spawn", "./crowd worker vfork"]
        );
        assert_eq!((report.count("open in parent"), report.count("exec")), (1, 1));
        assert_apart(&dir, &["fork", "parent", "posix_spawn", "vfork"]);
    }
}

#[test]
fn h7_addresses_keep_the_names_that_they_had() {
    for sampler in SAMPLERS {
        let dir = TestDir::with(&["crowd.c"]);
        ["first", "second", "third"].iter().for_each(|name| dir.plugin(&format!("{name}.so"), name, ""));
        dir.run(&format!("taut record -o r.rec {sampler} -- crowd plugins first second third first"));
        dir.prepare("rm crowd first.so; cp third.so second.so");
        let report = dir.report("");
        for (function, truth) in [("first", 0.3), ("second", 0.15), ("third", 0.15), ("plugins", 0.6)] {
            report.assert_cpu(function, truth, 0.25);
        }
    }
}
