//! Panics that pass through traced functions. It prints its counts as `leaps.cpp` does.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static CALLS: [AtomicU64; 3] = [const { AtomicU64::new(0) }; 3];

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        t_cleanup();
    }
}

#[inline(never)]
fn t_cleanup() {
    CALLS[0].fetch_add(1, Relaxed);
}

#[inline(never)]
fn t_throw(depth: u64) -> u64 {
    CALLS[1].fetch_add(1, Relaxed);
    let _guard = Guard;
    if depth == 0 { std::panic::resume_unwind(Box::new(7u8)) } else { t_throw(black_box(depth - 1)) + 1 }
}

#[inline(never)]
fn t_catch(milliseconds: u64) -> bool {
    CALLS[2].fetch_add(1, Relaxed);
    let is_caught = std::panic::catch_unwind(|| t_throw(black_box(3))).is_err();
    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
    is_caught
}

fn main() {
    let threads = [200, 0, 0].map(|first| std::thread::spawn(move || (0..20).all(|round| t_catch(if round == 0 { first } else { 0 }))));
    println!("{:?}", threads.map(|thread| thread.join().ok()));
    for (name, calls) in ["t_cleanup", "t_throw", "t_catch"].iter().zip(&CALLS) {
        println!("count leaps::{name} {}", calls.load(Relaxed));
    }
}
