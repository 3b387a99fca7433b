//! The options that choose a part of a recording, and the quantities that people type into them.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::ops::RangeInclusive;
use taut_formats::{Cut, OTHER_KINDS};
use taut_recording::{Category, Window};

#[derive(clap::Args)]
#[group(id = "cut")]
#[command(next_help_heading = "Cuts")]
pub struct Arguments {
    /// Only from this time since the start, such as 1.5 or 300ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    from: Option<u64>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    to: Option<u64>,
    /// Only these ranks, such as 0,8-15
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = ranks, alias = "ranks")]
    rank: Vec<RangeInclusive<u32>>,
    /// Only these kinds of event
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, value_parser = categories())]
    category: Vec<&'static str>,
    /// Only spans and thread states that last this long; in a tree, only branches with this much time
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    min_duration: Option<u64>,
}

impl Arguments {
    pub fn cut(&self) -> Cut {
        let window = Window { from: self.from.unwrap_or(0), to: self.to.unwrap_or(u64::MAX) };
        Cut {
            window,
            ranks: self.rank.clone(),
            categories: self.category.clone(),
            min_ns: self.min_duration.unwrap_or(0),
            skipped: 0,
        }
    }
}

fn categories() -> impl TypedValueParser<Value = &'static str> {
    let all = || Category::ALL.map(Category::name).into_iter().chain(OTHER_KINDS);
    PossibleValuesParser::new(all()).map(move |name| {
        all().find(|own| own.eq_ignore_ascii_case(&name)).expect("only listed names get here")
    })
}

fn ranks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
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
