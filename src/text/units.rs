//! Numbers to three figures, in the unit that suits them.

use taut_analysis::Measure;
use taut_analysis::words::three_figures;
pub use taut_analysis::words::{bytes, count, counted, time};

/// Formats a value in any unit that a metric or a counter has.
pub fn quantity(value: f64, unit: &str) -> String {
    let is_whole = value >= 99.95 || value.fract() == 0.0;
    let number = if is_whole && value >= 0.0 { count(value.round() as u64) } else { three_figures(value) };
    match unit {
        "count" => count(value.round() as u64),
        "" => number,
        "ns" => time(value / 1e9),
        "KiB" => bytes(value * 1024.0),
        _ if unit.starts_with("bytes") => bytes(value) + &unit["bytes".len()..],
        _ => format!("{number} {}", unit.trim_start_matches('1')),
    }
}

pub fn amount(weight: u64, measure: Measure) -> String {
    match () {
        _ if measure.is_time() => time(weight as f64 / 1e9),
        _ if measure.is_bytes() => bytes(weight as f64),
        _ => count(weight),
    }
}

pub fn percent(part: f64, whole: f64) -> String {
    if whole > 0.0 { format!("{:.1}%", 100.0 * part / whole) } else { "-".into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_moves_up_to_the_next_unit() {
        assert_eq!(
            [0.99996, 0.012345, 9.996e-6, 4e-8, 0.0, 4000.4].map(time),
            ["1.00 s", "12.3 ms", "10.0 us", "40 ns", "0", "4000 s"]
        );
        assert_eq!([999.0, 999_999.0].map(bytes), ["999 B", "1.00 MB"]);
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
    }
}
