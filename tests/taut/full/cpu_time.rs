//! CPU time and waits are all there, once, at their times and with the right stacks. `TestDir` checks the sums.

use crate::harness::{Report, SAMPLERS, TestDir, assert_near, is_root};

/// Both functions' shares of the CPU time are within 5 points of what the program measured, lost samples apart.
#[track_caller]
fn assert_true_shares(report: &Report, printed: &str, functions: [&str; 2]) {
    let cpu_seconds = report.number("/cpu_seconds");
    for (function, truth) in functions.into_iter().zip(printed.split_whitespace()) {
        let (found, truth) = (report.cpu(function), truth.parse::<f64>().unwrap());
        assert!(
            (found - truth).abs() <= 0.05 * cpu_seconds + report.misplaced_seconds(),
            "{function} has {found} s of {cpu_seconds} in place of {truth}: {}",
            report.columns("/functions", &["name", "self_seconds"])
        );
    }
}

#[test]
fn shares_hold_with_six_hundred_busy_threads_on_two_cores() {
    let (dir, _alone) = (TestDir::with(&["costs.c"]), TestDir::alone());
    for sampler in SAMPLERS {
        let cores = "$(taskset -pc $$ | grep -o '[0-9]*' | sed -n 2,3p | paste -sd,)";
        let printed =
            dir.run(&format!("taskset -c {cores} taut record -fo r.rec {sampler} -- costs crowd 600"));
        assert_true_shares(&dir.report(""), &printed, ["heavy", "light"]);
    }
}

#[test]
fn threads_of_half_a_millisecond_and_their_creator_have_their_shares() {
    let (dir, _alone) = (TestDir::with(&["costs.c"]), TestDir::alone());
    for sampler in SAMPLERS {
        let printed = dir.run(&format!("taut record -fo r.rec {sampler} -- costs short 10000"));
        assert_true_shares(&dir.report(""), &printed, ["heavy", "light"]);
    }
}

#[test]
fn short_python_threads_keep_their_frames() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cp "$ROOT/tests/programs/costs.py" ."#);
    for sampler in SAMPLERS {
        let printed = dir.run(&format!("taut record -fo r.rec {sampler} -- python3 costs.py threads 5000"));
        let (report, truth) = (dir.report(""), printed.split_whitespace().next().unwrap().parse().unwrap());
        report.assert_cpu("heavy", truth, 0.2);
    }
}

