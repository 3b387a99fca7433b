//! The program must not be able to tell that it is recorded.

use crate::lab::{Lab, SAMPLERS, assert_near, eventually, repository, text};
use object::{Object, ObjectSymbol};
use std::collections::HashSet;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

#[test]
fn h1_no_hang_in_the_loader_the_allocator_or_a_throw() {
    let lab = Lab::with(&["churn.cpp"]);
    lab.plugin("plugin.so", "unused", "");
    for sampler in SAMPLERS {
        let record = format!("taut record -qfo r.rec --freq 20000 --disable source-lines {sampler} -- churn");
        for preload in ["", "libjemalloc.so.2"] {
            let output =
                lab.attempt(&format!("for run in $(seq 25); do LD_PRELOAD={preload} {record} || exit; done"));
            assert!(output.status.success() && !text(&output.stderr).contains("ld.so"), "{output:?}");
            assert!(lab.report("").count("round") >= 3);
        }
    }
}

#[track_caller]
pub fn assert_same_as_bare(lab: &Lab, setting: &str, command: &str) {
    let bare = lab.attempt(&format!("{setting} {command}"));
    assert_eq!(bare.status.code(), Some(3), "{bare:?}");
    for sampler in SAMPLERS {
        let recorded =
            lab.attempt(&format!("{setting} taut record -fo r.rec --freq 10000 {sampler} -- {command}"));
        assert_eq!(
            (recorded.status, text(&recorded.stdout)),
            (bare.status, text(&bare.stdout)),
            "{}",
            text(&recorded.stderr)
        );
    }
}

#[test]
fn h2_no_call_is_interrupted_and_a_large_process_forks() {
    assert_same_as_bare(&Lab::with(&["unruly.c"]), "", "unruly sleeps");
}

#[test]
fn h3_signals_timers_descriptors_and_threads_stay_the_programs_own() {
    let lab = Lab::with(&["unruly.c"]);
    lab.plugin("plugin.so", "preloaded", "");
    assert_same_as_bare(&lab, "", "unruly signals");
    assert_same_as_bare(&lab, "", "unruly small-stack");
    assert_same_as_bare(&lab, "trap '' PIPE CHLD HUP;", "unruly signals");
    assert_same_as_bare(&lab, "LD_PRELOAD=./plugin.so", "unruly preload");
    assert_same_as_bare(&lab, "ulimit -Sn 200; exec 7</dev/null;", "unruly descriptors");
    assert_eq!(lab.report("").count("after closing"), 1);
    assert_same_as_bare(&lab, "", "unruly threads");
    assert_eq!(lab.report("").of("spans", "cancelled", "unfinished"), 10.0);
}

#[test]
fn a_program_that_overwrites_the_shared_memory_is_named_and_both_run_on() {
    let lab = Lab::with(&["unruly.c"]);
    assert_same_as_bare(&lab, "", "unruly scribble");
    lab.report("").assert_warns("overwrote Taut's shared memory");
}

