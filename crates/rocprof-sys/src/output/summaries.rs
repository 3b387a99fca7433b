//! Summing a recording into rocprof-sys's summaries.

use super::timemory::{Node, Style, Summary};
use std::collections::BTreeMap;
use taut_formats::export::call_trees::{Sums, TreeOwner, Trees, Weight};
use taut_formats::export::{Cut, Request};
use taut_recording::{Category, Event, Recording, program_name};

/// A summary of regions: rocprof-sys's name for it, its description, and the component and the attribute of Taut's
/// that it needs.
pub type Component = (&'static str, &'static str, Option<(&'static str, &'static str)>);

pub const COMPONENTS: [Component; 5] = [
    ("wall_clock", "Real-clock timer (i.e. wall-clock timer)", None),
    ("trip_count", "Number of calls", None),
    ("thread_cpu_clock", "CPU time of the calling thread", Some(("span-cpu-time", "measure.cpu_ns"))),
    ("peak_rss", "Growth of the peak of resident memory", Some(("span-memory", "measure.peak_growth_bytes"))),
    ("num_minor_page_faults", "Page faults, minor and major", Some(("span-faults", "measure.faults"))),
];

/// For each sensor: how the name of Taut's counter ends, rocprof-sys's name, and the unit.
const SENSORS: [(&str, &str, (&str, f64)); 4] = [
    ("busy", "busy_percent", ("%", 1.0)),
    ("memory used", "memory_usage", ("MB", 1e6)),
    ("power", "power", ("watts", 1.0)),
    ("temperature", "temperature", ("degC", 1.0)),
];

pub struct Summariser {
    /// The kinds of event to count. Empty for all of them.
    pub kinds: Vec<&'static str>,
    /// Empty if only the summaries of GPU counters are wanted.
    pub components: Vec<&'static Component>,
    pub style: Style,
    pub is_sampled: bool,
}

impl Summariser {
    pub fn all(&self, request: &Request) -> anyhow::Result<Vec<Summary>> {
        let mut summaries = device_counters(request.recording);
        if !self.components.is_empty() {
            let report = taut_analysis::Summary::of(request.recording, &Default::default(), &|_| ())?;
            summaries.extend(self.of_regions(request, &report)?);
            summaries.extend(self.of_samples(request)?);
            summaries.extend(sensors(request.recording)?);
        }
        summaries.retain(|summary| summary.roots.values().any(|nodes| !nodes.is_empty()));
        summaries.iter_mut().for_each(|summary| self.style.shape(summary));
        Ok(summaries)
    }

    fn of_regions(&self, request: &Request, report: &taut_analysis::Summary) -> anyhow::Result<Vec<Summary>> {
        let is_of_device =
            |name: &&str| [Category::GpuKernel, Category::GpuCopy].map(Category::name).contains(name);
        let is_paging = |name: &&str| {
            [Category::Migration, Category::PageFault, Category::Paging].map(Category::name).contains(name)
        };
        let chosen = Category::ALL
            .map(Category::name)
            .into_iter()
            .filter(|name| self.kinds.is_empty() || self.kinds.contains(name));
        let (on_device, on_host): (Vec<_>, Vec<_>) =
            chosen.filter(|name| !is_paging(name)).partition(is_of_device);
        let roots = |categories: &Vec<&'static str>, weight| {
            let request =
                Request { cut: Cut { categories: categories.clone(), ..Cut::default() }, ..request.clone() };
            let trees = (!categories.is_empty())
                .then(|| Trees::of(&request, weight, self.style.keeps_threads_apart))
                .transpose()?;
            anyhow::Ok(trees.as_ref().map(Node::roots).unwrap_or_default())
        };
        let kernels = roots(&on_device, Weight::Time)?;
        let mut summaries = vec![Summary {
            id: "roctracer".into(),
            description: "Kernels and copies".into(),
            unit: self.style.time_unit.clone(),
            roots: kernels,
        }];
        for &&(id, description, measure) in &self.components {
            let mut roots =
                roots(&on_host, measure.map_or(Weight::Time, |(_, attribute)| Weight::Attribute(attribute)))?;
            if measure.is_none() {
                self.put_under_programs(&mut roots, report);
            }
            let unit = match id {
                "wall_clock" | "thread_cpu_clock" => self.style.time_unit.clone(),
                "peak_rss" => ("MB".into(), 1e6),
                _ => (String::new(), 1.0),
            };
            if id == "trip_count" {
                roots.values_mut().flatten().for_each(count_calls);
            }
            summaries.push(Summary { id: id.into(), description: description.into(), unit, roots });
        }
        Ok(summaries)
    }

    /// rocprof-sys opens a region around the whole of a program's first thread.
    fn put_under_programs(
        &self,
        roots: &mut BTreeMap<TreeOwner, Vec<Node>>,
        report: &taut_analysis::Summary,
    ) {
        let mut rooted = std::collections::BTreeSet::new();
        for (place, process) in report.processes.iter().enumerate() {
            let owner = TreeOwner {
                rank: process.rank,
                thread: self.style.keeps_threads_apart.then_some((process.pid, 0)),
            };
            if (place == 0 || roots.contains_key(&owner)) && rooted.insert(owner) {
                let program = program_name(&process.command);
                let seconds =
                    process.end_seconds.map_or(report.wall_seconds, |end| end - process.start_seconds);
                let nodes = roots.entry(owner).or_default();
                *nodes = vec![Node {
                    children: std::mem::take(nodes),
                    ..Node::leaf(program, Sums::of((seconds * 1e9) as u64))
                }];
            }
        }
    }

    fn of_samples(&self, request: &Request) -> anyhow::Result<Vec<Summary>> {
        let roots = |metrics| {
            Trees::of(request, Weight::Samples(metrics), self.style.keeps_threads_apart)
                .map(|trees| Node::roots(&trees))
        };
        if !self.is_sampled {
            return Ok(Vec::new());
        }
        let (wall, time) = (roots(&["cpu", "blocked"])?, &self.style.time_unit);
        let mut shares = wall.clone();
        for nodes in shares.values_mut() {
            let whole: f64 = nodes.iter().map(|node| node.sums.total).sum();
            nodes.iter_mut().for_each(|node| scale(node, 100.0 / whole.max(1.0)));
        }
        let all = [
            (
                "sampling_wall_clock",
                "Wall-clock time, less waiting for a CPU (via sampling)",
                time.clone(),
                wall,
            ),
            ("sampling_cpu_clock", "CPU time (via sampling)", time.clone(), roots(&["cpu"])?),
            ("sampling_percent", "Share of the thread's time (via sampling)", ("%".into(), 1.0), shares),
        ];
        Ok(all
            .map(|(id, description, unit, roots)| Summary {
                id: id.into(),
                description: description.into(),
                unit,
                roots,
            })
            .into())
    }
}

