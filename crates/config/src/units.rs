//! Quantities as people type them, in flags, variables and files.

use std::ops::RangeInclusive;

pub fn ranks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("give numbers and rising ranges, such as 0,8-15")
}

/// A number and one of the `units`, in any letter case.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let number = number.trim().parse().ok().filter(|number: &f64| *number >= 0.0)?;
    units
        .iter()
        .find(|(names, _)| names.split('|').any(|name| name == unit))
        .map(|(_, size)| (number * size).round() as u64)
}

pub fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    quantity(text, &[("|s", 1e9), ("ms", 1e6), ("us|µs", 1e3), ("ns", 1.0), ("min", 60e9), ("h", 3600e9)])
        .ok_or("give seconds such as 1.5, or a number with ns, us, ms, s, min or h")
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let units = [
        ("|b", 1.0),
        ("k|kb", 1e3),
        ("m|mb", 1e6),
        ("g|gb", 1e9),
        ("kib", 1024.0),
        ("mib", 1048576.0),
        ("gib", 1073741824.0),
    ];
    quantity(text, &units).ok_or("give a size such as 500k, 100M or 2G")
}

pub fn truth(text: &str) -> Option<bool> {
    let is_one_of = |words: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(text.trim()));
    [(true, "1 true on yes y t"), (false, "0 false off no n f")]
        .into_iter()
        .find_map(|(value, words)| is_one_of(words).then_some(value))
}

/// The items between commas.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// With or without a percent sign. What is never suspended can itself take nearly the least.
pub fn overhead_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    percent
        .filter(|percent| (1.0..=100.0).contains(percent))
        .ok_or("give a percentage from 1 to 100, such as 3")
}
