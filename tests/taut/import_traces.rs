//! Traces of PyTorch's profiler, made up here. `.ci/run` imports real ones.

use crate::harness::{Report, TestDir, assert_near};
use serde_json::{Value, json};

/// Each of 12 steps launches 20 kernels of `kernel_us` in 2 ms, and waits for them. Half of its collective overlaps a kernel.
fn trace(rank: u32, kernel_us: u64) -> String {
    let (mut events, mut time, mut call) = (Vec::new(), 1000, 0);
    let mut add = |category: &str, name: &str, (start, length): (u64, u64), args: Value| {
        let (pid, tid) = if ["kernel", "cuda_sync"].contains(&category) { (0, 7) } else { (40, 40) };
        events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length, "args": args}));
    };
    for step in 0..12 {
        let mut free_at = time;
        for start in (time..).step_by(100).take(20) {
            call += 1;
            add("python_function", "nn.Module: Linear_0", (start, 95), json!({}));
            add("python_function", "torch/nn/modules/linear.py(120): forward", (start + 1, 92), json!({}));
            add("cpu_op", "aten::mm", (start + 2, 90), json!({}));
            add("cuda_runtime", "cudaLaunchKernel", (start + 70, 10), json!({"correlation": call}));
            free_at = free_at.max(start + 80) + kernel_us;
            add(
                "kernel",
                "void product<float>(int)",
                (free_at - kernel_us, kernel_us),
                json!({"correlation": call, "device": 0, "stream": 7}),
            );
        }
        call += 1;
        add("cuda_runtime", "cudaLaunchKernel", (time + 1981, 1), json!({"correlation": call}));
        add(
            "kernel",
            "ncclDevKernel_AllReduce",
            (time + 1983, 4),
            json!({"correlation": call, "device": 0, "stream": 9}),
        );
        call += 1;
        let end = free_at.max(time + 2000) + 10;
        add(
            "cuda_runtime",
            "cudaStreamSynchronize",
            (time + 2000, end - time - 2000),
            json!({"correlation": call}),
        );
        add(
            "cuda_sync",
            "Stream Sync",
            (time + 2000, 1),
            json!({"correlation": call, "device": 0, "stream": 7}),
        );
        add("python_function", "train.py(5): step", (time - 1, end - time + 2), json!({}));
        add("user_annotation", &format!("ProfilerStep#{step}"), (time - 2, end - time + 4), json!({}));
        time = end + 10;
    }
    let (events, start) = (Value::from(events), 1_700_000_000_000_000_000 + u64::from(rank) * 1_000_000);
    format!(
        r#"{{"schemaVersion": 1, "distributedInfo": {{"rank": {rank}}}, "traceEvents": {events}, "baseTimeNanoseconds": {start}}}"#
    )
}

fn event(category: &str, name: &str, start: u64, length: u64, call: u64) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 40, "tid": 40, "ts": start, "dur": length, "args": {"correlation": call, "device": 0, "stream": 7}})
}

fn import(dir: &TestDir, files: &[&[u8]]) -> Report {
    (0..)
        .zip(files)
        .for_each(|(number, bytes)| std::fs::write(dir.path(&format!("{number}.json")), bytes).unwrap());
    dir.run("gzip -f 0.json && taut import *.json* -fo r.rec");
    dir.report("")
}

#[test]
fn a_trace_gets_its_steps_its_finding_and_the_gpu_time_of_its_operators_layers_and_lines() {
    let dir = TestDir::with(&[]);
    let report = import(&dir, &[trace(0, 5).as_bytes()]);
    assert_eq!(
        report.columns("/findings", &["kind", "file", "line"])[0],
        json!(["launch_bound", "train.py", 5])
    );
    assert_eq!((report.count("product<float>(int)"), report.number("/steps/count")), (240, 12.0));
    for (list, name) in [("operators", "aten::mm"), ("layers", "Linear_0"), ("functions", "step")] {
        assert_near(report.of(list, name, "gpu_seconds"), 240.0 * 5e-6 + 12.0 * 4e-6, 1e-6);
    }
    assert_near(report.number("/gpus/0/overlap_percent"), 50.0, 1e-6);
}

#[test]
fn a_replay_follows_the_waits_of_a_trace() {
    let dir = TestDir::with(&[]);
    import(&dir, &[trace(0, 1000).as_bytes()]);
    let answer: Value =
        dir.run("taut whatif r.rec --json --speedup 'product<float>(int)=50'").parse().unwrap();
    assert_near(answer["gain"].as_f64().unwrap(), 49.7, 0.02);
}

