//! The layers and operators of neural networks. Like all definitions these types are the file format, and never change.

use super::ids::StringId;
use serde::{Deserialize, Serialize};

/// Follows a layer's name in the spans of its backward pass.
pub const BACKWARD_SUFFIX: &str = " (backward)";
/// Starts the name of PyTorch's span around one node of the backward pass. The span has the stack of the forward
/// operator that made the node.
pub const BACKWARD_NODE: &str = "autograd::engine::evaluate_function: ";

/// What the spans of the category `layer` with this name are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub name: StringId,
    pub class: StringId,
    /// The name of the outermost layer, in which the name is a path.
    pub model: StringId,
}

/// What the spans of the category `operator` with this name are, if the name has the shapes of their arguments.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shapes {
    pub name: StringId,
    /// The start of the name.
    pub operator: StringId,
    /// Of one call, if it is a matrix product, a convolution or attention.
    pub work: Option<Arithmetic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arithmetic {
    /// A multiplication and an addition count as two.
    pub operations: u64,
    /// Of the arguments and the results, each counted once.
    pub bytes: u64,
    /// The type of the factors, such as `float16`.
    pub element: StringId,
}
