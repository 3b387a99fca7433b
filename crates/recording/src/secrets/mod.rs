//! Masking secrets in the user's text. `docs/sharing.md` has the rules.
//!
//! A writer masks each definition before it is encoded. A reader masks again, for recordings that are older than a
//! rule. Where a rule is in doubt about where a secret ends, it masks more.

mod arguments;
mod inline;
mod names;
mod tokens;
mod words;

use crate::model::{Definition, Run, WHOLE_ARGUMENTS};
use std::borrow::Cow;

const MASK: &str = "***";

/// The agent sends this much of a command line, which may end within a secret that no rule knows by its start.
const CUT_COMMAND_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum TextKind {
    /// A command line or a sentence that may quote one.
    Command,
    /// The name of a region, thread, file or function, in which `token=17` is no secret.
    Name,
    /// Source code, in which what is not quoted is seldom a secret.
    Source,
}

/// As one would type it.
pub fn command_line<'a>(arguments: impl Iterator<Item = &'a [u8]>) -> String {
    let quote = |argument| {
        let argument = String::from_utf8_lossy(argument);
        let is_plain = |character: char| character.is_alphanumeric() || "+-./:=@_,%".contains(character);
        match !argument.is_empty() && argument.chars().all(is_plain) {
            true => argument.into_owned(),
            false => format!("'{}'", argument.replace('\'', r"'\''")),
        }
    };
    arguments.map(quote).collect::<Vec<_>>().join(" ")
}

/// `line` is quoted as by [`command_line`].
pub(crate) fn mask_command(line: &str) -> Cow<'_, str> {
    let mut hidden = vec![false; line.len()];
    let words = words::split(line.as_bytes());
    // An imported command may have had its arguments joined without quotes.
    if !line.contains('\'') {
        inline::find(line.as_bytes(), TextKind::Command, &mut hidden);
    }
    arguments::find(&words, TextKind::Command, 0, &mut hidden);
    let most = words.iter().map(|word| word.bytes.len() + 1).sum::<usize>();
    let least = most.saturating_sub(2 * line.matches(char::REPLACEMENT_CHARACTER).count());
    if let Some(last) = words.last().filter(|_| (least..=most).contains(&(CUT_COMMAND_BYTES + 1))) {
        let start = last.bytes.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
        last.hide(start..last.bytes.len(), &mut hidden);
    }
    replace(line, &hidden)
}

pub fn mask_arguments(arguments: Vec<String>) -> Vec<String> {
    let line = command_line(arguments.iter().map(String::as_bytes));
    let Cow::Owned(masked) = mask_command(&line) else { return arguments };
    words::split(masked.as_bytes()).iter().map(|word| String::from_utf8_lossy(&word.bytes).into()).collect()
}

/// For a warning, an error or the value of a setting.
pub fn mask_text(text: &str) -> Cow<'_, str> {
    mask(text, TextKind::Command)
}

/// The lines of source code, in which `token = count + 1` is no secret, and a private key takes several lines.
pub fn mask_source(text: &str) -> Vec<String> {
    let mut is_in_key = false;
    let mask_line = |line: &str| {
        let mut hidden = vec![is_in_key; line.len()];
        is_in_key = (is_in_key || line.contains("-----BEGIN") && line.contains("PRIVATE KEY"))
            && !line.contains("-----END");
        inline::find(line.as_bytes(), TextKind::Source, &mut hidden);
        replace(line, &hidden).into_owned()
    };
    text.lines().map(mask_line).collect()
}

/// The recorder must keep up with millions of names, so each gets only the searches that could find something.
pub(crate) fn mask_name(name: &str) -> Cow<'_, str> {
    let (bytes, mut has_flag, mut has_value, mut has_user) = (name.as_bytes(), false, false, false);
    for (place, byte) in bytes.iter().enumerate() {
        match byte {
            b'-' => {
                has_flag |=
                    (place == 0 || b" \"'".contains(&bytes[place - 1])) && bytes.get(place + 1) != Some(&b'>')
            }
            b'=' => has_value = true,
            b':' => has_value |= bytes.get(place + 1) != Some(&b':') && !bytes[..place].ends_with(b":"),
            b'@' => has_user = true,
            _ => {}
        }
    }
    if has_flag {
        return mask(name, TextKind::Name);
    }
    if !(has_user || has_value && names::has_stem(name) || tokens::all(bytes).next().is_some()) {
        return name.into();
    }
    let mut hidden = vec![false; name.len()];
    inline::find(bytes, TextKind::Name, &mut hidden);
    replace(name, &hidden)
}

fn mask(text: &str, kind: TextKind) -> Cow<'_, str> {
    let mut hidden = vec![false; text.len()];
    inline::find(text.as_bytes(), kind, &mut hidden);
    arguments::find(&words::split(text.as_bytes()), kind, 1, &mut hidden);
    replace(text, &hidden)
}

fn replace<'a>(text: &'a str, hidden: &[bool]) -> Cow<'a, str> {
    if !hidden.contains(&true) {
        return text.into();
    }
    let mut masked = String::new();
    for (place, character) in text.char_indices() {
        match hidden[place] {
            false => masked.push(character),
            true if masked.trim_end_matches(['\'', '"']).ends_with(MASK) => {}
            true => masked += MASK,
        }
    }
    masked.into()
}

pub(crate) fn rewrite(text: &mut String, mask: fn(&str) -> Cow<str>) {
    if let Cow::Owned(masked) = mask(text) {
        *text = masked;
    }
}

/// Whether a part's text is masked. Its [`Run`] says so.
#[derive(Clone, Copy)]
pub(crate) struct Masking {
    pub is_on: bool,
}

impl Masking {
    pub fn of(run: &Run) -> Self {
        Self { is_on: !run.components.iter().any(|name| name == WHOLE_ARGUMENTS) }
    }

    pub fn command(self, line: &str) -> Cow<'_, str> {
        if self.is_on { mask_command(line) } else { line.into() }
    }

    pub fn apply(self, mut definition: Definition) -> Definition {
        match &mut definition {
            _ if !self.is_on => {}
            Definition::Run(run) => rewrite(&mut run.command, mask_command),
            Definition::String(name) => rewrite(name, mask_name),
            Definition::Module(module) => rewrite(&mut module.path, mask_name),
            Definition::Warning(text) => rewrite(text, mask_text),
            Definition::Experiment(experiment) => {
                experiment.progress.iter_mut().for_each(|visits| rewrite(&mut visits.point, mask_name))
            }
            _ => {}
        }
        definition
    }
}

impl Run {
    /// Whether or not either was masked.
    pub fn has_command(&self, line: &str) -> bool {
        mask_command(&self.command) == mask_command(line)
    }
}

#[cfg(test)]
mod tests;
