//! `taut whatif`

use super::options::{WindowArguments, percentage};
use super::progress::Meter;
use crate::text::{self, Printer};
use std::path::PathBuf;
use taut_analysis::Summary;
use taut_analysis::replay::{Question, Replay};

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    /// Let a kernel, span, function, category or program take this much less time; * in a name is any text [default: rank the best to try]
    #[arg(long, value_name = "NAME=PERCENT", num_args = 1.., value_parser = speedup)]
    speedup: Vec<(String, f64)>,
    /// Let all threads of each host share this many cores, in place of those that they had
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    cores: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// How many to rank
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 5, conflicts_with_all = ["speedup", "cores"])]
    top: usize,
    #[command(flatten)]
    window: WindowArguments,
}

/// A name may contain `=`, as the name of an operator does.
fn speedup(text: &str) -> Result<(String, f64), &'static str> {
    let (name, percent) = text
        .rsplit_once('=')
        .ok_or("give a name and a percentage, such as solve=30. The recording comes before --speedup")?;
    let percent = percentage(percent).filter(|percent| (0.0..=100.0).contains(percent));
    Ok((
        name.trim().into(),
        percent.ok_or("give how much less time it takes, from 0 to 100 percent. Twice as fast is 50")?,
    ))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, recording) = super::open(arguments.recording.as_deref())?;
    let window = arguments.window.window(&recording)?;
    let meter = Meter::new("reading", recording.event_bytes());
    let opportunities = if arguments.top == 0 { usize::MAX } else { arguments.top };
    let question = Question { speedups: arguments.speedup.clone(), cores: arguments.cores, opportunities };
    let answer =
        Replay::of(&recording, window, &meter.of_replay(recording.event_bytes()))?.what_if(&question)?;
    drop(meter);
    if arguments.json {
        return super::print_json(&answer);
    }
    let (mut out, summary) = (Printer::plain(), Summary::without_events(&recording));
    out.line(&format!("{}: {:.120}", path.display(), summary.command));
    text::what_if(&mut out, &answer, !arguments.speedup.is_empty() || arguments.cores.is_some());
    text::caveats(&mut out, &summary);
    super::print(&out.finish())
}
