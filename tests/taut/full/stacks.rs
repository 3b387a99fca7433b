//! Unwinding, and names from every form of debug information.

use crate::harness::{SAMPLERS, TestDir};
use crate::stacks::assert_lines_resolve;
use std::io::Write;

#[test]
fn h9_stacks_reach_their_root_through_hard_frames() {
    let dir = TestDir::with(&[]);
    dir.plugin("plugin.so", "preloaded", "-fomit-frame-pointer -s");
    for (compiler, sampler) in [("gcc", SAMPLERS[0]), ("gcc", SAMPLERS[1]), ("clang", SAMPLERS[0])] {
        dir.build(compiler, "frames.c", "-fomit-frame-pointer -o frames");
        dir.run("rm -rf r.rec");
        let mut job = dir.start(&format!("taut record -o r.rec {sampler} -- frames"));
        // A stack that is deeper than the kernel's copy is whole only if it still stands when the collector unwinds it.
        for waits in [1.0, 2.0] {
            dir.report_when(|report| report.of("marks", "waiting", "count") == waits);
            writeln!(job.child.stdin.as_ref().unwrap()).unwrap();
        }
        assert!(job.child.wait().unwrap().success());
        let report = dir.report("");
        for way in ["signal", "vdso", "libc", "realigned", "stripped", "large"] {
            report.assert_cpu(&format!("through_{way}"), 0.1, 0.3);
        }
        let shallow = dir.report(&format!("--to {}", report.of("spans", "shallow", "last_end_seconds")));
        assert!(shallow.share_of_whole_stacks() >= 0.99, "{compiler} {sampler}: {}", shallow["stacks"]);
        report.assert_cpu("main", 0.9, 0.15);
        assert!(dir.run("taut report").contains("% reach their root"));
    }
}

#[test]
fn h9_a_real_stripped_program() {
    let dir = TestDir::with(&[]);
    let report = dir.record("", "pigz -c taut >out.gz");
    dir.run("pigz -dc out.gz | cmp - taut");
    assert!(report.share_of_whole_stacks() >= 0.99, "{}", report["stacks"]);
    assert!(report.cpu("deflate") + report.misplaced_seconds() > 0.7 * report.number("/cpu_seconds"));
}

#[test]
fn h10_lines_and_inlines_from_each_form_of_dwarf() {
    const SEPARATE: &str = "objcopy --only-keep-debug shares shares.debug; strip shares;";
    let forms = [
        ("gcc", "-gdwarf-4", String::new()),
        ("gcc", "-gdwarf-5 -no-pie", String::new()),
        ("clang", "-gdwarf-5", String::new()),
        ("gcc", "-g -gz=zlib", String::new()),
        ("gcc", "-g", "objcopy --compress-debug-sections=zstd shares".into()),
        ("gcc", "-gdwarf-5 -gsplit-dwarf", String::new()),
        ("gcc", "-gdwarf-4 -gsplit-dwarf", "dwp -e shares; rm *.dwo".into()),
        (
            "gcc",
            "-g -Wl,--build-id=none",
            format!("{SEPARATE} objcopy --add-gnu-debuglink=shares.debug shares"),
        ),
        (
            "gcc",
            "-g -Wl,--build-id=0xabcdef12",
            format!("{SEPARATE} mkdir -p ids/.build-id/ab; mv shares.debug ids/.build-id/ab/cdef12.debug"),
        ),
    ];
    for (compiler, flags, afterwards) in forms {
        let dir = TestDir::with(&[]);
        dir.build(compiler, "shares.c", &format!("{flags} -o shares"));
        dir.prepare(&afterwards);
        assert_lines_resolve(&dir, "--set source-lines.debug-folders=ids", &format!("{flags} {afterwards}"))
            .assert_clean();
    }
}
