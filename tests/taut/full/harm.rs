//! Programs with other allocators and sanitizers, and large programs, must not be able to tell that they are recorded.

use crate::harm::assert_same_as_bare;
use crate::harness::{SAMPLERS, TestDir, text};

#[test]
fn h1_no_hang_in_the_loader_the_allocator_or_a_throw() {
    let dir = TestDir::with(&["churn.cpp"]);
    dir.plugin("plugin.so", "unused", "");
    for sampler in SAMPLERS {
        let record = format!("taut record -qfo r.rec --freq 20000 --disable source-lines {sampler} -- churn");
        for preload in ["", "libjemalloc.so.2"] {
            let output =
                dir.attempt(&format!("for run in $(seq 25); do LD_PRELOAD={preload} {record} || exit; done"));
            assert!(output.status.success() && !text(&output.stderr).contains("ld.so"), "{output:?}");
            assert!(dir.report("").count("round") >= 3);
        }
    }
}

#[test]
fn h2_no_call_is_interrupted_and_a_large_process_forks() {
    assert_same_as_bare(&TestDir::with(&["unruly.c"]), "", "unruly sleeps");
}

#[test]
fn h34_a_script_can_set_ld_preload_and_asan_options_before_any_way_of_starting_a_program() {
    let dir = TestDir::with(&["starter.c"]);
    dir.plugin("plugin.so", "preloaded", "");
    dir.build("gcc", "starter.c", "-fsanitize=address -o sanitized");
    // So many variables do not fit the agent's copy on the stack.
    let large = "export $(seq -f 'V%g=' 2000);";
    for (setting, command) in [
        ("", "./starter 14 LD_PRELOAD=./plugin.so"),
        (large, "./starter 14 LD_PRELOAD=./plugin.so"),
        ("", "./sanitized 14 ASAN_OPTIONS=detect_leaks=0"),
    ] {
        assert_same_as_bare(&dir, setting, command);
        assert_eq!(dir.report("").count("child"), 14, "{command}");
    }
}
