//! The ways in which a function can be traced.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Patched,
    /// Built with `-fpatchable-function-entry`, so no instruction is moved.
    PatchableEntry,
    /// Built with `-finstrument-functions`, so it is seen even where it is inlined.
    Hooks,
    /// It lies in the C library, and this binary's calls to it are patched.
    Import,
}

impl Method {
    pub fn name(self) -> &'static str {
        match self {
            Self::Patched => "patched",
            Self::PatchableEntry => "patchable entry",
            Self::Hooks => "compiler's hooks",
            Self::Import => "calls into the C library",
        }
    }
}
