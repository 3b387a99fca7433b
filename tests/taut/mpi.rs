//! Jobs of four ranks under real MPIs, over loopback.

mod partners;

use crate::lab::{Lab, Report, assert_near, eventually, repository, text};
use crate::parts;
use crate::whatif::{assert_saves, record_undisturbed};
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
/// It has the function that gives the standard ABI's version, and says that it has another.
const MPICH_5_ABI: Mpi = Mpi { name: "mpi", launch: MPICH_5 };

impl Mpi {
    fn build(&self, lab: &Lab, source: &str, flags: &str) {
        if self.launch != MPICH_5 {
            return lab.build(&format!("mpicc.{}", self.name), source, flags);
        }
        // An ordinary user may have no way into the repository.
        lab.prepare(&format!("cp -rH {} .", repository("target/tools/mpich5").display()));
        let abi = if self.name == STANDARD_ABI.name { "-DMPI_ABI" } else { "" };
        let library = format!("-Lmpich5/lib -l{} -Wl,-rpath,$PWD/mpich5/lib", self.name);
        lab.build("gcc", source, &format!("{abi} -Impich5/include {flags} {library}"));
    }

    fn lab(&self) -> Lab {
        let lab = Lab::with(&[]);
        self.build(&lab, "exchange.c", "-g -o exchange");
        lab
    }

    /// With a collector for each rank.
    fn record(&self, lab: &Lab, command: &str) -> Report {
        lab.run(&format!("{} -n 4 taut record -fo r.rec -- {command}", self.launch));
        lab.report("")
    }
}

fn part(lab: &Lab, rank: u32) -> PathBuf {
    let mut parts = fs::read_dir(lab.path("r.rec")).unwrap().map(|entry| entry.unwrap().path());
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
    // More ranks than cores yield to each other so fast that a busy machine drops some of the switches.
    report.assert_lost_only("that the kernel dropped");
    let calls = ["Irecv", "Isend", "Waitall", "Sendrecv", "Allreduce", "Finalize"];
    assert_eq!(calls.map(|call| report.count(&format!("MPI_{call}"))), [40, 40, 40, 40, 40, 4], "{case}");
    let bytes = ["MPI_Isend", "MPI_Sendrecv", "MPI_Allreduce"].map(|call| report.of("spans", call, "bytes"));
    assert_eq!((bytes, links(report)), ([4000.0, 640.0, 160.0], [80.0, 0.0]), "{case}");
    assert_eq!(matrix(report)[..2], [[0, 1, 10, 1000], [0, 3, 10, 80]], "{case}");
}

#[test]
fn a_replay_follows_the_late_rank_through_collectives_waits_and_polling() {
    let _alone = Lab::alone();
    for mpi in &MPIS {
        let lab = Lab::with(&[]);
        lab.build(&format!("mpicc.{}", mpi.name), "late.c", "-g -o late");
        record_undisturbed(&lab, &format!("{} -n 2 taut record -fo r.rec -- late", mpi.launch));
        assert_saves(&lab, &[("long=40", 140.0), ("long=100", 210.0), ("short=100", 0.0)], mpi.name);
    }
}

#[test]
fn h22_each_call_counts_once_from_c_fortran_and_python() {
    for mpi in &MPIS {
        let lab = mpi.lab();
        for binding in ["HEADER", "MODULE", "F08"] {
            lab.build(&format!("mpifort.{}", mpi.name), "exchange.F90", &format!("-D{binding} -o {binding}"));
        }
        lab.prepare(&format!(
            "cp -r {}/* $ROOT/tests/programs/exchange.py .",
            repository("target/tools/mpi4py").display()
        ));
        let library = if mpi.name == "mpich" { "libmpich.so.12" } else { "libmpi.so.40" };
        // The wheel asks for MPICH's library under the name that others give it.
        lab.prepare(&format!("ln -s $(gcc -print-file-name={library}) libmpi.so.12"));
        let python = format!("env LD_LIBRARY_PATH=. MPI4PY_MPIABI={} python3 exchange.py", mpi.name);
        let compiler = format!("mpicc.{}", mpi.name);
        lab.build(&compiler, "mpi_layer.c", "-shared -fPIC -o layer.so");
        lab.build(&compiler, "exchange.c", "./layer.so -o layered");
        for command in ["exchange ring", "layered ring", "HEADER", "MODULE", "F08", &python] {
            let printed = lab.run(&format!("taut record -fo r.rec -- {} -n 4 {command}", mpi.launch));
            assert_eq!(printed, "6\n");
            assert_is_the_ring(&lab.report(""), &format!("{} {command}", mpi.name));
        }
    }
}

