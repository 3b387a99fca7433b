//! The tables of a neural network: its operators and its layers, from PyTorch's spans and XLA's ranges.

pub(super) mod exclusive;
mod layer_tree;
mod layers;
mod operators;
mod peaks;

pub use layer_tree::{LayerBlock, layer_tree};
pub use layers::LayerRow;
pub(super) use layers::layers;
pub(super) use operators::operators;
pub use operators::{OperatorRow, ShapeRow};
