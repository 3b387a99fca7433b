//! Messages whose partners are hard to tell, and ranks whose times are hard to sum.

use super::{MPIS, Mpi, STANDARD_ABI, links, matrix};
use crate::harness::{NO_DROPS, Report, TestDir, assert_near};
use serde_json::json;

const PAIRS: &str =
    "messages s join messages r using (link) where s.direction = 'send' and r.direction = 'receive'";

fn record(mpi: &Mpi, scene: &str) -> (TestDir, Report) {
    let dir = TestDir::with(&[]);
    mpi.build(&dir, "partners.cpp", "-lstdc++ -o partners");
    dir.run(&format!("{} -n 2 taut record -o r.rec {NO_DROPS} -- partners {scene}", mpi.launch));
    let report = dir.report("");
    report.assert_clean();
    (dir, report)
}

#[test]
fn wildcard_receives_keep_their_partners_whichever_ends_first() {
    for mpi in &MPIS {
        let (dir, report) = record(mpi, "wildcards");
        assert_eq!(links(&report), [800.0, 0.0]);
        assert_eq!(dir.query(&format!("select count(*) from {PAIRS} and s.bytes = r.bytes")), json!([[800]]));
    }
}

#[test]
fn a_new_tag_for_every_message_is_linked() {
    let (dir, report) = record(&MPIS[0], "tags");
    assert_eq!(links(&report), [71_000.0, 0.0]);
    let right = format!("{PAIRS} and s.bytes = r.bytes and s.tag = r.tag and s.tag % 100 = s.bytes % 100");
    assert_eq!(dir.query(&format!("select count(*), max(s.tag) from {right}")), json!([[71_000, 69_999]]));
}

#[test]
fn a_call_that_fails_or_never_returns_spoils_no_other() {
    for mpi in MPIS.iter().chain([&STANDARD_ABI]) {
        let (dir, report) = record(mpi, "failures");
        assert_eq!(links(&report), [4.0, 0.0], "{}", mpi.name);
        let whole =
            format!("select s.bytes from {PAIRS} and s.bytes = r.bytes and s.bytes % 20 = 0 order by 1");
        assert_eq!(dir.query(&whole), json!([[20], [40]]), "{}", mpi.name);
        let by_end =
            "select name from spans where name in ('MPI_Ssend', 'after') order by start_ns + duration_ns";
        assert_eq!(dir.query(by_end), json!([["MPI_Ssend"], ["after"], ["MPI_Ssend"], ["after"]]));
    }
}

#[test]
fn a_communicator_between_groups_is_not_taken_for_the_last_with_its_handle() {
    let (_, report) = record(&STANDARD_ABI, "bridge");
    assert_eq!((matrix(&report), links(&report)), (vec![[0, 1, 1, 7]], [1.0, 0.0]));
}

#[test]
fn a_rank_is_outside_mpi_when_none_of_its_threads_is_in_it() {
    let (dir, report) = record(&MPIS[0], "threads");
    let own = dir.report("--process 'rank 1'");
    let [a, b] = ["MPI_Recv", "MPI_Sendrecv"].map(|call| {
        let end = own.of("spans", call, "last_end_seconds");
        (end - own.of("spans", call, "total_seconds"), end)
    });
    let together = a.1.min(b.1) - a.0.max(b.0);
    let seconds = |key| report.number(&format!("/job/ranks/1/{key}_seconds"));
    assert_near(seconds("computing"), seconds("wall") - seconds("mpi") + together.max(0.0), 1e-4);
}

#[test]
fn large_groups_that_differ_in_one_member_are_told_apart_under_the_standard_abi() {
    let dir = TestDir::with(&[]);
    let headers = r#"-I"$ROOT/target/tools/mpich5/include""#;
    dir.build("gcc", "mpi_stand_in.c", &format!("{headers} -shared -fPIC -o libmpi_abi.so"));
    dir.build(
        "gcc",
        "mpi_stand_in.c",
        &format!("{headers} -DUSER -o user -L. -lmpi_abi -Wl,-rpath,'$ORIGIN'"),
    );
    dir.run("for rank in 0 1 2; do WORLD_SIZE=3 MASTER_PORT=1 RANK=$rank taut record -o r.rec -- user || exit; done");
    let report = dir.report("");
    assert_eq!((matrix(&report), links(&report)), (vec![[0, 1, 2, 20], [0, 2, 2, 40]], [4.0, 0.0]));
    assert_eq!(report.of("spans", "MPI_Recv", "bytes"), 60.0);
    assert_eq!(dir.query("select count(distinct link) from messages"), json!([[4]]));
}

#[test]
fn the_spread_over_ranks_sums_the_attempts_of_each() {
    let dir = TestDir::with(&["regions.c"]);
    for (rank, attempt) in [(0, 0), (1, 0), (0, 1), (1, 1), (0, 2)] {
        let launcher = format!("WORLD_SIZE=2 MASTER_PORT=1 RANK={rank} TORCHELASTIC_RESTART_COUNT={attempt}");
        dir.run(&format!("{launcher} taut record -o r.rec -- regions nest"));
    }
    let of_rank =
        |rank| dir.report(&format!("--process 'rank {rank}'")).of("spans", "part 0", "total_seconds");
    let (report, sums) = (dir.report(""), [0, 1].map(of_rank));
    let spread = &report.list("spans").iter().find(|span| span["name"] == "part 0").unwrap()["ranks"];
    assert_eq!(report.count("part 0"), 50);
    assert_near(spread["min_seconds"].as_f64().unwrap(), sums[0].min(sums[1]), 1e-6);
    assert_near(spread["max_seconds"].as_f64().unwrap(), sums[0].max(sums[1]), 1e-6);
}
