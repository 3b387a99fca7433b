//! Where recordings lie, and the rule that none is overwritten by accident.

use crate::chunk::EXTENSION;
use crate::error::Error;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A writer holds its file's lock.
pub(crate) fn is_being_written(part: &File) -> bool {
    matches!(part.try_lock_shared(), Err(TryLockError::WouldBlock))
}

/// A launcher does not wait for the recorders that it has killed, and on a busy machine they keep their locks until
/// their last thread gets a CPU. So one who may replace their parts waits a while. A part that changes meanwhile has
/// a live recorder, whose job may go on after it has let go of this part.
fn stays_in_use(parts: &[PathBuf], may_replace: bool) -> bool {
    const PATIENCE: Duration = Duration::from_secs(5);
    let start = Instant::now();
    parts.iter().filter_map(|part| File::open(part).ok()).any(|part| {
        let state = || part.metadata().ok().map(|file| (file.len(), file.modified().ok()));
        let before = state();
        while is_being_written(&part) {
            if !may_replace || start.elapsed() > PATIENCE || state() != before {
                return true;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        state() != before
    })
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
    made_folder: bool,
    part: Option<PathBuf>,
    replaced: Vec<PathBuf>,
}

impl Destination {
    /// The first free one of `taut-1.rec`, `taut-2.rec` and so on.
    pub fn numbered() -> Result<Self, Error> {
        let mut tried = (1..).map(|number| Self::fresh(format!("taut-{number}.rec").as_ref()));
        tried.find_map(Result::transpose).expect("the numbers do not run out")
    }

    pub fn at(folder: &Path, may_replace: bool) -> Result<Self, Error> {
        if let Some(fresh) = Self::fresh(folder)? {
            return Ok(fresh);
        }
        if !folder.is_dir() {
            return Err(Error::Occupied(folder.into()));
        }
        let present = entries(folder).map_err(|cause| Error::Write { path: folder.into(), cause })?;
        let replaced: Vec<_> =
            present.iter().filter(|path| has_extension(path, EXTENSION)).cloned().collect();
        match (replaced.is_empty(), present.is_empty()) {
            (true, false) => Err(Error::Occupied(folder.into())),
            _ if stays_in_use(&replaced, may_replace) => Err(Error::InUse(folder.into())),
            (false, _) if !may_replace => Err(Error::Exists(folder.into())),
            _ => Ok(Self { folder: folder.into(), made_folder: false, part: None, replaced }),
        }
    }

    /// For one of the ranks that all come here at about the same time. The names of its parts must start with
    /// `rank_prefix`, and that with `job_prefix`. Any other part is an older job's, and so is one of this rank.
    pub fn for_rank(
        folder: &Path,
        job_prefix: &str,
        rank_prefix: &str,
        may_replace: bool,
    ) -> Result<Self, Error> {
        /// A thousand ranks must not each open a thousand files.
        const PROBED_PARTS: usize = 4;
        // Whichever rank made the folder, another may be about to use it.
        if let Some(mut fresh) = Self::fresh(folder)? {
            fresh.made_folder = false;
            return Ok(fresh);
        }
        if !folder.is_dir() {
            return Err(Error::Occupied(folder.into()));
        }
        let present = entries(folder).map_err(|cause| Error::Write { path: folder.into(), cause })?;
        let parts = || present.iter().filter(|path| has_extension(path, EXTENSION));
        let starts = |path: &Path, prefix: &str| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        let own = parts().filter(|path| starts(path, rank_prefix));
        let replaced: Vec<_> = own.chain(parts().filter(|path| !starts(path, job_prefix))).cloned().collect();
        if parts().next().is_none() && !present.is_empty() {
            Err(Error::Occupied(folder.into()))
        } else if stays_in_use(&replaced[..replaced.len().min(PROBED_PARTS)], may_replace) {
            Err(Error::InUse(folder.into()))
        } else if !replaced.is_empty() && !may_replace {
            Err(Error::Exists(folder.into()))
        } else {
            Ok(Self { folder: folder.into(), made_folder: false, part: None, replaced })
        }
    }

    /// As [`Self::at`], but a recording that is there is added to.
    pub fn joining(folder: &Path) -> Result<Self, Error> {
        let mut destination = Self::at(folder, true)?;
        destination.replaced.clear();
        Ok(destination)
    }

    fn fresh(folder: &Path) -> Result<Option<Self>, Error> {
        let parents = folder.parent().map_or(Ok(()), fs::create_dir_all);
        let failed = |cause| Error::Write { path: folder.into(), cause };
        parents.map_err(failed)?;
        match DirBuilder::new().mode(0o700).create(folder) {
            Ok(()) => {
                Ok(Some(Self { folder: folder.into(), made_folder: true, part: None, replaced: vec![] }))
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            Err(cause) => Err(failed(cause)),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn create_part(&mut self, name: &str) -> Result<(PathBuf, File), Error> {
        let path = self.folder.join(format!("{name}.{EXTENSION}"));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        let file = file.map_err(|cause| Error::Write { path: self.folder.clone(), cause })?;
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
