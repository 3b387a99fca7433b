//! rocprof-sys's files of settings: lines of text, JSON or XML.

use super::{Environment, Given, Layer, known, name_of, present_name, variable};
use crate::console::usage;
use regex::{Captures, Regex};
use serde_json::Value;
use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

/// Variables that are defined by each other could double in size with each line.
const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_XML_TAGS: usize = 20_000;

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:export\s+|setenv\s+)?((?:\$env:|\$)?[\w-]+)(?:\s*([=:,])\s*|\s+|$)(.*)$")
        .expect("it is valid")
});
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$env:\w+|\$\{\w+\}|\$\w+\{?").expect("it is valid"));

/// Adds the variables that the file sets to `environment`, and names the lines that are not settings in `remarks`.
pub fn read(path: &Path, environment: &mut Environment, remarks: &mut Vec<String>) -> anyhow::Result<Layer> {
    let text = taut_collector::settings::read_text(path)?;
    let mut stray_lines = Vec::new();
    let pairs = parse(&text, environment, &mut stray_lines)
        .map_err(|why| usage(format!("{}: {why}", path.display())))?;
    if !stray_lines.is_empty() {
        let lines = Vec::from_iter(stray_lines.iter().take(8).map(usize::to_string)).join(", ");
        remarks.push(format!(
            "{}: what is not NAME = VALUE, or uses a variable that is not set, was skipped, at line {lines}",
            path.display()
        ));
    }
    let mut layer = Layer::new();
    for (key, value) in pairs {
        match key.strip_prefix("$env:") {
            Some(variable) => {
                environment.insert(variable.into(), (&value).into());
                layer.extend(name_of(variable).map(|name| (name, Given::new(variable, [&value]))));
            }
            None => {
                let name = name_of(&key).unwrap_or_else(|| present_name(&key.to_uppercase()));
                layer.insert(name, Given::new(key, [value]));
            }
        }
    }
    Ok(layer)
}

fn parse(
    text: &str,
    environment: &Environment,
    stray_lines: &mut Vec<usize>,
) -> Result<Vec<(String, String)>, String> {
    if text.contains('\0') {
        return Err("it is not text. Name a file of settings".into());
    }
    let mut pairs = Vec::new();
    match text.trim_start().chars().next() {
        Some('{') => {
            let root =
                serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
            from_json(&root, &mut pairs);
        }
        Some('<') if text.matches('<').count() > MAX_XML_TAGS => {
            return Err(format!("it has more than {MAX_XML_TAGS} tags"));
        }
        Some('<') => {
            let document = roxmltree::Document::parse(text.trim_start())
                .map_err(|error| format!("it is not valid XML: {error}"))?;
            for setting in document.descendants().filter(|node| name_of(node.tag_name().name()).is_some()) {
                let value = setting.children().find(|child| child.has_tag_name("value")).unwrap_or(setting);
                pairs
                    .push((setting.tag_name().name().into(), value.text().unwrap_or_default().trim().into()));
            }
        }
        _ => return from_lines(text, environment, stray_lines),
    }
    match pairs.is_empty() {
        true => Err("it has no key that starts with ROCPROFSYS_ or OMNITRACE_. `rocprof-sys-avail -G FILE` writes one that has".into()),
        false => Ok(pairs),
    }
}

/// The keys above the settings differ between releases, so the settings are searched for at any depth.
fn from_json(object: &Value, pairs: &mut Vec<(String, String)>) {
    fn text_of(value: &Value) -> String {
        match value {
            Value::String(text) => text.replace('\0', ""),
            Value::Array(items) => Vec::from_iter(items.iter().map(text_of)).join(","),
            Value::Null => String::new(),
            other => other.to_string(),
        }
    }
    for (key, inner) in object.as_object().into_iter().flatten() {
        match name_of(key) {
            Some(_) => pairs.push((key.clone(), text_of(inner.get("value").unwrap_or(inner)))),
            None => from_json(inner, pairs),
        }
    }
}

fn unquoted(value: &str) -> &str {
    let quoted = ['"', '\''].into_iter().find_map(|quote| {
        let (inside, after) = value.strip_prefix(quote)?.split_once(quote)?;
        (after.trim().is_empty() || after.trim().starts_with(['#', ';'])).then_some(inside)
    });
    let is_comment = |&(at, _): &(usize, &str)| at == 0 || value[..at].ends_with(char::is_whitespace);
    quoted.unwrap_or_else(|| {
        value[..value.match_indices('#').find(is_comment).map_or(value.len(), |(at, _)| at)].trim()
    })
}

fn from_lines(
    text: &str,
    environment: &Environment,
    stray_lines: &mut Vec<usize>,
) -> Result<Vec<(String, String)>, String> {
    let (mut pairs, mut variables) = (Vec::new(), HashMap::<String, String>::new());
    let of_environment = |name: &str| variable(environment, name)?.into_string().ok();
    let lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    for (number, line) in lines {
        let is_setting = |parts: &Captures| {
            let is_known = known::HONOURED.iter().any(|(name, ..)| name.eq_ignore_ascii_case(&parts[1]));
            name_of(&parts[1]).is_some() || parts.get(2).is_some_and(|sign| is_known || sign.as_str() == "=")
        };
        let Some(parts) = ASSIGNMENT.captures(line).filter(is_setting) else {
            stray_lines.push(number);
            continue;
        };
        let (mut bytes, mut is_defined, key) = (0, true, parts[1].to_owned());
        let value = VARIABLE.replace_all(unquoted(&parts[3]), |found: &Captures| {
            let name = found[0].trim_start_matches("$env:").trim_matches(['$', '{', '}']);
            let value = match &found[0] {
                // A key of a path, which is filled in later.
                key if key.ends_with('{') || bytes > MAX_VALUE_BYTES => Some(key.into()),
                outer if outer.starts_with("$env:") => {
                    variables.get(outer).cloned().or_else(|| of_environment(name))
                }
                _ => variables.get(&format!("${name}")).cloned().or_else(|| of_environment(name)),
            };
            is_defined &= value.is_some();
            value.inspect(|value| bytes += value.len()).unwrap_or_default()
        });
        if !is_defined {
            stray_lines.push(number);
            continue;
        }
        if value.len() > MAX_VALUE_BYTES {
            return Err(format!("the value at line {number} is longer than {MAX_VALUE_BYTES} bytes"));
        }
        if key.starts_with('$') {
            variables.insert(key.clone(), value.to_string());
        }
        if !key.starts_with('$') || key.starts_with("$env:") {
            pairs.push((key, value.into()));
        }
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMS: [&str; 4] = [
        "My settings\n\n$ON = 50 # fast\n  rocprofsys_sampling_freq=$ON\nROCPROFSYS_OUTPUT_PATH\t\"a #b\"  # here\n",
        "export ROCPROFSYS_SAMPLING_FREQ='50'\nOMNITRACE_OUTPUT_PATH: 'a #b'",
        r#"{"any":{"settings":{"ROCPROFSYS_OUTPUT_PATH":{"value":"a #b"},"ROCPROFSYS_SAMPLING_FREQ":{"value":50}}}}"#,
        "<a><ROCPROFSYS_SAMPLING_FREQ><value>50</value></ROCPROFSYS_SAMPLING_FREQ><ROCPROFSYS_OUTPUT_PATH>a #b</ROCPROFSYS_OUTPUT_PATH></a>",
    ];

    #[test]
    fn every_form_reads_the_same() {
        for form in FORMS {
            let pairs = parse(form, &Environment::new(), &mut Vec::new()).unwrap();
            let mut named =
                Vec::from_iter(pairs.iter().map(|(key, value)| format!("{}={value}", name_of(key).unwrap())));
            named.sort();
            assert_eq!(named, ["OUTPUT_PATH=a #b", "SAMPLING_FREQ=50"], "{form}");
        }
    }

    #[test]
    fn a_variable_that_a_file_sets_reaches_the_next_file_and_not_this_process() {
        let (file, mut environment) = (tempfile::NamedTempFile::new().unwrap(), Environment::new());
        let mut read = |text: &str| {
            std::fs::write(&file, text).unwrap();
            read(file.path(), &mut environment, &mut Vec::new()).unwrap()
        };
        read("$env:SITE_SCRATCH = /scratch");
        assert_eq!(
            read("ROCPROFSYS_OUTPUT_PATH = $SITE_SCRATCH/out")["OUTPUT_PATH"].values,
            ["/scratch/out"]
        );
        assert_eq!(
            (&*environment["SITE_SCRATCH"], std::env::var_os("SITE_SCRATCH")),
            ("/scratch".as_ref(), None)
        );
    }

    #[test]
    fn damage_and_growth_are_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut is_refused = |form: &&str| {
            let mut bytes = form.as_bytes()[..random.usize(1..=form.len())].to_vec();
            *random.choice(&mut bytes).unwrap() = random.u8(..);
            parse(&String::from_utf8_lossy(&bytes), &Environment::new(), &mut Vec::new()).is_err()
        };
        assert!((1..2000).contains(&FORMS.iter().cycle().take(2000).filter(|form| is_refused(form)).count()));
        let doubling = "$A = x\n".to_owned() + &"$A = $A $A\n".repeat(64);
        for text in [doubling, "<a>".repeat(10_000), "<a>".repeat(100_000), "{\"a\":".repeat(100_000)] {
            assert!(parse(&text, &Environment::new(), &mut Vec::new()).is_err());
        }
    }
}
