//! The program must not be able to tell that it is recorded.

use crate::harness::{SAMPLERS, TestDir, eventually, repository, text};
use object::{Object, ObjectSymbol};
use std::collections::HashSet;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;

#[track_caller]
pub fn assert_same_as_bare(dir: &TestDir, setting: &str, command: &str) {
    let bare = dir.attempt(&format!("{setting} {command}"));
    assert_eq!(bare.status.code(), Some(3), "{bare:?}");
    for sampler in SAMPLERS {
        let recorded =
            dir.attempt(&format!("{setting} taut record -fo r.rec --freq 10000 {sampler} -- {command}"));
        assert_eq!(
            (recorded.status, text(&recorded.stdout)),
            (bare.status, text(&bare.stdout)),
            "{}",
            text(&recorded.stderr)
        );
    }
}

#[test]
fn h3_signals_timers_descriptors_and_threads_stay_the_programs_own() {
    let dir = TestDir::with(&["unruly.c"]);
    dir.plugin("plugin.so", "preloaded", "");
    assert_same_as_bare(&dir, "", "unruly signals");
    assert_same_as_bare(&dir, "", "unruly small-stack");
    assert_same_as_bare(&dir, "trap '' PIPE CHLD HUP;", "unruly signals");
    assert_same_as_bare(&dir, "LD_PRELOAD=./plugin.so", "unruly preload");
    assert_same_as_bare(&dir, "ulimit -Sn 200; exec 7</dev/null;", "unruly descriptors");
    assert_eq!(dir.report("").count("after closing"), 1);
    assert_same_as_bare(&dir, "", "unruly threads");
    assert_eq!(dir.report("").of("spans", "cancelled", "unfinished"), 10.0);
}

#[test]
fn a_program_that_overwrites_the_shared_memory_is_named_and_both_run_on() {
    let dir = TestDir::with(&["unruly.c"]);
    dir.expect_forged_events();
    assert_same_as_bare(&dir, "", "unruly scribble");
    dir.report("").assert_warns("overwrote Taut's shared memory");
}

#[test]
fn input_output_and_the_ending_pass_through() {
    let dir = TestDir::with(&[]);
    let output = dir.attempt("printf 'a\\0b' | taut record -- sh -c 'cat; echo said >&2; exit 42'");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(42), &b"a\0b"[..]));
    assert!(text(&output.stderr).starts_with("said\ntaut: wall"), "{output:?}");
    let mut killed = dir.start("taut record -- sh -c 'kill -TERM $$'");
    assert_eq!(killed.wait().signal(), Some(libc::SIGTERM));
}

#[test]
fn each_signal_reaches_the_program_once() {
    let dir = TestDir::with(&["unruly.c"]);
    let mut job = dir.start("taut record -o r.rec -- unruly echo");
    assert_eq!(job.line(), "ready");
    job.signal_group(libc::SIGINT);
    assert_eq!(job.line(), "INT");
    job.signal_group(libc::SIGXCPU);
    assert_eq!(job.line(), "XCPU");
    job.signal_leader(libc::SIGUSR1);
    assert_eq!(job.line(), "USR1");
    job.signal_leader(libc::SIGTERM);
    assert_eq!((job.line().as_str(), job.wait().code()), ("", Some(3)));
    dir.report("").assert_clean();
}

#[test]
fn the_agent_cannot_panic_and_needs_only_libc() {
    let builds = HashSet::from(
        ["record", "causal", "record --enable locks", "record --memory"].map(assert_agent_is_plain),
    );
    let embedded = std::fs::read_to_string(repository("crates/collector/build.rs")).unwrap();
    assert_eq!(builds.len(), embedded.matches("AGENT_LIBRARY\"").count(), "a build is not checked");
}

/// Returns the agent's bytes.
fn assert_agent_is_plain(subcommand: &str) -> Vec<u8> {
    let dir = TestDir::with(&[]);
    let path = dir.run(&format!("taut {subcommand} -q -- printenv LD_PRELOAD"));
    let bytes = std::fs::read(path.trim()).unwrap();
    let agent = object::File::parse(&*bytes).unwrap();
    let imports: Vec<_> = agent
        .dynamic_symbols()
        .filter(|symbol| symbol.is_undefined())
        .map(|symbol| symbol.name().unwrap())
        .collect();
    assert!(imports.contains(&"dlsym"));
    assert!(!imports.iter().any(|name| ["abort", "malloc", "__tls_get_addr"].contains(name)), "{imports:?}");
    let headers = dir.prepare(&format!("objdump -p {}", path.trim()));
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
    let dir = TestDir::with(&[]);
    // The program goes on only after the reader has seen the end of its descriptor 3.
    dir.run("mkfifo seen; taut record -- bash -c 'exec 3>&-; read < seen' 3>&1 >/dev/null | { cat; echo > seen; }");
}

#[test]
fn a_plug_in_whose_constructor_waits_for_an_annotated_thread_loads_and_is_sampled() {
    let dir = TestDir::with(&["crowd.c"]);
    dir.plugin("eager.so", "eager", "-DEAGER");
    dir.run("crowd plugins eager");
    for sampler in SAMPLERS {
        // The plug-in's constructor runs before the agent's.
        let report = dir.record(sampler, "sh -c 'LD_PRELOAD=$LD_PRELOAD:./eager.so crowd'");
        assert_eq!(report.count("early"), 1);
        report.assert_cpu("early", 0.2, 0.25);
    }
}

#[test]
fn h34_a_cleared_environment_stays_empty_and_the_gap_is_named() {
    let dir = TestDir::with(&["shares.c"]);
    assert_eq!(dir.run("taut record -q -- env -i /usr/bin/env"), "");
    dir.record("", "env -i ./shares short").assert_warns("a cleared environment");
}

#[test]
fn a_closed_standard_stream_stays_closed() {
    let dir = TestDir::with(&[]);
    for stream in 0..3 {
        let check = format!("sh -c 'test ! -e /proc/$$/fd/{stream}' {stream}>&-");
        dir.run(&format!("{check} && taut record -fo r.rec -- {check}"));
        assert_eq!(dir.report("")["complete"], true);
    }
}

#[test]
fn taut_stops_with_a_program_that_stops_itself_and_goes_on_with_it() {
    let dir = TestDir::with(&[]);
    let program =
        "sh -c 'echo $$; for signal in TSTP STOP TSTP; do kill -$signal $$; echo on; read go; done; exit 3'";
    let mut job = dir.start(&format!("taut record -o r.rec -- {program}"));
    let (taut, program) = (job.child.id() as i32, job.line().parse().unwrap());
    // SIGCONT goes to the whole job, then to the program alone, and then to Taut alone.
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
    assert_eq!(job.wait().code(), Some(3));
    dir.report("").assert_warns("the job was stopped");
}
