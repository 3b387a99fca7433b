//! The options that choose a part of a recording.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::ops::RangeInclusive;
use taut_config::units::{nanoseconds, ranks};
use taut_formats::export::{Cut, OTHER_KINDS};
use taut_recording::{Category, Recording};

#[derive(clap::Args)]
#[group(id = "cut")]
#[command(next_help_heading = "Cuts")]
pub struct Arguments {
    #[command(flatten)]
    window: super::WindowArguments,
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
    pub fn cut(&self, recording: &Recording) -> anyhow::Result<Cut> {
        Ok(Cut {
            sampled: Default::default(),
            window: self.window.window(recording)?,
            ranks: self.rank.clone(),
            categories: self.category.clone(),
            min_ns: self.min_duration.unwrap_or(0),
            skipped: 0,
        })
    }
}

fn categories() -> impl TypedValueParser<Value = &'static str> {
    let all = || Category::ALL.map(Category::name).into_iter().chain(OTHER_KINDS);
    PossibleValuesParser::new(all()).map(move |name| {
        all().find(|own| own.eq_ignore_ascii_case(&name)).expect("only listed names get here")
    })
}
