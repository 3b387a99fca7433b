//! Helping with a mistyped name, whether it is looked for while recording or afterwards.

/// A question that offers the functions whose own name is most like `wanted`.
pub fn near_matches<'a>(wanted: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let wanted: String =
        wanted.to_lowercase().chars().filter(|character| !"^$".contains(*character)).collect();
    let closeness = |known: &str| {
        let last = known.split(['(', '<']).next().and_then(|path| path.rsplit("::").next()).unwrap_or(known);
        strsim::jaro_winkler(&wanted, &last.to_lowercase())
    };
    let mut near: Vec<_> =
        known.map(|known| (closeness(known), known)).filter(|(score, _)| *score > 0.8).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    near.dedup();
    let best = near.first()?.0;
    let names: Vec<_> = near
        .iter()
        .take(3)
        .filter(|(score, _)| *score > best - 0.05)
        .map(|(_, name)| format!("`{name}`"))
        .collect();
    Some(format!("Did you mean {}?", names.join(" or ")))
}
