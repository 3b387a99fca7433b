//! Writing that tool's files from a recording.

use super::metadata::{self, Metadata};
use super::paths::Paths;
use super::settings::Settings;
use super::summaries::{Node, Style, Summary};
use crate::commands::{self, export};
use anyhow::anyhow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use taut_analysis::Filter;
use taut_formats::trees::{Owner, Sums, Trees, Weight};
use taut_formats::{Cut, Format, OTHER_KINDS, Request};
use taut_recording::{Category, Event, Recording};

/// A summary of regions: that tool's name, its description, and the component and attribute that it takes here.
type Component = (&'static str, &'static str, Option<(&'static str, &'static str)>);

pub const COMPONENTS: [Component; 5] = [
    ("wall_clock", "Real-clock timer (i.e. wall-clock timer)", None),
    ("trip_count", "Number of calls", None),
    ("thread_cpu_clock", "CPU time of the calling thread", Some(("span-cpu-time", "measure.cpu_ns"))),
    ("peak_rss", "Growth of the peak of resident memory", Some(("span-memory", "measure.peak_growth_bytes"))),
    ("num_minor_page_faults", "Page faults, minor and major", Some(("span-faults", "measure.faults"))),
];

/// The end of the name of a series, that tool's name, and its unit.
const SENSORS: [(&str, &str, (&str, f64)); 4] = [
    ("busy", "busy_percent", ("%", 1.0)),
    ("memory used", "memory_usage", ("MB", 1e6)),
    ("power", "power", ("watts", 1.0)),
    ("temperature", "temperature", ("degC", 1.0)),
];

/// The first is what the trace says.
fn names_of(category: Category) -> &'static [&'static str] {
    match category {
        Category::Region => &["user", "rocm_marker_api", "rocm_roctx", "python"],
        Category::Progress => &["causal"],
        Category::Function => &["host"],
        Category::Python => &["python"],
        Category::Mpi => &["mpi", "comm_data"],
        Category::OpenMp => &["ompt", "rocm_ompt_api"],
        Category::Thread => &["pthread"],
        Category::Kokkos => &["kokkos"],
        Category::Nccl => &["rccl", "rocm_rccl_api"],
        Category::Io => &["io"],
        Category::Numa => &["numa"],
        Category::GpuApi | Category::GpuDependency => {
            &["rocm_hip_api", "rocm_hip", "rocm_hsa_api", "rocm_hsa"]
        }
        Category::GpuKernel => &["rocm_kernel_dispatch", "device_hip"],
        Category::GpuCopy => &["rocm_memory_copy"],
        Category::GpuMemory => &["rocm_memory_allocate", "rocm_scratch_memory"],
        Category::Migration | Category::PageFault | Category::Paging => &["rocm_page_migration"],
    }
}

pub fn category_names() -> impl Iterator<Item = &'static str> {
    Category::ALL
        .into_iter()
        .flat_map(names_of)
        .copied()
        .chain(OTHER_NAMES.into_iter().flat_map(|(_, names)| names.split(' ')))
}

const OTHER_NAMES: [(&str, &str); 2] =
    [("sample", "sampling timer_sampling overflow_sampling"), ("counter", "process_sampling")];

/// Taut's kinds of event that the outputs hold.
fn chosen_kinds(settings: &Settings) -> Vec<&'static str> {
    let [enabled, disabled] = ["ENABLE_CATEGORIES", "DISABLE_CATEGORIES"].map(|name| {
        let list = Vec::from_iter(settings.list(name).iter().map(|item| item.to_lowercase()));
        list.iter()
            .filter(|item| !category_names().any(|own| own == *item))
            .for_each(|item| settings.refuse(name, Some(item)));
        list
    });
    let is_chosen = |names: &[&str]| {
        let has = |list: &[String]| list.iter().any(|item| names.contains(&&**item));
        (enabled.is_empty() || has(&enabled)) && !has(&disabled)
    };
    let spans =
        Category::ALL.into_iter().filter(|&category| is_chosen(names_of(category))).map(Category::name);
    let others = OTHER_KINDS.into_iter().filter(|kind| {
        OTHER_NAMES.iter().all(|(own, names)| own != kind || is_chosen(&Vec::from_iter(names.split(' '))))
    });
    if enabled.is_empty() && disabled.is_empty() { Vec::new() } else { spans.chain(others).collect() }
}

fn announce(path: &Path, is_quiet: bool) -> io::Result<()> {
    if !is_quiet {
        let _ = writeln!(io::stderr(), "taut: Outputting '{}'", path.display());
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)
}

pub fn announce_and_write(path: &Path, contents: impl AsRef<[u8]>, is_quiet: bool) -> anyhow::Result<()> {
    announce(path, is_quiet)
        .and_then(|()| std::fs::write(path, contents))
        .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))
}

pub fn announce_and_export(
    request: &Request,
    format: &str,
    path: &Path,
    is_quiet: bool,
) -> anyhow::Result<()> {
    announce(path, is_quiet)?;
    Ok(export::export(request, Format::named(format).expect("it is a format"), path, None).map(drop)?)
}

pub struct Outputs {
    paths: Paths,
    trace: Option<PathBuf>,
    kinds: Vec<&'static str>,
    /// Empty if there are to be no summaries.
    components: Vec<&'static Component>,
    style: Style,
    has_text: bool,
    has_json: bool,
    /// Taut lets go of its standard output when the program starts.
    console: Option<File>,
    is_sampled: bool,
    has_coverage: bool,
    has_unified_memory: bool,
    is_quiet: bool,
    metadata: Metadata,
}

