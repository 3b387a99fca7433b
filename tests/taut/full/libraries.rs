//! OpenMP, threads, Kokkos, NCCL, and the libraries that are wrapped on request.

use crate::harness::{Report, SAMPLERS, TestDir};
use serde_json::{Value, json};

/// The sum over the spans whose name begins with `start`. The rest of the name is the compiler's choice.
fn sum(report: &Report, start: &str, key: &str) -> f64 {
    let is_it = |span: &&Value| span["name"].as_str().unwrap().starts_with(start);
    report.list("spans").iter().filter(is_it).map(|span| span[key].as_f64().unwrap()).sum()
}

#[test]
fn h23_an_unbalanced_loop_shows_regions_and_waits_under_libgomp_and_libomp() {
    let dir = TestDir::with(&[]);
    for (compiler, has_tool_interface) in [("gcc", false), ("clang", true)] {
        dir.build(compiler, "teams.c", "-fopenmp -fno-optimize-sibling-calls -o teams");
        assert_eq!(dir.run("taut record -fo r.rec -- env OMP_WAIT_POLICY=passive teams"), "499502\n");
        // A report with no filter reads the stored totals, and a filtered report reads every span.
        for report in [dir.report(""), dir.report("--from 1ns")] {
            report.assert_clean();
            let seconds = |start| sum(&report, start, "self_seconds");
            assert_eq!(sum(&report, "omp parallel in unbalanced", "count"), 10.0, "{compiler}");
            report.assert_elapsed(sum(&report, "omp parallel in unbalanced", "total_seconds"), 0.3, 0.3);
            report.assert_elapsed(seconds("omp end barrier in unbalanced"), 0.22, 0.5);
            report.assert_elapsed(seconds("omp barrier in with_barrier"), 0.2, 0.4);
            if has_tool_interface {
                assert_eq!(sum(&report, "omp task in", "count"), 10.0);
                assert!(
                    sum(&report, "omp loop in", "count") >= 12.0
                        && seconds("omp end barrier in with_tasks") < 0.1 + 2.0 * report.delay_seconds()
                );
            } else {
                report.assert_elapsed(seconds("omp end barrier and tasks in with_tasks"), 0.2, 0.5);
            }
            assert_eq!(sum(&report, "omp", "unfinished"), 0.0, "{compiler}");
        }
        dir.perfetto(["select count(*) from slice where category = 'openmp'"]);
    }
    dir.build("gcc", "teams.c", "-fopenmp -fno-optimize-sibling-calls -o teams");
    let report = dir.record("", "sh -c 'LD_PRELOAD=$LD_PRELOAD:libomp.so.5 OMP_WAIT_POLICY=passive teams'");
    assert_eq!(sum(&report, "omp parallel in unbalanced", "count"), 10.0);
    // The wrappers and the tool interface both see these regions, and only one may record them.
    assert_eq!(
        sum(&report, "omp parallel", "count"),
        20.0,
        "{}",
        report.columns("/spans", &["name", "count"])
    );
    assert_eq!(sum(&report, "omp", "unfinished"), 0.0);
}

#[test]
fn each_plug_in_keeps_its_own_copy_of_libgomp() {
    let dir = TestDir::with(&[]);
    dir.prepare("sed s/libgomp.so.1/libtwin.so.1/ $(gcc -print-file-name=libgomp.so.1) > libtwin.so.1");
    dir.build("gcc", "teams.c", "-fopenmp -shared -fPIC -Wl,-z,now -o usual.so");
    dir.prepare("sed s/libgomp.so.1/libtwin.so.1/ usual.so > twin.so");
    // `twin.so` is bound to its libgomp before the other libgomp becomes global, as when PyTorch is imported late.
    let python = r#"from ctypes import *; a, b = CDLL("./twin.so"), CDLL("./usual.so", RTLD_GLOBAL); print(a.count_threads(), b.count_threads())"#;
    assert_eq!(dir.run(&format!("LD_LIBRARY_PATH=. taut record -o r.rec -- python3 -c '{python}'")), "2 2\n");
    assert_eq!(sum(&dir.report(""), "omp parallel in count_threads", "count"), 4.0);
}

#[test]
fn threads_are_recorded_by_default_and_locks_files_and_numa_on_request() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "libraries.c", "-no-pie -o libraries -lnuma");
    let names =
        |report: &Report| Vec::from_iter(report.list("spans").iter().map(|span| span["name"].clone()));
    let mut plain = names(&dir.record("", "libraries"));
    plain.sort_by_key(Value::to_string);
    assert_eq!(plain, ["pthread_barrier_wait", "pthread_create", "pthread_join"]);
    for sampler in SAMPLERS {
        let printed =
            dir.run(&format!("taut record -fo r.rec {sampler} --enable locks,file-io,numa -- libraries"));
        let (report, data) = (dir.report(""), dir.path("data").display().to_string());
        report.assert_clean();
        assert_eq!(
            printed.trim(),
            format!("1811 {:#x}", lock(&report, "pthread_mutex_lock")["address"].as_u64().unwrap())
        );
        for call in ["pthread_mutex_lock", "pthread_rwlock_rdlock", "pthread_cond_wait"] {
            let wait = lock(&report, call);
            assert_eq!(
                (&wait["waiter"]["name"], &wait["holder"]["name"]),
                (&json!("libraries"), &json!("holder"))
            );
            report.assert_elapsed(wait["seconds"].as_f64().unwrap(), 0.2, 0.4);
        }
        let bytes = |call: &str| report.of("spans", &format!("{call} {data}"), "bytes");
        assert_eq!(["write", "read", "fread"].map(bytes), [1500.0, 300.0, 80.0]);
        assert_eq!([report.count("open data"), report.count(&format!("fsync {data}"))], [2, 1]);
        assert_eq!(report.of("spans", "numa_alloc_onnode", "bytes"), 1048576.0);
        assert!(!names(&report).iter().any(|name| name.to_string().contains("pipe")));
        assert!(dir.run("taut report").contains("(holder)"));
    }
}

