//! What rocprofv3's formats have in common.

use taut_recording::Category;

/// AMD's grid counts work-items, and Taut's counts blocks.
pub fn kernel_attributes(
    items: [u32; 3],
    group: [u32; 3],
    registers: u32,
    shared_bytes: u32,
) -> std::rc::Rc<[(&'static str, u64)]> {
    let grid = std::array::from_fn(|axis| items[axis].div_ceil(group[axis].max(1)));
    taut_gpu::shape(grid, group, registers, shared_bytes).into()
}

/// Taut's name for a direction such as `MEMORY_COPY_HOST_TO_DEVICE`.
pub fn copy_name(direction: &str) -> String {
    let direction = direction.to_lowercase().replace('_', " ");
    format!("copy {}", direction.trim_start_matches("memory copy "))
}

/// The category of a domain such as `HIP_RUNTIME_API`.
pub fn call_category(domain: &str) -> Category {
    match domain.to_uppercase().split('_').next() {
        Some("MARKER" | "ROCTX") => Category::Region,
        Some("RCCL") => Category::Nccl,
        _ => Category::GpuApi,
    }
}
