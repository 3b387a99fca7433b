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

/// Each file's path below the prefix, and its content.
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

    /// The file appears whole or not at all, so that many ranks can write it at once.
    pub fn put(&self, path: &Path) -> io::Result<()> {
        if self.is_at(path) {
            return Ok(());
        }
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let temporary = match self {
            Self::Link(target) => tempfile::Builder::new()
                .make_in(folder, |temporary| symlink(target, temporary))?
                .into_temp_path(),
            Self::Bytes(bytes) => {
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                let mode = if bytes.starts_with(b"#!") { 0o755 } else { 0o644 };
                file.write_all(bytes)
                    .and_then(|()| file.as_file().set_permissions(Permissions::from_mode(mode)))?;
                file.into_temp_path()
            }
        };
        // Another rank may have written the file first, and its program may have mapped it. On NFS, replacing the file
        // would kill that program.
        match temporary.persist_noclobber(path) {
            Err(_) if self.is_at(path) => Ok(()),
            Err(refusal) => Ok(refusal.path.persist(path)?),
            Ok(()) => Ok(()),
        }
    }
}

/// Quotes the text as one word for a shell.
pub fn quoted(text: impl std::fmt::Display) -> String {
    format!("'{}'", text.to_string().replace('\'', r"'\''"))
}