fn count_calls(node: &mut Node) {
    let calls = node.sums.count as f64;
    node.sums = Sums { total: calls, squares: calls, extremes: Some((1.0, 1.0)), ..node.sums };
    node.children.iter_mut().for_each(count_calls);
}

fn scale(node: &mut Node, factor: f64) {
    node.sums.total *= factor;
    node.children.iter_mut().for_each(|child| scale(child, factor));
}

fn flat_summary(id: String, description: String, unit: (&str, f64), rows: BTreeMap<String, Sums>) -> Summary {
    let nodes = rows.into_iter().map(|(name, sums)| Node::leaf(name, sums)).collect();
    Summary { id, description, unit: (unit.0.into(), unit.1), roots: [(TreeOwner::default(), nodes)].into() }
}

fn reading(value: f64) -> Sums {
    Sums { count: 1, total: value, squares: value * value, extremes: Some((value, value)) }
}

fn device_counters(recording: &Recording) -> Vec<Summary> {
    let mut tables = BTreeMap::<_, BTreeMap<String, Sums>>::new();
    for catalog in recording.parts.iter().map(|part| &part.catalog) {
        for (counted, (counter, parts)) in catalog
            .counted_kernels
            .iter()
            .flat_map(|counted| counted.values.iter().map(move |value| (counted, value)))
        {
            let counter = &catalog[*counter];
            let rows = tables.entry((counted.device.0, &counter.name, &counter.unit)).or_default();
            rows.entry(catalog[counted.kernel].into()).or_default().add(reading(counter.rule.combine(parts)));
        }
    }
    let summary = |((device, name, unit), rows): ((u32, &String, &String), _)| {
        flat_summary(
            format!("rocprof-device-{device}-{}", name.replace('/', "_")),
            name.clone(),
            (unit, 1.0),
            rows,
        )
    };
    tables.into_iter().map(summary).collect()
}

/// A recording holds a sensor's value only when it changes, so the counts are of changes.
fn sensors(recording: &Recording) -> anyhow::Result<Vec<Summary>> {
    let mut tables = SENSORS.map(|_| BTreeMap::<String, Sums>::new());
    for part in &recording.parts {
        part.read_untallied(&|_| (), |event| {
            let Event::Counter(counter) = event else { return };
            let name = &part.catalog[part.catalog[counter.series].name];
            let Some((device, what)) = name.strip_prefix("GPU ").and_then(|rest| rest.split_once(' ')) else {
                return;
            };
            if let Some(place) = SENSORS.iter().position(|(own, ..)| *own == what) {
                tables[place].entry(format!("GPU {device}")).or_default().add(reading(counter.value));
            }
        })?;
    }
    let summary = |((what, id, unit), rows)| {
        flat_summary(format!("sampling_gpu_{id}"), format!("GPU {what}"), unit, rows)
    };
    Ok(SENSORS.into_iter().zip(tables).map(summary).collect())
}
