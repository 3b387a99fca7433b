//! Writing that tool's files from a recording.

use super::categories::{chosen_kinds, names_of};
use super::metadata::{self, Metadata};
use super::paths::Paths;
use super::settings::Settings;
use super::summaries::Style;
use super::summing::{COMPONENTS, Summing};
use crate::commands::{self, export};
use anyhow::anyhow;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use taut_collector::Finished;
use taut_formats::{Cut, Format, Request, printable};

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

/// For what is made from a recording, and so is no more readable than that.
pub fn announce_and_write_private(path: &Path, contents: String, is_quiet: bool) -> anyhow::Result<()> {
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        // The file may be an earlier run's, and its file system may have no modes.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        file.write_all(contents.as_bytes())
    };
    announce(path, is_quiet)
        .and_then(|()| write())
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
    summing: Summing,
    has_text: bool,
    has_json: bool,
    /// Taut lets go of its standard output when the program starts.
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
            summing: Summing {
                kinds: chosen_kinds(settings),
                components: if has_summaries { components } else { Vec::new() },
                style,
                is_sampled,
            },
            has_coverage,
        })
    }

    /// Those of Taut's that the summaries need.
    pub fn components(&self) -> impl Iterator<Item = &str> {
        self.summing.components.iter().filter_map(|(.., measure)| Some((*measure)?.0))
    }

    pub fn write(mut self, finished: &Finished) -> anyhow::Result<()> {
        let path = finished.share.as_ref().map_or(&finished.path, |share| &share.part);
        let (_, recording) = commands::open(Some(path))?;
        let cut = Cut { categories: self.summing.kinds.clone(), ..Cut::default() };
        let request = Request {
            category_name: |category| names_of(category)[0],
            ..Request::new(&recording, cut, &|_| ())?
        };
        if let Some(path) = self.trace.clone() {
            announce_and_export(&request, "perfetto", &path, self.is_quiet)?;
            self.metadata.note("protobuf", "perfetto", &path);
        }
        let caveats = taut_formats::caveats(&recording);
        let footing =
            String::from_iter(caveats.iter().map(|caveat| format!("warning: {}\n", printable(caveat))));
        for summary in self.summing.all(&request)? {
            let mut json = summary.json(&self.summing.style);
            json["timemory"][&summary.id]["taut_warnings"] = caveats.clone().into();
            let (text, json) = (summary.text(&self.summing.style) + &footing, format!("{json}\n"));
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