#[test]
fn mpich_5_is_recorded_under_either_of_its_abis() {
    for mpi in [STANDARD_ABI, MPICH_5_ABI] {
        assert_is_the_ring(&mpi.record(&mpi.lab(), "exchange ring"), mpi.name);
    }
}

#[test]
fn requests_wildcards_groups_windows_and_files_have_their_bytes_and_partners() {
    for mpi in MPIS.iter().chain([&STANDARD_ABI]) {
        let lab = mpi.lab();
        let report = mpi.record(&lab, "exchange requests");
        report.assert_clean();
        assert_eq!(matrix(&report), [0, 1, 2, 3].map(|rank| [rank, (rank + 1) % 4, 1016, 4064]));
        assert_eq!(links(&report), [4064.0, 0.0]);

        let report = mpi.record(&lab, "exchange groups fibre");
        report.assert_clean();
        assert_eq!(matrix(&report), [[0, 1, 1, 80], [2, 0, 1, 40], [2, 3, 1, 80], [3, 1, 1, 40]]);
        let calls = ["Gatherv", "Scatter", "Ialltoall", "Put", "File_write_at_all"];
        let bytes = calls.map(|call| report.of("spans", &format!("MPI_{call}"), "bytes"));
        assert_eq!((bytes, links(&report)), ([40.0, 48.0, 128.0, 480.0, 800.0], [4.0, 0.0]));
    }
}

#[test]
fn time_in_mpi_is_split_by_who_was_late() {
    let _alone = Lab::alone();
    for mpi in &MPIS {
        let lab = mpi.lab();
        let report = mpi.record(&lab, "exchange late");
        for (call, seconds) in [("MPI_Allreduce", 0.9), ("MPI_Recv", 0.3), ("MPI_Ssend", 0.3)] {
            let waiting = report
                .list("spans")
                .iter()
                .find(|span| span["name"] == call)
                .map(|span| &span["waiting_seconds"]);
            assert_near(waiting.and_then(Value::as_f64).unwrap(), seconds, 0.25);
        }
        let caused = |rank: u32| report.number(&format!("/job/ranks/{rank}/caused_waiting_seconds"));
        assert!(
            caused(2) > 0.7 && caused(0) > 0.2 && caused(3) > 0.2 && caused(1) < 0.3,
            "{}",
            report["job"]
        );
        assert_eq!(report.number("/job/spreads/caused_waiting/max_rank"), 2.0);
        assert!(lab.run("taut report").contains("of all waiting is for rank 2"));
        assert_eq!(lab.report("--process 'rank 2'").number("/job/ranks/0/caused_waiting_seconds"), caused(2));
        assert!(lab.run("taut report --ranks").contains("4.19 MB"));
    }
}

const ARROWS: &str = "select count(*), sum(i.ts >= o.ts) from flow join slice o on o.id = slice_out join slice i on i.id = slice_in";

#[test]
fn h20_hosts_with_offset_drift_and_equal_pids_are_aligned_within_the_bound_shown() {
    for mpi in &MPIS {
        let lab = mpi.lab();
        mpi.record(&lab, "exchange ring late ring");
        let true_end = |rank| {
            lab.report(&format!("--process 'rank {rank}'")).of("spans", "MPI_Sendrecv", "last_end_seconds")
        };
        let lead = |rank| true_end(rank) - true_end(0);
        let truth = [1, 2, 3].map(lead);
        for (rank, offset_ns, drift) in
            [(0, 0, 0.0), (1, 7_000_000_000, 300e-6), (2, 40_000_000, -200e-6), (3, 900_000, 0.0)]
        {
            parts::move_to(&part(&lab, rank), &format!("node{rank}"), offset_ns, drift);
        }
        let report = lab.report("");
        report.assert_clean();
        assert_eq!((links(&report), report.list("clocks").len()), ([162.0, 0.0], 4));
        let bound = report
            .list("clocks")
            .iter()
            .map(|clock| clock["error_seconds"].as_f64().unwrap())
            .fold(0.0, f64::max);
        for (rank, truth) in (1..).zip(truth) {
            assert!(
                (lead(rank) - truth).abs() <= 2.0 * bound + 1e-3 * truth.abs() && bound < 0.5,
                "{}",
                report["clocks"]
            );
        }
        assert!(
            lab.run("taut report").contains("The clocks of 4 hosts are aligned by their messages, to within")
        );
        let [arrows, names] = lab
            .perfetto([ARROWS, "select substr(name, 1, 15) from process where name like 'rank%' order by 1"]);
        assert_eq!((arrows, &names[3]), (json!([[162, 162]]), &json!(["rank 3 on node3"])));
    }
}

