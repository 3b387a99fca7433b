//! Where `taut install` and the agent may write.

use crate::harness::TestDir;

#[test]
fn another_programs_files_are_not_replaced() {
    let dir = TestDir::with(&[]);
    dir.run("mkdir -p rocm/bin; echo real > rocm/bin/rocprof-sys-run");
    assert!(
        dir.refusal("taut install --rocprof-sys rocm").contains("rocprof-sys-run exists, and is not Taut's")
    );
    assert_eq!(dir.run("find rocm -type f | xargs cat"), "real\n");
}

#[test]
fn a_home_that_is_read_only_or_shared_does_no_harm() {
    let dir = TestDir::with(&["regions.c"]);
    dir.run("mkdir -p locked shared/.cache/taut tmp; chmod 555 locked; chmod -R 777 shared");
    for home in ["locked", "shared", "absent/folder"] {
        dir.run(&format!("HOME=$PWD/locked/../{home} TMPDIR=$PWD/tmp taut record -fo r.rec -- regions nest"));
        dir.report("").assert_clean();
    }
    assert_eq!(dir.run("find shared -type f"), "");
}
