//! Writing a file or a folder that appears whole or not at all.

use anyhow::{anyhow, bail};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// The output is written in a hidden folder beside its destination. That folder is removed on a failure or an
/// interruption.
pub struct Output {
    destination: PathBuf,
    temp_dir: TempDir,
}

/// Standard output, a pipe or a device, which is written to and never replaced.
pub fn is_stream(path: &Path) -> bool {
    path == Path::new("-") || path.exists() && !path.is_file() && !path.is_dir()
}

pub fn open_stream(path: &Path) -> io::Result<Box<dyn Write>> {
    Ok(if path == Path::new("-") {
        Box::new(io::stdout().lock())
    } else {
        Box::new(File::options().write(true).open(path)?)
    })
}

pub fn cannot_write(path: &Path, cause: io::Error) -> anyhow::Error {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => cause.into(),
        _ => anyhow!("cannot write {}: {cause}. Choose another place", path.display()),
    }
}

/// Fails if writing to `path` would replace something that it must not. For a format that is a folder, `is_own`
/// recognises the folders that may be replaced.
pub fn check_free(path: &Path, may_replace: bool, is_own: Option<fn(&Path) -> bool>) -> anyhow::Result<()> {
    let (name, is_empty) =
        (path.display(), fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()));
    match is_own {
        Some(_) if is_stream(path) => bail!("this format is a folder. Name one with -o"),
        _ if is_stream(path) || !path.exists() => Ok(()),
        Some(_) if is_empty => Ok(()),
        Some(is_own) if !is_own(path) => {
            bail!("{name} exists and is no such export, so it is never replaced. Choose another name")
        }
        None if path.is_dir() => bail!("cannot write {name}, which is a folder. Name a file"),
        _ if may_replace => Ok(()),
        _ => bail!("{name} exists. Choose another name, or replace it with --force"),
    }
}

/// Whatever is made from a recording must be no more readable than the recording.
fn make_private(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| make_private(&entry?.path()))?;
    }
    // A file system without modes, such as a Windows share, refuses.
    let _ = fs::set_permissions(path, Permissions::from_mode(if path.is_dir() { 0o700 } else { 0o600 }));
    Ok(())
}

impl Output {
    pub fn at(path: &Path) -> io::Result<Self> {
        let destination = if is_stream(path) {
            path.into()
        } else {
            path.canonicalize().or_else(|_| std::path::absolute(path))?
        };
        let beside =
            destination.parent().filter(|_| !is_stream(path)).map_or_else(std::env::temp_dir, Into::into);
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        // tempfile's own error would name the hidden folder.
        let temp_dir = tempfile::Builder::new()
            .prefix(".taut-export")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(beside)
            .map_err(|error| io::Error::from(error.kind()))?;
        let to_remove = temp_dir.path().to_owned();
        std::thread::spawn(move || {
            for signal in &mut signals {
                while fs::remove_dir_all(&to_remove)
                    .is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
                {}
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        });
        Ok(Self { destination, temp_dir })
    }

    fn temporary(&self) -> PathBuf {
        self.temp_dir.path().join("draft")
    }

    /// Removes what an earlier attempt wrote, and returns the path to write to.
    pub fn clear_temporary(&self) -> io::Result<PathBuf> {
        let temporary = self.temporary();
        if temporary.exists() {
            if temporary.is_dir() { fs::remove_dir_all(&temporary) } else { fs::remove_file(&temporary) }?;
        }
        Ok(temporary)
    }

    pub fn bytes(&self) -> io::Result<u64> {
        fn size(path: &Path) -> io::Result<u64> {
            if path.is_dir() {
                fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
            } else {
                Ok(path.metadata()?.len())
            }
        }
        size(&self.temporary())
    }

    pub fn keep(self) -> io::Result<()> {
        if is_stream(&self.destination) {
            return io::copy(&mut File::open(self.temporary())?, &mut open_stream(&self.destination)?)
                .map(drop);
        }
        make_private(&self.temporary())?;
        let replaced = self.temp_dir.path().join("replaced");
        if self.destination.is_dir() {
            fs::rename(&self.destination, &replaced)?;
        }
        fs::rename(self.temporary(), &self.destination)
            .inspect_err(|_| _ = fs::rename(&replaced, &self.destination))
    }
}
