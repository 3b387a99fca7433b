//! The options of `taut record` that choose a part of the run.

use taut_config::units;

#[derive(clap::Args)]
#[group(id = "window")]
#[command(next_help_heading = "Recording a part")]
pub struct Arguments {
    /// Begin after this time, such as 30 or 500ms
    #[arg(long, value_name = "TIME", value_parser = time)]
    delay: Option<String>,
    /// End the recording after this time, and let the program run on
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<String>,
    /// Keep only the last of this time, in bounded disk: a flight recorder
    #[arg(long, value_name = "TIME", value_parser = time)]
    keep_last: Option<String>,
    /// Begin when the program calls taut_resume, roctxProfilerResume or cudaProfilerStart
    #[arg(long)]
    start_paused: bool,
    /// Record only while a region or range with one of these names is open
    #[arg(long, value_name = "LIST")]
    only_in: Vec<String>,
    /// Record only these ranks, such as 0,8-15
    #[arg(long, value_name = "LIST", value_parser = ranks, alias = "rank")]
    ranks: Vec<String>,
    /// Slow the program by at most this many percent, by recording only stretches of it if need be
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    overhead: Option<String>,
}

fn percent(text: &str) -> Result<String, &'static str> {
    units::overhead_percent(text).map(|_| text.into())
}

fn time(text: &str) -> Result<String, &'static str> {
    units::nanoseconds(text).map(|_| text.into())
}

fn ranks(text: &str) -> Result<String, &'static str> {
    units::items(text).try_for_each(|item| units::ranks(item).map(drop)).map(|()| text.into())
}

impl Arguments {
    /// Translates each option into a setting.
    pub fn translate(self, set: &mut Vec<String>) {
        let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
        let values = [
            ("delay", self.delay),
            ("duration", self.duration),
            ("keep-last", self.keep_last),
            ("start-paused", self.start_paused.then(|| "1".into())),
            ("only-in", list(self.only_in)),
            ("ranks", list(self.ranks)),
            ("overhead", self.overhead),
        ];
        set.extend(values.into_iter().filter_map(|(name, value)| Some(format!("window.{name}={}", value?))));
    }
}
