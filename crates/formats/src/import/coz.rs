//! Coz's profiles. Each line has a type and tab-separated `key=value` fields, or in later versions is JSON.

use super::format::{Format, Input, Parsing, Problem};
use super::model::Imported;
use std::collections::HashMap;
use taut_recording::{Experiment, Visits};

pub const FORMAT: Format =
    Format { name: "a profile of Coz", hint: None, recognises, read: Parsing::Whole(read) };

struct Line(HashMap<String, String>);

impl Line {
    fn parse(line: &str) -> Result<Self, String> {
        if line.starts_with('{') {
            let fields: HashMap<String, serde_json::Value> =
                serde_json::from_str(line).map_err(|error| error.to_string())?;
            let text =
                |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
            return Ok(Self(fields.into_iter().map(|(key, value)| (key, text(value))).collect()));
        }
        let mut fields = line.split('\t').map(str::trim);
        let kind = fields.next().map(|kind| ("type", kind));
        // The type is inserted last, since an old progress point has a field called `type` too.
        let pairs = fields.filter_map(|field| field.split_once('=')).chain(kind);
        Ok(Self(pairs.map(|(key, value)| (key.to_lowercase(), value.into())).collect()))
    }

    fn text(&self, key: &str) -> Result<&str, String> {
        self.0.get(key).map(String::as_str).ok_or_else(|| format!("it has no `{key}`"))
    }

    fn number(&self, key: &str) -> Result<f64, String> {
        let text = self.text(key)?;
        text.parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .ok_or_else(|| format!("`{key}={text}` is not a number"))
    }
}

fn recognises(input: &Input) -> bool {
    let start = input.start().to_lowercase();
    ["selected=", "\"selected\"", "startup"].iter().any(|word| start.contains(word))
}

fn read(input: &Input, imported: &mut Imported) -> Result<(), Problem> {
    let failed = |line, problem: String| Problem(line, format!("{problem}. Name a profile as Coz wrote it"));
    let mut experiments = Vec::new();
    for (number, line) in input.lines() {
        Line::parse(line)
            .and_then(|line| add_line(&line, &mut experiments))
            .map_err(|problem| failed(Some(number), problem))?;
    }
    if experiments.is_empty() {
        return Err(failed(None, "it holds no experiment".into()));
    }
    imported.experiments.extend(experiments);
    Ok(())
}

/// An imported experiment starts at 0 and ends at its virtual duration.
fn add_line(line: &Line, experiments: &mut Vec<Experiment>) -> Result<(), String> {
    let kind = line.text("type")?.to_lowercase().replace('_', "-");
    match kind.as_str() {
        "experiment" => {
            let speedup = Some(line.number("speedup")?).filter(|speedup| (0.0..=1.0).contains(speedup));
            let speedup_percent =
                (100.0 * speedup.ok_or("its speedup is not between 0 and 1")?).round() as u32;
            let (target, end) = (line.text("selected")?.into(), line.number("duration")? as u64);
            experiments.push(Experiment { target, speedup_percent, end, ..Experiment::default() });
        }
        "throughput-point" | "progress-point" | "latency-point" => {
            let experiment = experiments.last_mut().ok_or("a progress point comes before any experiment")?;
            let is_latency = kind == "latency-point";
            let (count, in_flight) = if is_latency {
                (line.number("arrivals")?, line.number("difference")?)
            } else {
                (line.number("delta")?, 1.0)
            };
            let (point, ns) = (line.text("name")?.into(), (in_flight * experiment.end as f64) as u64);
            experiment.progress.push(Visits { point, is_latency, count: count as u64, ns });
        }
        "startup" | "shutdown" | "runtime" | "samples" => {}
        _ => {
            let start: String = kind.chars().take(40).collect();
            return Err(format!(
                "`{start}` is no type of line that Coz writes; its fields are separated by tabs"
            ));
        }
    }
    Ok(())
}
