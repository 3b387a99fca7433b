//! A request and its reply over Rust's channels, which wait on raw futexes. It runs as `shape.h` says.

use std::hint::black_box;
use std::sync::mpsc::channel;
use std::time::Instant;

#[inline(never)]
fn work(units: f64) {
    // SAFETY: `rdtsc` touches no memory.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() } as i64;
    let (mut left, mut last) = ((units * 2e6) as i64, ticks());
    while left > 0 {
        let passed = -std::mem::replace(&mut last, ticks()) + last;
        left -= if passed < 500 { passed } else { 0 };
    }
}

#[inline(never)]
fn target(units: f64) {
    work(units); // TARGET
    black_box(());
}

fn main() {
    let argument = |index| std::env::args().nth(index).and_then(|text| text.parse::<f64>().ok()).expect("a number");
    let (length, scale, began) = (argument(2), 1.0 - argument(3) / 100.0, Instant::now());
    let ((request, requests), (reply, replies)) = (channel(), channel());
    std::thread::spawn(move || requests.iter().try_for_each(|units| reply.send(target(units))));
    let mut visits = Vec::new();
    while began.elapsed().as_secs_f64() < length {
        request.send(8.0 * scale).expect("the worker lives");
        work(3.0);
        replies.recv().expect("the worker lives");
        work(2.0);
        taut_annotate::progress("visit");
        visits.push(began.elapsed().as_secs_f64());
    }
    let steady = &visits[visits.len() / 4..];
    println!("{}", (steady[steady.len() - 1] - steady[0]) / (steady.len() - 1) as f64);
}
