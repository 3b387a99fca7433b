//! Cutting JSON of any size into its values, so that a damaged value spoils no other.

use std::io::Read;

const BLOCK_BYTES: u64 = 1 << 20;
const MAX_VALUE_BYTES: usize = 64 << 20;

pub struct JsonStream<R> {
    reader: R,
    buffer: Vec<u8>,
    /// Of the first byte that has not been taken.
    place: usize,
}

/// The length of the value at the start of the text, unless it is cut short.
fn value_length(text: &[u8]) -> Option<usize> {
    let (mut place, mut depth) = (0, 0usize);
    loop {
        match *text.get(place)? {
            b'"' => place += string_length(&text[place..])? - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' | b',' if depth == 0 => return Some(place.max(1)),
            b'}' | b']' => depth -= 1,
            _ => {
                place += 1;
                continue;
            }
        }
        place += 1;
        if depth == 0 {
            return Some(place);
        }
    }
}

/// Some writers do not escape quotes in names, so a quote ends a string only where JSON can go on.
fn string_length(text: &[u8]) -> Option<usize> {
    let mut place = 1;
    loop {
        place += memchr::memchr2(b'"', b'\\', text.get(place..)?)? + 1;
        match text[place - 1] {
            b'\\' => place += 1,
            _ if b",:}]".contains(text[place..].trim_ascii_start().first()?) => return Some(place),
            _ => {}
        }
    }
}

impl<R: Read> JsonStream<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, buffer: Vec::new(), place: 0 }
    }

    /// False at the end, which for a packed file that is damaged is where the damage is.
    fn read_more(&mut self) -> bool {
        self.buffer.drain(..std::mem::take(&mut self.place));
        let before = self.buffer.len();
        let _ = self.reader.by_ref().take(BLOCK_BYTES.max(before as u64)).read_to_end(&mut self.buffer);
        self.buffer.len() > before
    }

    /// The next byte that is no space or separator.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.buffer.get(self.place) {
                Some(byte) if byte.is_ascii_whitespace() || b",:\xef\xbb\xbf".contains(byte) => {
                    self.place += 1
                }
                Some(&byte) => return Some(byte),
                None => self.read_more().then_some(())?,
            }
        }
    }

    /// Takes the bracket if it comes next.
    pub fn take(&mut self, bracket: u8) -> bool {
        let is_next = self.peek() == Some(bracket);
        self.place += usize::from(is_next);
        is_next
    }

    /// None where the text ends.
    pub fn value(&mut self) -> Option<&[u8]> {
        self.peek()?;
        loop {
            if let Some(length) = value_length(&self.buffer[self.place..]) {
                self.place += length;
                return Some(&self.buffer[self.place - length..self.place]);
            }
            (self.buffer.len() - self.place < MAX_VALUE_BYTES && self.read_more()).then_some(())?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_cut_across_blocks_and_around_stray_quotes() {
        let values = [
            r#"{"name": "a \" } b", "args": {"sizes": [[1], []]}}"#,
            r#"{"name": "say "hi" {"}"#,
            "17",
            r#""text""#,
        ];
        let text = format!("[{}{{\"cut\": ", (values.join(", ") + ",\n").repeat(30_000));
        let mut stream = JsonStream::new(text.as_bytes());
        assert!(stream.take(b'['));
        let mut count = 0;
        while let Some(value) = stream.value() {
            count += usize::from(value == values[0].as_bytes());
        }
        assert_eq!(count, 30_000);
    }
}
