//! Jobs of four ranks under real MPIs, over loopback.

mod partners;

use crate::full::hosts::move_to;
use crate::full::whatif::{assert_saves, record_least_delayed};
use crate::harness::{Report, TestDir, assert_near, eventually, repository, text};
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;

struct Mpi {
    /// The suffix of Debian's commands, or the name of a library of MPICH 5.
    name: &'static str,
    launch: &'static str,
}

const MPIS: [Mpi; 2] = [
    Mpi {
        name: "openmpi",
        launch: "mpirun.openmpi --oversubscribe --mca btl self,vader --mca pml ob1 --mca osc sm --mca oob_tcp_if_include lo",
    },
    Mpi {
        name: "mpich",
        launch: "env UCX_TLS=self,sm mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo",
    },
];

const MPICH_5: &str =
    "env UCX_TLS=self,sm FI_PROVIDER=shm mpich5/bin/mpiexec -launcher fork -hosts 127.0.0.1 -iface lo";
const STANDARD_ABI: Mpi = Mpi { name: "mpi_abi", launch: MPICH_5 };
/// This library has the function that gives the standard ABI's version, and answers that it has another ABI.
const MPICH_5_ABI: Mpi = Mpi { name: "mpi", launch: MPICH_5 };

impl Mpi {
    fn build(&self, dir: &TestDir, source: &str, flags: &str) {
        if self.launch != MPICH_5 {
            return dir.build(&format!("mpicc.{}", self.name), source, flags);
        }
        // An ordinary user may have no way into the repository.
        dir.prepare(&format!("cp -rH {} .", repository("target/tools/mpich5").display()));
        let abi = if self.name == STANDARD_ABI.name { "-DMPI_ABI" } else { "" };
        let library = format!("-Lmpich5/lib -l{} -Wl,-rpath,$PWD/mpich5/lib", self.name);
        dir.build("gcc", source, &format!("{abi} -Impich5/include {flags} {library}"));
    }

    fn dir(&self) -> TestDir {
        let dir = TestDir::with(&[]);
        self.build(&dir, "exchange.c", "-g -o exchange");
        dir
    }

    /// With a collector for each rank.
    fn record(&self, dir: &TestDir, command: &str) -> Report {
        dir.run(&format!("{} -n 4 taut record -fo r.rec -- {command}", self.launch));
        dir.report("")
    }
}

fn part(dir: &TestDir, rank: u32) -> PathBuf {
    let mut parts = fs::read_dir(dir.path("r.rec")).unwrap().map(|entry| entry.unwrap().path());
    parts.find(|path| path.to_string_lossy().contains(&format!("-rank{rank}."))).unwrap()
}

/// Sender, receiver, messages and bytes.
fn matrix(report: &Report) -> Vec<[u64; 4]> {
    let row = |row: &Value| ["from", "to", "messages", "bytes"].map(|key| row[key].as_u64().unwrap());
    report["job"]["messages"].as_array().unwrap().iter().map(row).collect()
}

fn links(report: &Report) -> [f64; 2] {
    [report.number("/job/linked_messages"), report.number("/job/unlinked_transfers")]
}

#[track_caller]
fn assert_is_the_ring(report: &Report, case: &str) {
    report.assert_clean();
    let calls = ["Irecv", "Isend", "Waitall", "Sendrecv", "Allreduce", "Finalize"];
    assert_eq!(calls.map(|call| report.count(&format!("MPI_{call}"))), [40, 40, 40, 40, 40, 4], "{case}");
    let bytes = ["MPI_Isend", "MPI_Sendrecv", "MPI_Allreduce"].map(|call| report.of("spans", call, "bytes"));
    assert_eq!((bytes, links(report)), ([4000.0, 640.0, 160.0], [80.0, 0.0]), "{case}");
    assert_eq!(matrix(report)[..2], [[0, 1, 10, 1000], [0, 3, 10, 80]], "{case}");
}

#[test]
fn a_replay_follows_the_late_rank_through_collectives_waits_and_polling() {
    let _alone = TestDir::alone();
    for mpi in &MPIS {
        let dir = TestDir::with(&[]);
        dir.build(&format!("mpicc.{}", mpi.name), "late.c", "-g -o late");
        let delay = record_least_delayed(&dir, &format!("{} -n 2 taut record -fo r.rec -- late", mpi.launch));
        assert_saves(&dir, delay, &[("long=40", 140.0), ("long=100", 210.0), ("short=100", 0.0)], mpi.name);
    }
}

