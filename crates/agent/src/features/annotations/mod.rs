//! The calls with which programs mark their own regions.

mod domains;
mod named;
mod nvtx;
mod roctx;
mod taut;

use crate::thread::Thread;
use core::ffi::c_int;

pub fn on_thread_exit(thread: &Thread) {
    domains::on_thread_exit(thread);
    named::on_thread_exit(thread);
}

/// What NVTX and ROCTx both return from a pop: the depth left, or a negative number if none was open.
fn pop_result(depth: Option<u32>) -> c_int {
    depth.map_or(-1, |depth| depth as c_int)
}
