//! `taut query`, and the same tables in SQLite and Parquet.

use crate::lab::{Lab, assert_near, repository};
use serde_json::{Value, json};
use taut_recording::Definition;

#[test]
fn queries_and_the_database_agree_with_the_report() {
    let lab = Lab::with(&["shares.c", "regions.c"]);
    let report = lab.record("", "sh -c 'shares & regions nest; wait'");
    lab.run("taut export r.rec --format sqlite -o r.db");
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
        let found = lab.query(sql)[0][0].as_f64().unwrap();
        assert_near(found / 1e9, truth, 1e-6);
        assert_eq!(lab.run(&format!("sqlite3 r.db \"{sql}\"")), format!("{found}\n"));
    }
    let sql = "'select name, count(*) as n from marks group by 1'";
    assert_eq!(
        lab.run(&format!("taut query {sql} --json")).parse::<Value>().unwrap(),
        json!([{"name": "steps", "n": 20}])
    );
    assert_eq!(
        Vec::from_iter(lab.run(&format!("taut query {sql}")).split_whitespace()),
        ["name", "n", "steps", "20"]
    );
}

#[test]
fn the_manual_names_every_column_and_its_examples_run() {
    let (lab, manual) = (Lab::with(&[]), std::fs::read_to_string(repository("docs/query.md")).unwrap());
    lab.simulate(4, 10);
    for table in &taut_formats::export::TABLES {
        let row =
            manual.lines().find(|line| line.starts_with(&format!("| `{}`", table.name))).expect(table.name);
        assert!(table.columns.iter().all(|(column, _)| row.contains(&format!("`{column}`"))), "{row}");
    }
    let examples = manual.split("```sql").skip(1).map(|rest| lab.query(rest.split("```").next().unwrap()));
    assert!(examples.filter(|rows| rows[0].is_array()).count() >= 3);
}

#[test]
fn h16_a_query_only_reads_and_its_text_is_no_formula() {
    let lab = Lab::with(&["regions.c"]);
    lab.record("", "regions names");
    let names = lab.query("select name from spans where category = 'region' order by start_ns limit 4");
    assert_eq!(
        names,
        json!([["line\nbreak\r\x1b[31m\x07"], ["<b>&\"';,\t|"], ["bad \u{fffd}\u{fffd} utf"], ["'=1+1"]])
    );
    assert!(
        lab.run("taut query 'select name from spans'").lines().all(|line| !line.contains(char::is_control))
    );
    for (sql, words) in [
        ("attach \"made.db\" as other", "may only read"),
        ("select 1; select 2", "one statement"),
        ("select * from span", "`spans`"),
        ("select duration from spans", "`duration_ns`"),
    ] {
        let refusal = lab.refusal(&format!("taut query r.rec '{sql}'"));
        assert!(refusal.contains(words) && !lab.path("made.db").exists(), "{refusal}");
    }
}

#[test]
fn duckdb_and_dask_read_the_parquet_of_many_ranks() {
    let lab = Lab::with(&[]);
    lab.simulate(48, 100);
    lab.run("taut export r.rec --format parquet -o r.parquet");
    let mut ranks = lab.report("")["job"]["ranks"].as_array().unwrap().clone();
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
        lab.prepare("$ROOT/target/tools/python/bin/python $ROOT/examples/slowest_ranks.py r.parquet");
    assert_eq!(printed, String::from_iter(lines("duckdb").chain(lines("dask"))));
}

#[test]
fn json_has_a_key_for_each_column() {
    let lab = Lab::with(&[]);
    lab.record("", "true");
    let rows = lab.run(r#"taut query r.rec --json 'select 1 as a, 2 as a, 3 as "a:1", 4 as a'"#);
    assert_eq!(rows.parse::<Value>().unwrap(), json!([{"a": 1, "a:2": 2, "a:1": 3, "a:3": 4}]));
}

#[test]
fn csv_on_a_terminal_spells_out_control_characters() {
    let lab = Lab::with(&["regions.c"]);
    lab.record("", "regions names");
    let shown = lab.run(r#"script -qec "taut query r.rec --csv 'select name from spans'" /dev/null"#);
    assert!(shown.contains(r"\u{1b}[31m") && !shown.contains("\x1b[31m"), "{shown:?}");
}

#[test]
fn joins_by_unique_ids_keep_their_totals_when_pids_and_tids_repeat() {
    let lab = Lab::with(&["shares.c", "regions.c"]);
    lab.record("", "sh -c 'shares short; regions nest'");
    let part = lab.path(lab.run("echo r.rec/*").trim());
    crate::parts::amend(&part, |definition| match definition {
        Definition::Process(process) => process.pid = 7,
        Definition::Thread(thread) => thread.tid = 7,
        _ => {}
    });
    std::fs::copy(&part, lab.path("r.rec/other.taut")).unwrap();
    crate::parts::move_to(&lab.path("r.rec/other.taut"), "other", 0, 0.0);
    lab.prepare("chmod a+r r.rec/*");
    let count = |source: String| lab.query(&format!("select count(*) from {source}"))[0][0].as_u64().unwrap();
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
    lab.run("taut export r.rec --format parquet -o r.parquet");
    let sql = "select count(*) from 'r.parquet/states/*/*.parquet' join 'r.parquet/threads/*/*.parquet' using (utid)";
    let found = lab.prepare(&format!(
        r#"$ROOT/target/tools/python/bin/python -c "import duckdb; print(duckdb.sql(\"{sql}\").fetchall()[0][0])""#
    ));
    assert_eq!(found.trim(), count("states".into()).to_string());
}
