//! Numbers and lists as they stand in a sentence.

pub fn three_figures(value: f64) -> String {
    let decimals = if value >= 99.95 {
        0
    } else if value >= 9.995 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

pub fn time(seconds: f64) -> String {
    match [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")].iter().find(|(unit, _)| seconds >= unit * 0.9995) {
        Some((unit, name)) => format!("{} {name}", three_figures(seconds / unit)),
        None if seconds > 0.0 => format!("{:.0} ns", seconds * 1e9),
        None => "0".into(),
    }
}

/// As [`time`], but in minutes, hours or days where those suit.
pub(crate) fn long_time(seconds: f64) -> String {
    let unit = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")]
        .into_iter()
        .find(|(unit, _)| seconds >= 2.0 * unit);
    unit.map_or_else(|| time(seconds), |(unit, name)| format!("{:.0} {name}", seconds / unit))
}

pub fn bytes(count: f64) -> String {
    match [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")]
        .iter()
        .find(|(unit, _)| count >= unit * 0.9995)
    {
        Some((unit, name)) => format!("{} {name}", three_figures(count / unit)),
        None => format!("{count:.0} B"),
    }
}

pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn counted(number: usize, one: &str, many: &str) -> String {
    format!("{} {}", count(number as u64), if number == 1 { one } else { many })
}

const MAX_NAMED_RANGES: usize = 8;

/// Such as `ranks 0-3, 7`.
pub(crate) fn ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let ranks = Vec::from_iter(std::collections::BTreeSet::from_iter(ranks));
    rank_ranges(&Vec::from_iter(ranks.chunk_by(|a, b| b - a == 1).map(|run| (run[0], run[run.len() - 1]))))
}

pub(crate) fn rank_ranges(ranges: &[(u32, u32)]) -> String {
    let name = |&(first, last): &(u32, u32)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let names: Vec<_> = ranges.iter().take(MAX_NAMED_RANGES).map(name).collect();
    let plural = if matches!(ranges, [(first, last)] if first == last) { "" } else { "s" };
    format!(
        "rank{plural} {}{}",
        names.join(", "),
        if ranges.len() > MAX_NAMED_RANGES { " and more" } else { "" }
    )
}

pub(crate) fn time_of_ns(ns: f64) -> String {
    time(ns / 1e9)
}

/// In whole percent.
pub(crate) fn share(part: f64, whole: f64) -> String {
    format!("{:.0}%", (100.0 * part / whole.max(f64::MIN_POSITIVE)).clamp(0.0, 100.0))
}

pub(crate) fn capitalised(text: &str) -> String {
    let mut rest = text.chars();
    rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
}

/// Such as `a, b and c`.
pub(crate) fn listed(items: impl IntoIterator<Item = String>) -> String {
    match &Vec::from_iter(items)[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        few => few.concat(),
    }
}
