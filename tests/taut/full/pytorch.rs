//! PyTorch's operators, layers and backward pass, with the real library on the CPU.
//!
//! `TEST_PYTORCH` names other Pythons to test, separated by colons.

use crate::full::cuda::dir_with_cupti;
use crate::full::rocm::{SDK, dir_with_rocm};
use crate::harness::{NO_DROPS, Report, TestDir, assert_near};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Oldest first.
pub fn pythons(dir: &TestDir) -> Vec<String> {
    dir.prepare(r#"cp "$ROOT/tests/programs/network.py" ."#);
    if let Ok(chosen) = std::env::var("TEST_PYTORCH") {
        return chosen.split(':').map(Into::into).collect();
    }
    let reachable =
        |release: &str| super::python::conda_environment(dir, &format!("pytorch-{release}")) + "/bin/python3";
    ["2.4", "2.13"].map(reachable).into()
}

/// Returns the program's output too.
fn record(dir: &TestDir, options: &str, python: &str, scene: &str) -> (Report, String) {
    let output =
        dir.run(&format!("taut record -fo r.rec {NO_DROPS} {options} -- {python} network.py {scene}"));
    let report = dir.report("");
    report.assert_lost_only_perf_records();
    (report, output)
}

fn newest(dir: &TestDir, scene: &str) -> Report {
    record(dir, "", &pythons(dir).pop().unwrap(), scene).0
}

fn line_of(dir: &TestDir, comment: &str) -> u64 {
    dir.run(&format!("grep -n '# {comment}$' network.py | cut -d: -f1")).trim().parse().unwrap()
}

fn layers(report: &Report) -> Value {
    let mut rows = report.columns("/layers", &["name", "type", "count"]).as_array().unwrap().clone();
    rows.sort_by_key(Value::to_string);
    rows.into()
}

/// Each node of the backward pass but those that only add to a gradient: its name, the innermost line of `network.py`
/// that it is charged to, its innermost layer, and how often it ran so.
fn nodes(dir: &TestDir, layer: &str) -> Value {
    dir.query(&format!(
        "with layers as materialized (select * from spans where category = 'layer' and name glob '* (backward)'),
         nodes as materialized (select substr(name, 38) as name, start_ns, duration_ns, utid, attributes ->> 'stack' as stack
             from spans where name glob 'autograd::engine::*' and name not glob '*AccumulateGrad'),
         lines as materialized (select stack, line, min(depth) from frames where file glob '*network.py' group by stack),
         placed as (select n.name, line, (select l.name from layers l where l.utid = n.utid
             and l.start_ns between n.start_ns and n.start_ns + n.duration_ns order by depth desc limit 1) as layer
             from nodes n join lines using (stack))
         select name, line, layer, count(*) from placed where layer is null or layer glob '{layer}' group by 1, 2, 3 order by 3, 1"
    ))
}

#[track_caller]
fn assert_backward_pass_is_charged(dir: &TestDir, sum_line: &str) {
    let [linear, product, sum] = ["LINEAR", "PRODUCT", sum_line].map(|comment| line_of(dir, comment));
    let expected = json!([
        ["SumBackward0", sum, "", 10],
        ["MulBackward0", product, "blocks.1 (backward)", 10],
        ["TanhBackward0", product, "blocks.1.act (backward)", 10],
        ["AddmmBackward0", linear, "blocks.1.linear (backward)", 10],
        ["TBackward0", linear, "blocks.1.linear (backward)", 10],
    ]);
    assert_eq!(nodes(dir, "blocks.1*"), expected);
}

#[test]
fn operators_are_those_of_pytorchs_own_profiler_and_the_backward_pass_has_its_lines() {
    let dir = TestDir::with(&[]);
    for python in pythons(&dir) {
        let (report, theirs) = record(&dir, "", &python, "training");
        let own = dir.query(
            "with counted as materialized (select start_ns as first, start_ns + duration_ns as last from spans where name = 'counted')
             select name, count(*) from counted cross join spans
             where category in ('operator', 'region') and start_ns between first and last group by 1",
        );
        let own = BTreeMap::from_iter(serde_json::from_value::<Vec<(String, u64)>>(own).unwrap());
        assert_eq!(own, serde_json::from_str(&theirs).unwrap(), "{python}");
        assert_eq!(report.of("operators", "aten::addmm", "count"), 40.0);
        assert_backward_pass_is_charged(&dir, "SUM");

        assert_eq!((report.list("layers").len(), report.of("layers", "blocks.2.act", "count")), (11, 10.0));
        let seconds = |layer, key| report.of("layers", layer, key);
        for key in ["host_seconds", "backward_host_seconds"] {
            let inside = seconds("blocks.0.linear", key) + seconds("blocks.0.act", key);
            assert!(
                0.0 < inside
                    && inside < seconds("blocks.0", key)
                    && seconds("blocks.0", key) < seconds("Net", key)
            );
        }
        assert_eq!(
            (&report["steps"]["count"], &report["steps"]["counted_by"]),
            (&json!(10), &json!("optimizer"))
        );
    }
}

#[test]
fn layers_and_operators_reach_each_view() {
    let dir = TestDir::with(&[]);
    let report = newest(&dir, "training");
    let tree = dir.run("taut report --layers --min-percent 0");
    let names = tree.lines().skip_while(|line| !line.contains("Layer")).skip(1).take(5);
    let names = Vec::from_iter(names.map(|line| Vec::from_iter(line.split_whitespace().skip(5)).join(" ")));
    let expected = [
        "10 Net Net",
        "30 blocks.* 3 × Block",
        "30 blocks.*.linear 3 × Linear",
        "30 blocks.*.act 3 × Tanh",
        "10 head Linear",
    ];
    assert_eq!(names, expected, "{tree}");

    let [nested] = dir.perfetto(["select parent.name, parent.category, count(*) from slice own join slice parent on parent.id = own.parent_id
        where own.name = 'aten::tanh' and parent.name glob '*1*' group by 1"]);
    assert_eq!(nested, json!([["blocks.1.act", "layer", 10]]));
    assert_eq!(
        dir.query("select type, model from layers where name = 'blocks.1'"),
        json!([["Block", "Net"]])
    );

    // With a window the spans are read, and without one the collector's totals.
    let of_spans = dir.report("--from 0.001");
    for (list, name, key) in
        [("operators", "aten::linear", "self_host_seconds"), ("layers", "head", "backward_host_seconds")]
    {
        assert_near(of_spans.of(list, name, key), report.of(list, name, key), 0.01);
    }
    let gain = |name: &str| {
        let answer: Value =
            serde_json::from_str(&dir.run(&format!("taut whatif --json --speedup '{name}=100'"))).unwrap();
        answer["gain"].as_f64().unwrap()
    };
    let gains = ["aten::tanh", "blocks.*.act", "blocks.*", "Net"].map(gain);
    assert!(gains[0] > 0.0 && gains.is_sorted(), "{gains:?}");
    let changes: Value = serde_json::from_str(&dir.run("taut diff r.rec r.rec --json")).unwrap();
    let has = |kind, name| {
        changes["changes"].as_array().unwrap().iter().any(|row| row["kind"] == kind && row["name"] == name)
    };
    assert!(has("layer", "head (backward)") && has("operator", "aten::addmm"));
}

#[test]
fn the_backward_pass_on_another_thread_finds_its_forward_operators() {
    let dir = TestDir::with(&[]);
    for python in pythons(&dir) {
        // A new thread's state then starts out full of bad pointers.
        record(&dir, "", &format!("env MALLOC_PERTURB_=90 {python}"), "other_thread");
        assert_backward_pass_is_charged(&dir, "LOSSES");
    }
}

#[test]
fn what_checkpointing_computes_again_is_part_of_the_backward_pass() {
    let dir = TestDir::with(&[]);
    assert_eq!(newest(&dir, "checkpoints").of("layers", "blocks.1.act", "count"), 2.0);
    // In each of the two ways, the layer runs again and then has one node.
    assert_eq!(dir.query("select count(*) from spans where name = 'blocks.1.act (backward)'"), json!([[4]]));
}

#[test]
fn the_passes_in_a_closure_are_not_the_optimizers() {
    let report = newest(&TestDir::with(&[]), "closure");
    let seconds = |name| {
        let mut times = report["phases"]["times"].as_array().unwrap().iter();
        times.find(|own| own["name"] == name).unwrap()["host_seconds"].as_f64().unwrap()
    };
    assert!(seconds("optimizer") < seconds("backward"), "{}", report["phases"]);
    assert_eq!(found(&report, "The optimizer is not fused"), None);
}

#[test]
fn the_backward_passes_of_brief_steps_are_not_joined() {
    let report = newest(&TestDir::with(&[]), "brief");
    let times = report.columns("/phases/times", &["name", "host_seconds"]);
    assert!(
        times[1][0] == "forward"
            && times[1][1].as_f64() > times[2][1].as_f64().map(|backward| backward / 4.0),
        "{times}"
    );
}

#[test]
fn layers_keep_their_names_as_models_change_and_the_program_sees_no_difference() {
    let dir = TestDir::with(&[]);
    for python in pythons(&dir) {
        let (report, _) = record(&dir, "", &python, "names");
        let expected = json!([
            ["0", "Linear", 3],
            ["1", "ReLU", 4],
            ["ELU", "ELU", 50],
            ["GELU", "GELU", 50],
            ["Net", "Net", 4],
            ["Net#2", "Net", 1],
            ["Net#2.blocks.0", "Block", 1],
            ["Net#2.blocks.0.act", "Tanh", 1],
            ["Net#2.blocks.0.linear", "Linear", 1],
            ["Net#2.blocks.1", "Block", 1],
            ["Net#2.blocks.1.act", "Tanh", 1],
            ["Net#2.blocks.1.linear", "Linear", 1],
            ["Net#2.head", "Linear", 1],
            ["Sequential", "Sequential", 2],
            ["Sequential#2", "Sequential", 1],
            ["Sequential#2.0", "Tanh", 1],
            ["Sequential#3", "Sequential", 1],
            ["blocks.0", "Block", 4],
            ["blocks.0.act", "Tanh", 3],
            ["blocks.0.linear", "Linear", 4],
            ["head", "Linear", 3],
        ]);
        assert_eq!(layers(&report), expected, "{python}");
        assert_eq!(
            dir.query("select count(*), sum(unfinished) from spans where name in ('outer', 'inner')"),
            json!([[2, 0]])
        );
    }
}

#[test]
fn shapes_give_the_operations_of_products_convolutions_and_attention() {
    let dir = TestDir::with(&[]);
    for python in pythons(&dir) {
        let (report, _) = record(&dir, "--enable shapes", &python, "shapes");
        let shapes = || {
            report
                .list("operators")
                .iter()
                .flat_map(|row| row["shapes"].as_array().unwrap().iter().map(move |shape| (row, shape)))
        };
        let amounts = |operator: &str, arguments: &str| {
            let is_it = |(row, shape): &(&Value, &Value)| {
                row["name"] == operator && shape["arguments"].as_str().unwrap().starts_with(arguments)
            };
            let (_, shape) =
                shapes().find(is_it).unwrap_or_else(|| panic!("{python}: no {operator}{arguments}"));
            let seconds = shape["host_seconds"].as_f64().unwrap();
            ["flops_per_second", "bytes_per_second"]
                .map(|rate| (shape[rate].as_f64().unwrap_or(0.0) * seconds).round() as u64)
        };
        assert_eq!(
            amounts("aten::mm", "(bfloat16[64,32], bfloat16[32,16])"),
            [2 * 64 * 32 * 16, 2 * (64 * 32 + 32 * 16 + 64 * 16)]
        );
        let (grouped, results) = (2 * (5 * 6 * 4 * 4) * (2 * 3 * 3), 5 * 6 * 4 * 4);
        let arguments = "(float32[5,4,8,8], float32[6,2,3,3], float32[6], stride=[2,2], padding=[1,1])";
        assert_eq!(amounts("aten::convolution", arguments), [grouped, 4 * (1280 + 108 + 6 + results)]);
        assert_eq!(amounts("aten::convolution_backward", "(float32[5,6,4,4]")[0], grouped);
        let transposed = [2 * 1280 * (6 * 2 * 2), 4 * (1280 + 96 + 5 * 6 * 16 * 16)];
        assert_eq!(amounts("aten::convolution", "(float32[5,4,8,8], float32[4,6,2,2]"), transposed);
        let scores = 2 * 3 * 16 * 16 / 2;
        assert_eq!(
            amounts("aten::scaled_dot_product_attention", "(float32[2,3,16,8]")[0],
            2 * scores * 2 * 8
        );
        assert_eq!(
            amounts("aten::_scaled_dot_product_flash_attention_for_cpu_backward", "(")[0],
            2 * scores * 5 * 8
        );
        assert_eq!(amounts("aten::neg", "(float32[1,2,1,2,1,2,3])"), [0, 0]);
    }
}

#[test]
fn torch_compile_makes_the_same_graphs_as_bare() {
    let dir = TestDir::with(&[]);
    for python in pythons(&dir) {
        let (bare, (report, recorded)) =
            (dir.run(&format!("{python} network.py compiled")), record(&dir, "", &python, "compiled"));
        assert_eq!((bare.matches("def forward").count(), &recorded), (1, &bare), "{python}");
        assert_eq!(report.of("layers", "OptimizedModule", "count"), 6.0, "{python}");
    }
}

#[test]
fn gpu_work_has_its_operator_layer_and_line_in_the_backward_pass_and_in_a_graph() {
    let dir = dir_with_cupti("13.0");
    let report = newest(&dir, "gpu");
    let microseconds = |list, name, key| (report.of(list, name, key) * 1e6).round() as u64;
    let of_layers = ["0", "1", "Sequential"]
        .map(|layer| ["gpu_seconds", "backward_gpu_seconds"].map(|key| microseconds("layers", layer, key)));
    assert_eq!(of_layers, [[1, 2], [301, 2], [2, 4]]);
    let of_operators = ["test::launch", "TwiceBackward"]
        .map(|name| ["gpu_seconds", "self_gpu_seconds"].map(|key| microseconds("operators", name, key)));
    assert_eq!(of_operators, [[306, 306], [4, 0]]);
    let lines = report.list("gpu_lines").iter().map(|row| {
        let [all, sampled] =
            ["gpu_seconds", "sampled_seconds"].map(|key| (row[key].as_f64().unwrap() * 1e6).round() as u64);
        [row["line"].as_u64().unwrap(), all, sampled]
    });
    assert_eq!(Vec::from_iter(lines), [[line_of(&dir, "LAUNCH"), 302, 0], [line_of(&dir, "TWICE"), 4, 0]]);
    let replayed =
        dir.query("select operator, layer, count(*) from spans where name = 'replayed' group by 1, 2");
    assert_eq!(replayed, json!([["test::launch", 1, 3]]));
}

#[test]
fn work_on_amd_has_its_operator_layer_and_line() {
    let dir = dir_with_rocm(10201);
    let (report, _) = record(&dir, SDK, &pythons(&dir).pop().unwrap(), "gpu");
    let microseconds = |list, name, key| (report.of(list, name, key) * 1e6).round() as u64;
    let of_layers = ["0", "1"]
        .map(|layer| ["gpu_seconds", "backward_gpu_seconds"].map(|key| microseconds("layers", layer, key)));
    assert_eq!((of_layers, microseconds("operators", "test::launch", "gpu_seconds")), ([[1, 2], [1, 2]], 6));
    assert_eq!(
        report.columns("/gpu_lines", &["line"]),
        json!([[line_of(&dir, "TWICE")], [line_of(&dir, "LAUNCH")]])
    );
}

#[test]
fn gloos_collectives_are_linked_and_the_late_rank_is_named() {
    let dir = TestDir::with(&[]);
    for python in pythons(&dir) {
        let (report, _) = record(&dir, "", &python, "ranks");
        assert_eq!(
            (report.count("gloo:all_reduce") >= 24, report.count("gloo:barrier")),
            (true, 2),
            "{python}"
        );
        assert_eq!(
            (
                report.list("warnings").iter().find(|text| !text.to_string().contains("ldconfig")),
                &report["job"]["library"]
            ),
            (None, &json!("Gloo"))
        );
        assert!(report.number("/job/ranks/1/last_arrivals") >= 10.0, "{}", report["job"]);
        report.assert_elapsed(report.number("/job/ranks/1/caused_waiting_seconds"), 1.2, 0.15);
        let imbalance = report.list("findings").iter().find(|finding| finding["kind"] == "imbalance");
        assert_eq!(
            imbalance.map(|own| (&own["ranks"], &own["line"])),
            Some((&json!([1]), &json!(line_of(&dir, "LATE")))),
            "{}",
            report["findings"]
        );
    }
}

#[test]
fn an_unknown_release_gets_a_notice_and_is_not_called() {
    let dir = TestDir::with(&[]);
    dir.build("g++", "torch_stand_in.cpp", "-shared -fPIC -Wl,-soname,libtorch_cpu.so -o libtorch_cpu.so");
    dir.build("gcc", "regions.c", "-Wl,--no-as-needed libtorch_cpu.so -Wl,-rpath,$PWD -o regions");
    let report = dir.record("", "regions nest");
    report.assert_warns("PyTorch 2.99.0 has no operators");
    assert!(report["exit_status"] == 0 && !report.list("spans").is_empty());
}

/// The line of the first finding with such a title.
fn found(report: &Report, title: &str) -> Option<Value> {
    let finding =
        report.list("findings").iter().find(|finding| finding["title"].as_str().unwrap().starts_with(title));
    finding.map(|finding| finding["line"].clone())
}

#[test]
fn common_faults_are_found_at_their_lines_and_not_in_their_twins() {
    let dir = TestDir::with(&[]);
    let cases = [
        ("unfused", "unfused mended", "The optimizer is not fused", "UNFUSED"),
        ("loader 0", "training", "Waiting for the DataLoader", "FETCH"),
        ("recompiling", "recompiling mended", "Compiling again", "SUM"),
    ];
    for (faulty, mended, title, comment) in cases {
        let report = newest(&dir, faulty);
        assert_eq!(found(&report, title), Some(line_of(&dir, comment).into()), "{}", report["findings"]);
        assert_eq!(found(&newest(&dir, mended), title), None);
    }
}

#[test]
fn a_models_compilers_are_start_up_and_even_workers_are_not_uneven() {
    let dir = TestDir::with(&[]);
    let report = newest(&dir, "compilers");
    assert!(report.number("/start_up/compiling_seconds") > 0.1, "{}", report["start_up"]);
    assert_eq!(found(&report, "The jobs run one at a time"), None);
    assert_eq!(found(&newest(&dir, "loader 2"), "The work is spread unevenly"), None);
}
