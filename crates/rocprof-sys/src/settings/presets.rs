//! The flags and presets that stand for several settings.

use super::{Given, Settings};
use crate::console::usage;

/// Names for -I, -E, --parallel and so on, and their settings.
const BACK_ENDS: [(&str, &str); 10] = [
    ("kokkosp kokkos", "USE_KOKKOSP"),
    ("mpip mpi", "USE_MPIP"),
    ("ompt openmp", "USE_OMPT"),
    ("rcclp rccl", "USE_RCCLP"),
    ("rocm-smi amd-smi", "USE_ROCM_SMI"),
    ("roctracer rocprofiler rocm", "USE_ROCTRACER"),
    ("roctx", "USE_ROCTX"),
    ("mutex-locks", "TRACE_THREAD_LOCKS"),
    ("rw-locks", "TRACE_THREAD_RW_LOCKS"),
    ("spin-locks", "TRACE_THREAD_SPIN_LOCKS"),
];

/// What each preset sets, besides turning TRACE and PROFILE on.
const PRESETS: [(&str, &str); 11] = [
    ("balanced", "USE_SAMPLING=1 SAMPLING_FREQ=50"),
    ("profile-only", "TRACE=0 FLAT_PROFILE=1 USE_SAMPLING=1 SAMPLING_FREQ=100"),
    ("detailed", "USE_SAMPLING=1"),
    ("trace-gpu", "PROFILE=0 USE_SAMPLING=0"),
    ("workload-trace", "USE_RCCLP=1"),
    ("trace-hw-counters", "ROCM_EVENTS=all"),
    ("trace-hpc", "USE_OMPT=1 USE_KOKKOSP=1 USE_RCCLP=1"),
    ("trace-openmp", "USE_OMPT=1"),
    ("profile-mpi", "TRACE=0 FLAT_PROFILE=1"),
    ("sys-trace", "ROCM_DOMAINS=hip_api,hsa_api,marker_api USE_RCCLP=1"),
    ("runtime-trace", "ROCM_DOMAINS=hip_api,marker_api USE_RCCLP=1"),
];

/// A flag, what it switches on, and the settings that its values go to in turn.
const SHORTHANDS: [(&str, &[&str], &[&str]); 7] = [
    ("OUTPUT", &[], &["OUTPUT_PATH", "OUTPUT_PREFIX"]),
    ("CPUTIME", &["USE_SAMPLING"], &["SAMPLING_CPUTIME_FREQ"]),
    ("REALTIME", &["USE_SAMPLING"], &["SAMPLING_FREQ"]),
    (
        "OVERFLOW",
        &["USE_SAMPLING", "SAMPLING_OVERFLOW"],
        &["SAMPLING_OVERFLOW_EVENT", "SAMPLING_OVERFLOW_FREQ"],
    ),
    ("CPU", &["USE_SAMPLING"], &["SAMPLING_FREQ"]),
    ("GPU", &["USE_PROCESS_SAMPLING", "USE_ROCM_SMI"], &[]),
    ("ROCM", &["USE_ROCTRACER"], &["ROCM_DOMAINS"]),
];

/// A flag, and the settings that all get its value.
const FAN_OUTS: [(&str, &[&str]); 5] = [
    ("FLAT", &["FLAT_PROFILE", "PROFILE"]),
    ("HOST", &["CPU_FREQ_ENABLED"]),
    ("DEVICE", &["USE_ROCM_SMI"]),
    ("WAIT", &["TRACE_DELAY", "SAMPLING_DELAY"]),
    ("DURATION", &["TRACE_DURATION", "SAMPLING_DURATION"]),
];

