//! Which flags, variables, headers and fields are named like a secret.

use super::TextKind;

/// A name's last word ends with one of these, as in `PGPASSWORD`.
const ENDINGS: &str = "password passwd passphrase secret token apikey accesskey secretkey authkey privatekey \
                       credential credentials authorization cookie";
/// A name's last word is one of these.
const WORDS: &str = "pass pwd pw passin passout sshpass requirepass auth bearer jwt pat creds";
/// These tell a secret wherever they stand in a name, as in `DB_PASSWORD_PROD`.
const STRONG_WORDS: &str = "password passwd passphrase secret";
/// Before `key`, these make it a secret.
const SECRET_KEYS: &str = "api access secret private auth license licence encryption master app application account \
                           client subscription signing service admin shared session";
/// Before `key`, these make it part of a data set or a table.
const PLAIN_KEYS: &str = "sort group cache primary foreign partition join index shard public label input \
                          output text target row column";
/// Before `token`, these make it a language model's.
const PLAIN_TOKENS: &str = "eos bos eot eod pad padding unk sep cls mask stop start end special per first last next \
                            max min n num image video audio blank";
/// A flag that starts with one of these takes no value.
const SWITCHES: &str = "no ask skip without";
/// What ends with one of these only tells where a secret is.
const REFERENCES: &str = "file path dir name id url env type";

/// The least length of a value that is masked for having both letters and digits.
const SHORT: usize = 6;
pub const LONG: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    Certain,
    /// Only a value that looks generated, and has this many bytes.
    IfGenerated(usize),
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

pub fn is_listed(list: &str, word: &[u8]) -> bool {
    list.as_bytes().split(|&byte| byte == b' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

/// If not, nothing in the text is named like a secret.
pub fn has_stem(text: &str) -> bool {
    text.as_bytes().array_windows().any(|three: &[u8; 3]| {
        match &three.map(|byte| byte.to_ascii_lowercase()) {
            b"pas" | b"sec" | b"tok" | b"key" | b"cre" | b"aut" | b"coo" | b"bea" | b"jwt" | b"pat"
            | b"sig" => true,
            other => other.starts_with(b"pw"),
        }
    })
}

/// In lower case, and without trailing digits: `db.apiKey2` has `db`, `api` and `key`.
fn words(name: &[u8]) -> Vec<Vec<u8>> {
    let pieces = name.split(|byte| !byte.is_ascii_alphabetic());
    let words =
        pieces.flat_map(|piece| piece.chunk_by(|a, b| a.is_ascii_uppercase() || b.is_ascii_lowercase()));
    words.map(<[u8]>::to_ascii_lowercase).collect()
}

impl Secrecy {
    pub fn of(name: &[u8], kind: TextKind) -> Option<Self> {
        // As Java and compilers take a definition.
        let words = words(name.strip_prefix(b"-D").unwrap_or(name));
        let (last, earlier) = words.split_last()?;
        let follows = |list| earlier.last().is_some_and(|word| is_listed(list, word));
        let is_secret = |word: &Vec<u8>| {
            ENDINGS.split(' ').any(|ending| word.ends_with(ending.as_bytes())) || is_listed(WORDS, word)
        };
        let (is_flag, is_variable) = (name.starts_with(b"-"), !name.iter().any(u8::is_ascii_lowercase));
        let secrecy = match &last[..] {
            _ if name == b"PWD" || is_flag && is_listed(SWITCHES, &words[0]) => return None,
            _ if is_listed(REFERENCES, last) => return None,
            b"token" if follows(PLAIN_TOKENS) => return None,
            b"key" if follows(PLAIN_KEYS) => return None,
            b"key" if follows(SECRET_KEYS) || is_variable && !earlier.is_empty() => Self::Certain,
            b"key" => Self::IfGenerated(SHORT),
            _ if is_secret(last) => Self::Certain,
            b"keys" if follows(SECRET_KEYS) => Self::Certain,
            _ if earlier.iter().any(|word| is_listed(STRONG_WORDS, word)) => {
                if is_variable {
                    Self::Certain
                } else {
                    Self::IfGenerated(SHORT)
                }
            }
            b"sig" | b"signature" | b"secrets" | b"keys" => Self::IfGenerated(LONG),
            _ if earlier.iter().any(|word| is_secret(word) || word == b"key") => {
                Self::IfGenerated(if is_variable { SHORT } else { LONG })
            }
            _ => return None,
        };
        let is_label = kind == TextKind::Source
            || kind == TextKind::Name && !is_flag && !is_variable && !name.ends_with(b"password");
        Some(if is_label && secrecy == Self::Certain { Self::IfGenerated(SHORT) } else { secrecy })
    }

    pub fn covers(self, value: &[u8]) -> bool {
        let has = |class: fn(&u8) -> bool| value.iter().any(class);
        let is_reference = value
            .strip_prefix(b"$")
            .is_some_and(|name| name.iter().all(|byte| byte.is_ascii_uppercase() || b"_{}".contains(byte)));
        let is_setting = is_listed("true false yes no on off none null", value)
            || value.len() <= 2 && value.iter().all(u8::is_ascii_digit);
        let is_path = [&b"/"[..], b"./", b"../", b"~/"].iter().any(|start| value.starts_with(start));
        match self {
            _ if is_reference || is_setting => false,
            Self::Certain => true,
            Self::IfGenerated(least) => {
                let is_mixed = has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
                    || value.len() >= LONG && has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase);
                value.len() >= least && is_mixed && !is_path
            }
        }
    }
}

#[test]
fn every_word_for_a_secret_has_a_stem() {
    assert!(
        [ENDINGS, WORDS, STRONG_WORDS]
            .iter()
            .flat_map(|list| list.split(' '))
            .all(|word| has_stem(&format!("{word}=")))
    );
}
