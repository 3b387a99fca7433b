use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}. Name a folder that `taut record` wrote", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}. Choose another place with -o", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} already holds a recording. Choose another name with -o, or replace it with --force", .0.display())]
    Exists(PathBuf),
    #[error("another Taut is still writing {}. Choose another name with -o", .0.display())]
    InUse(PathBuf),
    #[error("{} exists and is not a recording, so not even --force replaces it. Choose another name with -o", .0.display())]
    Occupied(PathBuf),
    #[error("{} is not a Taut recording. Name a folder that `taut record` wrote", .0.display())]
    NotARecording(PathBuf),
    #[error("there is no recording (*.rec) in this folder. Name one, or make one with `taut record -- CMD`")]
    NoneHere,
    #[error("{} has format version {found}, and this Taut reads up to version {known}. Use a newer Taut", path.display())]
    TooNew { path: PathBuf, found: u32, known: u32 },
    #[error("{} is damaged or cut off at its start, so none of it can be read. Copy or record it again", .0.display())]
    Damaged(PathBuf),
}
