//! A ratio of noisy sums, and its confidence interval.

/// Student's t for 95% on both sides, to within 1%.
fn t_95(degrees_of_freedom: usize) -> f64 {
    match degrees_of_freedom {
        1 => 12.71,
        2 => 4.30,
        3 => 3.18,
        more => 1.96 + 2.37 / more as f64 + 3.5 / (more * more) as f64,
    }
}

/// The ratio of the sums of `(measured, expected)` pairs, and half the width of its 95% interval.
pub fn ratio(pairs: &[(f64, f64)]) -> (f64, Option<f64>) {
    let count = pairs.len() as f64;
    let (measured, expected) = pairs.iter().fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
    let ratio = measured / expected;
    let squares: f64 = pairs.iter().map(|(measured, expected)| (measured - ratio * expected).powi(2)).sum();
    let error = (squares * count / (count - 1.0)).sqrt() / expected;
    (ratio, (pairs.len() > 1).then(|| t_95(pairs.len() - 1) * error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nineteen_intervals_in_twenty_hold_the_truth() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noisy = |mean: f64| mean * (0.7 + 0.1 * (0..6).map(|_| random.f64()).sum::<f64>());
        for size in [2, 4, 30] {
            let holds = |_: &u32| {
                let (ratio, margin) = ratio(&Vec::from_iter((0..size).map(|_| (noisy(7.0), noisy(10.0)))));
                (ratio - 0.7).abs() <= margin.unwrap()
            };
            assert!((1860..1940).contains(&(0..2000).filter(holds).count()), "{size}");
        }
    }
}
