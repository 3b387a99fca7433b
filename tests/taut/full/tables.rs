//! The tables in SQLite and Parquet, read by other projects' tools.

use crate::harness::{TestDir, assert_near};
use serde_json::{Value, json};
use taut_recording::Definition;

#[test]
fn queries_and_the_database_agree_with_the_report() {
    let dir = TestDir::with(&["shares.c", "regions.c"]);
    let report = dir.record("", "sh -c 'shares & regions nest; wait'");
    dir.run("taut export r.rec --format sqlite -o r.db");
    for (sql, truth) in [
        (
            "select sum(duration_ns) from spans where name = 'step' and depth = 0",
            report.of("spans", "step", "total_seconds"),
        ),
        (
            "select sum(weight) from samples join frames using (stack) where frames.function = 'heavy' and metric = 'cpu'",
            report.cpu("heavy"),
        ),
        (
            "select sum(weight) from samples where function = 'burn' and metric = 'cpu'",
            report.of("functions", "burn", "self_seconds"),
        ),
        ("select sum(duration_ns) from states where state = 'running'", report.number("/cpu_seconds")),
    ] {
        let found = dir.query(sql)[0][0].as_f64().unwrap();
        assert_near(found / 1e9, truth, 1e-6);
        assert_eq!(dir.run(&format!("sqlite3 r.db \"{sql}\"")), format!("{found}\n"));
    }
    let sql = "'select name, count(*) as n from marks group by 1'";
    assert_eq!(
        dir.run(&format!("taut query {sql} --json")).parse::<Value>().unwrap(),
        json!([{"name": "steps", "n": 20}])
    );
    assert_eq!(
        Vec::from_iter(dir.run(&format!("taut query {sql}")).split_whitespace()),
        ["name", "n", "steps", "20"]
    );
}

#[test]
fn duckdb_and_dask_read_the_parquet_of_many_ranks() {
    let dir = TestDir::with(&[]);
    dir.simulate(48, 100);
    dir.run("taut export r.rec --format parquet -o r.parquet");
    let mut ranks = dir.report("")["job"]["ranks"].as_array().unwrap().clone();
    ranks.sort_by(|a, b| a["mpi_seconds"].as_f64().partial_cmp(&b["mpi_seconds"].as_f64()).unwrap());
    let lines = |engine| {
        let line = move |row: &Value| {
            format!(
                "with_{engine}: rank {} spends {:.6} s in MPI\n",
                row["rank"],
                row["mpi_seconds"].as_f64().unwrap()
            )
        };
        ranks[..5].iter().map(line)
    };
    let printed =
        dir.prepare("$ROOT/target/tools/python/bin/python $ROOT/examples/slowest_ranks.py r.parquet");
    assert_eq!(printed, String::from_iter(lines("duckdb").chain(lines("dask"))));
}

#[test]
fn csv_on_a_terminal_spells_out_control_characters() {
    let dir = TestDir::with(&["regions.c"]);
    dir.record("", "regions names");
    let shown = dir.run(r#"script -qec "taut query r.rec --csv 'select name from spans'" /dev/null"#);
    assert!(shown.contains(r"\u{1b}[31m") && !shown.contains("\x1b[31m"), "{shown:?}");
}

#[test]
fn joins_by_unique_ids_keep_their_totals_when_pids_and_tids_repeat() {
    let dir = TestDir::with(&["shares.c", "regions.c"]);
    dir.record("", "sh -c 'shares short; regions nest'");
    let part = dir.path(dir.run("echo r.rec/*").trim());
    crate::parts::amend(&part, |definition| match definition {
        Definition::Process(process) => process.pid = 7,
        Definition::Thread(thread) => thread.tid = 7,
        _ => {}
    });
    std::fs::copy(&part, dir.path("r.rec/other.taut")).unwrap();
    crate::full::hosts::move_to(&dir.path("r.rec/other.taut"), "other", 0, 0.0);
    dir.prepare("chmod a+r r.rec/*");
    let count = |source: String| dir.query(&format!("select count(*) from {source}"))[0][0].as_u64().unwrap();
    assert!(count("states join threads using (pid, tid)".into()) > count("states".into()));
    for table in ["spans", "marks", "samples", "states", "threads"] {
        let joined = count(format!("{table} join threads using (utid, upid) join processes using (upid)"));
        assert!(joined > 0 && joined == count(table.into()), "{table}");
    }
    assert_eq!(count("counters join processes using (upid)".into()), count("counters where pid = 7".into()));
    for table in &taut_formats::export::TABLES {
        let has = |name| table.columns.iter().any(|(column, _)| *column == name);
        assert_eq!([has("pid"), has("tid")], [has("upid"), has("utid")], "{}", table.name);
    }
    dir.run("taut export r.rec --format parquet -o r.parquet");
    let sql = "select count(*) from 'r.parquet/states/*/*.parquet' join 'r.parquet/threads/*/*.parquet' using (utid)";
    let found = dir.prepare(&format!(
        r#"$ROOT/target/tools/python/bin/python -c "import duckdb; print(duckdb.sql(\"{sql}\").fetchall()[0][0])""#
    ));
    assert_eq!(found.trim(), count("states".into()).to_string());
}
