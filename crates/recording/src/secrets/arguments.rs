//! Secrets that only the bounds of arguments tell. An argument may itself be a script, whose words are searched in turn.

use super::names::{LONG, Secrecy, is_listed, is_name_byte};
use super::words::{self, Word};
use super::{TextKind, inline};

/// Each level of quotes at least doubles those within, so real scripts have few.
const DEEPEST: u32 = 6;

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Password,
    /// With no space before it. Alone, the flag asks for one.
    AttachedPassword,
    UserAndPassword,
}

/// Flags that are named like no secret, after the programs or subcommands in which they take one.
const PROGRAMS: [(&str, &str, Takes); 7] = [
    ("curl", "-u -U --user --proxy-user", Takes::UserAndPassword),
    ("http https", "-a", Takes::UserAndPassword),
    ("mysql mysqldump mysqladmin mariadb mariadb-dump 7z 7za", "-p", Takes::AttachedPassword),
    ("sshpass login mongo mongosh mongodump mongorestore", "-p", Takes::Password),
    ("redis-cli valkey-cli", "-a", Takes::Password),
    ("zip unzip sqlcmd ipmitool", "-P", Takes::Password),
    ("ldapsearch ldapmodify", "-w", Takes::Password),
];

pub fn find(words: &[Word], kind: TextKind, depth: u32, hidden: &mut [bool]) {
    for command in words.chunk_by(|_, next| !next.starts_command) {
        let (mut program, mut is_remote, mut is_in_list) = (None, false, false);
        for (place, word) in command.iter().enumerate() {
            let (text, before) =
                (&word.bytes[..], command[..place].last().map_or(&[][..], |word| &word.bytes));
            let follows_script_flag = matches!(before, [b'-', b'a'..=b'z', .., b'c'] | b"-c" | b"--wrap");
            // A process's title stands in its first argument.
            let is_script =
                text.contains(&b' ') && (follows_script_flag || is_remote || depth + place as u32 == 0);
            let secret = program
                .and_then(|(flags, takes)| of_program(before, text, flags, takes))
                .or_else(|| of_flag(before, text))
                .or_else(|| (is_in_list && is_further_value(text)).then_some(0))
                .map(|start| start..text.len())
                .or_else(|| assigned(text, kind).filter(|_| !is_script));
            is_in_list =
                secret.is_some() && (is_in_list || before.starts_with(b"--") && before.ends_with(b"s"));
            secret.into_iter().for_each(|secret| word.hide(secret, hidden));

            let mut within = vec![false; text.len()];
            inline::find(text, kind, &mut within);
            if word.is_quoted && depth < DEEPEST {
                find(&words::split(text), kind, depth + 1, &mut within);
            }
            word.hide((0..text.len()).filter(|&byte| within[byte]), hidden);

            let name = text.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            let known = PROGRAMS.iter().find(|(names, ..)| is_listed(names, name));
            is_remote |= name == b"ssh";
            program = known.map(|&(_, flags, takes)| (flags, takes)).or(program.filter(|_| name != b"ssh"));
        }
    }
}

/// A flag in the plural, such as `--api-keys`, may take several values. What follows them looks like no key.
fn is_further_value(word: &[u8]) -> bool {
    !word.starts_with(b"-") && !word.contains(&b'.') && Secrecy::IfGenerated(8).covers(word)
}

/// Where the secret starts in `word`.
fn of_program(before: &[u8], word: &[u8], flags: &str, takes: Takes) -> Option<usize> {
    let start = flags.split(' ').map(str::as_bytes).find_map(|flag| {
        // As in `curl -sSu`.
        let is_bundled = matches!((flag, before), ([_, letter], [b'-', first, .., last])
            if takes == Takes::UserAndPassword && first.is_ascii_alphabetic() && last == letter);
        match word.strip_prefix(flag) {
            Some([b'=', ..]) => Some(flag.len() + 1),
            Some([_, ..]) if flag.len() == 2 => Some(2),
            _ => ((before == flag || is_bundled) && takes != Takes::AttachedPassword).then_some(0),
        }
    })?;
    if takes != Takes::UserAndPassword {
        return Some(start);
    }
    // With no password, the user is a token.
    let colon = start + word[start..].iter().position(|&byte| byte == b':')?;
    Some(if colon + 1 == word.len() { start } else { colon + 1 })
}

/// The value after a flag, or after a bare name as in `configure set secret_key VALUE` and `login KEY`.
fn of_flag(before: &[u8], word: &[u8]) -> Option<usize> {
    let is_flag = word.starts_with(b"--") || word.starts_with(b"-") && word.len() <= 3;
    let secrecy = match before {
        _ if is_flag || !before.iter().all(|&byte| is_name_byte(byte)) => return None,
        [b'-', ..] => Secrecy::of(before, TextKind::Command)?,
        _ if word.iter().any(|byte| b"./ ".contains(byte)) && !before.contains(&b'_') => return None,
        _ if word.starts_with(b"-") || word.contains(&b'.') || inline::starts_field(word) => return None,
        b"login" => Secrecy::IfGenerated(LONG),
        _ => Secrecy::of(before, TextKind::Command)
            .filter(|&own| own == Secrecy::Certain)
            .and(Some(Secrecy::IfGenerated(LONG)))?,
    };
    secrecy.covers(word).then_some(0)
}

/// The value in `NAME=VALUE`, `--flag=VALUE` or `--env=NAME=VALUE`, whatever bytes it has.
fn assigned(word: &[u8], kind: TextKind) -> Option<std::ops::Range<usize>> {
    let mut start = 0;
    for name in word.split(|&byte| byte == b'=').take(2) {
        start += name.len() + 1;
        let value = word.get(start..).filter(|_| name.iter().all(|&byte| is_name_byte(byte)))?;
        let is_in_form = !name.starts_with(b"-") && !name.iter().any(u8::is_ascii_uppercase);
        let ends =
            |&place: &usize| is_in_form && value[place] == b'&' && inline::starts_field(&value[place + 1..]);
        let length = (0..value.len()).find(ends).unwrap_or(value.len());
        if Secrecy::of(name, kind).is_some_and(|secrecy| secrecy.covers(&value[..length])) {
            return Some(start..start + length);
        }
    }
    None
}
