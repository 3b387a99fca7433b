//! Files in the formats of AMD's tools, made up here. `.ci/run` imports real ones.

use crate::harness::{Report, TestDir, assert_near};
use serde_json::json;

pub const KERNELS: &str = r#""Kind","Agent_Id","Queue_Id","Thread_Id","Dispatch_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp"
"KERNEL_DISPATCH","Agent 4",1,71,2,"void scale<float>(float*, int)",3,1550151853004037,1550151853007037
"KERNEL_DISPATCH","Agent 4",1,71,1,"void scale<float>(float*, int)",2,1550151853002037,1550151853003037
"#;
pub const CALLS: &str = r#""Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"
"HIP_RUNTIME_API","hipLaunchKernel",70,71,2,1550151853001001,1550151853001501
"HIP_RUNTIME_API","hipLaunchKernel",70,71,3,1550151853003001,1550151853003501
"MARKER_CORE_API","first",70,71,1,1550151853000001,1550151853002001
"MARKER_CORE_API","astride",70,71,5,1550151853001801,1550151853002501
"MARKER_CORE_API","mark",70,71,6,1550151853002601,1550151853002601
"#;
pub const COUNTERS: &str = r#""Dispatch_Id","Agent_Id","Process_Id","Thread_Id","Kernel_Name","Counter_Name","Counter_Value"
1,"Agent 4",70,71,"void scale<float>(float*, int)","MemUnitBusy",20.500000
2,"Agent 4",70,71,"void scale<float>(float*, int)","MemUnitBusy",40.500000
1,"Agent 4",70,71,"void scale<float>(float*, int)","VALUBusy",3.000000
"#;
pub const LOG: &str = "\
ROCr HMM event: 1550151853004100 PAGE_FAULT_START Write GPU0(0x55d0) 65536
ROCr HMM event: 1550151853004200 MIGRATE_START PAGEFAULT_GPU CPU->GPU0(0x55d0) [0x10000, 0x11fff]
ROCr HMM event: 1550151853004700 MIGRATE_END PAGEFAULT_GPU CPU->GPU0(0x55d0) [0x10000, 0x11fff]
ROCr HMM event: 1550151853004800 PAGE_FAULT_END Migration GPU0(0x55d0) 65536
ROCr HMM event: 1550151853008000 QUEUE_EVICTION USERPTR GPU0(0x55d0)
ROCr HMM event: 1550151853009000 QUEUE_RESTORE SVM GPU0(0x55d0)
ROCr HMM event: 1550151853009500 UNMAP_FROM_GPU UNMAP_FROM_CPU GPU0(0x55d0) [0x10000, 0x11fff]
";

const SCALE: &str = "scale<float>(float*, int)";

/// The files' names say nothing of what they hold.
pub fn import(dir: &TestDir, files: &[impl AsRef<[u8]>]) -> Report {
    let names = (0..).zip(files).map(|(number, bytes)| {
        std::fs::write(dir.path(&format!("f{number}")), bytes).unwrap();
        format!("f{number}")
    });
    dir.run(&format!("taut import -fo r.rec {}", Vec::from_iter(names).join(" ")));
    dir.report("")
}

#[test]
fn csv_files_and_an_svm_log_become_one_linked_process() {
    let dir = TestDir::with(&[]);
    let report = import(&dir, &[LOG, KERNELS, COUNTERS, CALLS]);
    assert_eq!(report.columns("/processes", &["pid"]), json!([[70]]));
    assert_eq!([SCALE, "hipLaunchKernel", "first", "astride"].map(|name| report.count(name)), [2, 2, 1, 1]);
    assert_near(report.of("spans", "first", "gpu_seconds"), 1e-6, 1e-9);
    assert_near(report.of("spans", "first", "self_seconds"), 1.5e-6, 1e-9);
    assert_eq!(
        report.columns("/gpu_counters", &["launches", "bound", "memory_percent"]),
        json!([[2, "latency", 35.5]])
    );
    assert_eq!(
        report.columns("/unified_memory/kernels", &["kernel", "migrated_bytes", "faults"]),
        json!([[SCALE, 8192, 1]])
    );
    assert_near(report.of("spans", "queues stopped: pinned memory moved", "total_seconds"), 1e-6, 1e-9);
}

