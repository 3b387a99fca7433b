//! The server behind `taut view`. It answers only a client on this host that knows the token.

use super::http::{self, Request, Response};
use super::query::Query;
use super::viewer::{Subject, Viewer};
use anyhow::anyhow;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

self_cell::self_cell!(
    struct Reading {
        owner: Subject,
        #[not_covariant]
        dependent: Viewer,
    }
);

pub struct Server {
    listener: TcpListener,
    pub port: u16,
    pub token: String,
}

/// The latest reading of a recording, which may still grow.
struct Readings<'a> {
    open: &'a (dyn Fn() -> anyhow::Result<Subject> + Sync),
    latest: Mutex<Arc<Reading>>,
}

fn start_reading(subject: Subject) -> Arc<Reading> {
    let reading = Arc::new(Reading::new(subject, |subject| Viewer::new(subject)));
    let prepared = reading.clone();
    // Without this thread, the first requests do its work.
    let _ = std::thread::Builder::new().spawn(move || prepared.with_dependent(|_, viewer| viewer.prepare()));
    reading
}

impl Readings<'_> {
    /// Loading the page reads an unfinished recording again. A page says which reading it shows by that reading's end.
    fn answer(&self, route: &str, query: &Query) -> anyhow::Result<String> {
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let state = |subject: &Subject| (subject.recording.is_complete(), subject.recording.end());
        let mut reading = latest().clone();
        let (is_complete, end) = state(reading.borrow_owner());
        if route.is_empty()
            && !is_complete
            && let Some(newer) = (self.open)().ok().filter(|newer| state(newer) != (is_complete, end))
        {
            reading = start_reading(newer);
            *latest() = reading.clone();
        }
        anyhow::ensure!(
            query.optional("reading")?.is_none_or(|own: u64| own == end),
            "The recording has grown. Reload the page."
        );
        reading.with_dependent(|_, viewer| viewer.answer(route, query))
    }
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

    /// `open` reads the subject again.
    pub fn serve(&self, subject: Subject, open: &(dyn Fn() -> anyhow::Result<Subject> + Sync)) {
        let readings = Readings { open, latest: Mutex::new(start_reading(subject)) };
        std::thread::scope(|scope| {
            for connection in self.listener.incoming() {
                let Ok(stream) = connection else {
                    // Descriptors have run out, until a connection ends.
                    std::thread::sleep(Duration::from_millis(50));
                    continue;
                };
                // Each connection has a thread, so that a long summary holds up no zoom. If no thread can be started,
                // the connection is closed.
                let serve_connection =
                    || _ = http::serve_connection(stream, |request| self.answer(&request, &readings));
                let _ = std::thread::Builder::new().spawn_scoped(scope, serve_connection);
            }
        });
    }

    fn answer(&self, request: &Request, readings: &Readings) -> Response {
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
        match readings.answer(route, &Query::parse(query)) {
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