fn items(values: &[String]) -> Vec<String> {
    values
        .iter()
        .flat_map(|value| value.split([',', ' ']))
        .filter(|item| !item.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn switch(settings: &mut Settings, flag: &str, name: &str, is_on: bool) {
    settings.set_if_absent(name, Given::new(flag, [is_on.to_string()]));
}

pub fn expand_flags(settings: &mut Settings) {
    for (name, switched, filled) in SHORTHANDS {
        let Some((flag, values)) = settings.take(name) else { continue };
        switched.iter().for_each(|name| switch(settings, &flag, name, true));
        filled
            .iter()
            .zip(&values)
            .for_each(|(name, value)| settings.set_if_absent(name, Given::new(&*flag, [value])));
        values
            .iter()
            .skip(filled.len())
            .for_each(|value| settings.refuse_text(format!("`{value}` in {flag}")));
    }
    for (name, filled) in FAN_OUTS {
        let Some((flag, values)) = settings.take(name) else { continue };
        filled.iter().for_each(|name| settings.set_if_absent(name, Given::new(&*flag, &values)));
        if ["HOST", "DEVICE"].contains(&name) && settings.is_on(filled[0]).unwrap_or(false) {
            switch(settings, &flag, "USE_PROCESS_SAMPLING", true);
        }
    }
    if let Some((flag, _timers)) = settings.take("SAMPLE") {
        switch(settings, &flag, "USE_SAMPLING", true);
    }
    choose_back_ends(settings);
    let outputs = [
        (
            "OUTPUT_FORMAT",
            &[("proto pftrace perfetto", "TRACE"), ("rocpd", "USE_ROCPD"), ("json text txt", "PROFILE")][..],
        ),
        ("PROFILE_FORMAT", &[("console", "COUT_OUTPUT"), ("json text txt", "PROFILE")]),
    ];
    for (name, own) in outputs {
        let Some((flag, values)) = settings.take(name) else { continue };
        let (chosen, shared) =
            (items(&values), [("json", "JSON_OUTPUT"), ("json", "TREE_OUTPUT"), ("text txt", "TEXT_OUTPUT")]);
        let has = |words: &str, item: &String| words.split(' ').any(|word| word == item);
        if name == "PROFILE_FORMAT" {
            switch(settings, &flag, "PROFILE", true);
        }
        own.iter().chain(&shared).for_each(|(words, name)| {
            switch(settings, &flag, name, chosen.iter().any(|item| has(words, item)))
        });
        let unknown = chosen.iter().filter(|item| !own.iter().any(|(words, _)| has(words, item)));
        unknown.for_each(|item| settings.refuse_text(format!("`{item}` in {flag}")));
    }
}

/// A back end that is named wins over `all`.
fn choose_back_ends(settings: &mut Settings) {
    let mut chosen = Vec::new();
    for (name, is_on) in [("EXCLUDE", false), ("INCLUDE", true), ("PARALLEL", true)] {
        let Some((flag, values)) = settings.take(name) else { continue };
        let all = || if name == "PARALLEL" { items(&["mpi,openmp,kokkos,rccl".into()]) } else { Vec::new() };
        let named = Some(items(&values)).filter(|named| !named.is_empty()).unwrap_or_else(all);
        chosen.extend(named.into_iter().map(|item| (item, flag.clone(), is_on)));
    }
    chosen.sort_by_key(|(item, ..)| item == "all");
    for (item, flag, is_on) in chosen {
        let named = Vec::from_iter(
            BACK_ENDS.iter().filter(|(names, _)| item == "all" || names.split(' ').any(|own| own == item)),
        );
        if named.is_empty() {
            settings.refuse_text(format!("`{item}` in {flag}"));
        }
        named.iter().for_each(|(_, name)| switch(settings, &flag, name, is_on));
    }
}

pub fn list() -> String {
    let rows = PRESETS.iter().map(|(name, assignments)| format!("{name:19}{assignments}\n"));
    "Each preset sets TRACE=1 and PROFILE=1, and then:\n".to_owned() + &String::from_iter(rows)
}

pub fn expand_preset(settings: &mut Settings) -> anyhow::Result<()> {
    let as_flag =
        PRESETS.iter().find(|(name, _)| settings.take(&name.to_uppercase().replace('-', "_")).is_some());
    let Some(chosen) = settings
        .take("PRESET")
        .map(|(_, values)| values.concat())
        .or(as_flag.map(|(name, _)| (*name).into()))
    else {
        return Ok(());
    };
    let Some((_, assignments)) = PRESETS.iter().find(|(name, _)| *name == chosen) else {
        let names = PRESETS.map(|(name, _)| name).join(", ");
        return Err(usage(format!(
            "there is no preset `{chosen}`. Taut has {names}; name a file of settings with -c"
        )));
    };
    let assignments =
        assignments.split(' ').chain(["TRACE=1", "PROFILE=1"]).filter_map(|each| each.split_once('='));
    assignments.for_each(|(name, value)| settings.suggest(name, value));
    Ok(())
}