fn lock<'a>(report: &'a Report, call: &str) -> &'a Value {
    report
        .list("locks")
        .iter()
        .find(|lock| lock["call"] == call)
        .unwrap_or_else(|| panic!("{}", report["locks"]))
}

#[test]
fn kokkos_kernels_regions_and_copies_have_their_labels() {
    let dir = TestDir::with(&[]);
    dir.build("g++", "kokkos.cpp", "-O0 -I/usr/include/trilinos -ltrilinos_kokkoscore -o kokkos");
    // Debian's Kokkos is older than the variable that Taut sets.
    let printed = dir.run("taut record -o r.rec -- sh -c 'KOKKOS_PROFILE_LIBRARY=$KOKKOS_TOOLS_LIBS kokkos'");
    assert!(printed.ends_with("1498500\n"), "{printed}");
    let report = dir.report("");
    report.assert_clean();
    assert_eq!(
        ["region solve", "parallel_for fill", "parallel_reduce add"].map(|name| report.count(name)),
        [1, 3, 1]
    );
    assert_eq!(report.of("spans", "deep_copy values to copy", "bytes"), 8000.0);
}

#[test]
fn the_ranks_of_a_stand_in_for_nccl_are_linked() {
    let dir = TestDir::with(&[]);
    dir.build("gcc", "nccl_stand_in.c", "-shared -fPIC -o libnccl.so");
    dir.build("gcc", "nccl_stand_in.c", "-DUSER -o user -L. -lnccl -Wl,-rpath,'$ORIGIN'");
    dir.run("export WORLD_SIZE=2 MASTER_PORT=1; RANK=0 taut record -o r.rec -- user && RANK=1 taut record -o r.rec -- user");
    let report = dir.report("");
    report.assert_clean();
    assert_eq!((report.count("ncclAllReduce"), report.of("spans", "ncclAllReduce", "bytes")), (6, 24_000.0));
    assert_eq!(report["job"]["messages"], json!([{"from": 0, "to": 1, "messages": 3, "bytes": 300}]));
    assert_eq!(
        ["linked_messages", "ranks/0/last_arrivals", "ranks/1/last_arrivals"]
            .map(|key| report.number(&format!("/job/{key}"))),
        [3.0, 0.0, 3.0]
    );
    assert_eq!(dir.perfetto(["select count(*) from flow"]), [json!([[3]])]);
}

#[test]
fn a_program_that_looks_for_a_library_gets_the_answers_of_a_bare_run() {
    /// What Taut implements itself, so that a call to it works.
    const OWN: &str = "^(taut_|_coz_|roctx|kokkosp_|ompt_start_tool|InitializeInjection|__gmon_start__)";
    for (compiler, linked) in [("gcc", ""), ("gcc", "./asking.so"), ("musl-gcc", "")] {
        let dir = TestDir::with(&[]);
        dir.build(compiler, "nccl_stand_in.c", "-shared -fPIC -o libnccl.so");
        dir.build(compiler, "probing.c", "-shared -fPIC -DNEEDY -o needy.so");
        dir.build(compiler, "probing.c", "-shared -fPIC -DLIBRARY -o asking.so");
        dir.build(compiler, "probing.c", &format!("-o probing -Wl,--no-as-needed {linked}"));
        for taut in ["taut record", "taut record --enable locks,file-io,numa", "taut causal"] {
            let agent = dir.run(&format!("{taut} -qfo r.rec -- printenv LD_PRELOAD"));
            let names =
                dir.run(&format!("nm -Dj --defined-only {} | grep -Ev '{OWN}' | xargs", agent.trim()));
            let bare = dir.run(&format!("probing {names}"));
            let expected =
                ["weak: 0", "MPI_Init: 0 1 0 0", "hsa_init: 0 1 0 0", "ncclSend: 1 0 1", "needy: 0"];
            assert!(expected.iter().all(|answer| bare.contains(answer)), "{bare}");
            let recorded = dir.run(&format!("{taut} -qfo r.rec -- probing {names}"));
            let differing = Vec::from_iter(bare.lines().zip(recorded.lines()).filter(|(a, b)| a != b));
            assert!(bare == recorded, "{compiler} {linked}, {taut}: {differing:?}");
        }
    }
}

#[test]
fn a_library_that_is_loaded_later_is_traced_however_it_is_reached() {
    // musl runs a plug-in's constructor before the agent learns of it, and its `dlsym` is not wrapped.
    for (compiler, flags, calls) in
        [("gcc", "", 1111), ("gcc", "-fno-plt -Wl,-z,now", 1111), ("musl-gcc", "", 110)]
    {
        let dir = TestDir::with(&[]);
        dir.build(compiler, "nccl_stand_in.c", "-shared -fPIC -o libnccl.so");
        dir.build(
            compiler,
            "loading.c",
            &format!("{flags} -shared -fPIC -DPLUGIN -o plugin.so ./libnccl.so"),
        );
        dir.build(compiler, "loading.c", &format!("{flags} -o loading"));
        dir.run("loading");
        assert_eq!(dir.record("", "loading").count("ncclAllReduce"), calls, "{compiler} {flags}");
    }
}
