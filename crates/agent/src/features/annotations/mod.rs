//! The calls with which programs mark their own regions.

mod domains;
mod nvtx;
mod roctx;
mod taut;

pub use domains::on_thread_exit;

use core::ffi::c_int;

/// What NVTX and ROCTx both return from a pop: the depth left, or a negative number if none was open.
fn pop_result(depth: Option<u32>) -> c_int {
    depth.map_or(-1, |depth| depth as c_int)
}
