//! `runtimes rayon|tokio PERCENT` does PERCENT less work in `target`.

use rayon::prelude::*;
use std::hint::black_box;

#[inline(always)]
fn work(rounds: u64) -> u64 {
    (0..rounds).fold(1, |state: u64, round| black_box(state.wrapping_mul(6364136223846793005) ^ round))
}

#[inline(never)]
fn target(rounds: u64, less: u64) -> u64 {
    work(rounds * (100 - less) / 100)
}

#[inline(never)]
fn other(rounds: u64) -> u64 {
    work(rounds)
}

/// Parallel phases of uneven tasks, with serial work between them.
fn with_rayon(less: u64) {
    for _ in 0..8 {
        let task = |task| if task % 4 == 0 { target(4_000_000, less) } else { other(500_000) };
        black_box((0..48).into_par_iter().map(task).max());
        other(8_000_000);
    }
}

/// Clients that ask one actor, and work on its answers.
async fn with_tokio(less: u64) {
    let (requests, mut inbox) = tokio::sync::mpsc::channel::<tokio::sync::oneshot::Sender<u64>>(8);
    tokio::spawn(async move {
        while let Some(reply) = inbox.recv().await {
            _ = reply.send(target(1_000_000, less));
        }
    });
    let client = |requests: tokio::sync::mpsc::Sender<_>| async move {
        for _ in 0..60 {
            let (reply, answer) = tokio::sync::oneshot::channel();
            requests.send(reply).await.unwrap();
            answer.await.unwrap();
            other(400_000);
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    tokio::task::JoinSet::from_iter((0..6).map(|_| client(requests.clone()))).join_all().await;
}

fn main() {
    let arguments = Vec::from_iter(std::env::args());
    let less = arguments[2].parse().unwrap();
    match arguments[1].as_str() {
        "rayon" => with_rayon(less),
        _ => tokio::runtime::Runtime::new().unwrap().block_on(with_tokio(less)),
    }
}
