//! What a name stands for.

use super::Error;
use super::names::Names;
use super::plan::TimeKind;
use crate::call_tree::FunctionId;
use rustc_hash::FxHashSet;
use taut_recording::{BACKWARD_SUFFIX, Category, near_matches};

#[derive(Clone)]
pub enum Target {
    Functions(FxHashSet<FunctionId>),
    /// By label: whether it is one.
    Spans(Vec<bool>),
    TimeKind(TimeKind),
    /// By their places in the names of programs.
    Programs(Vec<usize>),
}

/// With or without its arguments, the Python function around it, or the suffix that a compiler gives to a part of a function.
/// A layer's name also stands for its backward pass.
fn is_named(known: &str, name: &str) -> bool {
    const PARTS: [&str; 9] = [
        "(",
        BACKWARD_SUFFIX,
        " [clone",
        "._omp_fn",
        ".omp_outlined",
        ".constprop",
        ".isra",
        ".part",
        ".cold",
    ];
    let fits = |known: &str| {
        known
            .strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || PARTS.iter().any(|part| rest.starts_with(part)))
    };
    fits(known)
        || known.strip_prefix("void ").is_some_and(fits)
        || known.rsplit_once(".<locals>.").is_some_and(|(_, own)| own == name)
}

/// `*` stands for any text, and so does the `…` of a name that a report has shortened.
fn pattern(name: &str) -> Option<regex::Regex> {
    let pieces = Vec::from_iter(name.split(['*', '…']).map(regex::escape));
    let whole = format!("(?s)^(void )?{}({})?$", pieces.join(".*"), regex::escape(BACKWARD_SUFFIX));
    (pieces.len() > 1).then(|| regex::Regex::new(&whole).ok())?
}

impl Names<'_> {
    fn spans(&self, is_wanted: impl Fn(&str, Category) -> bool) -> Option<(Target, &'static str)> {
        let chosen =
            Vec::from_iter(self.labels.all.iter().map(|(name, category)| is_wanted(name, *category)));
        let kind = self.labels.all[chosen.iter().position(|&is_chosen| is_chosen)?].1.name();
        Some((Target::Spans(chosen), kind))
    }

    /// A span's times are exact, so it comes before a function of its name. An empty `kind` allows any.
    fn find(&self, kind: &str, is_wanted: impl Fn(&str) -> bool) -> Option<(Target, &'static str)> {
        let span = || self.spans(|name, _| is_wanted(name));
        let function = || {
            let found = FxHashSet::from_iter(
                self.tree.functions().filter(|(_, known)| is_wanted(&known.name)).map(|(id, _)| id),
            );
            (!found.is_empty()).then_some((Target::Functions(found), "sampled"))
        };
        let category = || {
            let mut parts = TimeKind::ALL
                .into_iter()
                .filter(|part| ![TimeKind::GpuKernel, TimeKind::GpuCopy].contains(part));
            let of_spans = self.spans(|_, category| is_wanted(category.name())).map(|(target, _)| target);
            Some((
                of_spans.or_else(|| parts.find(|part| is_wanted(part.name())).map(Target::TimeKind))?,
                "category",
            ))
        };
        let program = || {
            let found =
                Vec::from_iter((0..self.programs.len()).filter(|&place| is_wanted(&self.programs[place])));
            (!found.is_empty()).then_some((Target::Programs(found), "program"))
        };
        let all: [(_, &dyn Fn() -> _); 4] =
            [("span", &span), ("function", &function), ("category", &category), ("program", &program)];
        all.into_iter().filter(|(own, _)| kind.is_empty() || kind == *own).find_map(|(_, find)| find())
    }

    /// Also returns what kind of thing it is.
    pub(super) fn target(&self, wanted: &str) -> Result<(Target, &'static str), Error> {
        let readings =
            || [("", wanted)].into_iter().chain(wanted.split_once(':').filter(|(kind, _)| !kind.is_empty()));
        let exactly = readings().find_map(|(kind, name)| self.find(kind, |known| is_named(known, name)));
        let loosely = || {
            readings().find_map(|(kind, name)| {
                pattern(name).and_then(|pattern| self.find(kind, |known| pattern.is_match(known)))
            })
        };
        exactly
            .or_else(loosely)
            .ok_or_else(|| Error::Unknown { name: wanted.into(), hint: self.hint(wanted) })
    }

    fn hint(&self, wanted: &str) -> String {
        let known = || {
            let spans = self.labels.all.iter().flat_map(|(name, category)| [name, category.name()]);
            spans
                .chain(self.tree.functions().map(|(_, known)| &*known.name))
                .chain(self.programs.iter().map(String::as_str))
        };
        if Category::ALL.iter().any(|category| category.name() == wanted) {
            return "The recording has no span of that category".into();
        }
        let parts = known()
            .find(|name| name.contains(wanted))
            .map(|name| format!("`*{wanted}*` stands for all that contain it, such as `{name:.80}`."));
        let hints = Vec::from_iter(near_matches(wanted, known()).into_iter().chain(parts));
        if hints.is_empty() {
            "`taut report --critical-path -n 0` lists them".into()
        } else {
            hints.join(" ")
        }
    }
}
