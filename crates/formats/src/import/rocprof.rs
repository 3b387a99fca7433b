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
    let direction = direction.trim_start_matches("memory copy ");
    if direction == "memset" { direction.into() } else { format!("copy {direction}") }
}

/// The category of a domain such as `HIP_RUNTIME_API` or `rocm_hip_api`. None for the slices that stand for samples.
pub fn call_category(domain: &str) -> Option<Category> {
    let domain = domain.to_lowercase();
    let same = [Category::GpuApi, Category::Function, Category::Operator, Category::Nccl]
        .into_iter()
        .find(|own| own.name() == domain);
    same.or(match domain.trim_start_matches("rocm_").split('_').next() {
        _ if domain.ends_with("_sampling") => None,
        Some("hip" | "hsa" | "scratch" | "rocdecode" | "rocjpeg") => Some(Category::GpuApi),
        Some("rccl") => Some(Category::Nccl),
        Some("host") => Some(Category::Function),
        _ => Some(Category::Region),
    })
}

pub const SAMPLES_LEFT_OUT: &str = "the file's samples of stacks and of sensors are left out";
