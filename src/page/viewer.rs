//! The answers that the server gives about one reading of a recording.

use super::content::Content;
use super::query::Query;
use super::source::Source;
use super::{PageData, html, timeline_of};
use crate::text::{self, Printer};
use anyhow::{Context, anyhow};
use serde_json::json;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use taut_analysis::findings::Diagnosis;
use taut_analysis::replay::{OPPORTUNITIES, Question, Replay};
use taut_analysis::timeline::{Matches, Timeline};
use taut_analysis::{Filter, Summary};
use taut_recording::{Recording, Window};

const MAX_COLUMNS: u64 = 8192;
/// A recording with several times this many events is first shown as a preview of about this many.
const PREVIEW_EVENTS: u64 = 8_000_000;

pub struct Subject {
    pub title: String,
    pub recording: Recording,
    /// The title and the summary of the recording to compare with.
    pub before: Option<Arc<(String, Summary)>>,
}

/// The latest question and its answer.
type Latest<Q, A> = Mutex<Option<(Q, A)>>;

pub struct Viewer<'a> {
    subject: &'a Subject,
    recording: &'a Recording,
    /// The whole timeline, and the preview.
    timelines: [OnceLock<Result<Timeline<'a>, String>>; 2],
    page: OnceLock<Result<String, String>>,
    /// By the text, the range, and whether it is of the preview.
    search: Latest<(String, Window, bool), Matches>,
    replay: Latest<Window, Replay<'a>>,
    diagnosis: Latest<Window, String>,
}

/// Does the work again only if the question has changed.
fn latest<'a, Q: PartialEq, A>(
    cache: &'a Latest<Q, A>,
    question: Q,
    work: impl FnOnce() -> anyhow::Result<A>,
) -> anyhow::Result<MutexGuard<'a, Option<(Q, A)>>> {
    let mut known = cache.lock().unwrap_or_else(PoisonError::into_inner);
    known.take_if(|known| known.0 != question);
    if known.is_none() {
        *known = Some((question, work()?));
    }
    Ok(known)
}

/// Runs long work at a low priority and on threads of its own, so that it holds up no zoom.
fn in_background<T: Send>(work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    rayon::ThreadPoolBuilder::new().start_handler(|_| _ = rustix::process::nice(10)).build()?.install(work)
}

