//! The agent's padding of samples, with a simulated clock. `bench/run.py totals` measures it on a real loop.

#[path = "../../crates/agent/src/features/sampling/padding.rs"]
mod padding;

use padding::Padding;

const TICK_NS: u64 = 4_000_000;

fn cost_ns(depth: u64) -> u64 {
    10_000 + 150 * depth
}

#[test]
fn ticks_hit_the_deep_half_of_a_loop_half_of_the_time() {
    for period_ns in [3_700_000, 3_950_000, 4_050_000, 4_200_000, 1_980_000, 2_050_000] {
        let (padding, mut work_ns, mut deep_samples) = (Padding::default(), 0, 0);
        for _ in 0..10_000 {
            let is_deep = work_ns % period_ns < period_ns / 2;
            let depth = if is_deep { 600 } else { 5 };
            deep_samples += u32::from(is_deep);
            work_ns += TICK_NS - cost_ns(depth) - padding.after_sample(depth, cost_ns(depth));
        }
        assert!(
            deep_samples.abs_diff(5000) < 200,
            "{deep_samples} deep samples with a period of {period_ns} ns"
        );
    }
}

#[test]
fn stacks_of_about_one_depth_are_not_padded_and_a_deep_one_is_forgotten() {
    let padding = Padding::default();
    let padded = |depths: &[u64]| {
        let samples = depths.iter().cycle().take(1000);
        samples.filter(|&&depth| padding.after_sample(depth, cost_ns(depth)) > 0).count()
    };
    assert_eq!([padded(&[5, 80]), padded(&[900, 850]), padded(&[5]), padded(&[5])], [0, 0, 256, 0]);
}