impl Outputs {
    pub fn new(
        settings: &Settings,
        paths: Paths,
        is_sampled: bool,
        has_coverage: bool,
    ) -> anyhow::Result<Self> {
        let (trace, profile) = (settings.choice("TRACE")?, settings.choice("PROFILE")?);
        let has_trace = trace.unwrap_or(profile != Some(true) && !has_coverage);
        let has_summaries = profile.unwrap_or(!has_trace && !has_coverage);
        let name = settings.text("PERFETTO_FILE");
        let (stem, extension) =
            name.rsplit_once('.').filter(|(_, end)| !end.contains('/')).unwrap_or((&name, "proto"));
        let find = |name: String| {
            let found = COMPONENTS.iter().find(|(own, ..)| own.eq_ignore_ascii_case(&name));
            found.or_else(|| {
                settings.refuse("TIMEMORY_COMPONENTS", Some(&name));
                None
            })
        };
        let mut components =
            Vec::from_iter(settings.list("TIMEMORY_COMPONENTS").into_iter().filter_map(find));
        components.extend(components.is_empty().then_some(&COMPONENTS[0]));
        let (style, has_files) = (Style::of(settings)?, settings.is_on("FILE_OUTPUT")?);
        Ok(Self {
            trace: has_trace.then(|| paths.file(stem, extension)),
            kinds: chosen_kinds(settings),
            components: if has_summaries { components } else { Vec::new() },
            has_text: settings.is_on("TEXT_OUTPUT")? && has_files,
            has_json: style.has_json() && has_files,
            console: settings
                .is_on("COUT_OUTPUT")?
                .then(|| io::stdout().as_fd().try_clone_to_owned())
                .transpose()?
                .map(File::from),
            has_unified_memory: settings.is_on("USE_UNIFIED_MEMORY_PROFILING")?,
            is_quiet: settings.number("VERBOSE")? < Some(0.0),
            metadata: Metadata::new(settings),
            paths,
            style,
            is_sampled,
            has_coverage,
        })
    }

    /// Those of Taut's that the summaries need.
    pub fn components(&self) -> impl Iterator<Item = &str> {
        self.components.iter().filter_map(|(.., measure)| Some((*measure)?.0))
    }

    pub fn write(mut self, path: &Path) -> anyhow::Result<()> {
        let (_, recording) = commands::open(Some(path))?;
        let cut = Cut { categories: self.kinds.clone(), ..Cut::default() };
        let request = Request {
            category_name: |category| names_of(category)[0],
            ..Request::new(&recording, cut, &|_| ())?
        };
        if let Some(path) = self.trace.clone() {
            announce_and_export(&request, "perfetto", &path, self.is_quiet)?;
            self.metadata.note("protobuf", "perfetto", &path);
        }
        let report = taut_analysis::Summary::of(&recording, &Filter::default(), &|_| ())?;
        let mut summaries = device_counters(&recording);
        if !self.components.is_empty() {
            summaries.extend(
                [self.of_regions(&request, &report)?, self.of_samples(&request)?, sensors(&recording)?]
                    .into_iter()
                    .flatten(),
            );
        }
        for mut summary in
            summaries.into_iter().filter(|summary| summary.roots.values().any(|nodes| !nodes.is_empty()))
        {
            self.style.shape(&mut summary);
            let (text, json) = (summary.text(&self.style), format!("{}\n", summary.json(&self.style)));
            self.console.iter_mut().for_each(|console| _ = console.write_all(text.as_bytes()));
            self.put(&summary.id, self.has_text.then_some(text), self.has_json.then_some(json))?;
        }
        let word = self.metadata.brand.word;
        let tables = [
            ("coverage", self.has_coverage.then(|| metadata::coverage(&recording, word))),
            (
                "unified_memory",
                self.has_unified_memory.then(|| metadata::unified_memory(&recording)).transpose()?,
            ),
        ];
        for (name, (text, json)) in tables.into_iter().filter_map(|(name, table)| Some((name, table?))) {
            self.put(name, Some(text), Some(format!("{json:#}\n")))?;
        }
        if self.paths.rank.as_ref().is_none_or(|rank| rank.rank == 0) {
            let json = self.metadata.json(&recording, path);
            announce_and_write(&self.paths.file("metadata", "json"), format!("{json:#}\n"), self.is_quiet)?;
        }
        Ok(())
    }

    fn put(&mut self, name: &str, text: Option<String>, json: Option<String>) -> anyhow::Result<()> {
        for (kind, extension, contents) in [("text", "txt", text), ("json", "json", json)] {
            let (Some(contents), path) = (contents, self.paths.file(name, extension)) else { continue };
            announce_and_write(&path, contents, self.is_quiet)?;
            self.metadata.note(kind, name, &path);
        }
        Ok(())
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

    /// That tool opens a region around the whole of a program's first thread.
    fn put_under_programs(&self, roots: &mut BTreeMap<Owner, Vec<Node>>, report: &taut_analysis::Summary) {
        let mut rooted = std::collections::BTreeSet::new();
        for (place, process) in report.processes.iter().enumerate() {
            let owner = Owner {
                rank: process.rank,
                thread: self.style.keeps_threads_apart.then_some((process.pid, 0)),
            };
            if (place == 0 || roots.contains_key(&owner)) && rooted.insert(owner) {
                let program = process
                    .command
                    .split(' ')
                    .next()
                    .and_then(|path| path.rsplit('/').next())
                    .unwrap_or_default();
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
            ("sampling_wall_clock", "Wall-clock time (via sampling)", time.clone(), wall),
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
    Summary { id, description, unit: (unit.0.into(), unit.1), roots: [(Owner::default(), nodes)].into() }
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

/// A reading is kept only when it has changed.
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
