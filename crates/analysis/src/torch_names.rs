//! What the names of PyTorch's spans and functions mean.

use taut_recording::{BACKWARD_NODE, BACKWARD_SUFFIX};

/// How the names of PyTorch's own regions start.
pub const OPTIMIZER: &str = "Optimizer.";
pub const OPTIMIZER_STEP: &str = "Optimizer.step#";
pub const LOADER: &str = "enumerate(DataLoader)#";
pub const LOADER_WITH_WORKERS: &str = "enumerate(DataLoader)#_MultiProcessing";
/// The name of the first thread of a DataLoader's worker.
pub const LOADER_THREAD: &str = "pt_data_worker";

/// Whether PyTorch or XLA marks the region, and not the program.
pub fn is_frameworks_region(name: &str) -> bool {
    const STARTS: [&str; 7] =
        [OPTIMIZER, LOADER, "DistributedDataParallel.", "FSDP::", "ProfilerStep#", "Thunk:#", "Xla"];
    STARTS.iter().any(|start| name.starts_with(start)) || name.ends_with("(dynamo_timed)")
}

/// An operator without its shapes, or a node of the backward pass.
pub fn operator(span: &str) -> &str {
    let name = span.strip_prefix(BACKWARD_NODE).unwrap_or(span);
    name.split_once('(')
        .filter(|_| name.ends_with(')') && name.contains('['))
        .map_or(name, |(start, _)| start)
}

/// A layer's name, and whether the span is of its backward pass.
pub fn layer(span: &str) -> (&str, bool) {
    span.strip_suffix(BACKWARD_SUFFIX).map_or((span, false), |name| (name, true))
}

/// The path with a star for each number of a repeated block, as in `transformer.h.*.attn` and Flax's `Block_*`.
pub fn folded(path: &str) -> String {
    let fold = |part: &str| match part.trim_end_matches(|own: char| own.is_ascii_digit()) {
        "" => "*".into(),
        stem if stem.len() < part.len() && stem.ends_with('_') && stem.starts_with(char::is_uppercase) => {
            format!("{stem}*")
        }
        _ => part.to_owned(),
    };
    Vec::from_iter(path.split('.').map(fold)).join(".")
}

/// The operator that a function of PyTorch's binding for Python calls.
pub fn operator_of_binding(function: &str) -> Option<String> {
    const CONVERSIONS: [&str; 10] =
        ["cpu", "cuda", "float", "double", "half", "bfloat16", "int", "long", "bool", "type"];
    let name = function.strip_prefix("torch::autograd::THPVariable_")?.split(['(', ' ', '.']).next()?;
    Some(match name {
        _ if CONVERSIONS.contains(&name) => "aten::to".into(),
        "float_scalar" | "integral_scalar" | "index_scalar" => "aten::item".into(),
        "bool_scalar" => "aten::is_nonzero".into(),
        "getitem" | "setitem" => format!("Tensor.__{name}__"),
        "tolist" | "numpy" => format!("Tensor.{name}"),
        _ => format!("aten::{name}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_of_repeated_blocks_fold() {
        let paths = ["transformer.h.11.ln_1", "layer1.0.conv2", "Block_3.Dense_0", "0"];
        assert_eq!(paths.map(folded), ["transformer.h.*.ln_1", "layer1.*.conv2", "Block_*.Dense_*", "*"]);
    }
}
