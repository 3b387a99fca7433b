//! The values in the address of a request.

use anyhow::Context;
use std::borrow::Cow;
use std::collections::HashMap;
use std::str::FromStr;
use taut_analysis::Filter;
use taut_analysis::timeline::Position;
use taut_recording::Window;

const MAX_LANES: usize = 512;

pub struct Query<'a>(HashMap<Cow<'a, str>, Cow<'a, str>>);

impl<'a> Query<'a> {
    pub fn parse(query: &'a str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).collect())
    }

    /// None if it is missing or empty.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|text| &**text).filter(|text| !text.is_empty())
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.text(name) == Some("1")
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> anyhow::Result<Option<T>> {
        self.text(name)
            .map(|text| text.parse().ok().with_context(|| format!("`{name}` must be a whole number")))
            .transpose()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> anyhow::Result<T> {
        self.optional(name)?.with_context(|| format!("`{name}` is missing"))
    }

    pub fn lanes(&self, name: &str) -> Vec<usize> {
        self.text(name)
            .into_iter()
            .flat_map(|list| list.split(','))
            .filter_map(|lane| lane.parse().ok())
            .take(MAX_LANES)
            .collect()
    }

    pub fn window(&self) -> anyhow::Result<Window> {
        Ok(Window { from: self.optional("from")?.unwrap_or(0), to: self.optional("to")?.unwrap_or(u64::MAX) })
    }

    pub fn filter(&self) -> anyhow::Result<Filter> {
        let patterns = |name| Vec::from_iter(self.text(name).map(String::from));
        Ok(Filter { processes: patterns("process"), threads: patterns("thread"), window: self.window()? })
    }

    pub fn position(&self) -> anyhow::Result<Position> {
        let (start, end) = (self.number("start")?, self.number("end")?);
        anyhow::ensure!(start <= end && end < 1 << 62, "there is no such time");
        Ok(Position { lane: self.number("lane")?, row: self.number("row")?, start, end })
    }
}
