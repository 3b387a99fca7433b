//! Taking a part to pieces and sealing it again, following `docs/recording-format.md`.

use std::path::Path;
use taut_recording::Definition;

/// The kind, the stored and plain lengths, the checksum, and the contents.
type Header = (u32, u32, u32, u32, [u64; 6]);

pub struct Chunk {
    kind: u32,
    pub contents: [u64; 6],
    pub plain: Vec<u8>,
}

pub fn read(part: &Path) -> Vec<Chunk> {
    let bytes = std::fs::read(part).unwrap();
    let (mut rest, mut chunks) = (&bytes[128..], Vec::new());
    while !rest.is_empty() {
        let (kind, stored_bytes, _, _, contents): Header = postcard::from_bytes(rest).unwrap();
        let stored = rest.split_off(..80 + stored_bytes as usize).unwrap();
        chunks.push(Chunk { kind, contents, plain: zstd::decode_all(&stored[80..]).unwrap() });
    }
    chunks
}

fn sealed(value: &impl serde::Serialize, length: usize) -> Vec<u8> {
    let mut block = postcard::to_stdvec(value).unwrap();
    block.resize(length - 4, 0);
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block
}

pub fn write(part: &Path, chunks: &[Chunk]) {
    let mut body = Vec::new();
    for Chunk { kind, contents, plain } in chunks {
        let stored = zstd::bulk::compress(plain, 1).unwrap();
        let header: Header =
            (*kind, stored.len() as u32, plain.len() as u32, crc32fast::hash(&stored), *contents);
        body.extend([sealed(&header, 80), stored].concat());
    }
    let status = sealed(&(Some(128 + body.len() as u64), None::<i32>, [0u64; 2]), 112);
    std::fs::write(part, [&std::fs::read(part).unwrap()[..16], &status, &body].concat()).unwrap();
}

pub fn amend(part: &Path, mut change: impl FnMut(&mut Definition)) {
    let mut chunks = read(part);
    for chunk in chunks.iter_mut().filter(|chunk| chunk.kind == 0) {
        let old = std::mem::take(&mut chunk.plain);
        let mut old = &old[..];
        while let Ok((mut definition, after)) = postcard::take_from_bytes(old) {
            change(&mut definition);
            chunk.plain.extend(postcard::to_stdvec(&definition).unwrap());
            old = after;
        }
    }
    write(part, &chunks);
}
