//! `taut query`, and the same tables in SQLite and Parquet.

use crate::lab::{Lab, assert_near, repository};
use serde_json::{Value, json};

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
    for table in &taut_formats::TABLES {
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
