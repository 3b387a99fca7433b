//! Keeping one damaged compilation unit from taking the others with it.

use crate::Bytes;
use gimli::{AbbreviationsCacheStrategy, DebugInfo, DebugInfoOffset, Dwarf, LittleEndian, Section};
use std::ops::Range;

/// Replaces each unit that cannot be parsed with an empty one, and returns the offset of the first.
pub fn blank_out_damaged(dwarf: &mut Dwarf<Bytes>) -> Option<usize> {
    dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::All);
    let section = dwarf.debug_info.reader().clone();
    let (mut offset, mut damaged) = (0, Vec::new());
    while offset < section.len() {
        let header = dwarf.debug_info.header_from_offset(DebugInfoOffset(offset)).ok();
        let length = header.as_ref().map(|header| header.length_including_self());
        let end = length.map_or_else(|| next_unit(dwarf, offset), |length| offset + length);
        if header.is_none_or(|header| dwarf.unit(header).is_err()) {
            damaged.push(offset..end);
        }
        offset = end;
    }
    let first = damaged.first()?.start;
    let mut mended = section.to_vec();
    damaged.into_iter().for_each(|unit| blank(&mut mended, unit));
    dwarf.debug_info = DebugInfo::from(Bytes::new(mended.into(), LittleEndian));
    Some(first)
}

/// Where the unit after a broken header starts: by the address table if there is one, else by its length.
fn next_unit(dwarf: &Dwarf<Bytes>, broken: usize) -> usize {
    let section = dwarf.debug_info.reader();
    let mut tables = dwarf.debug_aranges.headers();
    let listed = std::iter::from_fn(|| tables.next().ok()?).map(|table| table.debug_info_offset().0);
    let stated =
        section[broken..].first_chunk().map(|length| broken + 4 + u32::from_le_bytes(*length) as usize);
    let is_unit = |&offset: &usize| {
        offset > broken && dwarf.debug_info.header_from_offset(DebugInfoOffset(offset)).is_ok()
    };
    listed.chain(stated).filter(is_unit).min().unwrap_or(section.len())
}

fn blank(section: &mut Vec<u8>, unit: Range<usize>) {
    const VERSION_4_WITH_8_BYTE_ADDRESSES: [u8; 7] = [4, 0, 0, 0, 0, 0, 8];
    let length = (unit.len() as u32).saturating_sub(4).to_le_bytes();
    let header = [&length[..], &VERSION_4_WITH_8_BYTE_ADDRESSES].concat();
    match section.get_mut(unit.clone()).filter(|bytes| bytes.len() >= header.len()) {
        Some(bytes) => {
            bytes.fill(0);
            bytes[..header.len()].copy_from_slice(&header);
        }
        None => section.truncate(unit.start),
    }
}
