//! What GPU vendors' events and counters mean in Taut's event model, for live recordings and imports alike.

#![forbid(unsafe_code)]

pub mod counters;
pub mod cuda_paging;
pub mod kfd;
pub mod memory;
pub mod paging;

/// The attributes of a kernel. The grid counts blocks.
pub fn shape(grid: [u32; 3], block: [u32; 3], registers: u32, shared_bytes: u32) -> [(&'static str, u64); 8] {
    let names = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "registers", "shared_bytes"];
    let values = [grid[0], grid[1], grid[2], block[0], block[1], block[2], registers, shared_bytes];
    std::array::from_fn(|index| (names[index], values[index].into()))
}

/// Whether this is one of the kernels with which HIP does its memsets and many of its copies.
pub fn is_transfer(kernel: &[u8]) -> bool {
    kernel
        .strip_prefix(b"__amd_rocclr_")
        .is_some_and(|rest| rest.starts_with(b"copy") || rest.starts_with(b"fill"))
}
