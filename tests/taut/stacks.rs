//! Unwinding, and names from every form of debug information.

use crate::lab::{Lab, SAMPLERS, assert_near};
use object::{Object, ObjectSection};

#[test]
fn h9_stacks_reach_their_root_through_hard_frames() {
    let lab = Lab::with(&[]);
    lab.plugin("plugin.so", "preloaded", "-fomit-frame-pointer -s");
    for (compiler, sampler) in [("gcc", SAMPLERS[0]), ("gcc", SAMPLERS[1]), ("clang", SAMPLERS[0])] {
        lab.build(compiler, "frames.c", "-fomit-frame-pointer -o frames");
        let report = lab.record(sampler, "frames");
        for way in ["signal", "vdso", "libc", "realigned", "stripped", "large"] {
            assert_near(report.cpu(&format!("through_{way}")), 0.1, 0.3);
        }
        // A stack deeper than the copy is whole only if it still stands when it is unwound.
        let shallow = lab.report(&format!("--to {}", report.of("spans", "shallow", "last_end_seconds")));
        assert!(shallow.share_of_whole_stacks() >= 0.99, "{compiler} {sampler}: {}", shallow["stacks"]);
        assert_near(report.cpu("main"), 0.9, 0.15);
        assert!(lab.run("taut report").contains("% reach their root"));
    }
}

#[test]
fn h9_a_real_stripped_program() {
    let lab = Lab::with(&[]);
    let report = lab.record("", "pigz -c taut >out.gz");
    lab.run("pigz -dc out.gz | cmp - taut");
    assert!(report.share_of_whole_stacks() >= 0.99, "{}", report["stacks"]);
    assert!(report.cpu("deflate") > 0.7 * report.number("/cpu_seconds"));
}

#[track_caller]
fn assert_lines_resolve(lab: &Lab, options: &str, how: &str) -> crate::lab::Report {
    let report = lab.record(options, "shares short");
    let hottest = &report["lines"][0];
    assert!(
        hottest["file"].as_str().is_some_and(|file| file.ends_with("/work.h")),
        "{how}: {hottest} {}",
        report["warnings"]
    );
    assert_eq!(hottest["function"], "burn", "{how}");
    assert_near(report.cpu("burn"), report.cpu("heavy"), 0.02);
    report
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
        let lab = Lab::with(&[]);
        lab.build(compiler, "shares.c", &format!("{flags} -o shares"));
        lab.prepare(&afterwards);
        assert_lines_resolve(&lab, "--set source-lines.debug-folders=ids", &format!("{flags} {afterwards}"))
            .assert_clean();
    }
}

#[test]
fn h10_a_damaged_unit_is_named_and_the_others_resolve() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "plugin.c", r#"-DNAME=other -gdwarf-5 "$ROOT/tests/programs/shares.c" -o shares"#);
    let mut bytes = std::fs::read(lab.path("shares")).unwrap();
    let units =
        object::File::parse(&*bytes).unwrap().section_by_name(".debug_info").unwrap().file_range().unwrap().0
            as usize;
    bytes[units + 12..units + 60].fill(0xff);
    std::fs::write(lab.path("damaged"), bytes).unwrap();
    lab.prepare("cp damaged shares");
    assert_lines_resolve(&lab, "", "damaged").assert_warns("damaged");
}

#[test]
fn h10_a_stale_debug_file_is_named_and_not_used() {
    let lab = Lab::with(&["shares.c", "crowd.c"]);
    lab.prepare("objcopy --only-keep-debug shares old.debug; objcopy --strip-debug --add-gnu-debuglink=old.debug shares");
    lab.prepare("objcopy --only-keep-debug crowd old.debug");
    let report = lab.record("--set source-lines.debug-folders=", "shares short");
    report.assert_warns("old.debug");
    assert!(report.list("lines").is_empty());
    assert_near(report.of("functions", "heavy", "self_seconds"), 0.3, 0.25);
}