#[test]
fn h22_each_call_counts_once_from_c_fortran_and_python() {
    for mpi in &MPIS {
        let dir = mpi.dir();
        for binding in ["HEADER", "MODULE", "F08"] {
            dir.build(&format!("mpifort.{}", mpi.name), "exchange.F90", &format!("-D{binding} -o {binding}"));
        }
        dir.prepare(&format!(
            "cp -r {}/* $ROOT/tests/programs/exchange.py .",
            repository("target/tools/mpi4py").display()
        ));
        let library = if mpi.name == "mpich" { "libmpich.so.12" } else { "libmpi.so.40" };
        // The wheel asks for MPICH's library under the name that others give it.
        dir.prepare(&format!("ln -s $(gcc -print-file-name={library}) libmpi.so.12"));
        let python = format!("env LD_LIBRARY_PATH=. MPI4PY_MPIABI={} python3 exchange.py", mpi.name);
        let compiler = format!("mpicc.{}", mpi.name);
        dir.build(&compiler, "mpi_layer.c", "-shared -fPIC -o layer.so");
        dir.build(&compiler, "exchange.c", "./layer.so -o layered");
        for command in ["exchange ring", "layered ring", "HEADER", "MODULE", "F08", &python] {
            let printed = dir.run(&format!("taut record -fo r.rec -- {} -n 4 {command}", mpi.launch));
            assert_eq!(printed, "6\n");
            assert_is_the_ring(&dir.report(""), &format!("{} {command}", mpi.name));
        }
    }
}

#[test]
fn mpich_5_is_recorded_under_either_of_its_abis() {
    for mpi in [STANDARD_ABI, MPICH_5_ABI] {
        assert_is_the_ring(&mpi.record(&mpi.dir(), "exchange ring"), mpi.name);
    }
}

#[test]
fn requests_wildcards_groups_windows_and_files_have_their_bytes_and_partners() {
    for mpi in MPIS.iter().chain([&STANDARD_ABI]) {
        let dir = mpi.dir();
        let report = mpi.record(&dir, "exchange requests");
        report.assert_clean();
        assert_eq!(matrix(&report), [0, 1, 2, 3].map(|rank| [rank, (rank + 1) % 4, 1016, 4064]));
        assert_eq!(links(&report), [4064.0, 0.0]);

        let report = mpi.record(&dir, "exchange groups fibre");
        report.assert_clean();
        assert_eq!(matrix(&report), [[0, 1, 1, 80], [2, 0, 1, 40], [2, 3, 1, 80], [3, 1, 1, 40]]);
        let calls = ["Gatherv", "Scatter", "Ialltoall", "Put", "File_write_at_all"];
        let bytes = calls.map(|call| report.of("spans", &format!("MPI_{call}"), "bytes"));
        assert_eq!((bytes, links(&report)), ([40.0, 48.0, 128.0, 480.0, 800.0], [4.0, 0.0]));
    }
}

