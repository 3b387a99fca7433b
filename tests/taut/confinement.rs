//! Programs beyond the reach of perf events, and the socket that programs in containers use.

use crate::harness::TestDir;

#[test]
fn h31_the_next_run_removes_the_socket_of_a_killed_recorder_and_spares_a_live_ones() {
    let dir = TestDir::with(&[]);
    let mut jobs = ["a", "b"]
        .map(|name| dir.start(&format!("taut record -o {name}.rec -- sh -c 'echo ready; read go'")));
    jobs.iter_mut().for_each(|job| assert_eq!(job.line(), "ready"));
    let [killed, live] = jobs;
    drop(killed);
    assert_eq!(dir.run("find .cache -type s").lines().count(), 2);
    let left = dir.run("taut record -q -- true; find .cache -type s");
    assert!(left.lines().count() == 1 && left.contains(&format!("-{}-", live.child.id())), "{left}");
}

#[test]
fn timers_take_over_after_an_exec_that_detaches_perf_events() {
    let dir = TestDir::with(&["shares.c"]);
    dir.run("cp /usr/bin/env hidden; chmod 111 hidden");
    // Perf events follow the first run of `shares`. Taut must not conclude that they follow the second.
    dir.record("", "sh -c 'shares short; hidden shares short'").assert_cpu("heavy", 0.6, 0.25);
}

#[test]
fn timers_take_over_in_a_task_that_a_daemon_starts_with_the_environment() {
    let dir = TestDir::with(&["shares.c"]);
    dir.run("mkfifo order done");
    let _daemon = dir.start("sh -c '. ./order; shares short; echo > done'");
    let report = dir.record("", "sh -c 'export -p > order; read word < done'");
    report.assert_cpu("heavy", 0.3, 0.25);
    report.assert_warns("perf events do not reach a program that is started by a daemon: `shares`");
    let is_the_task = |process: &&serde_json::Value| process["command"] == "shares short";
    assert_eq!(report.list("processes").iter().filter(is_the_task).count(), 1);
    let followed = dir.record("", "sh -c 'shares short; true'");
    assert!(!followed["warnings"].to_string().contains("daemon"), "{}", followed["warnings"]);
}
