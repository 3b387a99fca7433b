//! Rewriting a part as if another host had recorded it, following `docs/recording-format.md`.

use std::path::Path;
use taut_recording::{Definition, SyncPoint};

/// The kind, the stored and plain lengths, the checksum, and the contents.
type Header = (u32, u32, u32, u32, [u64; 6]);

fn sealed(value: &impl serde::Serialize, length: usize) -> Vec<u8> {
    let mut block = postcard::to_stdvec(value).unwrap();
    block.resize(length - 4, 0);
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block
}

/// That host's wall clock is ahead by the offset, its spans drift, and its first process has pid 7.
pub fn move_to(part: &Path, host: &str, offset_ns: u64, drift: f64) {
    let bytes = std::fs::read(part).unwrap();
    let (mut rest, mut chunks, mut start) = (&bytes[128..], Vec::new(), 0);
    let mut change = |definition: &mut Definition| match definition {
        Definition::Run(run) => {
            (run.host, run.boot_id, start) = (host.into(), host.into(), run.start.monotonic);
            run.start.realtime += offset_ns;
        }
        Definition::Sync(SyncPoint { monotonic, .. }) => {
            *monotonic = start + ((*monotonic - start) as f64 * (1.0 + drift)) as u64
        }
        Definition::Process(process) if process.parent.is_none() => process.pid = 7,
        _ => {}
    };
    while !rest.is_empty() {
        let (kind, stored_bytes, mut plain_bytes, _, contents): Header = postcard::from_bytes(rest).unwrap();
        let mut stored = rest[80..][..stored_bytes as usize].to_vec();
        rest = &rest[80 + stored.len()..];
        if kind == 0 {
            let (old, mut new) = (zstd::decode_all(&stored[..]).unwrap(), Vec::new());
            let mut old = &old[..];
            while let Ok((mut definition, after)) = postcard::take_from_bytes(old) {
                change(&mut definition);
                new.extend(postcard::to_stdvec(&definition).unwrap());
                old = after;
            }
            (plain_bytes, stored) = (new.len() as u32, zstd::bulk::compress(&new, 1).unwrap());
        }
        let header: Header = (kind, stored.len() as u32, plain_bytes, crc32fast::hash(&stored), contents);
        chunks.extend([sealed(&header, 80), stored].concat());
    }
    let status = sealed(&(Some(128 + chunks.len() as u64), None::<i32>, [0u64; 2]), 112);
    std::fs::write(part, [&bytes[..16], &status, &chunks].concat()).unwrap();
}
