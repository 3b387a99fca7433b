//! Secrets that are known by their own form, wherever they stand.

use std::ops::Range;

/// Starts that ordinary names have too, each with the least number of letters and digits that must follow at once.
const SHORT_PREFIXES: [(&str, usize); 16] = [
    ("hf_", 20),
    ("api_org_", 20),
    ("ghp_", 20),
    ("gho_", 20),
    ("ghu_", 20),
    ("ghs_", 20),
    ("ghr_", 20),
    ("sk-", 20),
    ("npm_", 30),
    ("gsk_", 30),
    ("xai-", 30),
    ("r8_", 30),
    ("dapi", 32),
    ("AKIA", 16),
    ("ASIA", 16),
    ("SG.", 16),
];

/// Starts that only tokens have. `eyJ` is that of a JSON Web Token.
const PREFIXES: [&str; 26] = [
    "github_pat_",
    "glpat-",
    "glrt-",
    "sk-ant-",
    "sk-proj-",
    "sk-svcacct-",
    "sk-admin-",
    "sk-or-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "xoxb-",
    "xoxp-",
    "xoxa-",
    "xoxs-",
    "xapp-",
    "AIza",
    "ya29.",
    "eyJ",
    "pypi-AgE",
    "nvapi-",
    "hvs.",
    "dckr_pat_",
    "wandb_v1_",
    "tskey-",
    "AGE-SECRET-KEY-",
];
const LEAST_BODY_BYTES: usize = 16;

const WEBHOOKS: [&str; 2] = ["hooks.slack.com/services/", "discord.com/api/webhooks/"];
const PRIVATE_KEY: &[u8] = b"PRIVATE KEY-----";

fn run(text: &[u8], also: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || also.contains(byte)).count()
}

/// The secret part of a token that starts the text.
fn at_start(text: &[u8]) -> Option<Range<usize>> {
    // Comparing the first byte apart saves a call for each prefix.
    let after = |prefix: &str| {
        (text.first() == prefix.as_bytes().first()).then(|| text.strip_prefix(prefix.as_bytes()))?
    };
    let is_token = SHORT_PREFIXES
        .iter()
        .any(|&(prefix, least)| after(prefix).is_some_and(|body| run(body, b"") >= least))
        || PREFIXES
            .iter()
            .filter_map(|prefix| after(prefix))
            .any(|body| run(body, b"_-") >= LEAST_BODY_BYTES);
    if is_token {
        // Dots join a token's segments, but a short last one is a file's extension or the end of a sentence.
        let token = &text[..run(text, b"_-.")];
        let dot = token.iter().rposition(|&byte| byte == b'.').filter(|dot| token.len() - dot <= 5);
        Some(0..dot.unwrap_or(token.len()))
    } else if let Some(key) = text.strip_prefix(PRIVATE_KEY) {
        let length = key.windows(5).position(|five| five == b"-----").unwrap_or(key.len());
        Some(PRIVATE_KEY.len()..PRIVATE_KEY.len() + length)
    } else if let Some(credentials) = after("Bearer ") {
        Some(7..7 + run(credentials, b"_-.~+/=")).filter(|token| token.len() >= LEAST_BODY_BYTES)
    } else {
        WEBHOOKS.iter().find_map(|site| Some(site.len()..site.len() + run(after(site)?, b"_-/")))
    }
}

pub fn all(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_start = |place: usize| place == 0 || !text[place - 1].is_ascii_alphanumeric();
    let is_long = |place: usize| run(&text[place..][..LEAST_BODY_BYTES], b"_-.~+/= ") == LEAST_BODY_BYTES;
    let mut from = 0;
    std::iter::from_fn(move || {
        let starts = (from..text.len().saturating_sub(LEAST_BODY_BYTES))
            .filter(|&place| is_start(place) && is_long(place));
        let (place, token) = starts.filter_map(|place| Some((place, at_start(&text[place..])?))).next()?;
        from = place + token.end;
        Some(place + token.start..from)
    })
}
