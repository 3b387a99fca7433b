//! Writing rocprof-sys's files from a recording.

mod coverage;
pub mod metadata;
mod paths;
pub mod summaries;
mod timemory;
mod unified_memory;
mod write;

pub use paths::Paths;
pub use write::{announce_and_export, announce_and_write, announce_and_write_private};

use crate::categories::{chosen_kinds, trace_name};
use crate::cli::Cli;
use crate::settings::Settings;
use metadata::Metadata;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use summaries::{COMPONENTS, Summariser};
use taut_collector::Finished;
use taut_formats::export::{Cut, Request};
use taut_formats::printable;
use taut_recording::{Recording, Window};
use timemory::Style;

/// The files to write once the run has ended.
pub struct Outputs {
    paths: Paths,
    trace: Option<PathBuf>,
    /// The name of the trace, without a rank's number, and its extension.
    trace_name: (String, String),
    has_rocpd: bool,
    sampled: Window,
    summariser: Summariser,
    has_text: bool,
    has_json: bool,
    /// A copy of standard output, which Taut closes when the program starts.
    console: Option<File>,
    chooses_ranks: bool,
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
        let has_rocpd = settings.choice("USE_ROCPD")?;
        let has_summaries = profile.unwrap_or(!has_trace && !has_coverage && has_rocpd != Some(true));
        let nanoseconds = |name| anyhow::Ok(settings.positive(name)?.map(|seconds| (seconds * 1e9) as u64));
        let sampled_from = nanoseconds("SAMPLING_DELAY")?.unwrap_or(0);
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
            trace_name: (stem.into(), extension.into()),
            has_rocpd: has_rocpd.unwrap_or(settings.brand.word != "omnitrace" && !has_coverage),
            sampled: Window {
                from: sampled_from,
                to: nanoseconds("SAMPLING_DURATION")?.map_or(u64::MAX, |ns| sampled_from.saturating_add(ns)),
            },
            chooses_ranks: !settings.list("RANK_FILTER_OUTPUT").is_empty(),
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
            summariser: Summariser {
                kinds: chosen_kinds(settings),
                components: if has_summaries { components } else { Vec::new() },
                style,
                is_sampled,
            },
            has_coverage,
        })
    }

    /// The components of Taut that the summaries need.
    pub fn components(&self) -> impl Iterator<Item = &str> {
        self.summariser.components.iter().filter_map(|(.., measure)| Some((*measure)?.0))
    }

    pub fn write(mut self, cli: &dyn Cli, finished: &Finished) -> anyhow::Result<()> {
        let path = finished.share.as_ref().map_or(&finished.path, |share| &share.part);
        let mut recording = Recording::open(path)?;
        taut_analysis::align_clocks(&mut recording)?;
        let request = self.request(&recording)?;
        self.paths.forget_launch_time();
        if let Some(path) = self.trace.clone() {
            announce_and_export(cli, &request, "perfetto", &path, self.is_quiet)?;
            self.metadata.note("protobuf", "perfetto", &path);
        }
        if self.has_rocpd {
            let path = self.paths.file("rocpd", "db");
            announce_and_export(cli, &request, "rocpd", &path, self.is_quiet)?;
            self.metadata.note("database", "rocpd", &path);
        }
        let caveats = taut_formats::export::caveats(&recording);
        let footing =
            String::from_iter(caveats.iter().map(|caveat| format!("warning: {}\n", printable(caveat))));
        for summary in self.summariser.all(&request)? {
            let mut json = summary.json(&self.summariser.style);
            json["timemory"][&summary.id]["taut_warnings"] = caveats.clone().into();
            let (text, json) = (summary.text(&self.summariser.style) + &footing, format!("{json}\n"));
            self.console.iter_mut().for_each(|console| _ = console.write_all(text.as_bytes()));
            self.put(&summary.id, self.has_text.then_some(text), self.has_json.then_some(json))?;
        }
        let word = self.metadata.brand.word;
        let tables = [
            ("coverage", self.has_coverage.then(|| coverage::text_and_json(&recording, word))),
            (
                "unified_memory",
                self.has_unified_memory.then(|| unified_memory::text_and_json(&recording)).transpose()?,
            ),
        ];
        for (name, (text, json)) in tables.into_iter().filter_map(|(name, table)| Some((name, table?))) {
            self.put(name, Some(text), Some(format!("{json:#}\n")))?;
        }
        let is_first_rank = self.paths.rank.as_ref().is_none_or(|rank| rank.rank == 0);
        if is_first_rank
            || self.chooses_ranks && finished.share.as_ref().is_some_and(|share| share.speaks_for_job)
        {
            let json = self.metadata.json(&recording, path);
            announce_and_write_private(
                &self.paths.file("metadata", "json"),
                format!("{json:#}\n"),
                self.is_quiet,
            )?;
        }
        self.merge_if_last(cli, finished)
    }

    fn request<'a>(&self, recording: &'a Recording) -> anyhow::Result<Request<'a>> {
        let cut = Cut { categories: self.summariser.kinds.clone(), sampled: self.sampled, ..Cut::default() };
        Ok(Request { category_name: trace_name, ..Request::new(recording, cut, &|_| ())? })
    }

    /// The rank that ends last writes the trace of the whole job.
    fn merge_if_last(&self, cli: &dyn Cli, finished: &Finished) -> anyhow::Result<()> {
        let (Some(share), Some(own)) = (finished.share.as_ref().filter(|share| share.ranks > 1), &self.trace)
        else {
            return Ok(());
        };
        let (stem, extension) = &self.trace_name;
        let has_trace = |rank| self.paths.file_of_rank(rank, stem, extension).exists();
        // Opening the whole recording in every rank of a large job would take long.
        if !self.chooses_ranks && !(0..share.ranks).all(has_trace) {
            return Ok(());
        }
        let mut whole = Recording::open(&finished.path)?;
        if whole.is_complete()
            && whole.parts.len() >= if self.chooses_ranks { 2 } else { share.ranks as usize }
        {
            taut_analysis::align_clocks(&mut whole)?;
            announce_and_export(
                cli,
                &self.request(&whole)?,
                "perfetto",
                &own.with_file_name("merged.proto"),
                self.is_quiet,
            )?;
        }
        Ok(())
    }

    fn put(&mut self, name: &str, text: Option<String>, json: Option<String>) -> anyhow::Result<()> {
        for (kind, extension, contents) in [("text", "txt", text), ("json", "json", json)] {
            let (Some(contents), path) = (contents, self.paths.file(name, extension)) else { continue };
            announce_and_write_private(&path, contents, self.is_quiet)?;
            self.metadata.note(kind, name, &path);
        }
        Ok(())
    }
}
