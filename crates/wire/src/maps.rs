//! The lines of `/proc/PID/maps`, as the kernel writes them and as [`crate::record::Maps`] carries them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    pub is_executable: bool,
    pub file_offset: u64,
    pub inode: u64,
    /// Empty for anonymous memory. It may hold spaces, and need not be UTF-8.
    pub path: &'a [u8],
}

/// Skips lines that make no sense, since the program can overwrite the text in a ring.
pub fn parse(maps: &[u8]) -> impl Iterator<Item = Mapping<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(parse_line)
}

fn parse_line(line: &[u8]) -> Option<Mapping<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || core::str::from_utf8(fields.next()?).ok();
    let (addresses, access, offset, _device, inode) = (next()?, next()?, next()?, next()?, next()?);
    let (start, end) = addresses.split_once('-')?;
    let hexadecimal = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Mapping {
        start: hexadecimal(start)?,
        end: hexadecimal(end)?,
        is_executable: access.contains('x'),
        file_offset: hexadecimal(offset)?,
        inode: inode.parse().ok()?,
        path: fields.next().unwrap_or_default().trim_ascii_start(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces_and_bytes_and_damaged_lines_are_skipped() {
        let maps = b"1000-3000 r-xp 0000a000 fd:01 42      /my \xff/a.so (deleted)\n\
                     3000-zz r-xp 0 00:00 0\n\
                     4000-5000 rw-p 00000000 00:00 0\n\
                     5000-6000 r-xp";
        let path = b"/my \xff/a.so (deleted)";
        let file =
            Mapping { start: 0x1000, end: 0x3000, is_executable: true, file_offset: 0xa000, inode: 42, path };
        let anonymous =
            Mapping { start: 0x4000, end: 0x5000, is_executable: false, file_offset: 0, inode: 0, path: b"" };
        assert_eq!(Vec::from_iter(parse(maps)), [file, anonymous]);
    }
}
