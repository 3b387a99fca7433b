//! perf's map files: a line for each function, with its start and its size in hexadecimal, and then its name.

use super::{Function, NameFormat};

/// A regular expression or a program in `eval` can be all of a name.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct PerfMap {
    line_count: u64,
    good_lines: u64,
}

fn split_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = str::from_utf8(digits).ok()?;
    let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).unwrap_or(digits);
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii_start()))
}

fn function(line: &[u8]) -> Option<Function> {
    let (start, rest) = split_number(line)?;
    let (bytes, name) = split_number(rest)?;
    Function::new(start, bytes, name)
}

impl NameFormat for PerfMap {
    fn read(&mut self, bytes: &[u8], functions: &mut Vec<Function>) -> Result<usize, String> {
        /// V8 leaves the line ends in a name, so a few other lines are no damage.
        const TOLERATED_LINES: u64 = 1;
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let lines = bytes[..whole]
            .split(|&byte| byte == b'\n')
            .map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
        for line in lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()) {
            let before = functions.len();
            functions.extend(function(line));
            self.line_count += 1;
            self.good_lines += (functions.len() - before) as u64;
        }
        match self.line_count - self.good_lines {
            bad if bad > self.good_lines.max(TOLERATED_LINES) => {
                Err(format!("{bad} of its lines are not `START SIZE NAME`"))
            }
            _ if bytes.len() - whole > MAX_LINE_BYTES => Err("it has a line of over 1 MiB".into()),
            _ => Ok(whole),
        }
    }

    fn finish(&self, rest: &[u8], functions: &mut Vec<Function>) -> Result<(), String> {
        functions.extend(function(rest.trim_ascii()));
        let is_any_good = self.good_lines > 0 || !functions.is_empty();
        let is_empty = self.line_count == 0 && rest.is_empty();
        (is_any_good || is_empty).then_some(()).ok_or("no line of it is `START SIZE NAME`".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::damaged_copies;

    const MAP: &[u8] = b"7f00 10 first one\r\n\n0x00007F10\t0x20  second\nrest of a name\n7f30 8 unfini";

    #[test]
    fn whole_lines_are_read_in_each_runtimes_spelling() {
        let mut found = Vec::new();
        assert_eq!(PerfMap::default().read(MAP, &mut found), Ok(MAP.len() - 13));
        assert_eq!(
            found,
            [Function::new(0x7f00, 16, b"first one").unwrap(), Function::new(0x7f10, 32, b"second").unwrap()]
        );
        assert!(PerfMap::default().read(b"a\nb\n1 2 c\nffffffffffffffff 2 d\n", &mut found).is_err());
    }

    #[test]
    fn damage_gives_an_error_or_sound_functions() {
        for bytes in damaged_copies(MAP, 5000) {
            let mut found = Vec::new();
            assert!(PerfMap::default().read(&bytes, &mut found).unwrap_or(0) <= bytes.len());
            assert!(found.iter().all(|own| own.code.start <= own.code.end));
        }
    }
}