#[test]
fn a_long_system_call_in_python_counts_once_for_the_function_that_made_it() {
    let dir = TestDir::with(&[]);
    dir.prepare(r#"cp "$ROOT/tests/programs/costs.py" ."#);
    for sampler in SAMPLERS {
        let printed = dir.run(&format!("taut record -fo r.rec {sampler} -- python3 costs.py call"));
        assert_true_shares(&dir.report(""), &printed, ["in_one_call", "light"]);
    }
    let printed = dir.prepare("TAUT_CACHE_DIR=$(mktemp -d); export TAUT_CACHE_DIR; trap 'rm -r $TAUT_CACHE_DIR' EXIT; ./taut record -fo r.rec -- /usr/bin/python3 costs.py call; chmod -R a+rX r.rec");
    assert_true_shares(&dir.report(""), &printed, ["in_one_call", "light"]);
}

#[test]
fn a_storm_of_switches_has_the_kernels_cpu_time() {
    let dir = TestDir::with(&["costs.c"]);
    let one_core = "taskset -c $(taskset -pc $$ | grep -o '[0-9]*$')";
    for command in [format!("{one_core} ./costs storm 50000"), "./costs storm 10000".into()] {
        for sampler in SAMPLERS {
            assert!(dir.record(sampler, &command).number("/cpu_seconds") > 0.0);
        }
        // As root, samples see the kernel.
        dir.prepare(&format!("./taut record -fo root.rec --disable agent -- {command}"));
    }
}

#[test]
fn the_time_of_a_stopped_recorder_is_unsampled_and_not_the_kernels() {
    let dir = TestDir::with(&["costs.c"]);
    let mut job = dir.start("taut record -o r.rec -- costs spin 3");
    job.line();
    job.signal_leader(libc::SIGSTOP);
    job.line();
    job.line();
    job.signal_leader(libc::SIGCONT);
    assert!(job.wait().success());
    let report = dir.report("");
    assert!(report.cpu("[unsampled]") > 1.0 && report.cpu("[kernel]") < 0.3, "{}", report["functions"]);
    assert!(report.number("/lost_events") > 1000.0);
}

#[test]
fn waits_lie_in_their_own_windows_and_a_long_one_is_one() {
    let dir = TestDir::with(&["costs.c"]);
    let wall = dir.record("", "costs naps 16").number("/wall_seconds");
    let sums = "SELECT (SELECT total(weight) FROM samples WHERE metric = 'blocked' AND time_ns < EDGE AND tid <> pid), \
                (SELECT total(duration_ns) FROM states WHERE state = 'blocked' AND start_ns + duration_ns < EDGE AND tid <> pid)";
    let sums = dir.query(&sums.replace("EDGE", &(wall * 0.5e9).to_string()));
    assert_near(sums[0][0].as_f64().unwrap(), sums[0][1].as_f64().unwrap(), 0.02);

    for sampler in SAMPLERS {
        dir.record(sampler, "sleep 1.5");
        let long = "SELECT count(*) FROM states WHERE state = 'blocked' AND duration_ns > 1.4e9 \
                    UNION ALL SELECT count(*) FROM samples WHERE metric = 'blocked' AND weight > 1.4e9";
        assert_eq!(dir.query(long), serde_json::json!([[1], [1]]));
    }
}

#[test]
fn functions_add_up_in_any_window_of_a_report_and_of_a_query() {
    let dir = TestDir::with(&["costs.c"]);
    for sampler in SAMPLERS {
        let (wall, mut random) =
            (dir.record(sampler, "costs naps 4").number("/wall_seconds"), fastrand::Rng::with_seed(3));
        for length in [0.0004, 0.003, 0.02, 0.1] {
            let from = wall * random.f64() * 0.9;
            let window = format!("--from {from:.6} --to {:.6}", from + length);
            dir.report(&window);
            let query = "SELECT (SELECT total(weight) FROM samples WHERE metric = 'cpu'), \
                         (SELECT total(duration_ns) FROM states WHERE state = 'running')";
            let csv = dir.run(&format!(r#"taut query r.rec {window} --csv "{query}" | tail -1"#));
            let sums = Vec::from_iter(csv.trim().split(',').map(|sum| sum.parse::<f64>().unwrap()));
            assert_near(sums[0], sums[1], 0.02);
        }
    }
}

#[test]
fn the_exits_of_many_short_processes_are_counted() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "costs.c", "-static -o costs");
    for sampler in SAMPLERS {
        // With timers nothing announces a static program, and these end before they can be found.
        let report = dir.record(sampler, "sh -c 'for i in $(seq 100); do costs none; /bin/true; done'");
        assert!(report.number("/cpu_seconds") > 0.1);
    }
}

#[test]
fn a_program_that_perf_events_are_taken_from_is_still_counted() {
    let dir = TestDir::with(&["costs.c"]);
    dir.run("cp costs secret; chmod 111 secret");
    let mut programs = vec!["secret"];
    if is_root() {
        dir.prepare("cp costs powerful; chown 65533 powerful; chmod 4755 powerful");
        programs.push("powerful");
    }
    for program in programs {
        let report = dir.record("", &format!("sh -c '{program} spin 1; true'"));
        let own = dir.report(&format!("--process '{program} spin' --thread {program}"));
        assert_near(own.number("/cpu_seconds"), 1.0, 0.03);
        report.assert_warns(
            "the kernel takes perf events from a program that is set-user-id or cannot be read",
        );
    }
}
