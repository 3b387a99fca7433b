//! What `taut install` writes, read by the tools that it is for. `tests/wheel` checks the wheel.

use crate::lab::Lab;

#[test]
fn the_fortran_module_the_manual_and_the_completions_work() {
    let lab = Lab::with(&[]);
    lab.run("taut install 'my prefix'; taut install 'my prefix'");
    lab.prepare(r#"gfortran -std=f2003 -Wall -Werror 'my prefix/include/taut.f90' "$ROOT/tests/programs/annotated.f90" -o annotated"#);
    lab.run("annotated");
    let report = lab.record("", "annotated");
    assert_eq!(
        (report.count("step"), report.count("hidden"), report.of("marks", "steps", "count")),
        (3, 0, 3.0)
    );

    let manual = lab.run("groff -man -Tascii -P-cbou 'my prefix'/share/man/man1/taut{,-record}.1");
    assert!(manual.contains("taut-whatif(1)") && manual.contains("--keep-last"), "{manual}");
    let complete =
        "COMP_WORDS=(taut record --keep) COMP_CWORD=2; _taut taut --keep record; echo ${COMPREPLY[@]}";
    assert_eq!(
        lab.run(&format!(". 'my prefix/share/bash-completion/completions/taut'; {complete}")),
        "--keep-last\n"
    );
}

#[test]
fn another_programs_files_are_not_replaced() {
    let lab = Lab::with(&[]);
    lab.run("mkdir -p rocm/bin; echo real > rocm/bin/rocprof-sys-run");
    assert!(
        lab.refusal("taut install --rocprof-sys rocm").contains("rocprof-sys-run exists, and is not Taut's")
    );
    assert_eq!(lab.run("find rocm -type f | xargs cat"), "real\n");
}

#[test]
fn a_home_that_is_read_only_or_shared_does_no_harm() {
    let lab = Lab::with(&["regions.c"]);
    lab.run("mkdir -p locked shared/.cache/taut tmp; chmod 555 locked; chmod -R 777 shared");
    for home in ["locked", "shared", "absent/folder"] {
        lab.run(&format!("HOME=$PWD/locked/../{home} TMPDIR=$PWD/tmp taut record -fo r.rec -- regions nest"));
        lab.report("").assert_clean();
    }
    assert_eq!(lab.run("find shared -type f"), "");
}
