//! Programs in namespaces and containers, and under seccomp filters and limits.

use crate::harm::assert_same_as_bare;
use crate::harness::{Report, SAMPLERS, TestDir, text};
use std::io::Write;

const BUBBLEWRAP: &str = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev";

fn dir_with_confined(sources: &[&str]) -> TestDir {
    let dir = TestDir::with(sources);
    dir.build("gcc", "confined.c", "-g -o confined -lseccomp");
    dir
}

#[track_caller]
fn record_confined(dir: &TestDir, options: &str, command: &str) -> Report {
    let output = dir.attempt(&format!("taut record -qfo r.rec {options} -- {command}"));
    assert_eq!(output.status.code(), Some(3), "{options} {command}: {output:?}");
    dir.report("")
}

#[test]
fn h31_threads_and_forks_in_namespaces_have_their_regions_and_samples() {
    let dir = TestDir::with(&["shares.c", "crowd.c"]);
    for sampler in SAMPLERS {
        // `unshare -p` gives a pid namespace with the host's `/proc`. Bubblewrap also gives a network namespace.
        for sandbox in ["unshare -Ur", "unshare -Urpf", BUBBLEWRAP] {
            let report = dir.record(sampler, &format!("{sandbox} ./crowd spawn"));
            let regions =
                ["parent", "fork", "vfork", "posix_spawn", "exec"].map(|region| report.count(region));
            assert_eq!(regions, [1; 5], "{sampler} {sandbox}");
            // Every pid is a pid of the host, and none is a pid within the namespace.
            assert!(report.list("processes").iter().all(|process| process["pid"].as_u64().unwrap() > 10));
        }
        let report = dir.record(sampler, &format!("{BUBBLEWRAP} ./shares"));
        report.assert_cpu("heavy", 0.3, 0.25);
        dir.report("--thread second").assert_cpu("aside", 0.2, 0.25);
        assert!(!report["warnings"].to_string().contains("agent"), "{}", report["warnings"]);
    }
    assert_eq!(dir.run("find .cache -type s"), "");
}

#[test]
fn h31_python_and_traced_functions_work_in_a_container() {
    let dir = crate::full::python::dir_with_python();
    let report = dir.record("", &format!("{BUBBLEWRAP} python3 snake.py shares"));
    report.assert_cpu("Solver.long", 0.6, 0.25);
    dir.build("gcc", "shares.c", "-o shares");
    assert_eq!(dir.record("--functions ^heavy$", &format!("{BUBBLEWRAP} ./shares short")).count("heavy"), 1);
}

#[test]
fn h31_a_program_in_apptainer_has_its_regions_and_a_clean_environment_is_named() {
    let dir = TestDir::with(&["shares.c"]);
    // An ordinary user may be unable to reach the repository. The image holds the program and the libraries that it loads.
    dir.prepare(
        r#"cp -al "$ROOT/target/tools/apptainer" . 2>/dev/null || cp -rn "$ROOT/target/tools/apptainer" .
           mkdir -p image/bin image/etc image/dev image/proc image/sys image/tmp image/var/tmp
           cp -L shares /bin/sh image/bin
           libc=$(dirname "$(ldd shares | grep -o '/.*/libc.so.6')")
           cp -L --parents $(ldd shares /bin/sh | grep -o '/[^ :]*\.so[^ :]*') $libc/libdl.so.2 $libc/libpthread.so.0 image"#,
    );
    let exec = "apptainer/bin/apptainer exec --userns --home $PWD --net --network none";
    for sampler in SAMPLERS {
        let report = dir.record(sampler, &format!("{exec} --pid image /bin/shares"));
        assert_eq!(report.count("heavy"), 1, "{sampler}: {}", report["warnings"]);
        report.assert_cpu("heavy", 0.3, 0.25);
    }
    let report = dir.record("", &format!("{exec} --cleanenv image /bin/shares"));
    assert_eq!(report.count("heavy"), 0);
    report.assert_cpu("heavy", 0.3, 0.25);
    report.assert_warns("`shares`");
}

