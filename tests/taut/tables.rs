//! `taut query`

use crate::harness::{TestDir, repository};
use serde_json::{Value, json};

#[test]
fn the_manual_names_every_column_and_its_examples_run() {
    let (dir, manual) = (TestDir::with(&[]), std::fs::read_to_string(repository("docs/query.md")).unwrap());
    dir.simulate(4, 10);
    for table in &taut_formats::export::TABLES {
        let row =
            manual.lines().find(|line| line.starts_with(&format!("| `{}`", table.name))).expect(table.name);
        assert!(table.columns.iter().all(|(column, _)| row.contains(&format!("`{column}`"))), "{row}");
    }
    let examples = manual.split("```sql").skip(1).map(|rest| dir.query(rest.split("```").next().unwrap()));
    assert!(examples.filter(|rows| rows[0].is_array()).count() >= 3);
}

#[test]
fn h16_a_query_only_reads_and_its_text_is_no_formula() {
    let dir = TestDir::with(&["regions.c"]);
    dir.record("", "regions names");
    let names = dir.query("select name from spans where category = 'region' order by start_ns limit 4");
    assert_eq!(
        names,
        json!([["line\nbreak\r\x1b[31m\x07"], ["<b>&\"';,\t|"], ["bad \u{fffd}\u{fffd} utf"], ["'=1+1"]])
    );
    assert!(
        dir.run("taut query 'select name from spans'").lines().all(|line| !line.contains(char::is_control))
    );
    for (sql, words) in [
        ("attach \"made.db\" as other", "may only read"),
        ("select 1; select 2", "one statement"),
        ("select * from span", "`spans`"),
        ("select duration from spans", "`duration_ns`"),
    ] {
        let refusal = dir.refusal(&format!("taut query r.rec '{sql}'"));
        assert!(refusal.contains(words) && !dir.path("made.db").exists(), "{refusal}");
    }
}

#[test]
fn json_has_a_key_for_each_column() {
    let dir = TestDir::with(&[]);
    dir.record("", "true");
    let rows = dir.run(r#"taut query r.rec --json 'select 1 as a, 2 as a, 3 as "a:1", 4 as a'"#);
    assert_eq!(rows.parse::<Value>().unwrap(), json!([{"a": 1, "a:2": 2, "a:1": 3, "a:3": 4}]));
}
