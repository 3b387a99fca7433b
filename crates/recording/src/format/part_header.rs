//! The first bytes of a part, which say whether it can be read and what run it is of.

use super::chunk::{self, FILE_HEADER_BYTES, Status};
use super::chunk_reader::ChunkReader;
use crate::error::Error;
use crate::model::{Definition, Run};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) struct PartHeader {
    pub run: Run,
    pub status: Option<Status>,
}

/// None if the part's start cannot be read.
pub fn run_of(part: &Path) -> Option<Run> {
    PartHeader::read(part).ok().map(|(start, _)| start.run)
}

impl PartHeader {
    pub fn read(path: &Path) -> Result<(Self, File), Error> {
        let path = path.to_owned();
        let failed = |cause| Error::Read { path: path.clone(), cause };
        let mut source = ChunkReader::open(&path).map_err(failed)?;
        let mut header = vec![0; FILE_HEADER_BYTES.min(source.length as usize)];
        source.file.read_exact_at(&mut header, 0).map_err(failed)?;
        if !header.starts_with(&chunk::MAGIC) {
            let is_ours = path.extension().is_some_and(|extension| extension == chunk::EXTENSION);
            return Err(if is_ours { Error::Damaged(path) } else { Error::NotARecording(path) });
        }
        let found = header.get(8..12).and_then(|bytes| bytes.try_into().ok()).map_or(0, u32::from_le_bytes);
        if found > chunk::FORMAT_VERSION {
            return Err(Error::TooNew { path, found, known: chunk::FORMAT_VERSION });
        }
        let first = match source.locate(FILE_HEADER_BYTES as u64).map_err(failed)? {
            Some(first) => source.plain(&first).map_err(failed)?,
            None => None,
        };
        match first.and_then(|bytes| postcard::from_bytes(bytes).ok()) {
            Some(Definition::Run(run)) if found > 0 => {
                Ok((Self { run, status: chunk::unseal(&header[chunk::VERSION_BYTES..]) }, source.file))
            }
            _ => Err(Error::Damaged(path)),
        }
    }
}