#[test]
fn input_output_and_the_ending_pass_through() {
    let lab = Lab::with(&[]);
    let output = lab.attempt("printf 'a\\0b' | taut record -- sh -c 'cat; echo said >&2; exit 42'");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(42), &b"a\0b"[..]));
    assert!(text(&output.stderr).starts_with("said\ntaut: wall"), "{output:?}");
    let mut killed = lab.start("taut record -- sh -c 'kill -TERM $$'");
    assert_eq!(killed.child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn each_signal_reaches_the_program_once() {
    let lab = Lab::with(&["unruly.c"]);
    let mut job = lab.start("taut record -o r.rec -- unruly echo");
    assert_eq!(job.line(), "ready");
    job.signal_group(libc::SIGINT);
    assert_eq!(job.line(), "INT");
    job.signal_group(libc::SIGXCPU);
    assert_eq!(job.line(), "XCPU");
    job.signal_leader(libc::SIGUSR1);
    assert_eq!(job.line(), "USR1");
    job.signal_leader(libc::SIGTERM);
    assert_eq!((job.line().as_str(), job.child.wait().unwrap().code()), ("", Some(3)));
    lab.report("").assert_clean();
}

#[test]
fn the_agent_cannot_panic_and_needs_only_libc() {
    let builds = HashSet::from(["record", "causal", "record --enable locks"].map(assert_agent_is_plain));
    let embedded = std::fs::read_to_string(repository("crates/collector/build.rs")).unwrap();
    assert_eq!(builds.len(), embedded.matches("AGENT_LIBRARY\"").count(), "a build is not checked");
}

/// Returns the agent's bytes.
fn assert_agent_is_plain(subcommand: &str) -> Vec<u8> {
    let lab = Lab::with(&[]);
    let path = lab.run(&format!("taut {subcommand} -q -- printenv LD_PRELOAD"));
    let bytes = std::fs::read(path.trim()).unwrap();
    let agent = object::File::parse(&*bytes).unwrap();
    let imports: Vec<_> = agent
        .dynamic_symbols()
        .filter(|symbol| symbol.is_undefined())
        .map(|symbol| symbol.name().unwrap())
        .collect();
    assert!(imports.contains(&"dlsym"));
    assert!(!imports.iter().any(|name| ["abort", "malloc", "__tls_get_addr"].contains(name)), "{imports:?}");
    let headers = lab.prepare(&format!("objdump -p {}", path.trim()));
    let needed: Vec<_> =
        headers.lines().filter_map(|line| Some(line.trim().strip_prefix("NEEDED")?.trim())).collect();
    assert!(
        needed.contains(&"libc.so.6")
            && needed.iter().all(|name| ["libc.so.6", "libdl.so.2", "libpthread.so.0"].contains(name))
    );
    assert!(!headers.contains("GLIBC_"), "a program with an older glibc would not start");
    bytes
}

#[test]
fn a_pipe_closes_when_the_program_closes_it() {
    let lab = Lab::with(&[]);
    // The program goes on only after the reader has seen the end of its descriptor 3.
    lab.run("mkfifo seen; taut record -- bash -c 'exec 3>&-; read < seen' 3>&1 >/dev/null | { cat; echo > seen; }");
}

#[test]
fn a_plug_in_whose_constructor_waits_for_an_annotated_thread_loads_and_is_sampled() {
    let lab = Lab::with(&["crowd.c"]);
    lab.plugin("eager.so", "eager", "-DEAGER");
    lab.run("crowd plugins eager");
    for sampler in SAMPLERS {
        // Its constructor runs before the agent's.
        let report = lab.record(sampler, "sh -c 'LD_PRELOAD=$LD_PRELOAD:./eager.so crowd'");
        assert_eq!(report.count("early"), 1);
        assert_near(report.cpu("early"), 0.2, 0.25);
    }
}

#[test]
fn h34_a_script_can_set_ld_preload_and_asan_options_before_any_way_of_starting_a_program() {
    let lab = Lab::with(&["starter.c"]);
    lab.plugin("plugin.so", "preloaded", "");
    lab.build("gcc", "starter.c", "-fsanitize=address -o sanitized");
    // So many variables do not fit the agent's copy on the stack.
    let large = "export $(seq -f 'V%g=' 2000);";
    for (setting, command) in [
        ("", "./starter 14 LD_PRELOAD=./plugin.so"),
        (large, "./starter 14 LD_PRELOAD=./plugin.so"),
        ("", "./sanitized 14 ASAN_OPTIONS=detect_leaks=0"),
    ] {
        assert_same_as_bare(&lab, setting, command);
        assert_eq!(lab.report("").count("child"), 14, "{command}");
    }
}

#[test]
fn h34_a_cleared_environment_stays_empty_and_the_gap_is_named() {
    let lab = Lab::with(&["shares.c"]);
    assert_eq!(lab.run("taut record -q -- env -i /usr/bin/env"), "");
    lab.record("", "env -i ./shares short").assert_warns("a cleared environment");
}

#[test]
fn a_closed_standard_stream_stays_closed() {
    let lab = Lab::with(&[]);
    for stream in 0..3 {
        let check = format!("sh -c 'test ! -e /proc/$$/fd/{stream}' {stream}>&-");
        lab.run(&format!("{check} && taut record -fo r.rec -- {check}"));
        assert_eq!(lab.report("")["complete"], true);
    }
}

#[test]
fn taut_stops_with_a_program_that_stops_itself_and_goes_on_with_it() {
    let lab = Lab::with(&[]);
    let program =
        "sh -c 'echo $$; for signal in TSTP STOP TSTP; do kill -$signal $$; echo on; read go; done; exit 3'";
    let mut job = lab.start(&format!("taut record -o r.rec -- {program}"));
    let (taut, program) = (job.child.id() as i32, job.line().parse().unwrap());
    // The job, the program alone, and Taut alone.
    for (stop, continued) in [(libc::SIGTSTP, -taut), (libc::SIGSTOP, program), (libc::SIGTSTP, taut)] {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result, and `kill` touches no memory.
        unsafe {
            eventually(|| {
                (libc::waitpid(taut, &mut status, libc::WUNTRACED | libc::WNOHANG) > 0).then_some(())
            });
            libc::kill(continued, libc::SIGCONT);
            eventually(|| (libc::waitpid(taut, &mut 0, libc::WCONTINUED | libc::WNOHANG) > 0).then_some(()));
        }
        assert_eq!(
            (libc::WIFSTOPPED(status), libc::WSTOPSIG(status), job.line().as_str()),
            (true, stop, "on")
        );
        writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
    }
    assert_eq!(job.child.wait().unwrap().code(), Some(3));
    lab.report("").assert_warns("the job was stopped");
}
