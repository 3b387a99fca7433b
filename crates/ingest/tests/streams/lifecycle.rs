//! Forks, execs and exits.

use crate::stream::{MAIN, Stream, mapping, ns, sampling};
use taut_ingest::input::{Observed, SchedStat};

fn exec(name: &str) -> Observed {
    Observed::Exec { name: name.into() }
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let mut stream = Stream::new(sampling());
    for (start, name) in [(100, "cc"), (500, "ld")] {
        stream.forks(start, MAIN, 20).in_process(start + 10, 20, 20, exec(name));
        stream.in_process(start + 20, 20, 20, Observed::Mapped(mapping(name, 0x1000).into()));
        stream.in_process(start + 200, 20, 20, Observed::Ended { cpu_ns: None });
    }
    assert_eq!(
        stream.finish(1000).processes(),
        ["10 program 0-", "20 cc 100-300 child of 10", "20 ld 500-700 child of 10"]
    );
}

#[test]
fn a_process_with_no_agent_gets_its_command_line_from_proc() {
    let mut stream = Stream::new(sampling());
    stream.forks(100, MAIN, 20).in_process(110, 20, 20, exec("make")).round(200);
    assert_eq!(stream.ingest.tracker.take_proc_requests(ns(200)).commands, [20]);
    stream.in_process(200, 20, 20, Observed::Command { arguments: b"make\0-j8\0".into() });
    assert_eq!(stream.finish(300).processes()[1], "20 make -j8 100- child of 10");
}

#[test]
fn an_exec_ends_the_other_threads() {
    let mut stream = Stream::new(sampling());
    stream.runs(0, MAIN).starts_thread(100, 11).runs(100, 11).at(400, MAIN, exec("next"));
    let snapshot = stream.finish(1000);
    assert_eq!([snapshot.states(MAIN), snapshot.states(11)], ["running 0-1000", "running 100-400"]);
}

#[test]
fn a_program_that_loses_perf_events_in_its_exec_is_polled_and_named() {
    let mut stream = Stream::new(sampling());
    stream.runs(0, MAIN).at(100, MAIN, exec("sudo")).ends(200, MAIN);
    let totals = SchedStat { running_ns: 5_200_000, ..SchedStat::default() };
    stream.at(10_000, MAIN, Observed::Polled { totals, is_blocked: true });
    let snapshot = stream.finish(10_000);
    assert_eq!(snapshot.states(MAIN), "running 0-200, ~running 200-5200, ~blocked 5200-10000");
    snapshot.assert_warns("set-user-id or cannot be read: `sudo`");
}

#[test]
fn a_program_that_is_killed_in_its_exec_is_not_named() {
    let mut stream = Stream::new(sampling());
    stream.runs(0, MAIN).at(100, MAIN, exec("victim")).ends(200, MAIN).ends(4000, MAIN);
    assert_eq!(stream.finish(5000).catalog().warnings, [""; 0]);
}

#[test]
fn an_agent_outside_the_followed_tree_is_named() {
    let mut stream = Stream::new(sampling());
    stream.in_process(
        100,
        30,
        30,
        Observed::AgentLoaded { parent: 1, command: b"solver\0".into(), rank: None },
    );
    stream.finish(200).assert_warns("started by a daemon: `solver`");
}
