//! Exports that must fit a size.

use crate::cuts::CUTTABLE;
use crate::harness::{TestDir, text};
use serde_json::json;

fn bytes(dir: &TestDir, path: &str) -> u64 {
    dir.run(&format!("find {path} -type f -exec cat {{}} + | wc -c")).trim().parse().unwrap()
}

#[test]
fn every_format_shrinks_by_rank_and_to_a_budget_that_says_what_went() {
    let dir = TestDir::with(&[]);
    dir.simulate(8, 1000);
    for format in CUTTABLE {
        let metric = if format == "hatchet" { "--metric cpu" } else { "" };
        let export = |options: &str| {
            let output =
                dir.attempt(&format!("taut export r.rec --format {format} -fo {format} {metric} {options}"));
            assert!(output.status.success(), "{format} {options}: {}", text(&output.stderr));
            (bytes(&dir, format), text(&output.stderr))
        };
        let (whole, _) = export("");
        let (some, note) = export("--rank 2-3");
        assert!(some < whole && note.contains("this is a cut: ranks 2-3"), "{format}: {note}");
        let (fitted, note) = export(&format!("--max-size {}", whole / 2));
        assert!(
            fitted <= whole / 2 && fitted > whole / 40 && note.contains("to fit the size"),
            "{format}: {fitted} of {whole}, {note}"
        );
    }
    dir.run("taut export r.rec --format sqlite -fo small.db --max-size 1M");
    let longest = "select max(duration_ns) from states";
    assert_eq!(
        json!([[dir.run(&format!("sqlite3 small.db '{longest}'")).trim().parse::<u64>().unwrap()]]),
        dir.query(longest)
    );
}
