//! Programs in namespaces, under seccomp filters and limits, and beyond the reach of perf events.

use crate::harm::assert_same_as_bare;
use crate::lab::{Lab, Report, SAMPLERS, assert_near, eventually, text};
use std::io::Write;

const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev";

fn lab_with_confined(sources: &[&str]) -> Lab {
    let lab = Lab::with(sources);
    lab.build("gcc", "confined.c", "-g -o confined -lseccomp");
    lab
}

#[track_caller]
fn record_confined(lab: &Lab, options: &str, command: &str) -> Report {
    let output = lab.attempt(&format!("taut record -qfo r.rec {options} -- {command}"));
    assert_eq!(output.status.code(), Some(3), "{options} {command}: {output:?}");
    lab.report("")
}

#[test]
fn h31_threads_and_forks_in_namespaces_have_their_regions_and_samples() {
    let lab = Lab::with(&["shares.c", "crowd.c"]);
    for sampler in SAMPLERS {
        // The second has its own pid namespace with the host's `/proc`, and the third its own network.
        for sandbox in ["unshare -Ur", "unshare -Urpf", BUBBLEWRAP] {
            let report = lab.record(sampler, &format!("{sandbox} ./crowd spawn"));
            let regions =
                ["parent", "fork", "vfork", "posix_spawn", "exec"].map(|region| report.count(region));
            assert_eq!(regions, [1; 5], "{sampler} {sandbox}");
            // No id of the namespace was taken for one of the host's.
            assert!(report.list("processes").iter().all(|process| process["pid"].as_u64().unwrap() > 10));
        }
        let report = lab.record(sampler, &format!("{BUBBLEWRAP} ./shares"));
        assert_near(report.cpu("heavy"), 0.3, 0.25);
        assert_near(lab.report("--thread second").cpu("aside"), 0.2, 0.25);
        assert!(!report["warnings"].to_string().contains("agent"), "{}", report["warnings"]);
    }
    assert_eq!(lab.run("find .cache -type s"), "");
}

#[test]
fn h31_python_and_traced_functions_work_in_a_container() {
    let lab = crate::python::lab_with_python();
    let report = lab.record("", &format!("{BUBBLEWRAP} python3 snake.py shares"));
    assert_near(report.cpu("Solver.long"), 0.6, 0.25);
    lab.build("gcc", "shares.c", "-o shares");
    assert_eq!(lab.record("--functions ^heavy$", &format!("{BUBBLEWRAP} ./shares short")).count("heavy"), 1);
}

#[test]
fn h31_a_new_root_costs_a_running_program_nothing_and_a_new_one_only_its_agent() {
    let lab = lab_with_confined(&[]);
    lab.run("mkdir empty");
    assert_eq!(record_confined(&lab, "", "unshare -Ur confined new-root empty").count("work"), 2);
    let sandbox = "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64";
    let output = lab.attempt(&format!("taut record -qfo r.rec -- sh -c '{sandbox} /usr/bin/env 2>&1'"));
    let said = text(&output.stdout);
    assert!(
        output.status.success() && said.contains("TAUT_ARENA") && !said.contains("taut-agent"),
        "{output:?}"
    );
    lab.report("").assert_warns("the agent's file cannot be seen, as in a container");
}

#[test]
fn h31_the_next_run_removes_the_socket_of_a_killed_recorder_and_spares_a_live_ones() {
    let lab = Lab::with(&[]);
    let mut jobs = ["a", "b"]
        .map(|name| lab.start(&format!("taut record -o {name}.rec -- sh -c 'echo ready; read go'")));
    jobs.iter_mut().for_each(|job| assert_eq!(job.line(), "ready"));
    let [killed, live] = jobs;
    drop(killed);
    assert_eq!(lab.run("find .cache -type s").lines().count(), 2);
    let left = lab.run("taut record -q -- true; find .cache -type s");
    assert!(left.lines().count() == 1 && left.contains(&format!("-{}-", live.child.id())), "{left}");
}

#[test]
fn h31_a_containers_code_does_not_get_the_names_of_the_hosts_file_at_its_path() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "crowd.c", "-Wl,--build-id=none -o program");
    lab.build("gcc", "shares.c", "-Wl,--build-id=none -o inside");
    for sampler in SAMPLERS {
        let report =
            lab.record(sampler, "unshare -Urm sh -c 'mount --bind inside program; exec ./program short'");
        assert_near(report.cpu("heavy"), 0.3, 0.25);
    }
}