#[test]
fn ranks_with_one_pid_stay_apart_and_keep_their_clocks() {
    let dir = TestDir::with(&[]);
    let report = import(&dir, &[trace(0, 5).as_bytes(), trace(1, 5).as_bytes()]);
    assert_eq!((report.columns("/job/ranks", &["rank"]), report.list("gpus").len()), (json!([[0], [1]]), 2));
    let starts = dir.query("select min(start_ns) from spans group by upid order by 1");
    assert_eq!(starts, json!([[0], [1_000_000]]));
}

#[test]
fn what_is_whole_in_a_damaged_trace_is_read_and_the_rest_is_counted() {
    let (dir, whole) = (TestDir::with(&[]), trace(0, 5));
    let text = whole
        .replacen("aten::mm", "a\u{1}§b", 1)
        .replacen("aten::mm", "say \"hi\" ", 1)
        .replacen("cpu_op", "novelty", 3);
    let text = text.replacen("novelty", "cpu_op", 1);
    let mut bytes = Vec::from_iter(text.bytes().filter(|&byte| byte != 0xc2));
    bytes.truncate(bytes.len() - 100);
    let report = import(&dir, &[&bytes]);
    assert_eq!(
        (report.count("a \u{fffd}b"), report.count("aten::mm"), report.count("product<float>(int)")),
        (1, 237, 240)
    );
    ["is cut short", "damaged events, which are left out: 1", "1 of `novelty`"]
        .into_iter()
        .for_each(|words| report.assert_warns(words));
    for (name, text, message) in [
        (
            "new.json",
            whole.replace("\"schemaVersion\": 1", "\"schemaVersion\": 2"),
            "its schema is version 2",
        ),
        ("other.json", r#"{"traceEvents": [{"ph": "B"}]}"#.into(), "no event of PyTorch's profiler"),
        ("a b.nsys-rep", "NVIDIA Tegra Profiler Report".into(), "nsys export --type sqlite 'a b.nsys-rep'"),
    ] {
        std::fs::write(dir.path(name), text).unwrap();
        assert!(dir.refusal(&format!("taut import '{name}' -o other.rec")).contains(message), "{name}");
    }
}

/// In each step of 10 ms, the main thread works for `forward_us`, a second thread runs 4 ms of backward pass, and the
/// main thread waits for a collective that ends with the step.
fn training(rank: u32, forward_us: u64, node: &str) -> String {
    let mut events = Vec::new();
    let mut add = |tid: u32, category: &str, name: &str, (start, end): (u64, u64), args: Value| {
        events.push(json!({"ph": "X", "cat": category, "name": name, "pid": 40, "tid": tid, "ts": start, "dur": end - start, "args": args}));
    };
    for (step, time) in (1..=12).map(|step| (step, step * 10_000)) {
        add(40, "user_annotation", &format!("ProfilerStep#{step}"), (time, time + 10_000), json!({}));
        for (tid, name, from, length) in
            [(40, "aten::mm", time, forward_us), (41, node, time + forward_us, 4000)]
        {
            (0..10).for_each(|tenth| {
                add(
                    tid,
                    "cpu_op",
                    name,
                    (from + length * tenth / 10, from + length * (tenth + 1) / 10),
                    json!({}),
                )
            });
        }
        let (launch, [call, wait]) = (time + forward_us + 4000, [2 * step, 2 * step + 1]);
        add(40, "cuda_runtime", "cudaLaunchKernel", (launch, launch + 5), json!({"correlation": call}));
        let args = json!({"correlation": call, "device": 0, "stream": 9, "Process Group Name": "0", "Collective name": "allreduce"});
        add(9, "kernel", "ncclDevKernel_AllReduce", (launch + 10, time + 9990), args);
        add(
            40,
            "cuda_runtime",
            "cudaDeviceSynchronize",
            (launch + 10, time + 10_000),
            json!({"correlation": wait}),
        );
    }
    json!({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events}).to_string()
}

fn gain(dir: &TestDir, speedup: &str) -> [f64; 2] {
    let answer: Value = dir.run(&format!("taut whatif r.rec --json --speedup '{speedup}'")).parse().unwrap();
    ["gain", "low"].map(|key| answer[key].as_f64().unwrap().round())
}

#[test]
fn the_main_thread_waits_for_the_backward_pass_and_perhaps_for_a_thread_that_takes_turns_with_it() {
    for (node, low) in [("autograd::engine::evaluate_function: MmBackward0", 20.0), ("other::work", 0.0)] {
        let dir = TestDir::with(&[]);
        import(&dir, &[training(0, 5000, node).as_bytes()]);
        assert_eq!(gain(&dir, &format!("{node}=50")), [20.0, low]);
        assert_eq!(gain(&dir, "aten::mm=50")[0], 25.0);
    }
}

#[test]
fn the_collectives_of_ranks_are_linked_unless_they_do_not_match() {
    let (dir, node) = (TestDir::with(&[]), "autograd::engine::evaluate_function: MmBackward0");
    let (early, late) = (training(0, 1000, node), training(1, 5000, node));
    let report = import(&dir, &[early.as_bytes(), late.as_bytes()]);
    assert_eq!(report.columns("/job/ranks", &["last_arrivals"]), json!([[0], [12]]));
    assert_eq!(gain(&dir, "aten::mm=50")[0], 25.0);
    let lacking_one = late.replacen("allreduce", "send", 1);
    import(&dir, &[early.as_bytes(), lacking_one.as_bytes()]).assert_warns("some are not linked");
}

#[test]
fn threads_that_have_only_ranges_work_in_them() {
    let range = |tid: u32, name: &str, start: u64, length: u64| json!({"ph": "X", "cat": "user_annotation", "name": name, "pid": 40, "tid": tid, "ts": start, "dur": length});
    let others = (0..3).map(|turn| range(41, "beside", 1000 + 1000 * turn, 900));
    let trace = json!({"schemaVersion": 1, "traceEvents": Vec::from_iter(others.chain([range(40, "long", 1000, 10_000)]))});
    let dir = TestDir::with(&[]);
    import(&dir, &[trace.to_string().as_bytes()]);
    assert_eq!(
        dir.report("").columns("/findings", &["title"]),
        json!([["The region `long` takes 100% of the time."]])
    );
    assert_eq!([gain(&dir, "long=50")[0], gain(&dir, "beside=50")[0]], [50.0, 0.0]);
}

/// In each step of 10 ms, the only thread loads for `loading_us`, computes for 3 ms, and waits for Gloo.
fn training_on_cpu(rank: u32, loading_us: u64, steps: std::ops::Range<u64>) -> String {
    let (mut events, pid) = (Vec::new(), 40 + 10 * u64::from(rank));
    let mut add = |thread: u64, category: &str, name: &str, start: u64, end: u64| {
        events.push(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": pid + thread, "ts": start, "dur": end - start}));
    };
    for (step, time) in steps.map(|step| (step, step * 10_000)) {
        let (loader, loaded) =
            ("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", time + loading_us);
        add(0, "user_annotation", &format!("ProfilerStep#{step}"), time, time + 10_000);
        add(0, "user_annotation", loader, time, loaded);
        add(0, "cpu_op", "autograd::engine::evaluate_function: MmBackward0", loaded, loaded + 3000);
        add(0, "cpu_op", "c10d::allreduce_", loaded + 2900, loaded + 2950);
        add(1 + step % 2, "user_annotation", "gloo:all_reduce", loaded + 2940, time + 9900);
        add(0, "cpu_op", "aten::add_", time + 9910, time + 10_000);
    }
    json!({"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events}).to_string()
}

#[test]
fn ranks_wait_for_each_other_in_gloo_and_the_late_one_for_its_loader() {
    let (dir, [early, late]) =
        (TestDir::with(&[]), [(0, 2000), (1, 6000)].map(|(rank, us)| training_on_cpu(rank, us, 1..13)));
    let report = import(&dir, &[early.as_bytes(), late.as_bytes()]);
    assert_eq!(report.columns("/job/ranks", &["last_arrivals"]), json!([[0], [12]]));
    assert_eq!(gain(&dir, "autograd::engine::evaluate_function: MmBackward0=50")[0], 15.0);
    let text = dir.run("taut report r.rec").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("Its workers do not keep up. The trace does not say whether"), "{text}");
    assert!(dir.refusal("taut export r.rec --format folded -o out").contains("no sample"));
    dir.run("taut export r.rec --format rocpd -o r.db && taut import r.db -fo r.rec");
    assert_eq!(dir.report("").columns("/job/ranks", &["rank"]), json!([[0], [1]]));
}

#[test]
fn the_cycles_of_a_profiler_are_stretches_of_one_process_and_a_copy_of_a_file_counts_once() {
    let (dir, [first, second]) =
        (TestDir::with(&[]), [1..13, 101..113].map(|steps| training_on_cpu(0, 2000, steps)));
    let report = import(&dir, &[first.as_bytes(), second.as_bytes(), first.as_bytes()]);
    report.assert_warns("counts once");
    assert_eq!((report.list("processes").len(), report.count("aten::add_")), (1, 24));
    assert_eq!((report.list("recorded_stretches").len(), report.number("/steps/count")), (2, 24.0));
    assert_near(report.number("/recorded_seconds"), 0.24, 1e-6);
    let path = &dir.report("--critical-path")["critical_path"];
    assert_eq!(
        (&path["parts"][0]["kind"], &path["parts"][0]["seconds"]),
        (&json!("unrecorded"), &json!(0.88))
    );
    assert!(dir.run("taut whatif r.rec").contains("Choose one stretch"));
    let [third, fourth] = [1..13, 101..113].map(|steps| training_on_cpu(1, 6000, steps));
    let report = import(&dir, &[first, second, third, fourth].each_ref().map(|text| text.as_bytes()));
    assert_eq!(
        report.columns("/job/ranks", &["wall_seconds", "last_arrivals"]),
        json!([[0.24, 0], [0.24, 24]])
    );
    assert_eq!(report["job"]["library"], "Gloo");
}

#[test]
fn a_kernel_waits_for_its_slow_launch() {
    let events = [
        event("cuda_runtime", "hipLaunchKernel", 1000, 8000, 1),
        event("kernel", "work", 9005, 1990, 1),
        event("cuda_runtime", "hipDeviceSynchronize", 9001, 1999, 2),
    ];
    let dir = TestDir::with(&[]);
    import(&dir, &[json!({"schemaVersion": 1, "traceEvents": events}).to_string().as_bytes()]);
    assert_eq!(gain(&dir, "hipLaunchKernel=50")[0], 40.0);
}

#[test]
fn work_on_the_host_starves_a_gpu_only_if_gpu_work_follows() {
    let event = |category, name, start, length| event(category, name, start, length, start / 10);
    let launch =
        |time| [event("cuda_runtime", "cudaLaunchKernel", time, 5), event("kernel", "work", time + 6, 50)];
    for (second_launch, expected) in [(500_000, "starved_gpu"), (1100, "hot_code")] {
        let frames = [
            event("python_function", "job.py(1): main", 900, 500_000),
            event("python_function", "job.py(9): convert", 2000, 490_000),
        ];
        let events = [frames, launch(1000), launch(second_launch)].concat();
        let dir = TestDir::with(&[]);
        let report =
            import(&dir, &[json!({"schemaVersion": 1, "traceEvents": events}).to_string().as_bytes()]);
        assert_eq!(report.columns("/findings", &["kind", "function"])[0], json!([expected, "convert"]));
    }
}

#[test]
fn work_on_a_result_or_for_an_upload_is_no_launching_however_short_the_step() {
    for (copy, copy_at, call_us) in
        [("DtoH (Device -> Pageable)", 130, 25), ("HtoD (Pinned -> Device)", 770, 5)]
    {
        let (mut events, mut frames) = (Vec::new(), Vec::new());
        for time in (1..40).map(|step| 800 * step) {
            for start in (time..).step_by(20).take(6) {
                events.push(event("cuda_runtime", "cudaLaunchKernel", start, 5, start));
                events.push(event("kernel", &format!("work{}", start - time), start + 6, 3, start));
            }
            let start = time + copy_at;
            events.push(event("cuda_runtime", "cudaMemcpyAsync", start, call_us, start));
            events.push(event("gpu_memcpy", &format!("Memcpy {copy}"), start + 6, 10, start));
            frames.push(event("python_function", "job.py(1): step", time - 2, 799, 0));
            frames.push(event("python_function", "job.py(9): convert", time + 160, 600, 0));
        }
        for (frames, function) in [(frames, json!("convert")), (Vec::new(), Value::Null)] {
            let (dir, events) = (TestDir::with(&[]), [events.clone(), frames].concat());
            let report =
                import(&dir, &[json!({"schemaVersion": 1, "traceEvents": events}).to_string().as_bytes()]);
            let findings = report.columns("/findings", &["kind", "function"]);
            assert_eq!(findings[0], json!(["starved_gpu", function]), "{copy}");
        }
    }
}

#[test]
fn a_wait_that_keeps_the_hosts_work_from_overlapping_comes_before_that_work() {
    for (kernel_us, expected) in [(2000, "synchronisation"), (600, "starved_gpu")] {
        let step = |time: u64| {
            [
                event("python_function", "job.py(9): convert", time, 3000, 0),
                event("cuda_runtime", "cudaLaunchKernel", time + 3001, 5, time),
                event("kernel", "work", time + 3008, kernel_us, time),
                event("cuda_runtime", "cudaDeviceSynchronize", time + 3007, kernel_us + 5, time + 1),
            ]
        };
        let events = Vec::from_iter((1..30).flat_map(|number| step(number * (3020 + kernel_us))));
        let dir = TestDir::with(&[]);
        let report =
            import(&dir, &[json!({"schemaVersion": 1, "traceEvents": events}).to_string().as_bytes()]);
        assert_eq!(report.columns("/findings", &["kind"])[0], json!([expected]));
    }
}
