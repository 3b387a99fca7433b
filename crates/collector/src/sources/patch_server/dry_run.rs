//! What would be traced in a program and the libraries that it starts with.

use crate::error::Error;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use taut_ingest::spans::no_match;
use taut_patching::{Finding, Selection, Survey};

use taut_symbols::Binary;

/// As a shell would. Links are not followed, since a program may act on the name that it is started by.
pub fn find_program(program: &OsStr) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&search_path).filter(|_| !program.as_encoded_bytes().contains(&b'/'));
    folders
        .map(|folder| folder.join(program))
        .chain([program.into()])
        .find(|path| path.is_file())
        .and_then(|path| std::path::absolute(path).ok())
}

fn libraries(program: &Path) -> Result<Vec<PathBuf>, Error> {
    let listing = Command::new("ldd").arg(program).output().map_err(Error::system("run ldd"))?;
    if !listing.status.success() {
        return Err(Error::Usage(format!(
            "{} is linked statically, so its functions cannot be traced",
            program.display()
        )));
    }
    let path = |line: &str| Path::new(line[line.find('/')?..].rsplit_once(" (")?.0).canonicalize().ok();
    Ok(String::from_utf8_lossy(&listing.stdout).lines().filter_map(path).collect())
}

/// The program may be a library. Nothing of it is run.
pub fn dry_run(program: &OsStr, selection: &Selection) -> Result<Vec<(PathBuf, Finding)>, Error> {
    let missing = || Error::Launch {
        program: program.display().to_string(),
        cause: std::io::ErrorKind::NotFound.into(),
    };
    let program = find_program(program).and_then(|path| path.canonicalize().ok()).ok_or_else(missing)?;
    let open = |path: &Path| {
        let remedy = "If it is a script, name the program or the library that it runs";
        Binary::open(path)
            .map_err(|error| Error::Usage(format!("cannot read {}: {error}. {remedy}", path.display())))
    };
    let (mut findings, mut other_names) = (Vec::new(), Vec::new());
    for binary in
        [open(&program)?].into_iter().map(Ok).chain(libraries(&program)?.iter().map(|library| open(library)))
    {
        let binary = binary?;
        let survey = Survey::of(&binary, selection);
        findings.extend(survey.findings.into_iter().map(|finding| (binary.path.clone(), finding)));
        other_names.extend(survey.other_names);
    }
    match selection
        .functions
        .iter()
        .find(|pattern| !findings.iter().any(|(_, finding)| taut_patching::is_match(pattern, &finding.name)))
    {
        Some(pattern) => Err(Error::Usage(no_match(
            "--functions",
            pattern.as_str(),
            "the program starts with",
            &other_names,
        ))),
        None => Ok(findings),
    }
}