#[test]
fn time_in_mpi_is_split_by_who_was_late() {
    for mpi in &MPIS {
        let dir = mpi.dir();
        let report = mpi.record(&dir, "exchange late");
        // A busy machine changes who is late and by how much, so the truth comes from when each call began.
        let starts = dir.query(
            "select name, rank, start_ns / 1e9 from spans
             where name in ('MPI_Allreduce', 'MPI_Send', 'MPI_Ssend', 'MPI_Recv')",
        );
        let start = |call: &str, rank: usize| {
            let row = starts.as_array().unwrap().iter().find(|row| row[0] == call && row[1] == rank);
            row.unwrap()[2].as_f64().unwrap()
        };
        let arrivals = [0, 1, 2, 3].map(|rank| start("MPI_Allreduce", rank));
        let last = (0..4).max_by(|&a, &b| arrivals[a].total_cmp(&arrivals[b])).unwrap();
        let for_last: f64 = arrivals.iter().map(|arrival| arrivals[last] - arrival).sum();
        let for_rank_0 = (start("MPI_Send", 0) - start("MPI_Recv", 1)).max(0.0);
        let lead_of_ssend = start("MPI_Recv", 3) - start("MPI_Ssend", 2);
        let (for_rank_3, for_rank_2) = (lead_of_ssend.max(0.0), (-lead_of_ssend).max(0.0));
        for (call, truth) in
            [("MPI_Allreduce", for_last), ("MPI_Recv", for_rank_0 + for_rank_2), ("MPI_Ssend", for_rank_3)]
        {
            let waiting = report.of("spans", call, "waiting_seconds");
            assert!((waiting - truth).abs() < 1e-4, "{call} waits {waiting} s, and not {truth}");
        }
        report.assert_elapsed(for_last, 0.9, 0.25);

        let of_ranks =
            |key: &str| [0, 1, 2, 3].map(|rank| report.number(&format!("/job/ranks/{rank}/{key}")));
        let caused = of_ranks("caused_waiting_seconds");
        let mut at_least = [for_rank_0, 0.0, for_rank_2, for_rank_3];
        at_least[last] += for_last;
        assert!((0..4).all(|rank| caused[rank] + 1e-4 > at_least[rank]), "{}", report["job"]);
        assert_near(caused.iter().sum(), of_ranks("waiting_seconds").iter().sum(), 1e-3);
        let worst = (0..4).max_by(|&a, &b| caused[a].total_cmp(&caused[b])).unwrap();
        assert_eq!(report["job"]["spreads"]["caused_waiting"]["max_rank"], worst);
        let is_named =
            dir.run("taut report --ranks").contains(&format!("of all waiting is for rank {worst}"));
        // The report names a rank only if that rank stands out, and causes a good share of the job's time.
        let [all_waiting, all_wall] =
            [caused, of_ranks("wall_seconds")].map(|seconds| seconds.iter().sum::<f64>());
        assert!(is_named || caused[worst] < (0.4 * all_waiting).max(0.03 * all_wall), "{caused:?}");
        assert_eq!(dir.report("--process 'rank 2'").number("/job/ranks/0/caused_waiting_seconds"), caused[2]);
        assert!(dir.run("taut report --ranks").contains("4.19 MB"));
    }
}

const ARROWS: &str = "select count(*), sum(i.ts >= o.ts) from flow join slice o on o.id = slice_out join slice i on i.id = slice_in";

#[test]
fn h20_hosts_with_offset_drift_and_equal_pids_are_aligned_within_the_bound_shown() {
    for mpi in &MPIS {
        let dir = mpi.dir();
        mpi.record(&dir, "exchange ring late ring");
        let true_end = |rank| {
            dir.report(&format!("--process 'rank {rank}'")).of("spans", "MPI_Sendrecv", "last_end_seconds")
        };
        let lead = |rank| true_end(rank) - true_end(0);
        let truth = [1, 2, 3].map(lead);
        for (rank, offset_ns, drift) in
            [(0, 0, 0.0), (1, 7_000_000_000, 300e-6), (2, 40_000_000, -200e-6), (3, 900_000, 0.0)]
        {
            move_to(&part(&dir, rank), &format!("node{rank}"), offset_ns, drift);
        }
        let report = dir.report("");
        report.assert_clean();
        assert_eq!((links(&report), report.list("clocks").len()), ([162.0, 0.0], 4));
        let bound = report
            .list("clocks")
            .iter()
            .map(|clock| clock["error_seconds"].as_f64().unwrap())
            .fold(0.0, f64::max);
        for (rank, truth) in (1..).zip(truth) {
            assert!(
                (lead(rank) - truth).abs() <= 2.0 * bound + 1e-3 * truth.abs()
                    && bound < 0.5 + report.delay_seconds(),
                "{}",
                report["clocks"]
            );
        }
        assert!(
            dir.run("taut report").contains("The clocks of 4 hosts are aligned by their messages, to within")
        );
        let [arrows, names] = dir
            .perfetto([ARROWS, "select substr(name, 1, 15) from process where name like 'rank%' order by 1"]);
        assert_eq!((arrows, &names[3]), (json!([[162, 162]]), &json!(["rank 3 on node3"])));
    }
}

