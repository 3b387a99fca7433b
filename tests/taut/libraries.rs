//! OpenMP, threads, Kokkos, NCCL, and the libraries that are wrapped on request.

use crate::lab::{Lab, Report, SAMPLERS, assert_near};
use serde_json::{Value, json};

/// The sum over the spans whose name starts so. A compiler names the outlined function.
fn sum(report: &Report, start: &str, key: &str) -> f64 {
    let is_it = |span: &&Value| span["name"].as_str().unwrap().starts_with(start);
    report.list("spans").iter().filter(is_it).map(|span| span[key].as_f64().unwrap()).sum()
}

#[test]
fn h23_an_unbalanced_loop_shows_regions_and_waits_under_libgomp_and_libomp() {
    let lab = Lab::with(&[]);
    for (compiler, has_tool_interface) in [("gcc", false), ("clang", true)] {
        lab.build(compiler, "teams.c", "-fopenmp -fno-optimize-sibling-calls -o teams");
        assert_eq!(lab.run("taut record -fo r.rec -- env OMP_WAIT_POLICY=passive teams"), "499502\n");
        // The totals, and then the spans themselves.
        for report in [lab.report(""), lab.report("--from 1ns")] {
            report.assert_clean();
            let seconds = |start| sum(&report, start, "self_seconds");
            assert_eq!(sum(&report, "omp parallel in unbalanced", "count"), 10.0, "{compiler}");
            assert_near(sum(&report, "omp parallel in unbalanced", "total_seconds"), 0.3, 0.3);
            assert_near(seconds("omp end barrier in unbalanced"), 0.22, 0.5);
            assert_near(seconds("omp barrier in with_barrier"), 0.2, 0.4);
            if has_tool_interface {
                assert_eq!(sum(&report, "omp task in", "count"), 10.0);
                assert!(
                    sum(&report, "omp loop in", "count") >= 12.0
                        && seconds("omp end barrier in with_tasks") < 0.1
                );
            } else {
                assert_near(seconds("omp end barrier and tasks in with_tasks"), 0.2, 0.5);
            }
            assert_eq!(sum(&report, "omp", "unfinished"), 0.0, "{compiler}");
        }
        lab.perfetto(["select count(*) from slice where category = 'openmp'"]);
    }
    lab.build("gcc", "teams.c", "-fopenmp -fno-optimize-sibling-calls -o teams");
    let report = lab.record("", "sh -c 'LD_PRELOAD=$LD_PRELOAD:libomp.so.5 OMP_WAIT_POLICY=passive teams'");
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
    let lab = Lab::with(&[]);
    lab.prepare("sed s/libgomp.so.1/libtwin.so.1/ $(gcc -print-file-name=libgomp.so.1) > libtwin.so.1");
    lab.build("gcc", "teams.c", "-fopenmp -shared -fPIC -Wl,-z,now -o usual.so");
    lab.prepare("sed s/libgomp.so.1/libtwin.so.1/ usual.so > twin.so");
    // The first is bound to its copy before the second's becomes global, as when PyTorch is imported late.
    let python = r#"from ctypes import *; a, b = CDLL("./twin.so"), CDLL("./usual.so", RTLD_GLOBAL); print(a.count_threads(), b.count_threads())"#;
    assert_eq!(lab.run(&format!("LD_LIBRARY_PATH=. taut record -o r.rec -- python3 -c '{python}'")), "2 2\n");
    assert_eq!(sum(&lab.report(""), "omp parallel in count_threads", "count"), 4.0);
}

