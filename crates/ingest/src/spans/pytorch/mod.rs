//! PyTorch's operators and layers, and the tie from its backward pass to its forward pass.

mod arithmetic;
mod calls;
mod models;
mod origins;
mod shapes;

pub use calls::TorchCalls;
pub use origins::Origins;

/// What all processes share, so that a layer has one name in all of them.
#[derive(Default)]
pub struct TorchTables {
    models: models::Models,
    shapes: shapes::ShapeNames,
}
