//! The server behind `taut view`. Only one who is on this host and knows the token can ask it anything.

use super::content::Content;
use super::{Start, html, timeline_of};
use anyhow::{Context, anyhow};
use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::OnceLock;
use taut_analysis::replay::{FINDINGS, Replay};
use taut_analysis::timeline::Timeline;
use taut_analysis::{Filter, Summary};
use taut_recording::{Recording, Window};
use tiny_http::{Header, Request, Response};

/// So that a long summary holds up no zoom.
const THREADS: usize = 6;
/// Of one request.
const MAX_LANES: usize = 512;
const MAX_COLUMNS: u64 = 8192;

pub struct Server {
    http: tiny_http::Server,
    pub port: u16,
    pub token: String,
}

struct Site<'a> {
    title: &'a str,
    recording: &'a Recording,
    timeline: OnceLock<Result<Timeline<'a>, String>>,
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
        let http = tiny_http::Server::from_listener(listener, None).map_err(|cause| anyhow!(cause))?;
        Ok(Self { http, port, token: format!("{:032x}", u128::from_ne_bytes(secret)) })
    }

    pub fn serve(&self, title: &str, recording: &Recording) {
        let site = Site { title, recording, timeline: OnceLock::new(), page: OnceLock::new() };
        std::thread::scope(|scope| {
            scope.spawn(|| site.timeline().is_ok());
            scope.spawn(|| site.page().is_ok());
            for _ in 0..THREADS {
                scope.spawn(|| self.http.incoming_requests().for_each(|request| self.answer(request, &site)));
            }
        });
    }

    fn answer(&self, request: Request, site: &Site) {
        // To drop a request is to allocate the length that it claims for its body.
        if request.body_length().is_some_and(|length| length > 0) {
            return std::mem::forget(request);
        }
        let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
        let (token, route) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
        // In the same time, however much of it is right.
        let differences = token
            .bytes()
            .zip(self.token.bytes())
            .fold(token.len() ^ self.token.len(), |all, (a, b)| all | usize::from(a ^ b));
        let (status, kind, body) = match route {
            _ if !is_for_loopback(&request) => (
                403,
                "text/plain",
                "Open this page as localhost or 127.0.0.1, through `ssh -L` if need be.".into(),
            ),
            _ if differences != 0 => (
                403,
                "text/plain",
                "Use the whole address that `taut view` printed, with its last slash.".into(),
            ),
            _ => match site.answer(route, query) {
                Ok(body) => (200, if route.is_empty() { "text/html" } else { "application/json" }, body),
                Err(error) => (400, "text/plain", error.to_string()),
            },
        };
        let headers = [
            ("Content-Type", &*format!("{kind}; charset=utf-8")),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
        ]
        .map(|(name, value)| Header::from_bytes(name, value).expect("they are ASCII"));
        let response = Response::from_data(body).with_status_code(status).with_chunked_threshold(usize::MAX);
        // The browser may have gone on.
        let _ = request.respond(headers.into_iter().fold(response, Response::with_header));
    }
}

/// A site that points its own name at this host must not read the answers. A tunnel may change the port.
fn is_for_loopback(request: &Request) -> bool {
    let host = request
        .headers()
        .iter()
        .find(|header| header.field.equiv("Host"))
        .map_or("", |header| header.value.as_str());
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["localhost", "127.0.0.1", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(name))
}

impl<'a> Site<'a> {
    fn timeline(&self) -> anyhow::Result<&Timeline<'a>> {
        let timeline = self
            .timeline
            .get_or_init(|| timeline_of(self.recording, &|_| ()).map_err(|error| error.to_string()));
        timeline.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn page(&self) -> anyhow::Result<&String> {
        let start =
            |content| Start { title: self.title, from: 0, to: self.recording.end(), content, overview: None };
        let page = self.page.get_or_init(|| {
            Ok(html(&start(self.content(Window::default()).map_err(|error| error.to_string())?)))
        });
        page.as_ref().map_err(|error| anyhow!("{error}"))
    }

    fn content(&self, window: Window) -> anyhow::Result<Content> {
        let summary = Summary::of(self.recording, &Filter { window, ..Filter::default() }, &|_| ())?;
        let summary = summary
            .with_path(Replay::unasked(self.recording, window).map(|replay| replay.critical_path(FINDINGS)));
        Ok(Content::of(summary))
    }

    fn answer(&self, route: &str, query: &str) -> anyhow::Result<String> {
        let values: HashMap<_, _> = query.split('&').filter_map(|pair| pair.split_once('=')).collect();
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
            "lanes" => serde_json::to_string(&self.timeline()?.lanes)?,
            "view" => {
                let lanes = values
                    .get("lanes")
                    .into_iter()
                    .flat_map(|list| list.split(','))
                    .filter_map(|lane| lane.parse().ok());
                let (lanes, window) = (Vec::from_iter(lanes.take(MAX_LANES)), window()?);
                let grain = window.to.saturating_sub(window.from) / number("columns")?.clamp(1, MAX_COLUMNS);
                serde_json::to_string(&self.timeline()?.view(&lanes, window, grain)?)?
            }
            "event" => serde_json::to_string(&self.timeline()?.event(
                number("lane")? as usize,
                number("row")? as u16,
                (number("from")?, number("to")?),
            )?)?,
            _ => anyhow::bail!("there is no such page"),
        })
    }
}
