//! What `taut causal` says when it has no result.

use crate::harness::{TestDir, text};

pub fn dir_with_shapes(flags: &str) -> TestDir {
    let dir = TestDir::with(&[]);
    dir.build("cc", "../../bench/programs/causal/shapes.c", &format!("-g -o shapes {flags}"));
    dir
}

#[test]
fn h28_no_result_comes_with_its_cause_and_remedy() {
    let dir = dir_with_shapes("");
    dir.build("cc", "shares.c", "-o shares");
    dir.prepare("objcopy --strip-debug shapes bare");
    for (arguments, status, words) in [
        ("-- shares short", 0, "no progress point was visited. Call taut_progress"),
        ("--lines -- bare futex 1 0", 0, "no sampled code has source lines. Build with -g"),
        ("-- shapes futex 0.05 0", 0, "the run was too short"),
        ("--function traget -- shapes futex 0.5 0", 2, "Did you mean `target`?"),
        ("--function '(' -- shapes futex 0.5 0", 2, "unclosed group"),
        ("--progress haevy -- shares", 2, "Did you mean `heavy`?"),
        ("--speedups 0 -- shapes futex 0.5 0", 2, "needs one above 0"),
        ("--end-to-end -- sh -c 'echo ran >> runs; exit 5'", 5, "no experiment was finished"),
    ] {
        let output = dir.attempt(&format!("taut causal {arguments}"));
        assert!(
            output.status.code() == Some(status) && text(&output.stderr).contains(words),
            "{arguments}: {output:?}"
        );
    }
    assert_eq!(dir.run("cat runs"), "ran\n");
    assert_eq!(
        dir.run("taut causal --end-to-end --function absent -- sh -c 'shares short; echo ran' | wc -l"),
        "2\n"
    );
}

pub const PROFILE: &str = "startup\ttime=1\n\
    experiment\tselected=a.c:7\tspeedup=0.00\tduration=1000000\tselected-samples=9\n\
    throughput-point\tname=done\tdelta=100\n\
    latency-point\tname=request\tarrivals=100\tdepartures=99\tdifference=4\n\
    experiment\tselected=a.c:7\tspeedup=0.50\tduration=1000000\tselected-samples=9\n\
    throughput-point\tname=done\tdelta=125\n\
    latency-point\tname=request\tarrivals=125\tdepartures=125\tdifference=3\n";
