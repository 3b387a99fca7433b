//! What PyTorch's operators, layers and regions add to the findings on a GPU.

use crate::process::{MICROSECOND, MILLISECOND, Program};
use crate::{forward, training};
use taut_analysis::findings::{Diagnosis, Kind};
use taut_recording::{BACKWARD_NODE, Category, Definition, Layer};

fn operator(program: &mut Program, name: &str, inside: impl FnOnce(&mut Program)) {
    program.within((name, Category::Operator), inside);
}

#[track_caller]
fn assert_first(diagnosis: &Diagnosis, kind: Kind, evidence: &str, remedy: &str) {
    let first = &diagnosis.findings[0];
    let is_right = first.kind == kind && first.evidence.contains(evidence) && first.remedy.contains(remedy);
    assert!(is_right, "{} {} {}", first.title, first.evidence, first.remedy);
}

#[test]
fn a_wait_for_the_gpu_is_told_apart_by_its_operator() {
    let cases = [
        ("aten::item", "copy device to host", "`.item()`"),
        ("aten::to", "copy host to device", "non_blocking"),
    ];
    for (name, copy, remedy) in cases {
        let diagnosis = training(|program, _| {
            program.work(("next_batch", 20), 6 * MILLISECOND);
            forward(program, 10, 200);
            operator(program, name, |program| {
                program.queue((copy, Category::GpuCopy), ("log", 25), 5 * MICROSECOND);
                program.synchronise(("log", 25));
            });
        });
        assert_first(&diagnosis, Kind::Synchronisation, &format!("in `{name}`"), remedy);
    }
}

#[test]
fn float32_products_get_their_remedy_only_without_tensor_cores() {
    let kernels = [
        "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_ffma",
        "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n",
    ];
    for (kernel, remedy) in kernels.into_iter().zip(["set_float32_matmul_precision", "twice as fast"]) {
        let diagnosis = training(|program, _| {
            forward(program, 1, 10);
            for block in 0..4 {
                program.within((&format!("blocks.{block}.up"), Category::Layer), |program| {
                    operator(program, "aten::linear", |program| {
                        program.launch(kernel, ("forward", 11), 2 * MILLISECOND)
                    });
                });
            }
            program.synchronise(("main", 3));
        });
        for evidence in ["Most is for `aten::linear`", "in `blocks.*.up`"] {
            assert_first(&diagnosis, Kind::HotCode, evidence, remedy);
        }
    }
}

#[test]
fn a_launch_bound_model_names_its_costliest_layers_and_is_counted_in_its_calls() {
    let diagnosis = training(|program, number| {
        for (name, class) in
            [("Net", "Net"), ("attention", "Attention"), ("norm", "Norm")].into_iter().filter(|_| number == 0)
        {
            let [name, class, model] = [name, class, "Net"].map(|text| program.interner().string(text));
            program.interner().note(Definition::Layer(Layer { name, class, model }));
        }
        program.within(("Net", Category::Layer), |program| {
            for (layer, host_us) in [("attention", 297), ("norm", 97)].repeat(10) {
                program.within((layer, Category::Layer), |program| {
                    program.work(("forward", 10), host_us * MICROSECOND);
                    program.launch("same", ("forward", 10), 5 * MICROSECOND);
                });
            }
        });
    });
    assert_first(&diagnosis, Kind::LaunchBound, "`Attention` (75%) and `Norm` (25%)", "graph");
    assert_eq!(diagnosis.steps.unwrap().count, crate::STEPS);
}

#[test]
fn a_step_divides_into_phases_on_the_host_and_on_the_gpu() {
    let node = format!("{BACKWARD_NODE}MmBackward0");
    let phases = [
        (("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", Category::Region), 14, 0),
        (("Net", Category::Layer), 2, 1),
        ((&*node, Category::Operator), 4, 3),
        (("Optimizer.step#SGD.step", Category::Region), 4, 2),
    ];
    let diagnosis = training(|program, _| {
        for (span, host_ms, gpu_ms) in phases {
            program.within(span, |program| {
                program.work(("train", 20), 10 * MICROSECOND);
                (gpu_ms > 0).then(|| program.launch(span.0, ("train", 20), gpu_ms * MILLISECOND));
                program.work(("train", 20), host_ms * MILLISECOND);
            });
        }
    });
    let per_step = |seconds: f64| (1000.0 * seconds / (crate::STEPS - 1) as f64).round() as u64;
    let times = diagnosis.phases.as_ref().unwrap().times.iter();
    let times = times.map(|phase| (phase.name, per_step(phase.host_seconds), per_step(phase.gpu_seconds)));
    let expected = [
        ("loading", 14, 0),
        ("forward", 2, 1),
        ("backward", 4, 3),
        ("optimizer", 4, 2),
        ("communication", 0, 0),
        ("other", 0, 0),
    ];
    assert_eq!(Vec::from_iter(times), expected);
    assert_first(&diagnosis, Kind::StarvedGpu, "`train`", "num_workers");
}