#[test]
fn h21_ranks_that_are_not_recorded_die_or_are_damaged_are_named() {
    for mpi in &MPIS {
        let (lab, launch) = (mpi.lab(), mpi.launch);
        let printed = lab.run(&format!(
            "{launch} -n 1 exchange ring : -n 2 taut record -o r.rec -- exchange ring : -n 1 exchange ring"
        ));
        let report = lab.report("");
        report.assert_warns("lacks ranks 0, 3 of 4");
        report.assert_warns("collective calls lack a member");
        assert_eq!((printed.as_str(), links(&report), report.count("MPI_Isend")), ("6\n", [20.0, 40.0], 20));
        assert_eq!(lab.perfetto([ARROWS]), [json!([[20, 20]])]);
        assert_eq!(
            report.number("/job/ranks/0/last_arrivals") + report.number("/job/ranks/1/last_arrivals"),
            0.0
        );

        assert!(
            !lab.attempt(&format!("{launch} -n 4 taut record -fo r.rec -- exchange ring abort"))
                .status
                .success()
        );
        lab.report("").assert_warns("called MPI_Abort");

        assert!(
            !lab.attempt(&format!("{launch} -n 4 taut record -fo r.rec -- exchange ring die"))
                .status
                .success()
        );
        let report = lab.report("");
        report.assert_warns("rank 2: killed by signal 9");
        assert_eq!(report["exit_signal"], 9);

        mpi.record(&lab, "exchange ring");
        let (damaged, cut) = (part(&lab, 1), part(&lab, 3));
        fs::write(&damaged, b"\0\0").unwrap();
        fs::File::options()
            .write(true)
            .open(&cut)
            .and_then(|file| file.set_len(file.metadata()?.len() - 9))
            .unwrap();
        let report = lab.report("");
        [damaged, cut]
            .iter()
            .for_each(|path| report.assert_warns(&path.file_name().unwrap().to_string_lossy()));
        report.assert_warns("lacks rank 1 of 4");
        assert!(report.count("MPI_Isend") >= 20 && report["complete"] == false);
    }
}

