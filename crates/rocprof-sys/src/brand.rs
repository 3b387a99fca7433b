//! The names of rocprof-sys and of its commands.

use std::ffi::OsStr;
use std::path::Path;

pub const TOOLS: [&str; 7] = ["run", "sample", "causal", "avail", "python", "attach", "instrument"];

/// The names of rocprof-sys, or those of Omnitrace, as it was called before ROCm 6.3.
#[derive(Clone, Copy)]
pub struct Brand {
    /// The start of each command's name.
    pub command: &'static str,
    /// The name of its folders, and the root key of its metadata.
    pub package: &'static str,
    /// The name of its Python module, and in capitals the prefix of its variables.
    pub word: &'static str,
}

impl Default for Brand {
    fn default() -> Self {
        Self::PRESENT
    }
}

impl Brand {
    pub const PRESENT: Self =
        Self { command: "rocprof-sys", package: "rocprofiler-systems", word: "rocprofsys" };
    pub const ALL: [Self; 2] =
        [Self::PRESENT, Self { command: "omnitrace", package: "omnitrace", word: "omnitrace" }];

    pub fn prefix(self) -> String {
        self.word.to_uppercase() + "_"
    }

    /// Replaces rocprof-sys's names in the text with this brand's.
    pub fn rename(self, text: &str) -> String {
        let present = Self::PRESENT;
        let pairs =
            [(present.command, self.command), (present.package, self.package), (present.word, self.word)];
        pairs
            .iter()
            .fold(text.replace(&present.prefix(), &self.prefix()), |text, (old, new)| text.replace(old, new))
    }
}

/// The brand and the tool that a command's name or path stands for.
pub fn identify(name: &OsStr) -> Option<(Brand, &'static str)> {
    let name = Path::new(name).file_name()?.to_str()?;
    Brand::ALL.into_iter().find_map(|brand| {
        let rest = name.strip_prefix(brand.command)?.strip_prefix('-')?;
        // Python's launcher also comes with a version after its name.
        Some((brand, TOOLS.into_iter().find(|tool| rest.split('-').next() == Some(tool))?))
    })
}
