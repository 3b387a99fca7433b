//! Secrets within one piece of text: in a URL, a header, JSON, a connection string or a line of code.

use super::names::{LONG, Secrecy, is_listed, is_name_byte};
use super::{TextKind, tokens};
use std::ops::Range;

const QUOTES: &[u8] = b"\"'`";
/// Their values have spaces.
const HEADERS: &str = "authorization proxy-authorization cookie set-cookie";
const SCHEMES: &str = "bearer basic token digest negotiate apikey";

pub fn find(text: &[u8], kind: TextKind, hidden: &mut [bool]) {
    find_plain(text, kind, hidden);
    if text.contains(&b'%') {
        find_percent_encoded(text, kind, hidden);
    }
}

/// A URL may hold another URL, with its signs escaped.
fn find_percent_encoded(text: &[u8], kind: TextKind, hidden: &mut [bool]) {
    let (mut plain, mut places, mut place) = (Vec::new(), Vec::new(), 0);
    while let Some(&byte) = text.get(place) {
        let digits = text.get(place + 1..place + 3).filter(|_| byte == b'%');
        let escaped = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let end = place + if escaped.is_some() { 3 } else { 1 };
        plain.push(escaped.unwrap_or(byte));
        places.push(std::mem::replace(&mut place, end)..end);
    }
    let mut within = vec![false; plain.len()];
    find_plain(&plain, kind, &mut within);
    places
        .into_iter()
        .zip(within)
        .filter(|(_, is_secret)| *is_secret)
        .for_each(|(place, _)| hidden[place].fill(true));
}

fn find_plain(text: &[u8], kind: TextKind, hidden: &mut [bool]) {
    tokens::all(text).for_each(|token| hidden[token].fill(true));
    let mut place = 0;
    while place < text.len() {
        let end = skip(text, place, is_name_byte);
        let name = place..end;
        let secret = (end > place).then(|| {
            let password = user_secret(text, name.clone()).or_else(|| oracle_password(text, name.clone()));
            password.or_else(|| value(text, name, kind))
        });
        place = match secret.flatten() {
            Some(secret) => {
                hidden[secret.clone()].fill(true);
                secret.end
            }
            None => end + 1,
        };
    }
}

fn skip(text: &[u8], from: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
    from + text[from..].iter().take_while(|&&byte| is_skipped(byte)).count()
}

/// The password of `user:password@host`, or the token that stands for the user in a URL.
fn user_secret(text: &[u8], name: Range<usize>) -> Option<Range<usize>> {
    /// So that text with many colons takes no quadratic time.
    const LONGEST: usize = 2048;
    let (is_url, is_in_path) = (text[name.end..].starts_with(b"://"), text[..name.start].ends_with(b"/"));
    if !is_url && (is_in_path || text.get(name.end) != Some(&b':')) {
        return None;
    }
    let start = if is_url { name.end + 3 } else { name.start };
    let text = &text[..text.len().min(start + LONGEST)];
    let ends: &[u8] = if is_url { b"\"`" } else { b"\"'`/,=<>()" };
    let rest = &text[start..skip(text, start, |byte| !byte.is_ascii_whitespace() && !ends.contains(&byte))];
    // A password may have an `@` or a `/` that should have been escaped.
    let first = rest.iter().position(|&byte| byte == b'@')?;
    let at =
        rest[..skip(rest, first, |byte| !b"/?,".contains(&byte))].iter().rposition(|&byte| byte == b'@')?;
    let user_end = skip(&rest[..at], 0, |byte| !b":/?".contains(&byte));
    let has_port = || {
        rest.get(skip(rest, user_end + 1, |byte| byte.is_ascii_digit()))
            .is_some_and(|byte| b"/?,".contains(byte))
    };
    let is_token = Secrecy::IfGenerated(LONG).covers(&rest[..user_end]);
    match rest[user_end] {
        // An image with a tag and a digest, or a C++ name with a version.
        _ if rest[at..].starts_with(b"@sha256:") || !is_url && rest[user_end..].starts_with(b"::") => None,
        b':' if has_port() => None,
        b':' if !is_url && rest[user_end + 1..at].contains(&b':') => None,
        b':' | b'@' if is_token => Some(start..start + at),
        b':' if user_end + 1 < at => Some(start + user_end + 1..start + at),
        _ => None,
    }
}

/// Oracle's drivers take `user/password@host`.
fn oracle_password(text: &[u8], user: Range<usize>) -> Option<Range<usize>> {
    let is_user = [&b":thin:"[..], b":oci:"].iter().any(|driver| text[..user.start].ends_with(driver));
    let rest = text[user.end..].strip_prefix(b"/").filter(|_| is_user)?;
    let length =
        rest[..skip(rest, 0, |byte| !byte.is_ascii_whitespace())].iter().rposition(|&byte| byte == b'@')?;
    Some(user.end + 1..user.end + 1 + length)
}

