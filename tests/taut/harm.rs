//! The program must not be able to tell that it is recorded.

use crate::lab::{Lab, SAMPLERS, assert_near, text};
use object::{Object, ObjectSymbol};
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
fn assert_same_as_bare(lab: &Lab, setting: &str, command: &str) {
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
    ["record", "causal"].into_iter().for_each(assert_agent_is_plain);
}

fn assert_agent_is_plain(subcommand: &str) {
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