#[test]
fn one_collector_reads_the_source_lines_for_all_ranks_of_its_host() {
    let lab = Lab::with(&[]);
    lab.prepare("gcc -O2 -g -pthread -I$ROOT/include -Wl,--build-id=0xabcdef $ROOT/tests/programs/shares.c -o split; mkdir -p debug/.build-id/ab
        objcopy --only-keep-debug split debug/.build-id/ab/cdef.debug; strip -g split; mkfifo -m666 go");
    // Only the first has the debug file, and it outlives the second.
    let rank = |rank, options, command| {
        lab.start(&format!("env WORLD_SIZE=2 RANK={rank} taut record -o r.rec {options} -- sh -c 'split >/dev/null; {command}'"))
    };
    let has_lines = |rank| {
        lab.attempt(&format!("taut report r.rec --lines --process 'rank {rank}' | grep work.h"))
            .status
            .success()
    };
    let mut first = rank(0, "--set source-lines.debug-folders=debug", "read word < go");
    eventually(|| has_lines(0).then_some(()));
    assert!(rank(1, "", "true").child.wait().unwrap().success() && has_lines(1));
    lab.run("echo > go");
    assert!(first.child.wait().unwrap().success());
}

#[test]
fn ranks_share_one_folder_and_an_older_job_is_never_mixed_in() {
    for mpi in &MPIS {
        let (lab, launch) = (mpi.lab(), mpi.launch);
        let first =
            lab.attempt(&format!("{launch} -n 4 taut record -- exchange ring && mv taut-*.rec r.rec"));
        assert_eq!(text(&first.stderr).matches("recorded a job of 4 ranks").count(), 1, "{first:?}");
        let report = lab.report("");
        assert_is_the_ring(&report, mpi.name);
        assert_eq!(
            report.list("metrics").iter().filter(|metric| metric["name"] == "host memory available").count(),
            1
        );

        let refused = lab.attempt(&format!("{launch} -n 2 taut record -o r.rec -- exchange ring"));
        assert!(!refused.status.success() && text(&refused.stderr).contains("--force"), "{refused:?}");
        assert_is_the_ring(&lab.report(""), mpi.name);
        lab.run(&format!("{launch} -n 2 sh -c 'taut record -fo r.rec -- exchange ring; true'"));
        let report = lab.report("");
        report.assert_clean();
        assert_eq!((report.number("/job/size"), links(&report)), (2.0, [40.0, 0.0]));

        let twice =
            lab.record("", &format!("sh -c '{launch} -n 2 exchange ring; {launch} -n 2 exchange ring'"));
        twice.assert_clean();
        assert_eq!(links(&twice), [80.0, 0.0]);
    }
}

#[test]
fn h13_a_job_that_hangs_shows_the_call_that_each_rank_spins_in() {
    let (mpi, lab) = (&MPIS[1], MPIS[1].lab());
    let mut job = lab.start(&format!("{} -n 2 taut record -o r.rec -- exchange hang", mpi.launch));
    let is_shown = |thread: &&Value| {
        thread["waiting"]["call"] == "MPI_Recv"
            && thread["waiting"]["stack"].to_string().contains("exchange.c:")
    };
    lab.report_when(|report| report.list("threads").iter().filter(is_shown).count() == 2);
    assert!(lab.run("taut report").contains("in MPI_Recv\n    MPI_Recv"));
    // The launcher has put the ranks in process groups of their own.
    job.signal_leader(libc::SIGTERM);
    job.child.wait().unwrap();
}

#[test]
fn an_extension_with_a_serial_stand_in_for_mpi_keeps_it() {
    let (mpi, lab) = (&MPIS[1], Lab::with(&[]));
    lab.prepare(
        "echo 'int MPI_Comm_rank() { return 0; } int MPI_Barrier() { return 77; }' | gcc -xc -shared -fPIC - -o libserial.so
         echo 'int MPI_Barrier(); int wait(void) { return MPI_Barrier(0) - 77; }' |
            gcc -xc -shared -fPIC - -L. -lserial -Wl,-rpath,$PWD -o serial.so",
    );
    lab.build("mpicc.mpich", "exchange.c", "-shared -fPIC -o parallel.so");
    let python = r#"from ctypes import *; a, b = CDLL("./serial.so"), CDLL("./parallel.so"); exit(a.wait() or b.main(2, (c_char_p * 3)(b"", b"ring")))"#;
    assert_is_the_ring(&mpi.record(&lab, &format!("python3 -c '{python}'")), "two libraries");
}

#[test]
fn only_chosen_ranks_are_recorded_on_either_side_of_the_launcher() {
    let (mpi, lab) = (&MPIS[0], MPIS[0].lab());
    let (each, taut) = (format!("{} -n 4", mpi.launch), "taut record -fo r.rec --ranks 1,3");
    for line in [format!("{each} {taut} -- exchange ring"), format!("{taut} -- {each} exchange ring")] {
        lab.run(&line);
        let report = lab.report("");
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
    let lab = Lab::with(&[]);
    lab.build("mpicc.openmpi", "chatter.c", "-o chatter");
    lab.run(&format!("{} -n 2 taut record -fo r.rec --keep-last 0.6 -- chatter", MPIS[0].launch));
    let report = lab.report("");
    let (receives, [linked, unlinked]) = (report.count("MPI_Recv") as f64, links(&report));
    assert!(
        (3.0..100.0).contains(&receives) && linked > receives / 2.0 && unlinked < receives,
        "{receives} {linked} {unlinked}"
    );
    let early = "select count(*) from messages s join messages r using (link) \
                 where s.direction = 'send' and r.direction = 'receive' and r.time_ns < s.time_ns";
    assert_eq!(lab.query(early), json!([[0]]));
    let senders = crate::exports::hatchet(&lab, "").into_iter().filter(|row| row.0 == "MPI_Send");
    assert_eq!(Vec::from_iter(senders.map(|row| (row.1, row.2 > 0.0))), [(0, true), (1, false)]);
    assert!(report.list("warnings").iter().all(|warning| !warning.to_string().contains("MPI_Finalize")));
}

#[test]
fn under_rocprof_sys_run_each_rank_writes_its_own_files() {
    let lab = MPIS[0].lab();
    lab.run(&format!(
        "{} -n 4 taut rocprof-sys-run -PT -o out-%size% --time-output off -- exchange ring",
        MPIS[0].launch
    ));
    assert_eq!(
        lab.run("cd out-4; ls perfetto* metadata* | xargs"),
        "metadata-0.json perfetto-trace-0.proto perfetto-trace-1.proto perfetto-trace-2.proto perfetto-trace-3.proto\n"
    );
    assert!(
        lab.run("grep -E '\\|3\\|0>>> \\|_MPI_Allreduce +\\| +10 ' out-4/wall_clock-3.txt")
            .contains("wall_clock")
    );
    assert!(lab.run("taut report out-4/taut-*.rec").contains("4 ranks"));
}
