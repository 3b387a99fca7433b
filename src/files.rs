//! Files that Taut carries within itself, and writing them under a prefix.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

#[derive(Hash)]
pub enum Content {
    Bytes(Vec<u8>),
    Link(PathBuf),
}

/// Each with its path below the prefix.
pub type Files = Vec<(String, Content)>;

impl Content {
    pub fn of(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bytes(bytes.into())
    }

    pub fn is_at(&self, path: &Path) -> bool {
        match self {
            Self::Bytes(bytes) => fs::read(path).is_ok_and(|present| present == *bytes),
            Self::Link(target) => fs::read_link(path).is_ok_and(|present| present == *target),
        }
    }

    /// It appears whole, so that many ranks may do this at once.
    pub fn put(&self, path: &Path) -> io::Result<()> {
        if self.is_at(path) {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let draft = match self {
            Self::Link(target) => {
                tempfile::Builder::new().make_in(folder, |draft| symlink(target, draft))?.into_temp_path()
            }
            Self::Bytes(bytes) => {
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                let mode = if bytes.starts_with(b"#!") { 0o755 } else { 0o644 };
                file.write_all(bytes)
                    .and_then(|()| file.as_file().set_permissions(Permissions::from_mode(mode)))?;
                file.into_temp_path()
            }
        };
        // Another rank may have been quicker, and its program may have mapped the file: NFS would kill that program.
        match draft.persist_noclobber(path) {
            Err(_) if self.is_at(path) => Ok(()),
            Err(refusal) => Ok(refusal.path.persist(path)?),
            Ok(()) => Ok(()),
        }
    }
}

/// One word for a shell.
pub fn quoted(text: impl std::fmt::Display) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}
