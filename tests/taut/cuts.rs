//! Exports of a part of a recording, and ones that fail.

use crate::harness::TestDir;

pub const CUTTABLE: [&str; 9] =
    ["perfetto", "ctf", "firefox", "rocpd", "sqlite", "parquet", "folded", "pprof", "hatchet"];

#[test]
fn each_cut_keeps_exactly_what_it_names() {
    let dir = TestDir::with(&[]);
    dir.simulate(8, 100);
    let count = |cut: &str, table: &str| {
        dir.run(&format!("taut query r.rec --csv {cut} 'select count(*) from {table}'"))
            .replace("count(*)\n", "")
    };
    assert_eq!(count("", "spans"), format!("{}\n", 8 * 100 * (crate::simulation::EVENTS_PER_STEP - 2)));
    for (cut, condition) in [
        ("--rank 1,4-6", "rank in (1, 4, 5, 6)"),
        ("--min-duration 1us", "duration_ns >= 1000"),
        ("--from 20.5ms --to 0.0305", "start_ns between 20500000 and 30500000"),
        ("--category MPI", "1"),
    ] {
        assert_eq!(count(cut, "spans"), count("", &format!("spans where {condition}")), "{cut}");
    }
    assert_eq!([count("--category mpi", "samples"), count("--category sample", "samples")], ["0\n", "800\n"]);
    assert!(dir.refusal("taut export r.rec --format ctf -o x --rank 8").contains("none of those ranks"));
    assert!(
        dir.refusal("taut export r.rec --format ctf -o x --from 1h").contains("begins after the recording")
    );
}

#[test]
fn a_failed_export_leaves_nothing_and_keeps_what_was_there() {
    let dir = TestDir::with(&[]);
    dir.simulate(4, 2000);
    dir.run("mkdir out; echo precious > out/kept; mkdir out/mine; touch out/mine/thesis");
    for format in CUTTABLE {
        let metric = if format == "hatchet" { "--metric cpu" } else { "" };
        let full = dir.refusal(&format!(
            "trap '' XFSZ; ulimit -f 1; taut export r.rec --format {format} -o out/new {metric}"
        ));
        assert!(full.contains("cannot write out/new"), "{format}: {full}");
        dir.refusal(&format!("taut export r.rec --format {format} -fo out/kept --max-size 1 {metric}"));
        dir.refusal(&format!("taut export r.rec --format {format} -fo out/mine"));
    }
    assert_eq!(dir.run("cd out; find . | sort; cat kept"), ".\n./kept\n./mine\n./mine/thesis\nprecious\n");
}
