//! Splitting text as a shell would, while keeping where each byte came from. Any text splits, even with a quote open.

use std::ops::Range;

#[derive(Default)]
pub struct Word {
    /// Without its quotes and escapes.
    pub bytes: Vec<u8>,
    /// For each byte: its place in the text, with the backslash that escaped it.
    places: Vec<Range<usize>>,
    pub is_quoted: bool,
    /// It comes first, or after an operator such as `;`.
    pub starts_command: bool,
}

impl Word {
    /// Marks these of its bytes in the text. The quotes stay, so that the text still splits the same.
    pub fn hide(&self, bytes: impl IntoIterator<Item = usize>, hidden: &mut [bool]) {
        bytes.into_iter().for_each(|byte| hidden[self.places[byte].clone()].fill(true));
    }
}

pub fn split(text: &[u8]) -> Vec<Word> {
    let (mut words, mut current, mut quote) = (Vec::new(), None::<Word>, None);
    let (mut bytes, mut starts_command) = (text.iter().copied().enumerate().peekable(), true);
    while let Some((place, byte)) = bytes.next() {
        let is_operator = b";&|<>()`\n".contains(&byte);
        let continues_line =
            quote.is_none() && byte == b'\\' && bytes.next_if(|next| next.1 == b'\n').is_some();
        if continues_line || quote.is_none() && (is_operator || byte.is_ascii_whitespace()) {
            words.extend(current.take());
            starts_command |= is_operator;
            continue;
        }
        let word = current.get_or_insert_with(|| Word {
            starts_command: std::mem::take(&mut starts_command),
            ..Word::default()
        });
        let is_escapable =
            |next: &(usize, u8)| quote.is_none() || quote == Some(b'"') && b"\"\\$`".contains(&next.1);
        let (last, byte) = match byte {
            b'\\' => bytes.next_if(is_escapable).unwrap_or((place, byte)),
            b'\'' | b'"' if quote.is_none_or(|open| open == byte) => {
                (quote, word.is_quoted) = (quote.xor(Some(byte)), true);
                continue;
            }
            _ => (place, byte),
        };
        word.is_quoted |= last != place;
        word.bytes.push(byte);
        word.places.push(place..last + 1);
    }
    words.extend(current);
    words
}