pub fn rocprof_json() -> String {
    let id = |handle| json!({"handle": handle});
    let record = |kind, operation, correlation, start: u64, more: serde_json::Value| {
        let mut record = json!({"kind": kind, "operation": operation, "thread_id": 9, "correlation_id": {"internal": correlation},
            "start_timestamp": start, "end_timestamp": start + 1000});
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        record
    };
    let dispatch = record(
        0,
        0,
        2,
        9000,
        json!({"dispatch_info": {"agent_id": id(31), "kernel_id": 7, "dispatch_id": 1}}),
    );
    let kinds = [
        ("HIP_RUNTIME_API", "hipLaunchKernel"),
        ("MARKER_CORE_API", "roctxRangePushA"),
        ("MEMORY_COPY", "MEMORY_COPY_HOST_TO_DEVICE"),
    ];
    let file = json!({"rocprofiler-sdk-tool": [{
        "metadata": {"pid": 9, "command": ["./app", "-n"], "init_time": 1000, "fini_time": 21000},
        "agents": [{"id": id(30), "type": 1}, {"id": id(31), "type": 2, "product_name": "Card"}],
        "counters": [{"id": id(4), "name": "SQ_WAVES"}],
        "strings": {
            "buffer_records": kinds.map(|(kind, operation)| json!({"kind": kind, "operations": [operation]})),
            "marker_api": [{"key": 1, "value": "step"}],
        },
        "kernel_symbols": [{"kernel_id": 7, "kernel_name": "_Z5scaleIfEvPT_i.kd"}],
        "callback_records": {"counter_collection": [{"dispatch_data": dispatch,
            "records": [{"counter_id": id(4), "value": 3.0}, {"counter_id": id(4), "value": 4.0}]}]},
        "buffer_records": {
            "kernel_dispatch": [dispatch],
            "hip_api": [record(0, 0, 2, 5000, json!({}))],
            "marker_api": [record(1, 0, 1, 5000, json!({}))],
            "memory_copy": [record(2, 0, 0, 3000, json!({"src_agent_id": id(30), "dst_agent_id": id(31), "bytes": 64}))],
            "memory_allocation": [record(9, 0, 0, 2000, json!({"agent_id": id(31), "address": id(4096), "allocation_size": 512}))],
        },
    }]});
    file.to_string()
}

#[test]
fn json_is_read_plain_or_gzipped() {
    let dir = TestDir::with(&[]);
    let plain = import(&dir, &[rocprof_json()]);
    assert_eq!(plain.columns("/processes", &["pid", "command"]), json!([[9, "./app -n"]]));
    assert_eq!(
        plain.columns("/gpus", &["name", "kernels", "copies", "busy_seconds"]),
        json!([["Card", 1, 1, 2e-6]])
    );
    let figures = [
        ("spans", "step", "gpu_seconds"),
        ("spans", "copy host to device", "bytes"),
        ("metrics", "GPU 0 memory", "max"),
    ];
    assert_eq!(figures.map(|(list, name, key)| plain.of(list, name, key)), [1e-6, 64.0, 512.0]);
    assert_eq!((&plain["gpu_counters"][0]["kernel"], plain.number("/wall_seconds")), (&json!(SCALE), 2e-5));
    assert_eq!(plain.columns("/gpu_counters/0/counters", &["mean", "parts"]), json!([[7.0, [3.0, 4.0]]]));
    dir.run("gzip < f0 > packed && taut import -fo r.rec packed");
    assert_eq!(dir.report("")["spans"], plain["spans"]);
    assert!(dir.refusal("head -c 500 f0 > cut; taut import cut").contains("cut, line 1: EOF"));
    assert!(dir.refusal("head -c 100 packed > cut; taut import cut").contains("cannot be unpacked"));
}

