//! The tables of version 55 of the processed format, which are written a column at a time.

use serde_json::{Value, json};
use std::borrow::Cow;
use std::io::{Result, Write};
use taut_analysis::numbering::Numbering;
use taut_recording::Category;

const MARKER_TYPE: &str = "Taut";

/// The viewer's categories. Those of spans follow them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    Other,
    Native,
    Python,
    Blocked,
}

const ACTIVITIES: [(&str, &str); 4] =
    [("Other", "grey"), ("Native", "blue"), ("Python", "yellow"), ("Blocked", "lightblue")];

pub struct Marker {
    pub name: u32,
    pub details: u32,
    pub category: Option<Category>,
    pub start: u64,
    /// None for an instant.
    pub end: Option<u64>,
}

pub struct Sample {
    pub time: u64,
    pub stack: Option<u32>,
    pub cpu_ns: u64,
    pub periods: u32,
}

#[derive(Default)]
pub struct Thread<'a> {
    /// Unique in the profile.
    pub tid: String,
    pub name: String,
    pub is_main: bool,
    pub shows_markers: bool,
    pub strings: Numbering<Cow<'a, str>>,
    /// Each a name, and each a function of its own.
    pub frames: Numbering<(u32, Activity)>,
    /// Each its caller's stack and a frame.
    pub stacks: Numbering<(Option<u32>, u32)>,
    pub samples: Vec<Sample>,
    pub markers: Vec<Marker>,
}

pub struct Counter<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    /// Each with its time.
    pub values: Vec<(u64, f64)>,
}

#[derive(Default)]
pub struct Process<'a> {
    /// Unique in the profile.
    pub pid: String,
    pub name: String,
    pub start: u64,
    pub end: Option<u64>,
    pub threads: Vec<Thread<'a>>,
    pub counters: Vec<Counter<'a>>,
}

pub struct Profile<'a> {
    pub command: &'a str,
    /// Since 1970.
    pub start_ns: u64,
    pub period_ns: u64,
    pub processes: Vec<Process<'a>>,
}

fn milliseconds(ns: u64) -> f64 {
    ns as f64 / 1e6
}

/// A column's name, and its cell in each row.
type Column<'a> = (&'a str, &'a dyn Fn(usize) -> Value);

const NULL: &dyn Fn(usize) -> Value = &|_| Value::Null;

fn list(output: &mut dyn Write, cells: impl Iterator<Item = Value>) -> Result<()> {
    Ok(serde::Serializer::collect_seq(&mut serde_json::Serializer::new(output), cells)?)
}

/// Writes the object without its closing brace, so that more keys can follow.
fn open(output: &mut dyn Write, object: Value) -> Result<()> {
    let text = object.to_string();
    output.write_all(&text.as_bytes()[..text.len() - 1])
}

