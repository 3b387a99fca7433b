//! The part of a run that is recorded, as the user chose it.

use crate::component::{Component, Config, Setting};
use crate::error::UsageError;
use crate::units;
use std::ops::RangeInclusive;
use taut_wire::control::CHOSEN_REGIONS;

pub const COMPONENT: Component = Component {
    name: "window",
    summary: "Recording only a part of a run. Disabled, it ignores the pauses that the program asks for",
    settings: &[DELAY, DURATION, PERIODS, KEEP_LAST, START_PAUSED, ONLY_IN, RANKS, OVERHEAD],
    ..Component::BLANK
};

const fn text(key: &'static str, summary: &'static str) -> Setting {
    Setting { key, default: "", summary, range: None }
}

const DELAY: Setting = text("window.delay", "As --delay");
const DURATION: Setting = text("window.duration", "As --duration");
const PERIODS: Setting = text(
    "window.periods",
    "Several windows in turn, each DELAY:DURATION or DELAY:DURATION:REPEATS. 0 repeats is for ever",
);
const KEEP_LAST: Setting = text("window.keep-last", "As --keep-last");
const ONLY_IN: Setting = text("window.only-in", "As --only-in");
const RANKS: Setting = text("window.ranks", "As --ranks");
pub const OVERHEAD: Setting = text("window.overhead", "As --overhead");
const START_PAUSED: Setting = Setting {
    key: "window.start-paused",
    default: "0",
    summary: "1 is as --start-paused",
    range: Some((0, 1)),
};

/// The times at which the window opens or closes, in order, each with whether it closes.
pub type Edges = Box<dyn Iterator<Item = (u64, bool)> + Send + Sync>;

const SHORTEST_PERIOD_NS: u64 = 1_000_000;

/// A wait and then a time of recording.
#[derive(Clone, Copy)]
pub struct Period {
    delay_ns: u64,
    duration_ns: u64,
    /// None for ever.
    repeats: Option<u64>,
}

impl Period {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "write each period as DELAY:DURATION or DELAY:DURATION:REPEATS, with a duration of at least 1ms";
        let (delay, duration, repeats) = match Vec::from_iter(text.split(':'))[..] {
            [delay, duration] => (delay, duration, 1),
            [delay, duration, repeats] => (delay, duration, repeats.parse().or(Err(FORM))?),
            _ => return Err(FORM),
        };
        let (delay_ns, duration_ns) = (units::nanoseconds(delay)?, units::nanoseconds(duration)?);
        (duration_ns >= SHORTEST_PERIOD_NS)
            .then_some(Self { delay_ns, duration_ns, repeats: Some(repeats).filter(|&count| count > 0) })
            .ok_or(FORM)
    }

    fn total_ns(&self) -> Option<u64> {
        self.delay_ns.checked_add(self.duration_ns)?.checked_mul(self.repeats?)
    }
}

/// An empty list chooses all.
#[derive(Clone, Default)]
pub struct Window {
    pub delay_ns: u64,
    pub duration_ns: Option<u64>,
    /// If there are any, the delay and the duration lie around all of them.
    pub periods: Vec<Period>,
    pub kept_ns: Option<u64>,
    pub starts_paused: bool,
    pub ignores_pauses: bool,
    pub regions: Vec<String>,
    pub ranks: Vec<RangeInclusive<u32>>,
    /// By how much the program may be slowed.
    pub overhead_percent: Option<f64>,
}

pub fn overhead_percent(config: &Config) -> Result<Option<f64>, &'static str> {
    Some(config.text(&OVERHEAD)).filter(|text| !text.is_empty()).map(units::overhead_percent).transpose()
}

impl Window {
    pub fn of(config: &Config) -> Result<Self, UsageError> {
        let refuse = |setting: &Setting, remedy: &str| {
            UsageError(format!("{} cannot be `{}`: {remedy}", setting.key, config.text(setting)))
        };
        let time = |setting| match config.text(setting) {
            "" => Ok(None),
            text => units::nanoseconds(text)
                .map(|ns| Some(ns).filter(|&ns| ns > 0))
                .map_err(|why| refuse(setting, why)),
        };
        let ranks: Result<_, _> = units::items(config.text(&RANKS)).map(units::ranks).collect();
        let periods: Result<Vec<_>, _> = units::items(config.text(&PERIODS)).map(Period::parse).collect();
        let periods = periods.map_err(|why| refuse(&PERIODS, why))?;
        let (delay_ns, duration_ns) = match (periods.first(), time(&DELAY)?, time(&DURATION)?) {
            (None, delay_ns, duration_ns) => (delay_ns.unwrap_or(0), duration_ns),
            (Some(first), None, None) => {
                let total_ns =
                    periods.iter().try_fold(0u64, |sum, period| sum.checked_add(period.total_ns()?));
                (first.delay_ns, total_ns.map(|ns| ns - first.delay_ns))
            }
            _ => {
                return Err(refuse(
                    &PERIODS,
                    "it takes the place of --delay and --duration. Leave those out",
                ));
            }
        };
        let window = Self {
            delay_ns,
            duration_ns,
            periods,
            kept_ns: time(&KEEP_LAST)?,
            starts_paused: config.number(&START_PAUSED) == 1,
            ignores_pauses: !config.is_on(&COMPONENT),
            regions: units::items(config.text(&ONLY_IN)).map(Into::into).collect(),
            ranks: ranks.map_err(|why| refuse(&RANKS, why))?,
            overhead_percent: overhead_percent(config).map_err(|why| refuse(&OVERHEAD, why))?,
        };
        if window.regions.len() > CHOSEN_REGIONS {
            Err(refuse(&ONLY_IN, &format!("name at most {CHOSEN_REGIONS} regions")))
        } else if window.ignores_pauses && window.starts_paused {
            Err(refuse(&START_PAUSED, "nothing could end the pause. Leave `window` out of --disable"))
        } else {
            Ok(window)
        }
    }

    pub fn has_rank(&self, rank: u32) -> bool {
        self.ranks.is_empty() || self.ranks.iter().any(|ranks| ranks.contains(&rank))
    }

    pub fn needs_program(&self) -> bool {
        self.starts_paused || !self.regions.is_empty()
    }

    pub fn starts_closed(&self) -> bool {
        self.delay_ns > 0 || self.needs_program()
    }

    pub fn edges(&self, start: u64) -> Edges {
        if self.periods.is_empty() {
            let opening = (self.delay_ns > 0).then(|| (start.saturating_add(self.delay_ns), false));
            return Box::new(opening.into_iter().chain(self.deadline(start).map(|time| (time, true))));
        }
        let turns = self
            .periods
            .clone()
            .into_iter()
            .flat_map(|period| (0..period.repeats.unwrap_or(u64::MAX)).map(move |_| period));
        let lengths = turns.flat_map(|period| [(period.delay_ns, false), (period.duration_ns, true)]);
        Box::new(lengths.scan(start, |time, (ns, closes)| {
            *time = time.checked_add(ns)?;
            Some((*time, closes))
        }))
    }

    pub fn deadline(&self, start: u64) -> Option<u64> {
        self.duration_ns.map(|ns| start.saturating_add(self.delay_ns).saturating_add(ns))
    }
}