#[test]
fn csv_that_went_through_a_spreadsheet_reads_the_same() {
    let dir = TestDir::with(&[]);
    let clean = import(&dir, &[KERNELS, COUNTERS]);
    let separated = |text: &str, by: &str| text.replace(',', by).replace(&format!("*{by} int"), "*, int");
    type Form<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let forms: [Form; 4] = [
        &|text| {
            format!(
                "\u{feff}sep=;\r\nMy run;;\r\n\r\n{};;\r\n",
                separated(text, ";").replace(".500000", ",5").replace('\n', "\r\n")
            )
            .into()
        },
        &|text| {
            format!("\u{feff}{}", separated(text, "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect()
        },
        &|text| text.replace("Start_Timestamp", "START TIMESTAMP ").replace('\n', "\r").into(),
        &|text| text.replace("1550151853004037", "\"1,550,151,853,004,037\"").into(),
    ];
    for form in forms {
        let report = import(&dir, &[form(KERNELS), form(COUNTERS)]);
        assert_eq!(
            ["spans", "gpu_counters"].map(|key| &report[key]),
            ["spans", "gpu_counters"].map(|key| &clean[key])
        );
    }
    import(&dir, &[KERNELS.replace("037", "030")]).assert_warns("rounded the timestamps of f0");
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_leaves_no_recording() {
    let dir = TestDir::with(&[]);
    for (text, message) in [
        (
            KERNELS.replace("1550151853002037", "1.55015E+15"),
            "bad, line 3: a spreadsheet has rounded its Start_Timestamp",
        ),
        (KERNELS.replace(",1550151853003037", ""), "bad, line 3: it has no End_Timestamp"),
        (KERNELS.replace("3003037", ""), "bad, line 3: it starts at"),
        (KERNELS.replace('"', ""), "bad, line 2: it has 10 cells"),
        (COUNTERS.replace("40.500000", "\"40,500\""), "bad, line 3: its Counter_Value 40,500 may have"),
        (LOG.replace("MIGRATE_END PAGE", "MIGRATE_ENROCr"), "bad, line 3: `ROCr"),
        (KERNELS.lines().next().unwrap().into(), "bad: it holds no event"),
        ("SQLite format 3\0".into(), "the database is damaged"),
        ("a,b,c\n1,2,3\n".into(), "bad: it is none of"),
    ] {
        std::fs::write(dir.path("bad"), text).unwrap();
        let said = dir.refusal("taut import bad -o r.rec");
        assert!(said.contains(message) && !dir.path("r.rec").exists(), "{message}: {said}");
    }
    import(&dir, &[&LOG[..LOG.len() - 9]]).assert_warns("cut short in line 7");
}

#[test]
fn the_files_of_rocpd_convert_are_read_with_their_processes_agents_and_further_kinds() {
    let dir = TestDir::with(&[]);
    let times = "Correlation_Id,Start_Timestamp,End_Timestamp";
    let write =
        |name: &str, text: String| std::fs::write(dir.path(&format!("out_{name}.csv")), text).unwrap();
    write(
        "region_trace",
        format!(
            "Guid,Domain,Function,Process_Id,Thread_Id,{times}\na,HIP_RUNTIME_API_EXT,hipMemset,7,7,1,10,20\nb,HIP_RUNTIME_API_EXT,hipLaunchKernel,8,8,1,10,20\n"
        ),
    );
    write("graph_launch_trace", format!("Guid,Kind,{times}\na,GRAPH_LAUNCH,9,10,20\n"));
    for (gpu, cpu, list) in [
        ("GPU 0", "CPU 1", ""),
        ("Agent 2", "Agent 1", "a,0,CPU\na,1,CPU\na,2,GPU\n"),
        ("Agent 2", "Agent 1", ""),
    ] {
        write("agent_info", format!("Guid,Logical_Node_Id,Agent_Type\n{list}"));
        write(
            "kernel_trace",
            format!(
                "Guid,Agent_Id,Stream_Id,Thread_Id,Kernel_Name,{times}\na,{gpu},0,7,__amd_rocclr_fillBufferAligned,1,30,40\nb,{gpu},3,8,scale,1,30,50\n"
            ),
        );
        let rows = format!(
            "a,ALLOCATE,{cpu},100,0x10,2,1,2\na,ALLOCATE,{gpu},200,0x20,3,3,4\na,FREE,\"\"\"\",0,0x20,4,5,6\n"
        );
        write(
            "memory_allocation_trace",
            format!("Guid,Operation,Agent_Id,Allocation_Size,Address,{times}\n{rows}"),
        );
        dir.run("taut import out_*.csv -fo r.rec");
        let work = dir.query(
            "select pid, stream, category, link is not null from spans where stream is not null order by 1",
        );
        assert_eq!(work, json!([[7, 0, "gpu_copy", 1], [8, 3, "gpu_kernel", 1]]));
        let marks = dir.query("select name from marks order by time_ns");
        assert_eq!(
            marks,
            json!([["allocate pinned memory"], ["allocate device memory"], ["free device memory"]]),
            "{gpu}"
        );
        dir.report("").assert_warns("`GRAPH_LAUNCH` are left out");
    }
}