#[test]
fn h21_ranks_that_are_not_recorded_die_or_are_damaged_are_named() {
    for mpi in &MPIS {
        let (dir, launch) = (mpi.dir(), mpi.launch);
        let printed = dir.run(&format!(
            "{launch} -n 1 exchange ring : -n 2 taut record -o r.rec -- exchange ring : -n 1 exchange ring"
        ));
        let report = dir.report("");
        report.assert_warns("lacks ranks 0, 3 of 4");
        report.assert_warns("collective calls lack a member");
        assert_eq!((printed.as_str(), links(&report), report.count("MPI_Isend")), ("6\n", [20.0, 40.0], 20));
        assert_eq!(dir.perfetto([ARROWS]), [json!([[20, 20]])]);
        assert_eq!(
            report.number("/job/ranks/0/last_arrivals") + report.number("/job/ranks/1/last_arrivals"),
            0.0
        );

        assert!(
            !dir.attempt(&format!("{launch} -n 4 taut record -fo r.rec -- exchange ring abort"))
                .status
                .success()
        );
        dir.report("").assert_warns("called MPI_Abort");

        assert!(
            !dir.attempt(&format!("{launch} -n 4 taut record -fo r.rec -- exchange ring die"))
                .status
                .success()
        );
        let report = dir.report("");
        report.assert_warns("rank 2: killed by signal 9");
        assert_eq!(report["exit_signal"], 9);

        mpi.record(&dir, "exchange ring");
        let (damaged, cut) = (part(&dir, 1), part(&dir, 3));
        fs::write(&damaged, b"\0\0").unwrap();
        fs::File::options()
            .write(true)
            .open(&cut)
            .and_then(|file| file.set_len(file.metadata()?.len() - 9))
            .unwrap();
        let report = dir.report("");
        [damaged, cut]
            .iter()
            .for_each(|path| report.assert_warns(&path.file_name().unwrap().to_string_lossy()));
        report.assert_warns("lacks rank 1 of 4");
        assert!(report.count("MPI_Isend") >= 20 && report["complete"] == false);
    }
}

