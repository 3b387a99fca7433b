//! Attaching to Python.

use crate::full::python::{dir_with_python, interpreters};

#[test]
fn each_python_has_its_frames_with_no_agent() {
    let dir = dir_with_python();
    for python in interpreters(&dir) {
        let mut job = dir.start(&format!("{python} snake.py serve"));
        assert_eq!(job.line(), "ready");
        dir.run(&format!(
            "taut record -fo r.rec --disable source-lines --pid {} --duration 0.6",
            job.child.id()
        ));
        let report = dir.report("");
        assert!(
            report.cpu("serve") + report.misplaced_seconds() > 0.7 * report.number("/cpu_seconds"),
            "{python}"
        );
        assert!(
            report.cpu("long") + report.cpu("Solver.long") + report.cpu("spin") > 0.9 * report.cpu("serve"),
            "{python}"
        );
        assert!(report.of("functions", "idle", "off_cpu_seconds") > 0.4, "{python}");
    }
}

#[test]
fn a_generator_that_yields_while_it_is_read_keeps_its_callers() {
    let dir = dir_with_python();
    let mut job = dir.start("/usr/bin/python3 snake.py generate");
    assert_eq!(job.line(), "ready");
    dir.run(&format!("taut record -o r.rec --disable source-lines --pid {} --duration 0.6", job.child.id()));
    let stacks = dir.run("taut export r.rec --format folded -o out; cat out");
    let count = |wanted: &[&str]| {
        stacks
            .lines()
            .filter(|line| wanted.iter().all(|name| line.contains(name)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    let (all, whole): (f64, f64) = (count(&["squares"]), count(&["squares", "generate;"]));
    assert!(all > 0.0 && whole > 0.97 * all, "{stacks}");
}
