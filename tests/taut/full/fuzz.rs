//! Damaged recordings of GPU work.

use crate::full::cuda::dir_with_cupti;
use crate::full::rocm::{SDK, dir_with_rocm};
use crate::fuzz::recordings::damage_the_recording_of;

#[test]
fn of_cuda() {
    let dir = dir_with_cupti("13.0");
    dir.record("--disable sampling", "user");
    damage_the_recording_of(&dir);
}

#[test]
fn of_unified_memory() {
    let dir = dir_with_rocm(10201);
    dir.record(SDK, "user paging");
    damage_the_recording_of(&dir);
}