#[test]
fn threads_are_recorded_by_default_and_locks_files_and_numa_on_request() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "libraries.c", "-no-pie -o libraries -lnuma");
    let names =
        |report: &Report| Vec::from_iter(report.list("spans").iter().map(|span| span["name"].clone()));
    let mut plain = names(&lab.record("", "libraries"));
    plain.sort_by_key(Value::to_string);
    assert_eq!(plain, ["pthread_barrier_wait", "pthread_create", "pthread_join"]);
    for sampler in SAMPLERS {
        let printed =
            lab.run(&format!("taut record -fo r.rec {sampler} --enable locks,file-io,numa -- libraries"));
        let (report, data) = (lab.report(""), lab.path("data").display().to_string());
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
            assert_near(wait["seconds"].as_f64().unwrap(), 0.2, 0.4);
        }
        let bytes = |call: &str| report.of("spans", &format!("{call} {data}"), "bytes");
        assert_eq!(["write", "read", "fread"].map(bytes), [1500.0, 300.0, 80.0]);
        assert_eq!([report.count("open data"), report.count(&format!("fsync {data}"))], [2, 1]);
        assert_eq!(report.of("spans", "numa_alloc_onnode", "bytes"), 1048576.0);
        assert!(!names(&report).iter().any(|name| name.to_string().contains("pipe")));
        assert!(lab.run("taut report").contains("(holder)"));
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
    let lab = Lab::with(&[]);
    lab.build("g++", "kokkos.cpp", "-O0 -I/usr/include/trilinos -ltrilinos_kokkoscore -o kokkos");
    // Debian's is older than the variable that Taut sets.
    let printed = lab.run("taut record -o r.rec -- sh -c 'KOKKOS_PROFILE_LIBRARY=$KOKKOS_TOOLS_LIBS kokkos'");
    assert!(printed.ends_with("1498500\n"), "{printed}");
    let report = lab.report("");
    report.assert_clean();
    assert_eq!(
        ["region solve", "parallel_for fill", "parallel_reduce add"].map(|name| report.count(name)),
        [1, 3, 1]
    );
    assert_eq!(report.of("spans", "deep_copy values to copy", "bytes"), 8000.0);
}

#[test]
fn the_ranks_of_a_stand_in_for_nccl_are_linked() {
    let lab = Lab::with(&[]);
    lab.build("gcc", "nccl_stand_in.c", "-shared -fPIC -o libnccl.so");
    lab.build("gcc", "nccl_stand_in.c", "-DUSER -o user -L. -lnccl -Wl,-rpath,'$ORIGIN'");
    lab.run("export WORLD_SIZE=2 MASTER_PORT=1; RANK=0 taut record -o r.rec -- user && RANK=1 taut record -o r.rec -- user");
    let report = lab.report("");
    report.assert_clean();
    assert_eq!((report.count("ncclAllReduce"), report.of("spans", "ncclAllReduce", "bytes")), (6, 24_000.0));
    assert_eq!(report["job"]["messages"], json!([{"from": 0, "to": 1, "messages": 3, "bytes": 300}]));
    assert_eq!(
        ["linked_messages", "ranks/0/last_arrivals", "ranks/1/last_arrivals"]
            .map(|key| report.number(&format!("/job/{key}"))),
        [3.0, 0.0, 3.0]
    );
    assert_eq!(lab.perfetto(["select count(*) from flow"]), [json!([[3]])]);
}

#[test]
fn a_program_that_looks_for_a_library_gets_the_answers_of_a_bare_run() {
    /// What Taut implements itself, so that a call to it works.
    const OWN: &str = "^(taut_|_coz_|roctx|kokkosp_|ompt_start_tool|InitializeInjection|__gmon_start__)";
    for (compiler, linked) in [("gcc", ""), ("gcc", "./asking.so"), ("musl-gcc", "")] {
        let lab = Lab::with(&[]);
        lab.build(compiler, "nccl_stand_in.c", "-shared -fPIC -o libnccl.so");
        lab.build(compiler, "probing.c", "-shared -fPIC -DNEEDY -o needy.so");
        lab.build(compiler, "probing.c", "-shared -fPIC -DLIBRARY -o asking.so");
        lab.build(compiler, "probing.c", &format!("-o probing -Wl,--no-as-needed {linked}"));
        for taut in ["taut record", "taut record --enable locks,file-io,numa", "taut causal"] {
            let agent = lab.run(&format!("{taut} -qfo r.rec -- printenv LD_PRELOAD"));
            let names =
                lab.run(&format!("nm -Dj --defined-only {} | grep -Ev '{OWN}' | xargs", agent.trim()));
            let bare = lab.run(&format!("probing {names}"));
            let expected =
                ["weak: 0", "MPI_Init: 0 1 0 0", "hsa_init: 0 1 0 0", "ncclSend: 1 0 1", "needy: 0"];
            assert!(expected.iter().all(|answer| bare.contains(answer)), "{bare}");
            let recorded = lab.run(&format!("{taut} -qfo r.rec -- probing {names}"));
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
        let lab = Lab::with(&[]);
        lab.build(compiler, "nccl_stand_in.c", "-shared -fPIC -o libnccl.so");
        lab.build(
            compiler,
            "loading.c",
            &format!("{flags} -shared -fPIC -DPLUGIN -o plugin.so ./libnccl.so"),
        );
        lab.build(compiler, "loading.c", &format!("{flags} -o loading"));
        lab.run("loading");
        assert_eq!(lab.record("", "loading").count("ncclAllReduce"), calls, "{compiler} {flags}");
    }
}