impl<'a> Viewer<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        let (timelines, page, search, replay, diagnosis) = Default::default();
        Self { subject, recording: &subject.recording, timelines, page, search, replay, diagnosis }
    }

    pub fn prepare(&self) {
        let _ = (self.page(), (self.preview_every() > 1).then(|| self.timeline(true)));
        let _ = in_background(|| self.timeline(false));
    }

    fn preview_every(&self) -> usize {
        (Timeline::events_in(self.recording) / PREVIEW_EVENTS).max(1) as usize
    }

    fn timeline(&self, is_preview: bool) -> anyhow::Result<&Timeline<'a>> {
        let every = if is_preview { self.preview_every() } else { 1 };
        let timeline = self.timelines[usize::from(is_preview)]
            .get_or_init(|| timeline_of(self.recording, every, &|_| ()).map_err(|error| error.to_string()));
        timeline.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn page(&self) -> anyhow::Result<&String> {
        let data = |content| PageData {
            title: &self.subject.title,
            from: 0,
            to: self.recording.end(),
            part_of: None,
            content,
            preview_every: self.preview_every(),
            overview: None,
            sources: None,
        };
        let page = self.page.get_or_init(|| {
            Ok(html(&data(self.content(&Filter::default(), false).map_err(|error| error.to_string())?)))
        });
        page.as_ref().map_err(|error| anyhow!("{error}"))
    }

    /// The findings and the critical path are of all threads.
    fn content(&self, filter: &Filter, may_take_long: bool) -> anyhow::Result<Content> {
        let (recording, window) = (self.recording, filter.window);
        let mut summary = Summary::of(recording, filter, &|_| ())?;
        let is_whole = filter.processes.is_empty() && filter.threads.is_empty();
        let lacks_findings = is_whole && !may_take_long && !Replay::is_quick(recording, window);
        if lacks_findings {
            summary = summary.with_diagnosis(Diagnosis::of_death(recording));
        } else if is_whole {
            let path = Replay::of(recording, window, &|_| ())
                .and_then(|mut replay| replay.critical_path(OPPORTUNITIES));
            let diagnosis =
                Diagnosis::with_curves(recording, window, &|_| ()).unwrap_or_else(Diagnosis::impossible);
            summary = summary.with_critical_path(path.ok()).with_diagnosis(Some(diagnosis));
        }
        let before = self.subject.before.as_deref().filter(|_| is_whole && window == Window::default());
        let mut content = Content::of(summary, recording, before)?;
        content.lacks_findings = lacks_findings;
        Ok(content)
    }

    /// The match at a place in their order, or else the first that starts after a time.
    fn search(&self, query: &Query) -> anyhow::Result<serde_json::Value> {
        let (text, window, is_preview) =
            (query.text("text").context("`text` is missing")?, query.window()?, query.is_set("preview"));
        let search = || in_background(|| Ok(self.timeline(is_preview)?.search(text, window)?));
        let known = latest(&self.search, (text.into(), window, is_preview), search)?;
        let Matches { count, positions } = &known.as_ref().context("there is no search")?.1;
        let after = query.optional("after")?.unwrap_or(0);
        let place = query
            .optional::<i64>("place")?
            .unwrap_or(positions.partition_point(|own| own.start < after) as i64);
        let place = place.rem_euclid(positions.len().max(1) as i64) as usize;
        Ok(
            json!({ "count": count, "reachable": positions.len(), "place": place, "position": positions.get(place) }),
        )
    }

    fn what_if(&self, query: &Query) -> anyhow::Result<serde_json::Value> {
        let (window, percent) = (query.window()?, query.optional::<u8>("percent")?.unwrap_or(0).min(100));
        let speedups = Vec::from_iter(query.text("name").map(|name| (name.into(), percent.into())));
        let question = Question {
            speedups,
            cores: query.optional("cores")?.filter(|&cores| cores > 0),
            opportunities: 0,
        };
        anyhow::ensure!(
            !question.speedups.is_empty() || question.cores.is_some(),
            "Choose a name and a speed-up, or a number of cores."
        );
        let answer = in_background(|| {
            let mut known =
                latest(&self.replay, window, || Ok(Replay::of(self.recording, window, &|_| ())?))?;
            Ok(known.as_mut().context("there is no replay")?.1.what_if(&question)?)
        })?;
        let mut out = Printer::plain();
        text::prediction(&mut out, &answer);
        Ok(json!({ "sentence": out.finish(), "answer": answer }))
    }

    pub fn answer(&self, route: &str, query: &Query) -> anyhow::Result<String> {
        let timeline = || self.timeline(query.is_set("preview"));
        Ok(match route {
            "" => self.page()?.clone(),
            "content" => serde_json::to_string(&in_background(|| self.content(&query.filter()?, false))?)?,
            "findings" => {
                let filter = Filter { window: query.window()?, ..Filter::default() };
                let find = || Ok(serde_json::to_string(&in_background(|| self.content(&filter, true))?)?);
                latest(&self.diagnosis, filter.window, find)?
                    .as_ref()
                    .map(|known| known.1.clone())
                    .unwrap_or_default()
            }
            "lanes" => serde_json::to_string(&timeline()?.lanes)?,
            "view" => {
                let (window, columns) =
                    (query.window()?, query.number::<u64>("columns")?.clamp(1, MAX_COLUMNS));
                let resolution = window.to.saturating_sub(window.from) / columns;
                serde_json::to_string(&timeline()?.view(
                    &query.lanes("lanes"),
                    &query.lanes("charts"),
                    window,
                    resolution,
                )?)?
            }
            "event" => serde_json::to_string(&timeline()?.event(query.position()?, query.is_set("merged"))?)?,
            "links" => serde_json::to_string(&in_background(|| Ok(timeline()?.links(query.position()?)?))?)?,
            "search" => self.search(query)?.to_string(),
            "whatif" => self.what_if(query)?.to_string(),
            "source" => {
                serde_json::to_string(&Source::read(self.recording, query.text("file").unwrap_or_default()))?
            }
            _ => anyhow::bail!("there is no such page"),
        })
    }
}
