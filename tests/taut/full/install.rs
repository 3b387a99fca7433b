//! What `taut install` writes, read by the tools that it is for. `tests/wheel` checks the wheel.

use crate::harness::TestDir;

#[test]
fn the_fortran_module_the_manual_and_the_completions_work() {
    let dir = TestDir::with(&[]);
    dir.run("taut install 'my prefix'; taut install 'my prefix'");
    dir.prepare(r#"gfortran -std=f2003 -Wall -Werror 'my prefix/include/taut.f90' "$ROOT/tests/programs/annotated.f90" -o annotated"#);
    dir.run("annotated");
    let report = dir.record("", "annotated");
    assert_eq!(
        (report.count("step"), report.count("hidden"), report.of("marks", "steps", "count")),
        (3, 0, 3.0)
    );

    let manual = dir.run("groff -man -Tascii -P-cbou 'my prefix'/share/man/man1/taut{,-record}.1");
    assert!(manual.contains("taut-whatif(1)") && manual.contains("--keep-last"), "{manual}");
    let complete =
        "COMP_WORDS=(taut record --keep) COMP_CWORD=2; _taut taut --keep record; echo ${COMPREPLY[@]}";
    assert_eq!(
        dir.run(&format!(". 'my prefix/share/bash-completion/completions/taut'; {complete}")),
        "--keep-last\n"
    );
}
