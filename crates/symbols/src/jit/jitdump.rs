//! perf's jitdump files, as `tools/perf/Documentation/jitdump-specification.txt` of Linux describes them.

use super::{Function, NameFormat};
use crate::fields::Fields;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_BYTES: u32 = 40;
const RECORD_HEADER_BYTES: u32 = 16;
const MAX_RECORD_BYTES: u32 = 64 << 20;
/// Past this many, a function that moves loses its name.
const MAX_MOVABLE: usize = 1 << 18;
/// Once lines and their files' names have taken this much memory, later functions have none.
const MAX_LINE_BYTES: usize = 128 << 20;
const COUNTS_CYCLES: u64 = 1;

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;

#[derive(Default)]
pub struct JitDump {
    /// The flags of the file's header, once that has been read.
    flags: Option<u64>,
    /// The lines of the function that is about to be loaded at this address.
    lines: (u64, Vec<(u64, Arc<str>, u32)>),
    line_bytes: usize,
    names: FxHashMap<u64, Box<[u8]>>,
}

impl JitDump {
    fn record(&mut self, record: &[u8], functions: &mut Vec<Function>) -> Option<()> {
        let time = Some(record.u64_at(8)?).filter(|_| self.flags.unwrap_or(0) & COUNTS_CYCLES == 0);
        match record.u32_at(0)? {
            LOAD => {
                let (start, name) = (record.u64_at(32)?, record.text_at(56)?);
                let lines = Some(std::mem::take(&mut self.lines))
                    .filter(|lines| lines.0 == start)
                    .unwrap_or_default()
                    .1;
                let function = Function { time, lines, ..Function::new(start, record.u64_at(40)?, name)? };
                if self.names.len() < MAX_MOVABLE {
                    self.names.insert(record.u64_at(48)?, function.name.as_bytes().into());
                }
                functions.push(function);
            }
            MOVE => {
                let name = self.names.get(&record.u64_at(56)?).map_or(&b"[moved code]"[..], |name| name);
                functions
                    .push(Function { time, ..Function::new(record.u64_at(40)?, record.u64_at(48)?, name)? });
            }
            LINES if self.line_bytes < MAX_LINE_BYTES => {
                self.lines = (record.u64_at(16)?, lines(record)?);
                let files = self.lines.1.chunk_by(|a, b| Arc::ptr_eq(&a.1, &b.1)).map(|same| same[0].1.len());
                self.line_bytes += size_of_val(&self.lines.1[..]) + files.sum::<usize>();
            }
            _ => {}
        }
        Some(())
    }
}

fn lines(record: &[u8]) -> Option<Vec<(u64, Arc<str>, u32)>> {
    /// The file's name that stands for the one before.
    const SAME_FILE: &[u8] = b"\xff";
    let (start, mut place, mut lines) = (record.u64_at(16)?, 32, Vec::<(u64, Arc<str>, u32)>::new());
    for _ in 0..record.u64_at(24)? {
        let name = record.text_at(place + 16)?;
        let file = match lines.last().filter(|before| name == SAME_FILE || name == before.1.as_bytes()) {
            Some((_, before, _)) => before.clone(),
            None => String::from_utf8_lossy(name.get(..super::MAX_NAME_BYTES).unwrap_or(name)).into(),
        };
        lines.push((record.u64_at(place)?.saturating_sub(start), file, record.u32_at(place + 8)?));
        place += 17 + name.len() as u64;
    }
    // LLVM and V8 add the size of the header that `perf inject` puts before the code.
    const ELF_HEADER_BYTES: u64 = 64;
    if lines.iter().all(|line| line.0 >= ELF_HEADER_BYTES) {
        lines.iter_mut().for_each(|line| line.0 -= ELF_HEADER_BYTES);
    }
    lines.sort_by_key(|line| line.0);
    Some(lines)
}

impl NameFormat for JitDump {
    fn read(&mut self, bytes: &[u8], functions: &mut Vec<Function>) -> Result<usize, String> {
        let mut rest = bytes;
        loop {
            let (size, least) = match self.flags {
                None if rest.u32_at(0).is_some_and(|magic| magic != MAGIC) => {
                    return Err("it does not start as a jitdump does".into());
                }
                None => (rest.u32_at(8), FILE_HEADER_BYTES),
                Some(_) => (rest.u32_at(4), RECORD_HEADER_BYTES),
            };
            if let Some(size) = size.filter(|size| !(least..=MAX_RECORD_BYTES).contains(size)) {
                return Err(format!("it has a record of {size} bytes"));
            }
            let Some((record, after)) = size.and_then(|size| rest.split_at_checked(size as usize)) else {
                return Ok(bytes.len() - rest.len());
            };
            match self.flags {
                None => self.flags = record.u64_at(32),
                Some(_) => self.record(record, functions).ok_or("a record is shorter than its fields")?,
            }
            rest = after;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::damaged_copies;

    fn dump() -> Vec<u8> {
        let record = |kind: u64, time: u64, words: &[u64], text: &[u8]| {
            let header = [kind | (16 + 8 * words.len() as u64 + text.len() as u64) << 32, time];
            Vec::from_iter(
                header.iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(text.iter().copied()),
            )
        };
        [
            [u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0].map(u64::to_le_bytes).as_flattened().to_vec(),
            record(2, 4, &[0x100, 1, 0x102, 12], b"a.js\0"),
            record(0, 5, &[0, 0x100, 0x100, 3, 77], b"hot\0xyz"),
            record(1, 6, &[0, 0x200, 0x100, 0x200, 3, 77], b""),
        ]
        .concat()
    }

    #[test]
    fn functions_have_their_times_and_lines_however_the_file_arrives() {
        let function =
            |start, time| Function { time: Some(time), ..Function::new(start, 3, b"hot").unwrap() };
        let expected =
            [Function { lines: vec![(2, "a.js".into(), 12)], ..function(0x100, 5) }, function(0x200, 6)];
        for cut in 0..dump().len() {
            let (mut reader, mut found) = (JitDump::default(), Vec::new());
            let taken = reader.read(&dump()[..cut], &mut found).unwrap();
            assert_eq!(reader.read(&dump()[taken..], &mut found), Ok(dump().len() - taken));
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn damage_gives_an_error_or_sound_functions() {
        let is_refused = |bytes: &Vec<u8>| {
            let mut found = Vec::new();
            let result = JitDump::default().read(bytes, &mut found);
            assert!(
                found
                    .iter()
                    .all(|own| own.code.start <= own.code.end && own.lines.is_sorted_by_key(|line| line.0))
            );
            result.is_err()
        };
        assert!((1..5000).contains(&damaged_copies(&dump(), 5000).filter(is_refused).count()));
    }
}