/// What is assigned to a name, if that is a secret.
fn value(text: &[u8], place: Range<usize>, kind: TextKind) -> Option<Range<usize>> {
    let (name, before) = (&text[place.clone()], place.start.checked_sub(1).map(|before| text[before]));
    let after_name = skip(text, place.end, |byte| b"\\\"']".contains(&byte));
    let (is_name_quoted, sign) = (after_name > place.end, skip(text, after_name, |byte| byte == b' '));
    let spaced = skip(text, (sign + 1).min(text.len()), |byte| byte == b' ');
    let is_header = is_listed(HEADERS, name);
    let start = match text[sign..] {
        [b'=', b'=', ..] | [b':', b':' | b'/', ..] => return None,
        // In a shell, a space after `NAME=` ends an empty value.
        [b'=', ..] if sign == after_name => sign + 1,
        [b'=', ..] => spaced,
        // A path before its error, or a host before its port, is no field.
        [b':', ..] if before == Some(b'/') || sign > after_name && !is_name_quoted => return None,
        [b':', ..] if is_name_quoted || is_header || spaced > sign + 1 || name.contains(&b'-') => spaced,
        [b':', ..] if matches!(before, Some(b'{' | b',')) => spaced,
        [b',', ..] if is_name_quoted && name.starts_with(b"--") => spaced,
        _ => return None,
    };
    let opening = skip(text, start, |byte| byte == b'\\');
    let is_quoted = text.get(opening).is_some_and(|byte| QUOTES.contains(byte));
    let is_labelled = is_quoted
        || is_name_quoted && text.get(start) == Some(&b'[')
        || is_header
        || matches!(before, Some(b'?' | b'&'));
    let secrecy = Secrecy::of(name, if is_labelled { TextKind::Command } else { kind })?;
    if let Some(end) = collection_end(text, start) {
        let mut items = text[start..end].split(|byte| b"[]{}\\\"',: ".contains(byte));
        if items.any(|item| !item.is_empty() && secrecy.covers(item)) {
            return Some(start..end.max(unquoted_end(text, start)));
        }
    }
    let mut value = if is_quoted {
        opening + 1..closing(text, opening + 1, &text[start..=opening])
    } else if is_header && text[sign] == b':' {
        start..skip(text, start, |byte| byte != b'\n' && byte != b'\\' && !QUOTES.contains(&byte))
    } else {
        start..unquoted_end(text, start)
    };
    let scheme_end = skip(text, value.start, is_name_byte);
    if text.get(scheme_end) == Some(&b' ') && is_listed(SCHEMES, &text[value.start..scheme_end]) {
        value = scheme_end + 1..value.end.max(unquoted_end(text, scheme_end + 1));
    }
    let is_next_flag = text[sign] == b',' && text[value.clone()].starts_with(b"--");
    (!is_next_flag && secrecy.covers(&text[value.clone()])).then_some(value)
}

/// The end of the list or object of quoted texts that begins at `start`, if one does. One that was cut off ends with the text.
fn collection_end(text: &[u8], start: usize) -> Option<usize> {
    let first = skip(text, start, |byte| b"[{\\".contains(&byte) || byte.is_ascii_whitespace());
    (b"[{".contains(text.get(start)?) && QUOTES.contains(text.get(first)?)).then_some(())?;
    let (mut depth, mut place) = (0, start);
    while let Some(&byte) = text.get(place) {
        depth += i32::from(b"[{".contains(&byte)) - i32::from(b"]}".contains(&byte));
        if QUOTES.contains(&byte) {
            let quote = &text[place - usize::from(text[place - 1] == b'\\')..=place];
            place = closing(text, place + 1, quote) + quote.len() - 1;
        }
        place += 1;
        if depth == 0 {
            break;
        }
    }
    Some(place.min(text.len()))
}

/// `quote` has the backslashes that it was opened with, in JSON within JSON.
fn closing(text: &[u8], mut place: usize, quote: &[u8]) -> usize {
    while place < text.len() && !text[place..].starts_with(quote) {
        place += if text[place] == b'\\' { 2 } else { 1 };
    }
    place.min(text.len())
}

/// A password may have any punctuation, so that ends a value only where another field follows.
fn unquoted_end(text: &[u8], start: usize) -> usize {
    let is_end = |place: usize| match text[place] {
        b'&' | b';' | b',' => starts_field(&text[place + 1..]),
        byte => byte.is_ascii_whitespace() || QUOTES.contains(&byte),
    };
    let end = (start..text.len()).find(|&place| is_end(place)).unwrap_or(text.len());
    end - text[start..end].iter().rev().take_while(|byte| b",;)]}>\\".contains(byte)).count()
}

pub fn starts_field(text: &[u8]) -> bool {
    let end = skip(text, 0, is_name_byte);
    end > 0 && matches!(text[end..], [b'=' | b':', next, ..] if next != b'=')
}
