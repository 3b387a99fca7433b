//! `taut diff`

use super::progress::Meter;
use crate::text::{self, Printer};
use regex::Regex;
use std::path::{Path, PathBuf};
use taut_analysis::diff::{Comparison, why_not_comparable};
use taut_analysis::findings::Diagnosis;
use taut_analysis::{Filter, Summary};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "BEFORE")]
    before: PathBuf,
    #[arg(value_name = "AFTER")]
    after: PathBuf,
    /// Print every change as JSON
    #[arg(long)]
    json: bool,
    /// End with status 3 if anything that takes 1% of the run is more than this much slower, beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// Compare only what has a matching name, however little time it takes
    #[arg(long, value_name = "REGEX")]
    only: Option<Regex>,
    /// Compare functions with their callees, and not by their own time
    #[arg(long)]
    callees: bool,
    /// Rows in each table; 0 shows all, with the changes that are within the noise
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 12)]
    top: usize,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    super::options::percentage(text).filter(|percent| *percent >= 0.0).ok_or("give a percentage, such as 10")
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Regression(String);

impl Regression {
    /// Differs from the status of any failure of Taut's own.
    pub const STATUS: u8 = 3;
}

fn summarise(path: &Path) -> anyhow::Result<Summary> {
    let (_, recording) = super::open(Some(path))?;
    let bytes = recording.event_bytes();
    let meter = Meter::new("reading", bytes);
    let summary =
        Summary::of(&recording, &Filter::default(), &|bytes| meter.advance(bytes / 4))?.without_stacks();
    Ok(summary
        .with_diagnosis(Diagnosis::of(&recording, Default::default(), &meter.of_share(bytes / 4 * 3)).ok()))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (before, after) = (summarise(&arguments.before)?, summarise(&arguments.after)?);
    let mut comparison = Comparison::of(&before, &after, arguments.callees);
    if let Some(only) = &arguments.only {
        let hint = taut_recording::near_matches(
            only.as_str(),
            comparison.changes.iter().map(|change| &*change.name),
        );
        comparison.changes.retain(|change| only.is_match(&change.name));
        if comparison.changes.is_empty() {
            anyhow::bail!(
                "no function or span in either recording matches `{only}`. {}",
                hint.unwrap_or("Leave out --only to see them".into())
            );
        }
    }
    let printed = if arguments.json {
        super::print_json(&comparison)
    } else {
        let mut out = Printer::plain();
        for (title, path, summary) in
            [("before", &arguments.before, &before), ("after ", &arguments.after, &after)]
        {
            out.line(&format!("{title} {}: {:.120}", path.display(), summary.command));
        }
        text::diff(&mut out, &comparison, (arguments.top > 0).then_some(arguments.top));
        super::print(&out.finish())
    };
    let Some(limit) = arguments.fail_above else { return printed };
    if let Some(obstacle) = why_not_comparable(&before, &after) {
        anyhow::bail!("--fail-above cannot judge these runs: {obstacle}");
    }
    let failures = comparison
        .changes
        .iter()
        .filter(|change| (change.is_notable || arguments.only.is_some()) && change.is_slower_by(limit));
    match Vec::from_iter(failures.map(|change| format!("`{:.60}`", change.name))) {
        names if names.is_empty() => printed,
        names => Err(Regression(format!("more than {limit}% slower: {}", names.join(", "))).into()),
    }
}