#[test]
fn h31_a_new_root_costs_a_running_program_nothing_and_a_new_one_only_its_agent() {
    let dir = dir_with_confined(&[]);
    dir.run("mkdir empty");
    assert_eq!(record_confined(&dir, "", "unshare -Ur confined new-root empty").count("work"), 2);
    let sandbox = "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64";
    let output = dir.attempt(&format!("taut record -qfo r.rec -- sh -c '{sandbox} /usr/bin/env 2>&1'"));
    let said = text(&output.stdout);
    assert!(
        output.status.success() && said.contains("TAUT_ARENA") && !said.contains("taut-agent"),
        "{output:?}"
    );
    dir.report("").assert_warns("the agent's file cannot be seen, as in a container");
}

#[test]
fn h31_a_containers_code_does_not_get_the_names_of_the_hosts_file_at_its_path() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "crowd.c", "-Wl,--build-id=none -o program");
    dir.build("gcc", "shares.c", "-Wl,--build-id=none -o inside");
    for sampler in SAMPLERS {
        let report =
            dir.record(sampler, "unshare -Urm sh -c 'mount --bind inside program; exec ./program short'");
        report.assert_cpu("heavy", 0.3, 0.25);
    }
}

#[test]
fn h32_no_seccomp_filter_is_broken_and_what_it_costs_is_named() {
    let dir = dir_with_confined(&[]);
    for scenario in ["allow-list", "no-handlers", "every-thread", "refused", "inherited", "strict"] {
        let command = format!("./confined {scenario}");
        assert_eq!(dir.attempt(&command).status.code(), Some(3), "{scenario}");
        let [perf, timers] = SAMPLERS.map(|sampler| record_confined(&dir, sampler, &command));
        assert!(
            perf.cpu("heavy") + perf.misplaced_seconds() > 0.7 * perf.number("/cpu_seconds"),
            "{scenario}"
        );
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
    let dir = dir_with_confined(&[]);
    assert_same_as_bare(&dir, "ulimit -v 400000;", "confined threads 0");
    for command in ["prlimit --as=200000000 confined threads 0", "confined threads 200"] {
        let report = record_confined(&dir, "--disable threads", command);
        let is_of_limit = |loss: &&serde_json::Value| loss["cause"].as_str().unwrap().contains("`ulimit -v`");
        let lost =
            report.list("losses").iter().filter(is_of_limit).map(|loss| loss["count"].as_u64().unwrap());
        assert_eq!(report.count("meet") + lost.sum::<u64>(), 1000, "{}", report["losses"]);
        report.assert_warns("2% of a process's limit on address space");
    }
    dir.run("ulimit -v 200000; taut record -fo r.rec -- confined free; test $? = 3");
    dir.report("").assert_clean();
}

#[test]
fn an_ordinary_start_of_a_process_does_not_ask_the_collector() {
    let dir = dir_with_confined(&["starter.c"]);
    let report = record_confined(&dir, "", "confined no-sockets ./starter 12 UNUSED=");
    assert_eq!(report.count("child"), 12);
}

#[test]
fn descendants_that_detach_are_waited_for_on_request() {
    let dir = TestDir::with(&["shares.c"]);
    for sampler in SAMPLERS {
        let options = format!("{sampler} --wait-for-descendants");
        let report =
            record_confined(&dir, &options, "sh -c 'setsid -f sh -c \"setsid -f shares short\"; exit 3'");
        report.assert_clean();
        report.assert_cpu("heavy", 0.3, 0.25);
    }
    let detached = "sh -c 'exec 3<&0; sh -c \"echo ready; echo > ready; read go <&3\" & read word < ready'";
    dir.run("mkfifo ready");
    let mut job = dir.start(&format!("taut record -fo r.rec -- {detached}"));
    let mut input = job.child.stdin.take().unwrap();
    assert!(job.wait().success());
    dir.report("").assert_warns("--wait-for-descendants");
    writeln!(input).unwrap();

    let mut job = dir.start(&format!("taut record -fo r.rec --wait-for-descendants -- {detached}"));
    assert_eq!(job.line(), "ready");
    job.signal_leader(libc::SIGTERM);
    job.wait();
    assert_eq!(dir.report("")["complete"], true);
}
