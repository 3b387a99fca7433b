//! Where recordings lie, and the rule that none is overwritten by accident.

pub mod liveness;

use crate::error::Error;
use crate::format::chunk::EXTENSION;
use liveness::stays_in_use;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Where an open file or folder is now, after any renaming. None if it was deleted.
pub(crate) fn present_path(file: &File) -> Option<PathBuf> {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    is_at(file, &path).then_some(path)
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |file: io::Result<fs::Metadata>| file.map(|file| (file.dev(), file.ino())).ok();
    identity(path.metadata()).is_some_and(|there| Some(there) == identity(file.metadata()))
}

/// The parts in a folder that is to be recorded into. It may be absent or empty, but nothing else than a recording.
pub fn parts_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let present = match entries(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(_) if folder.exists() && !folder.is_dir() => return Err(Error::Occupied(folder.into())),
        present => present.map_err(|cause| Error::Write { path: folder.into(), cause })?,
    };
    let parts = Vec::from_iter(present.iter().filter(|path| has_extension(path, EXTENSION)).cloned());
    if parts.is_empty() && !present.is_empty() { Err(Error::Occupied(folder.into())) } else { Ok(parts) }
}

/// At least one path. A part may also be named by itself.
pub(crate) fn parts_of(recording: &Path) -> Result<Vec<PathBuf>, Error> {
    if recording.is_file() {
        return Ok(vec![recording.into()]);
    }
    let mut parts = entries(recording).map_err(|cause| Error::Read { path: recording.into(), cause })?;
    parts.retain(|path| has_extension(path, EXTENSION));
    if parts.is_empty() { Err(Error::NotARecording(recording.into())) } else { Ok(parts) }
}

/// The `*.rec` in `folder` that was written last.
pub fn newest_in(folder: &Path) -> Result<PathBuf, Error> {
    let written = |path: &Path| {
        parts_of(path).ok()?.iter().filter_map(|part| part.metadata().ok()?.modified().ok()).max()
    };
    let all = entries(folder).map_err(|cause| Error::Read { path: folder.into(), cause })?;
    let recordings = all.into_iter().filter(|path| has_extension(path, "rec"));
    recordings
        .filter_map(|path| Some((written(&path)?, path)))
        .max()
        .map(|(_, path)| path)
        .ok_or(Error::NoneHere)
}

/// The place of a new part. Unless it is kept, dropping it leaves things as they were.
pub struct Destination {
    folder: PathBuf,
    /// The folder itself, which the program may rename.
    handle: Option<File>,
    made_folder: bool,
    part: Option<PathBuf>,
    replaced: Vec<PathBuf>,
    /// Why the recording is not where or what the user expects.
    pub warning: Option<String>,
}

impl Destination {
    fn new(folder: &Path, made_folder: bool, replaced: Vec<PathBuf>) -> Self {
        let handle = File::open(folder).ok();
        Self { folder: folder.into(), handle, made_folder, part: None, replaced, warning: None }
    }

    /// The first free one of `taut-1.rec`, `taut-2.rec` and so on.
    pub fn numbered() -> Result<Self, Error> {
        Self::first_free((1..).map(|number| format!("taut-{number}.rec").into()))
    }

    /// `folders` has no end.
    pub fn first_free(mut folders: impl Iterator<Item = PathBuf>) -> Result<Self, Error> {
        folders.find_map(|folder| Self::fresh(&folder).transpose()).expect("the names do not run out")
    }

    pub fn at(folder: &Path, may_replace: bool) -> Result<Self, Error> {
        if let Some(fresh) = Self::fresh(folder)? {
            return Ok(fresh);
        }
        let replaced = parts_in(folder)?;
        if stays_in_use(&replaced, may_replace) {
            Err(Error::InUse(folder.into()))
        } else if !replaced.is_empty() && !may_replace {
            Err(Error::Exists(folder.into()))
        } else {
            Ok(Self::new(folder, false, replaced))
        }
    }

    /// For one of several collectors. Whichever made the folder, another may be about to use it, so it always stays.
    pub fn shared(folder: &Path, replaced: Vec<PathBuf>) -> Result<Self, Error> {
        Self::make(folder)?;
        Ok(Self::new(folder, false, replaced))
    }

    /// As [`Self::at`], but a recording that is there is added to.
    pub fn joining(folder: &Path) -> Result<Self, Error> {
        let mut destination = Self::at(folder, true)?;
        destination.replaced.clear();
        Ok(destination)
    }

    fn fresh(folder: &Path) -> Result<Option<Self>, Error> {
        Ok(Self::make(folder)?.then(|| Self::new(folder, true, Vec::new())))
    }

    /// Returns whether it was absent.
    fn make(folder: &Path) -> Result<bool, Error> {
        let parents = folder.parent().map_or(Ok(()), fs::create_dir_all);
        let failed = |cause| Error::Write { path: folder.into(), cause };
        parents.map_err(failed)?;
        match DirBuilder::new().mode(0o700).create(folder) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(cause) => Err(failed(cause)),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// As [`Self::folder`], unless that has been renamed.
    pub fn present_folder(&self) -> PathBuf {
        let moved = self.handle.as_ref().filter(|handle| !is_at(handle, &self.folder));
        moved.and_then(present_path).unwrap_or_else(|| self.folder.clone())
    }

    pub fn create_part(&mut self, name: &str) -> Result<(PathBuf, File), Error> {
        let path = self.folder.join(format!("{name}.{EXTENSION}"));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let file = file.map_err(|cause| Error::Write { path: self.folder.clone(), cause })?;
        // Waits for one who is looking whether the part is in use. Not every file system has locks.
        let _ = file.lock();
        self.part = Some(path.clone());
        Ok((path, file))
    }

    /// Only now does a recording that is to be replaced go.
    pub fn keep(&mut self) -> io::Result<()> {
        (self.part, self.made_folder) = (None, false);
        match self.replaced.drain(..).try_for_each(fs::remove_file) {
            // Another rank is ahead in the same list, and goes on to its end.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(part) = &self.part {
            let _ = fs::remove_file(part);
        }
        if self.made_folder {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}
