//! The server behind `taut view`. It answers only a client on this host that knows the token.

use super::content::Content;
use super::http::{self, Request, Response};
use super::{PageData, html, timeline_of};
use anyhow::{Context, anyhow};
use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::OnceLock;
use std::time::Duration;
use taut_analysis::findings::Diagnosis;
use taut_analysis::replay::{OPPORTUNITIES, Replay};
use taut_analysis::timeline::Timeline;
use taut_analysis::{Filter, Summary};
use taut_recording::{Recording, Window};

/// Limits for one request.
const MAX_LANES: usize = 512;
const MAX_COLUMNS: u64 = 8192;
/// A recording with several times this many events is first shown as a preview of about this many.
const PREVIEW_EVENTS: u64 = 8_000_000;

pub struct Server {
    listener: TcpListener,
    pub port: u16,
    pub token: String,
}

struct Viewer<'a> {
    title: &'a str,
    recording: &'a Recording,
    /// The whole timeline, and the preview.
    timelines: [OnceLock<Result<Timeline<'a>, String>>; 2],
    page: OnceLock<Result<String, String>>,
}

impl Server {
    /// Port 0 is any that is free.
    pub fn bind(port: u16) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener
            .map_err(|cause| anyhow!("cannot listen on port {port}: {cause}. Choose another with --port"))?;
        let (port, mut secret) = (listener.local_addr()?.port(), [0; 16]);
        getrandom::fill(&mut secret)?;
        Ok(Self { listener, port, token: format!("{:032x}", u128::from_ne_bytes(secret)) })
    }

    pub fn serve(&self, title: &str, recording: &Recording) {
        let viewer = Viewer { title, recording, timelines: Default::default(), page: OnceLock::new() };
        std::thread::scope(|scope| {
            scope.spawn(|| viewer.prepare());
            for connection in self.listener.incoming() {
                let Ok(stream) = connection else {
                    // Descriptors have run out, until a connection ends.
                    std::thread::sleep(Duration::from_millis(50));
                    continue;
                };
                // Each connection has a thread, so that a long summary holds up no zoom. If no thread can be started,
                // the connection is closed.
                let serve_connection =
                    || _ = http::serve_connection(stream, |request| self.answer(&request, &viewer));
                let _ = std::thread::Builder::new().spawn_scoped(scope, serve_connection);
            }
        });
    }

    fn answer(&self, request: &Request, viewer: &Viewer) -> Response {
        let (path, query) = request.target.split_once('?').unwrap_or((request.target, ""));
        let (token, route) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        // Compares in constant time, so that timing does not reveal the token.
        let differences = token
            .bytes()
            .zip(self.token.bytes())
            .fold(token.len() ^ self.token.len(), |all, (a, b)| all | usize::from(a ^ b));
        if !is_loopback(request.host) {
            return Response::refusal(
                403,
                "Open this page as localhost or 127.0.0.1, through `ssh -L` if need be.",
            );
        } else if differences != 0 {
            return Response::refusal(
                403,
                "Use the whole address that `taut view` printed, with its last slash.",
            );
        }
        let content_type = if route.is_empty() { "text/html" } else { "application/json" };
        match viewer.answer(route, query) {
            Ok(body) => Response { status: 200, content_type, body },
            Err(error) => Response::refusal(400, error.to_string()),
        }
    }
}

/// Guards against DNS rebinding, in which a site points its own name at this host. Any port is allowed, since a tunnel
/// may change it.
fn is_loopback(host: &str) -> bool {
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}

impl<'a> Viewer<'a> {
    /// The whole timeline is read last, at a low priority and by threads of its own, so that it holds up no request.
    fn prepare(&self) {
        let _ = (self.page(), (self.preview_every() > 1).then(|| self.timeline(true)));
        let _ = rustix::process::nice(10);
        let _ = rayon::ThreadPoolBuilder::new().build().map(|pool| pool.install(|| self.timeline(false)));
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
        let start = |content| PageData {
            title: self.title,
            from: 0,
            to: self.recording.end(),
            content,
            preview_every: self.preview_every(),
            overview: None,
        };
        let page = self.page.get_or_init(|| {
            Ok(html(&start(self.content(Window::default()).map_err(|error| error.to_string())?)))
        });
        page.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn content(&self, window: Window) -> anyhow::Result<Content> {
        let summary = Summary::of(self.recording, &Filter { window, ..Filter::default() }, &|_| ())?;
        let path = Replay::if_quick(self.recording, window)
            .and_then(|mut replay| replay.critical_path(OPPORTUNITIES).ok());
        let diagnosis = path.as_ref().and_then(|_| Diagnosis::of(self.recording, window, &|_| ()).ok());
        let diagnosis = diagnosis.or_else(|| Diagnosis::of_death(self.recording));
        let summary = summary.with_critical_path(path).with_diagnosis(diagnosis);
        Ok(Content::of(summary, self.recording)?)
    }

    fn answer(&self, route: &str, query: &str) -> anyhow::Result<String> {
        let values: HashMap<_, _> = query.split('&').filter_map(|pair| pair.split_once('=')).collect();
        let timeline = || self.timeline(values.get("preview") == Some(&"1"));
        let number = |name| {
            values
                .get(name)
                .and_then(|text| text.parse::<u64>().ok())
                .with_context(|| format!("`{name}` must be a whole number"))
        };
        let window = || anyhow::Ok(Window { from: number("from")?, to: number("to")? });
        Ok(match route {
            "" => self.page()?.clone(),
            "content" => serde_json::to_string(&self.content(window()?)?)?,
            "lanes" => serde_json::to_string(&timeline()?.lanes)?,
            "view" => {
                let lanes = values
                    .get("lanes")
                    .into_iter()
                    .flat_map(|list| list.split(','))
                    .filter_map(|lane| lane.parse().ok());
                let (lanes, window) = (Vec::from_iter(lanes.take(MAX_LANES)), window()?);
                let grain = window.to.saturating_sub(window.from) / number("columns")?.clamp(1, MAX_COLUMNS);
                serde_json::to_string(&timeline()?.view(&lanes, window, grain)?)?
            }
            "event" => serde_json::to_string(&timeline()?.event(
                number("lane")? as usize,
                number("row")? as u16,
                (number("from")?, number("to")?),
            )?)?,
            _ => anyhow::bail!("there is no such page"),
        })
    }
}