fn table(output: &mut dyn Write, key: &str, length: usize, columns: &[Column]) -> Result<()> {
    write!(output, r#","{key}":{{"length":{length}"#)?;
    if columns.iter().any(|(name, _)| *name == "weight") {
        output.write_all(br#","weightType":"samples""#)?;
    }
    for (name, cell) in columns {
        write!(output, r#","{name}":"#)?;
        list(output, (0..length).map(cell))?;
    }
    output.write_all(b"}")
}

fn time_delta(row: usize, time: impl Fn(usize) -> u64) -> Value {
    milliseconds(time(row) - row.checked_sub(1).map_or(0, &time)).into()
}

impl Thread<'_> {
    fn write(&mut self, process: &Process, output: &mut dyn Write) -> Result<()> {
        self.samples.sort_by_key(|sample| sample.time);
        let (frames, stacks, samples, markers) = (&self.frames, &self.stacks, &self.samples, &self.markers);
        let start = milliseconds(process.start);
        open(
            output,
            json!({
                "name": if self.is_main { &process.name } else { &self.name },
                "tid": self.tid, "isMainThread": self.is_main, "showMarkersInTimeline": self.shows_markers,
                "registerTime": start, "unregisterTime": null, "pausedRanges": [],
                "pid": process.pid, "processName": process.name, "processType": "default",
                "processStartupTime": start, "processShutdownTime": process.end.map(milliseconds),
            }),
        )?;
        table(
            output,
            "nativeSymbols",
            0,
            &["address", "functionSize", "libIndex", "name"].map(|name| (name, NULL)),
        )?;
        table(output, "resourceTable", 0, &["lib", "name", "host", "type"].map(|name| (name, NULL)))?;
        let (none, zero, no) = (&|_| json!(-1), &|_| json!(0), &|_| json!(false));
        table(
            output,
            "frameTable",
            frames.len(),
            &[
                ("func", &Value::from),
                ("category", &|row| json!(frames[row].1 as u8)),
                ("address", none),
                ("inlineDepth", zero),
                ("subcategory", zero),
                ("innerWindowID", zero),
                ("nativeSymbol", NULL),
                ("line", NULL),
                ("column", NULL),
            ],
        )?;
        table(
            output,
            "funcTable",
            frames.len(),
            &[
                ("name", &|row| frames[row].0.into()),
                ("isJS", no),
                ("relevantForJS", no),
                ("resource", none),
                ("fileName", NULL),
                ("lineNumber", NULL),
                ("columnNumber", NULL),
            ],
        )?;
        table(
            output,
            "stackTable",
            stacks.len(),
            &[("prefix", &|row| stacks[row].0.into()), ("frame", &|row| stacks[row].1.into())],
        )?;
        table(
            output,
            "samples",
            samples.len(),
            &[
                ("stack", &|row| samples[row].stack.into()),
                ("timeDeltas", &|row| time_delta(row, |row| samples[row].time)),
                ("weight", &|row| samples[row].periods.into()),
                ("threadCPUDelta", &|row| (samples[row].cpu_ns / 1000).into()),
            ],
        )?;
        let category = |marker: &Marker| {
            marker.category.map_or(Activity::Other as usize, |own| ACTIVITIES.len() + own as usize)
        };
        table(
            output,
            "markers",
            markers.len(),
            &[
                ("name", &|row| markers[row].name.into()),
                ("category", &|row| category(&markers[row]).into()),
                ("data", &|row| json!({"type": MARKER_TYPE, "details": markers[row].details})),
                ("startTime", &|row| milliseconds(markers[row].start).into()),
                ("endTime", &|row| markers[row].end.map(milliseconds).into()),
                ("phase", &|row| u8::from(markers[row].end.is_some()).into()),
            ],
        )?;
        output.write_all(br#","stringArray":"#)?;
        list(output, self.strings.iter().map(|text| json!(text)))?;
        output.write_all(b"}")
    }
}

impl Counter<'_> {
    fn write(&mut self, pid: &str, thread: usize, output: &mut dyn Write) -> Result<()> {
        self.values.sort_by_key(|&(time, _)| time);
        let (name, values) = (self.name, &self.values);
        open(
            output,
            json!({"name": name, "description": name, "category": self.unit, "pid": pid, "mainThreadIndex": thread}),
        )?;
        table(
            output,
            "samples",
            values.len(),
            &[
                ("count", &|row| {
                    (values[row].1 - row.checked_sub(1).map_or(0.0, |before| values[before].1)).into()
                }),
                ("number", &|_| 1.into()),
                ("timeDeltas", &|row| time_delta(row, |row| values[row].0)),
            ],
        )?;
        output.write_all(b"}")
    }
}

impl Profile<'_> {
    fn meta(&self) -> Value {
        let categories = ACTIVITIES.into_iter().chain(Category::ALL.map(|own| (own.name(), "green")));
        let categories =
            categories.map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}));
        json!({
            "version": 24, "preprocessedProfileVersion": 55, "product": self.command, "processType": 0,
            "startTime": milliseconds(self.start_ns), "interval": milliseconds(self.period_ns),
            "categories": Vec::from_iter(categories),
            "sampleUnits": {"eventDelay": "ms", "threadCPUDelta": "µs", "time": "ms"},
            "extensions": {"baseURL": [], "id": [], "length": 0, "name": []},
            "debug": false, "symbolicated": true, "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true,
            "pausedRanges": [],
            "markerSchema": [{
                "name": MARKER_TYPE, "display": ["marker-chart", "marker-table"], "chartLabel": "{marker.name}",
                "fields": [{"key": "details", "label": "Details", "format": "unique-string", "searchable": true}],
            }],
        })
    }

    pub fn write(mut self, output: &mut dyn Write) -> Result<()> {
        open(output, json!({"meta": self.meta(), "libs": [], "pages": [], "profilerOverhead": []}))?;
        self.processes.sort_by_key(|process| process.start);
        let (mut written, mut counters) = (0, Vec::new());
        output.write_all(br#","threads":["#)?;
        for mut process in self.processes {
            counters
                .extend(process.counters.drain(..).map(|counter| (counter, process.pid.clone(), written)));
            process.threads.sort_by(|a, b| (!a.is_main, &a.name, &a.tid).cmp(&(!b.is_main, &b.name, &b.tid)));
            for mut thread in std::mem::take(&mut process.threads) {
                output.write_all(if written > 0 { b"," } else { b"" })?;
                thread.write(&process, output)?;
                written += 1;
            }
        }
        output.write_all(br#"],"counters":["#)?;
        for (index, (mut counter, pid, thread)) in counters.into_iter().enumerate() {
            output.write_all(if index > 0 { b"," } else { b"" })?;
            counter.write(&pid, thread.min(written.max(1) - 1), output)?;
        }
        output.write_all(b"]}")
    }
}
