//! Debug information that is damaged or stale.

use crate::harness::{TestDir, assert_near};
use object::{Object, ObjectSection};

#[track_caller]
pub fn assert_lines_resolve(dir: &TestDir, options: &str, how: &str) -> crate::harness::Report {
    let report = dir.record(options, "shares short");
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
fn h10_a_damaged_unit_is_named_and_the_others_resolve() {
    let dir = TestDir::with(&[]);
    dir.build("cc", "plugin.c", r#"-DNAME=other -gdwarf-5 "$ROOT/tests/programs/shares.c" -o shares"#);
    let mut bytes = std::fs::read(dir.path("shares")).unwrap();
    let units =
        object::File::parse(&*bytes).unwrap().section_by_name(".debug_info").unwrap().file_range().unwrap().0
            as usize;
    bytes[units + 12..units + 60].fill(0xff);
    std::fs::write(dir.path("damaged"), bytes).unwrap();
    dir.prepare("cp damaged shares");
    assert_lines_resolve(&dir, "", "damaged").assert_warns("damaged");
}

#[test]
fn h10_a_stale_debug_file_is_named_and_not_used() {
    let dir = TestDir::with(&["shares.c", "crowd.c"]);
    dir.prepare("objcopy --only-keep-debug shares old.debug; objcopy --strip-debug --add-gnu-debuglink=old.debug shares");
    dir.prepare("objcopy --only-keep-debug crowd old.debug");
    let report = dir.record("--set source-lines.debug-folders=", "shares short");
    report.assert_warns("old.debug");
    assert!(report.list("lines").is_empty());
    report.assert_sampled(report.of("functions", "heavy", "self_seconds"), 0.3, 0.25);
}
