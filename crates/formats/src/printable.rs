//! Text that is safe to print.

use std::borrow::Cow;

/// Spells out the characters that would end a line, steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_special = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_special) {
        return text.into();
    }
    let spell = |character: char| {
        if is_special(character) { character.escape_default().to_string() } else { character.into() }
    };
    text.chars().map(spell).collect::<String>().into()
}
