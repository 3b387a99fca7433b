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

impl From<taut_config::UsageError> for Error {
    fn from(error: taut_config::UsageError) -> Self {
        Self::Usage(error.0)
    }
}

impl Error {
    pub(crate) fn system(what: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { what, cause }
    }
}
