/// A mistake on the command line or in the settings. The text includes the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl UsageError {
    /// The error for a `name` that is not among the `known` ones. It suggests the nearest.
    pub fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let telling = |text: &str| text.trim_start_matches("TAUT_").to_lowercase();
        let closeness = |known: &str| strsim::jaro_winkler(&telling(name), &telling(known));
        // `freq` is meant for `sampling.freq`, and `TAUT_FREQ` for `TAUT_SAMPLING_FREQ`.
        let last_word = |text: &str| text.rsplit(['.', '_']).next().unwrap_or_default().to_lowercase();
        let closeness = |known: &str| {
            closeness(known).max(if last_word(known) == last_word(name) {
                0.9 + closeness(known) / 10.0
            } else {
                0.0
            })
        };
        let nearest = known
            .max_by(|a, b| closeness(a).total_cmp(&closeness(b)))
            .filter(|&known| closeness(known) > 0.75);
        let hint = nearest.map(|nearest| format!(" Did you mean `{nearest}`?")).unwrap_or_default();
        Self(format!("there is no {kind} `{name}`.{hint} `taut avail` lists them"))
    }
}
