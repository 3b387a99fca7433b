//! Source files, as they are on this host now.

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use std::fs::File;
use std::io::Read;
use std::time::{Duration, UNIX_EPOCH};
use taut_recording::{Recording, mask_source};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Serialize)]
pub struct Source {
    /// With secrets masked.
    pub lines: Vec<String>,
    /// It was written after the recording began, so its lines may have moved.
    has_changed: bool,
}

fn is_named(recording: &Recording, file: &str) -> bool {
    recording.parts.iter().map(|part| &part.catalog).any(|catalog| {
        let mut frames = catalog.locations.iter().flat_map(|location| &location.frames);
        frames.any(|frame| frame.file.is_some_and(|own| catalog[own] == *file))
    })
}

impl Source {
    /// Only of a file that a frame of the recording names. An error is a sentence for the page.
    pub fn read(recording: &Recording, path: &str) -> Result<Self, String> {
        if !is_named(recording, path) {
            return Err("The recording names no such source file.".into());
        }
        Self::read_named(recording, path)
    }

    /// For a path that was taken from the recording's frames.
    pub fn read_named(recording: &Recording, path: &str) -> Result<Self, String> {
        let cannot = |cause: std::io::Error| {
            format!(
                "{path} cannot be read here: {cause}. Run taut on the host and in the folder where the program ran."
            )
        };
        // Opening a pipe must not wait for its writer.
        let opened = rustix::fs::open(
            path,
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let file = File::from(opened.map_err(|cause| cannot(cause.into()))?);
        let (metadata, mut bytes) = (file.metadata().map_err(cannot)?, Vec::new());
        if !metadata.is_file() || metadata.len() > MAX_BYTES {
            return Err(format!("{path} is not shown, since it is no plain file of at most 4 MiB."));
        }
        file.take(MAX_BYTES).read_to_end(&mut bytes).map_err(cannot)?;
        let began = UNIX_EPOCH + Duration::from_nanos(recording.parts[0].catalog.run.start.realtime);
        Ok(Self {
            lines: mask_source(&String::from_utf8_lossy(&bytes)),
            has_changed: metadata.modified().is_ok_and(|written| written > began),
        })
    }
}
