//! Event classes, made as events need them, and the metadata that declares them.

use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Type {
    U8,
    U32,
    I32,
    U64,
    F64,
    Text,
    /// A `U32` count, and then that many strings. `Numbers` is the same with `U64` values.
    Texts,
    Numbers,
}

pub type Fields = Vec<(String, Type)>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Class {
    pub name: String,
    pub context: Fields,
    pub fields: Fields,
}

#[derive(Default)]
pub struct Classes(FxHashMap<Class, u32>);

pub fn fields(fields: &[(&str, Type)]) -> Fields {
    fields.iter().map(|&(name, kind)| (name.into(), kind)).collect()
}

impl Class {
    pub fn new(name: &str, own: &[(&str, Type)]) -> Self {
        Self { name: name.into(), context: Vec::new(), fields: fields(own) }
    }
}

fn identifier(name: &str) -> String {
    name.chars()
        .take(200)
        .map(|character| if character.is_ascii_alphanumeric() { character } else { '_' })
        .collect()
}

/// Each field's name gets an underscore, which readers strip, so that it cannot be a keyword of the metadata language.
fn structure(fields: &Fields) -> String {
    let (mut text, mut taken) = (String::from("struct {"), FxHashSet::default());
    for (index, (name, kind)) in fields.iter().enumerate() {
        let mut name = identifier(name);
        while name.is_empty() || !taken.insert(name.clone()) {
            name += &format!("_{index}");
        }
        let list = |item| format!("u32 _{name}_count; {item} _{name}[_{name}_count];");
        let one = |item| format!("{item} _{name};");
        text.push(' ');
        text += &match kind {
            Type::U8 => one("u8"),
            Type::U32 => one("u32"),
            Type::I32 => one("i32"),
            Type::U64 => one("u64"),
            Type::F64 => one("f64"),
            Type::Text => one("string"),
            Type::Texts => list("string"),
            Type::Numbers => list("u64"),
        };
    }
    text + " }"
}

impl Classes {
    pub fn id(&mut self, class: Class) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(class).or_insert(next)
    }

    pub fn metadata(self, epoch_ns: u64, has_rocprof_names: bool) -> String {
        let tracer = if has_rocprof_names {
            "tracer_name = \"barectf\"; rocprofiler_version = \"2.0\";"
        } else {
            "tracer_name = \"taut\";"
        };
        let (version, seconds, ns) =
            (env!("CARGO_PKG_VERSION"), epoch_ns / 1_000_000_000, epoch_ns % 1_000_000_000);
        let mut text = format!(
            r#"/* CTF 1.8 */
typealias integer {{ size = 8; align = 8; signed = false; }} := u8;
typealias integer {{ size = 32; align = 8; signed = false; }} := u32;
typealias integer {{ size = 32; align = 8; signed = true; }} := i32;
typealias integer {{ size = 64; align = 8; signed = false; }} := u64;
typealias floating_point {{ exp_dig = 11; mant_dig = 53; align = 8; }} := f64;
trace {{
    major = 1; minor = 8; byte_order = le;
    packet.header := struct {{ u32 magic; u32 stream_id; u32 stream_instance_id; }};
}};
env {{ {tracer} taut_version = "{version}"; }};
clock {{ name = recording; freq = 1000000000; offset_s = {seconds}; offset = {ns}; absolute = true; }};
typealias integer {{ size = 64; align = 8; signed = false; map = clock.recording.value; }} := time;
stream {{
    id = 0;
    packet.context := struct {{ time timestamp_begin; time timestamp_end; u64 content_size; u64 packet_size; u64 events_discarded; }};
    event.header := struct {{ time timestamp; u32 id; }};
    event.context := struct {{ i32 _rank; u32 _pid; u32 _tid; }};
}};
"#
        );
        let mut classes = Vec::from_iter(self.0);
        classes.sort_by_key(|&(_, id)| id);
        for (Class { name, context, fields }, id) in classes {
            let context = if context.is_empty() {
                String::new()
            } else {
                format!(" context := {};", structure(&context))
            };
            let _ = writeln!(
                text,
                "event {{ name = \"{}\"; id = {id}; stream_id = 0;{context} fields := {}; }};",
                identifier(&name),
                structure(&fields)
            );
        }
        text
    }
}
