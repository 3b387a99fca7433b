use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something on the command line, with its remedy.
    #[error("{0}")]
    Usage(String),
    #[error("cannot run `{program}`: {cause}. {}", remedy(program, cause))]
    Launch { program: String, cause: io::Error },
    #[error("cannot {what}: {cause}")]
    System { what: &'static str, cause: io::Error },
    #[error(transparent)]
    Recording(#[from] taut_recording::Error),
}

fn remedy(program: &str, cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::NotFound if program.contains('=') => {
            "To set a variable, put it before `taut`, or write `env` before it"
        }
        io::ErrorKind::NotFound => "Check the name, and write ./NAME for a program in this folder",
        _ => "Check that it is a program, and that you may execute it",
    }
}

impl Error {
    pub(crate) fn system(what: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { what, cause }
    }

    pub(crate) fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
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
        Self::Usage(format!("there is no {kind} `{name}`.{hint} `taut avail` lists them"))
    }
}