#[test]
fn one_collector_reads_the_source_lines_for_all_ranks_of_its_host() {
    let dir = TestDir::with(&[]);
    dir.prepare("gcc -O2 -g -pthread -I$ROOT/include -Wl,--build-id=0xabcdef $ROOT/tests/programs/shares.c -o split; mkdir -p debug/.build-id/ab
        objcopy --only-keep-debug split debug/.build-id/ab/cdef.debug; strip -g split; mkfifo -m666 go0 go1");
    // Only rank 0 is given the debug file. Both wait, since a rank that ends on a busy machine reads for itself.
    let rank = |rank, options| {
        dir.start(&format!("env WORLD_SIZE=2 RANK={rank} taut record -o r.rec {options} -- sh -c 'split >/dev/null; read word < go{rank}'"))
    };
    let has_lines = |rank| {
        dir.attempt(&format!("taut report r.rec --lines --process 'rank {rank}' | grep work.h"))
            .status
            .success()
    };
    let mut first = rank(0, "--set source-lines.debug-folders=debug");
    eventually(|| has_lines(0).then_some(()));
    let mut second = rank(1, "");
    eventually(|| has_lines(1).then_some(()));
    dir.run("echo > go1; echo > go0");
    assert!(second.wait().success() && first.wait().success());
}

#[test]
fn ranks_share_one_folder_and_an_older_job_is_never_mixed_in() {
    for mpi in &MPIS {
        let (dir, launch) = (mpi.dir(), mpi.launch);
        let first =
            dir.attempt(&format!("{launch} -n 4 taut record -- exchange ring && mv taut-*.rec r.rec"));
        assert_eq!(text(&first.stderr).matches("recorded a job of 4 ranks").count(), 1, "{first:?}");
        let report = dir.report("");
        assert_is_the_ring(&report, mpi.name);
        assert_eq!(
            report.list("metrics").iter().filter(|metric| metric["name"] == "host memory available").count(),
            1
        );

        let refused = dir.attempt(&format!("{launch} -n 2 taut record -o r.rec -- exchange ring"));
        assert!(!refused.status.success() && text(&refused.stderr).contains("--force"), "{refused:?}");
        assert_is_the_ring(&dir.report(""), mpi.name);
        dir.run(&format!("{launch} -n 2 sh -c 'taut record -fo r.rec -- exchange ring; true'"));
        let report = dir.report("");
        report.assert_clean();
        assert_eq!((report.number("/job/size"), links(&report)), (2.0, [40.0, 0.0]));

        let twice =
            dir.record("", &format!("sh -c '{launch} -n 2 exchange ring; {launch} -n 2 exchange ring'"));
        twice.assert_clean();
        assert_eq!(links(&twice), [80.0, 0.0]);
    }
}

#[test]
fn h13_a_job_that_hangs_shows_the_call_that_each_rank_spins_in() {
    let (mpi, dir) = (&MPIS[1], MPIS[1].dir());
    let job = dir.start(&format!("{} -n 2 taut record -o r.rec -- exchange hang", mpi.launch));
    let is_shown = |thread: &&Value| {
        thread["waiting"]["call"] == "MPI_Recv"
            && thread["waiting"]["stack"].to_string().contains("exchange.c:")
    };
    dir.report_when(|report| report.list("threads").iter().filter(is_shown).count() == 2);
    assert!(dir.run("taut report -n 9").contains("in MPI_Recv\n    MPI_Recv"));
    let page =
        super::page::browse_served(&dir, "", r#"return text('[aria-label="Waiting threads"]');"#).to_string();
    assert!(page.contains("in MPI_Recv") && page.contains("exchange.c:"), "{page}");
    job.end_mpirun();
}

#[test]
fn an_extension_with_a_serial_stand_in_for_mpi_keeps_it() {
    let (mpi, dir) = (&MPIS[1], TestDir::with(&[]));
    dir.prepare(
        "echo 'int MPI_Comm_rank() { return 0; } int MPI_Barrier() { return 77; }' | gcc -xc -shared -fPIC - -o libserial.so
         echo 'int MPI_Barrier(); int wait(void) { return MPI_Barrier(0) - 77; }' |
            gcc -xc -shared -fPIC - -L. -lserial -Wl,-rpath,$PWD -o serial.so",
    );
    dir.build("mpicc.mpich", "exchange.c", "-shared -fPIC -o parallel.so");
    let python = r#"from ctypes import *; a, b = CDLL("./serial.so"), CDLL("./parallel.so"); exit(a.wait() or b.main(2, (c_char_p * 3)(b"", b"ring")))"#;
    assert_is_the_ring(&mpi.record(&dir, &format!("python3 -c '{python}'")), "two libraries");
}

#[test]
fn only_chosen_ranks_are_recorded_on_either_side_of_the_launcher() {
    let (mpi, dir) = (&MPIS[0], MPIS[0].dir());
    let (each, taut) = (format!("{} -n 4", mpi.launch), "taut record -fo r.rec --ranks 1,3");
    for line in [format!("{each} {taut} -- exchange ring"), format!("{taut} -- {each} exchange ring")] {
        dir.run(&line);
        let report = dir.report("");
        assert_eq!(
            (report.columns("/job/ranks", &["rank"]), report.count("MPI_Allreduce")),
            (json!([[1], [3]]), 20),
            "{line}"
        );
        report.assert_warns(
            "lacks ranks 0, 2 of 4, and the figures leave that out. Only some ranks were asked for",
        );
    }
}

#[test]
fn the_messages_of_a_flight_recorder_meet_their_own_partners() {
    let dir = TestDir::with(&[]);
    dir.build("mpicc.openmpi", "chatter.c", "-o chatter");
    dir.run(&format!("{} -n 2 taut record -fo r.rec --keep-last 2 -- chatter", MPIS[0].launch));
    let report = dir.report("");
    let (receives, [linked, unlinked]) = (report.count("MPI_Recv") as f64, links(&report));
    assert!(
        (3.0..300.0).contains(&receives) && linked > receives / 2.0 && unlinked < receives,
        "{receives} {linked} {unlinked}"
    );
    let early = "select count(*) from messages s join messages r using (link) \
                 where s.direction = 'send' and r.direction = 'receive' and r.time_ns < s.time_ns";
    assert_eq!(dir.query(early), json!([[0]]));
    let senders = crate::full::exports::hatchet(&dir, "").into_iter().filter(|row| row.0 == "MPI_Send");
    assert_eq!(Vec::from_iter(senders.map(|row| (row.1, row.2 > 0.0))), [(0, true), (1, false)]);
    assert!(report.list("warnings").iter().all(|warning| !warning.to_string().contains("MPI_Finalize")));
}

#[test]
fn under_rocprof_sys_run_each_rank_writes_its_own_files() {
    let dir = MPIS[0].dir();
    dir.run(&format!(
        "{} -n 4 taut rocprof-sys-run -PT -o out-%size% --time-output off -- exchange ring",
        MPIS[0].launch
    ));
    assert_eq!(
        dir.run("cd out-4; ls perfetto* metadata* | xargs"),
        "metadata-0.json perfetto-trace-0.proto perfetto-trace-1.proto perfetto-trace-2.proto perfetto-trace-3.proto\n"
    );
    assert!(
        dir.run("grep -E '\\|3\\|0>>> \\|_MPI_Allreduce +\\| +10 ' out-4/wall_clock-3.txt")
            .contains("wall_clock")
    );
    assert!(dir.run("taut report out-4/taut-*.rec").contains("4 ranks"));
}
