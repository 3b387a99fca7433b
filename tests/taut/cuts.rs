//! Exports of a part of a recording, and ones that fail.

use crate::lab::{Lab, text};
use serde_json::json;

const CUTTABLE: [&str; 8] = ["perfetto", "ctf", "firefox", "sqlite", "parquet", "folded", "pprof", "hatchet"];

fn bytes(lab: &Lab, path: &str) -> u64 {
    lab.run(&format!("find {path} -type f -exec cat {{}} + | wc -c")).trim().parse().unwrap()
}

#[test]
fn each_cut_keeps_exactly_what_it_names() {
    let lab = Lab::with(&[]);
    lab.simulate(8, 100);
    let count = |cut: &str, table: &str| {
        lab.run(&format!("taut query r.rec --csv {cut} 'select count(*) from {table}'"))
            .replace("count(*)\n", "")
    };
    for (cut, condition) in [
        ("--rank 1,4-6", "rank in (1, 4, 5, 6)"),
        ("--min-duration 1us", "duration_ns >= 1000"),
        ("--from 20.5ms --to 0.0305", "start_ns between 20500000 and 30500000"),
        ("--category MPI", "1"),
    ] {
        assert_eq!(count(cut, "spans"), count("", &format!("spans where {condition}")), "{cut}");
    }
    assert_eq!([count("--category mpi", "samples"), count("--category sample", "samples")], ["0\n", "800\n"]);
    assert!(lab.refusal("taut export r.rec --format ctf -o x --rank 8").contains("none of those ranks"));
    assert!(
        lab.refusal("taut export r.rec --format ctf -o x --from 1h").contains("begins after the recording")
    );
}

#[test]
fn every_format_shrinks_by_rank_and_to_a_budget_that_says_what_went() {
    let lab = Lab::with(&[]);
    lab.simulate(8, 1000);
    for format in CUTTABLE {
        let metric = if format == "hatchet" { "--metric cpu" } else { "" };
        let export = |options: &str| {
            let output =
                lab.attempt(&format!("taut export r.rec --format {format} -fo {format} {metric} {options}"));
            assert!(output.status.success(), "{format} {options}: {}", text(&output.stderr));
            (bytes(&lab, format), text(&output.stderr))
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
    lab.run("taut export r.rec --format sqlite -fo small.db --max-size 1M");
    let longest = "select max(duration_ns) from states";
    assert_eq!(
        json!([[lab.run(&format!("sqlite3 small.db '{longest}'")).trim().parse::<u64>().unwrap()]]),
        lab.query(longest)
    );
}

#[test]
fn a_failed_export_leaves_nothing_and_keeps_what_was_there() {
    let lab = Lab::with(&[]);
    lab.simulate(4, 2000);
    lab.run("mkdir out; echo precious > out/kept; mkdir out/mine; touch out/mine/thesis");
    for format in CUTTABLE {
        let metric = if format == "hatchet" { "--metric cpu" } else { "" };
        let full = lab.refusal(&format!(
            "trap '' XFSZ; ulimit -f 1; taut export r.rec --format {format} -o out/new {metric}"
        ));
        assert!(full.contains("cannot write out/new"), "{format}: {full}");
        lab.refusal(&format!("taut export r.rec --format {format} -fo out/kept --max-size 1 {metric}"));
        lab.refusal(&format!("taut export r.rec --format {format} -fo out/mine"));
    }
    assert_eq!(lab.run("cd out; find . | sort; cat kept"), ".\n./kept\n./mine\n./mine/thesis\nprecious\n");
}