#[test]
fn h32_no_seccomp_filter_is_broken_and_what_it_costs_is_named() {
    let lab = lab_with_confined(&[]);
    for scenario in ["allow-list", "no-handlers", "every-thread", "refused", "inherited", "strict"] {
        let command = format!("./confined {scenario}");
        assert_eq!(lab.attempt(&command).status.code(), Some(3), "{scenario}");
        let [perf, timers] = SAMPLERS.map(|sampler| record_confined(&lab, sampler, &command));
        assert!(perf.cpu("heavy") > 0.7 * perf.number("/cpu_seconds"), "{scenario}");
        match scenario {
            "inherited" => perf.assert_warns("a sandbox kept it from Taut's memory"),
            "strict" => [perf, timers].iter().for_each(|report| report.assert_warns("strict mode")),
            _ => {
                perf.assert_clean();
                assert_eq!((perf.count("work"), timers.count("work")), (2, 2), "{scenario}");
                match scenario {
                    "refused" => timers.assert_clean(),
                    _ => timers.assert_warns("seccomp filter forbids timers"),
                }
            }
        }
    }
}

#[test]
fn h33_under_an_address_limit_the_program_runs_and_each_lost_event_is_counted() {
    let lab = lab_with_confined(&[]);
    assert_same_as_bare(&lab, "ulimit -v 400000;", "confined threads 0");
    for command in ["prlimit --as=200000000 confined threads 0", "confined threads 200"] {
        let report = record_confined(&lab, "--disable threads", command);
        let is_of_limit = |loss: &&serde_json::Value| loss["cause"].as_str().unwrap().contains("`ulimit -v`");
        let lost =
            report.list("losses").iter().filter(is_of_limit).map(|loss| loss["count"].as_u64().unwrap());
        assert_eq!(report.count("meet") + lost.sum::<u64>(), 1000, "{}", report["losses"]);
        report.assert_warns("2% of a process's limit on address space");
    }
    lab.run("ulimit -v 200000; taut record -fo r.rec -- confined free; test $? = 3");
    lab.report("").assert_clean();
}

#[test]
fn timers_take_over_after_an_exec_that_detaches_perf_events() {
    let lab = Lab::with(&["shares.c"]);
    lab.run("cp /usr/bin/env hidden; chmod 111 hidden");
    // The first run of `shares` is followed, and must not vouch for the second.
    assert_near(lab.record("", "sh -c 'shares short; hidden shares short'").cpu("heavy"), 0.6, 0.25);
}

#[test]
fn timers_take_over_in_a_task_that_a_daemon_starts_with_the_environment() {
    let lab = Lab::with(&["shares.c"]);
    lab.run("mkfifo order done");
    let _daemon = lab.start("sh -c '. ./order; shares short; echo > done'");
    assert_near(lab.record("", "sh -c 'export -p > order; read word < done'").cpu("heavy"), 0.3, 0.25);
}

#[test]
fn an_ordinary_start_of_a_process_does_not_ask_the_collector() {
    let lab = lab_with_confined(&["starter.c"]);
    let report = record_confined(&lab, "", "confined no-sockets ./starter 12 UNUSED=");
    assert_eq!(report.count("child"), 12);
}

#[test]
fn descendants_that_detach_are_waited_for_on_request() {
    let lab = Lab::with(&["shares.c"]);
    for sampler in SAMPLERS {
        let options = format!("{sampler} --wait-for-descendants");
        let report =
            record_confined(&lab, &options, "sh -c 'setsid -f sh -c \"setsid -f shares short\"; exit 3'");
        report.assert_clean();
        assert_near(report.cpu("heavy"), 0.3, 0.25);
    }
    let detached = "sh -c 'exec 3<&0; sh -c \"echo ready; echo > ready; read go <&3\" & read word < ready'";
    lab.run("mkfifo ready");
    let mut job = lab.start(&format!("taut record -fo r.rec -- {detached}"));
    let mut input = job.child.stdin.take().unwrap();
    assert!(job.child.wait().unwrap().success());
    lab.report("").assert_warns("--wait-for-descendants");
    writeln!(input).unwrap();

    let mut job = lab.start(&format!("taut record -fo r.rec --wait-for-descendants -- {detached}"));
    assert_eq!(job.line(), "ready");
    job.signal_leader(libc::SIGTERM);
    eventually(|| job.child.try_wait().unwrap());
    assert_eq!(lab.report("")["complete"], true);
}
